"""Comparing a hand-written gradient with finite differences."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._settings import checked_number
from ..solvers.objective import Vector
from .differences import parabolas
from .objective import UserObjective

MAX_SHOWN = 10


@dataclass(frozen=True, repr=False, eq=False)
class GradientCheck:
    """The result of `check_gradient`: true if every entry agrees. Printing it lists those that do not."""

    analytic: Vector
    numeric: Vector
    mismatch: NDArray[np.bool_]

    @property
    def ok(self) -> bool:
        """Whether every entry agrees."""
        return not self.mismatch.any()

    @property
    def wrong(self) -> list[tuple[int, ...]]:
        """The indices of the entries that are off."""
        return [tuple(index) for index in np.argwhere(self.mismatch).tolist()]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if self.ok:
            return "Every entry of the gradient agrees with finite differences."
        wrong = self.wrong
        lines = [f"The gradient is off in {len(wrong)} of {self.mismatch.size} entries:"]
        for at in wrong[:MAX_SHOWN]:
            lines.append(f"  {list(at)}: given {self.analytic[at]:.7g}, but measured {self.numeric[at]:.7g}")
        if len(wrong) > MAX_SHOWN:
            lines.append(f"  and {len(wrong) - MAX_SHOWN} more")
        return "\n".join(lines)


def check_gradient(
    fun: Callable[..., Any],
    jac: Callable[..., Any] | bool,
    x: ArrayLike,
    args: Any = (),
    *,
    rtol: float = 1e-5,
) -> GradientCheck:
    """Compare ``jac(x, *args)`` with central differences of ``fun``, entry by entry.

    An entry is off if the two differ by more than ``rtol`` of its size plus the error of the differences,
    which is estimated from a second step length. ``jac=True`` means that ``fun`` returns both.

    >>> check_gradient(lambda x: x @ x, lambda x: [2 * x[0], x[1]], [1.0, 2.0])
    The gradient is off in 1 of 2 entries:
      [1]: given 2, but measured 4
    """
    if jac is not True and not callable(jac):
        raise TypeError("check_gradient(fun, jac, x) needs the gradient's function, or True, as jac")
    rtol = checked_number("rtol", rtol)
    objective = UserObjective(fun, x, args, jac)
    with np.errstate(all="ignore"):
        point = objective.evaluate(objective.x0)
        if not math.isfinite(point.value):
            raise ValueError(f"the function is {point.value} at x; check the gradient inside its domain")
        numeric = objective.measured_gradient(point.x, point.value)
        steps = objective.differences.steps
        coarse = parabolas(objective.value, point.x, 3 * steps, None, point.value).slope
        error = 4 * np.abs(coarse - numeric) + 4 * objective.noise(point.value) / steps
        agrees = np.abs(point.gradient - numeric) <= rtol * np.abs(numeric) + error
    shape = objective.shape
    return GradientCheck(point.gradient.reshape(shape), numeric.reshape(shape), (~agrees).reshape(shape))
