"""The inverse of a dense Hessian, over all coordinates or a block of them."""

from functools import cached_property

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.smooth import SmoothLoss
from fastgd.models.problem.collinearity import uncertainty
from fastgd.models.problem.design import Design
from fastgd.models.problem.objective import Evaluation
from fastgd.models.problem.unknowns import Unknowns
from fastgd.solvers.factorisation import EPSILON, TRUSTED, Cholesky, Whitening, whiten

FLAT = 1e-14  # the curvature, as a share of the diagonal, that a direction with none is taken to have


def importance(diagonal: Array, total_weight: float, n_rows: int) -> Array:
    """Sampling weights under which about `n_rows` rows enter a Hessian with this mean `diagonal`.

    A row's chance is its share of the diagonal, so rows with a rare level, an outlier or much curvature
    always enter, as do those of a column never seen before.
    """
    per_element = n_rows / np.isfinite(diagonal).sum() / total_weight
    return per_element / np.maximum(diagonal, 1e-30 * per_element)


class DenseInverse:
    """Solves with a Hessian, leaving held coordinates and those outside the block alone.

    Attributes:
        rcond: The reciprocal of the scaled matrix's condition number.
    """

    def __init__(
        self, loss: SmoothLoss, unknowns: Unknowns, matrix: Array, coordinates: Array | None = None
    ) -> None:
        """`matrix` is over the `unknowns` of the block `coordinates`, and may be changed."""
        self._loss, self._unknowns, self._matrix = loss, unknowns, matrix
        self._coordinates = slice(None) if coordinates is None else coordinates
        self._is_block = unknowns.shape != loss.design.shape
        self._factorise()

    def _factorise(self) -> None:
        matrix, n_held = self._matrix, np.count_nonzero(self._loss.held) and np.count_nonzero(self._is_held)
        if n_held:
            matrix[self._is_held], matrix[:, self._is_held] = 0, 0
        self._factor: Cholesky | Whitening = (factor := Cholesky(matrix))
        self._n_live, self.rcond = np.count_nonzero(matrix.diagonal()), factor.rcond
        self.is_regular = self.rcond >= TRUSTED and self._n_live + n_held == len(matrix)

    def hold_collinear(self, weight: float, *, is_gram: bool = False) -> None:
        """If the matrix looks singular, find out whether collinear columns are the cause."""
        loss = self._loss
        if not self.is_regular and loss.hold_collinear(
            loss.unpenalised, weight, self._matrix if is_gram else None
        ):
            self._factorise()

    def measure_weak_directions(self, point: Evaluation, rows: Design) -> None:
        """Win back the digits that an ill-conditioned matrix has lost, from the `rows` that it came from."""
        if self.rcond >= TRUSTED:
            return
        loss = self._loss

        def multiply(lines: Array) -> Array:
            return np.array([self._restrict(loss.multiply(point, self._extend(v), rows=rows)) for v in lines])

        noise = uncertainty(rows.layout, loss.stats.max_abs, EPSILON)[self._coordinates]
        self._factor = whiten(self._matrix, multiply, np.tile(noise, len(self._unknowns.outputs)))

    def solve(self, vector: Array) -> Array:
        vector, factor = self._restrict(vector), self._factor
        if self._n_live < len(vector):
            vector = vector * (self._matrix.diagonal() > 0)
        step = factor.solve(vector)
        if isinstance(factor, Whitening):
            step += factor.null @ (vector @ factor.null) / FLAT
        return self._extend(step)

    def misses(self, gradient: Array) -> bool:
        """Whether some coefficient has a slope but no curvature, so that there is no Newton step."""
        return not self.is_regular and bool(self._restrict(gradient)[self._is_dead].any())

    @cached_property
    def flat(self) -> Array:
        """The coordinates of the directions without curvature, other than the held ones."""
        if self.is_regular:
            return np.empty(0, np.intp)
        is_flat = self._is_dead
        if isinstance(self._factor, Whitening):
            is_flat = is_flat | ((self._factor.null**2).sum(axis=1) * self._matrix.diagonal() > 1e-10)
        is_flat = is_flat.reshape(len(self._unknowns.outputs), -1).any(axis=0)
        return np.arange(self._loss.design.shape[1])[self._coordinates][is_flat]

    @property
    def _is_dead(self) -> Array:
        return (self._matrix.diagonal() <= 0) & ~self._is_held

    @property
    def _is_held(self) -> Array:
        return np.tile(self._loss.held[self._coordinates], len(self._unknowns.outputs))

    def _restrict(self, vector: Array) -> Array:
        if self._is_block:
            vector = vector.reshape(self._loss.design.shape)[:, self._coordinates].ravel()
        return self._unknowns.restrict(vector)

    def _extend(self, vector: Array) -> Array:
        vector = self._unknowns.extend(vector)
        if not self._is_block:
            return vector
        whole = np.zeros(self._loss.design.shape)
        whole[:, self._coordinates] = vector.reshape(self._unknowns.shape)
        return whole.ravel()
