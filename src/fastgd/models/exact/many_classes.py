"""Softmax with a ridge on dense rows, for so many classes that a Hessian for each would cost too much."""

import math

import numpy as np
from scipy import linalg

from fastgd.data.block import Array
from fastgd.models.exact.curvature.costs import ROWS_PER_UNKNOWN
from fastgd.models.exact.curvature.levels import LinearMap
from fastgd.models.exact.matrix_free import QuasiNewton
from fastgd.models.exact.smooth import SmoothLoss
from fastgd.models.problem.objective import Evaluation, fits_float32
from fastgd.models.problem.passes import Request
from fastgd.solvers.lapack import interruptible

LEAST_CLASSES, LEAST_CELLS = 16, 1 << 22  # the latter in all the classes' Hessians
CURVATURE_ROWS = 1024
JITTER = 1e-12
FLOAT32_RESOLVES = 1e-10  # a decrement, as a share of the objective


def has_many_classes(loss: SmoothLoss) -> bool:
    design = loss.design
    n_classes, size = design.shape
    return (
        n_classes >= LEAST_CLASSES
        and n_classes * size**2 >= LEAST_CELLS
        and size == design.layout.n_dense
        and len(loss.unpenalised) == design.layout.has_intercept
        and loss.costs.one_pass > 2 * size**3
    )


class KroneckerLBFGS(QuasiNewton):
    """L-BFGS from the Hessian that each class would have if its curvature were the same in every row.

    That is one Gram matrix times a number for each class, plus the ridge. A single eigendecomposition inverts
    them all, and holds no more than one of them.
    """

    def __init__(self, loss: SmoothLoss, memory: int) -> None:
        super().__init__(loss, memory)
        size = loss.design.shape[1]
        self._rows = loss.design.sample(CURVATURE_ROWS, 0)
        null = loss.null.sums
        assert null.total_curvature is not None
        self._null_curvature = null.total_curvature / null.weight
        self._shares = self._null_curvature / self._null_curvature.mean()

        rows = loss.design.sample(ROWS_PER_UNKNOWN * size, 0)
        weight = rows.measure().weight or 1.0
        gram = rows.gram() * (self._null_curvature.mean() / weight)
        whole = gram + np.diag(loss.penalty.l2 + JITTER * gram.diagonal() + 1e-300)
        self._of_gram, self._basis = interruptible(10 * size**3, linalg.eigh, gram, whole)
        self._of_gram = np.clip(self._of_gram, 0, 1)
        self._may_round = fits_float32(null.weight, float(null.total_curvature.max()))
        loss.request = Request(single=self._may_round)

    def distrust(self) -> None:
        self._may_round = False

    def _new_preconditioner(self, point: Evaluation) -> LinearMap | None:
        """A few rows show how far the curvature has fallen, but not how that differs between the classes."""
        if len(self._decrements).bit_count() > 1:
            return None
        sums = self._rows.differentiate(point.x, Request(brief=True))
        assert sums.total_curvature is not None
        kept = float(sums.total_curvature.sum()) / (sums.weight * self._null_curvature.sum() or math.inf)
        shares = max(kept, 1 / CURVATURE_ROWS) * self._shares
        inverse, basis = 1 / (1 - self._of_gram + np.outer(shares, self._of_gram)), self._basis

        def precondition(vector: Array) -> Array:
            step = (vector.reshape(inverse.shape) @ basis * inverse) @ basis.T
            return (step - step.mean(axis=0)).ravel()

        return precondition

    def _next_request(self, point: Evaluation, aim: float) -> Request:
        self._may_round &= self._decrements[-1] > max(aim, FLOAT32_RESOLVES * point.value)
        return Request(single=self._may_round)
