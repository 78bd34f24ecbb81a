"""The one place that says whether a fit has converged."""

import math
from typing import NamedTuple

import numpy as np

from fastgd.data.block import Array
from fastgd.models.problem.settings import Solution

TOLERANCE = 1e-6  # of the gap, unless the user gives another
NO_COORDINATES = np.empty(0, np.intp)


class Certificate(NamedTuple):
    """What is known of one point, whichever solver found it.

    Attributes:
        gap: How far the objective there can be above its optimum, as a share of it.
        is_bound: False where no bound exists or is affordable, and `gap` comes from a local test.
        separated: The coordinates whose best coefficients are infinite.
    """

    gap: float
    is_bound: bool = True
    separated: Array = NO_COORDINATES

    @classmethod
    def of(cls, gap: float, scale: float, is_bound: bool, separated: Array = NO_COORDINATES) -> Certificate:
        """From a gap in the objective's own units. None is known more finely than the objective itself."""
        share = gap / scale if scale > 0 else math.inf if gap else 0.0
        return cls(max(share, 1e-16), is_bound, separated)

    def meets(self, tol: float | None) -> bool:
        return self.gap <= (tol or TOLERANCE)


def conclude(
    raw: Array,
    loss_curve: list[float],
    method: str,
    certificate: Certificate,
    tol: float | None,
    trouble: str,
) -> Solution:
    """The result of a fit that ended at `raw`. `trouble` is for the warning, if there must be one.

    A `tol` of 0 asks for a number of iterations and not for convergence, so it draws no warning.
    """
    converged = certificate.meets(tol)
    return Solution(
        raw,
        loss_curve,
        converged,
        None if converged or tol == 0 else trouble,
        gap=certificate.gap if certificate.is_bound else math.nan,
        method=method,
    )


def why_it_stopped(n_iter: int, max_iter: int) -> str:
    """The `trouble` of an exact solver."""
    if n_iter >= max_iter:
        return f"It was still improving after max_iter={max_iter} iterations; raise max_iter."
    return "Rounding error stopped it short of the tolerance; raise tol, or add a small alpha."
