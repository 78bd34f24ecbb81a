"""Newton's method on a factored Hessian, with L-BFGS updates for as long as one Hessian is kept."""

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.curvature.dense import DenseHessian
from fastgd.models.problem.collinearity import NullSpace, find_null_space, uncertainty
from fastgd.models.problem.column_stats import ColumnStats
from fastgd.models.problem.objective import Evaluation, largest_change
from fastgd.solvers.driver import Status
from fastgd.solvers.factorisation import EPSILON, TRUSTED, Cholesky, Whitening, whiten
from fastgd.solvers.lbfgs import LBFGS
from fastgd.solvers.objective import Objective, Point
from fastgd.solvers.search import NEAR_MINIMUM, backtrack, wolfe


class QuasiNewton:
    """With an exact Hessian at every point this is IRLS.

    Attributes:
        null_space: Of the columns, if an unpenalised Hessian ever looked singular.
        rcond: The reciprocal of the latest Hessian's condition number.
        contraction: The share of the decrement that the last direction is known to leave, if it is known.
    """

    def __init__(self, supply: DenseHessian, stats: ColumnStats) -> None:
        self._supply = supply
        self._stats = stats
        self._factor: Cholesky | Whitening
        self._updates: LBFGS | None = None
        self.rcond = 0.0
        self._all_seen = bool(stats.mean_square.all())  # so that the reach of each coordinate is known
        self.null_space: NullSpace | None = None
        self.contraction: float | None = None

    def direction(self, point: Point) -> Array:
        assert isinstance(point, Evaluation)
        if self._supply.accept(point):
            self._refactor(point)
            self._updates = None
        direction = None if self._updates is None else self._updates.direction(point)
        if direction is None:
            direction = -self.solve(point.gradient)
        self._supply.plan(point, direction)
        if not self._supply.is_final:
            self.contraction = self._newton_contraction(point, direction)
        return direction

    def _newton_contraction(self, point: Evaluation, direction: Array) -> float | None:
        """If curvature changes no faster than exp(predictor), an exact step leaves about its own square."""
        stats = self._stats
        is_exact = self._supply.is_exact_at(point) and self._updates is None and self.rcond >= TRUSTED
        if not (is_exact and stats.design.family.has_steady_curvature and self._all_seen):
            return None
        size = largest_change(direction, stats.max_abs)
        return (3 * size) ** 2 + 1e-9 if size < 1e-3 else None

    def advance(self, objective: Objective, point: Point, direction: Array) -> Point | Status:
        assert isinstance(point, Evaluation)
        supply = self._supply
        if supply.objective.design.family.has_restricted_predictor:
            result = wolfe(objective, point, direction, curvature=NEAR_MINIMUM)
        elif supply.is_final:
            result = backtrack(objective, point, direction)
        elif supply.objective.request.pairs is not None:
            result = wolfe(objective, point, direction)
        else:
            self._updates = self._updates or LBFGS(precondition=self.solve, rescale=False)
            result = self._updates.advance(objective, point, direction)
        if isinstance(result, Status) and not supply.is_exact_at(point):
            supply.make_exact(point)
            self._refactor(point)
            self._updates = None
            return backtrack(objective, point, -self.solve(point.gradient))
        return result

    def solve(self, vector: Array) -> Array:
        """The latest Hessian's inverse times a vector."""
        unknowns = self._supply.unknowns
        return unknowns.extend(self._factor.solve(unknowns.restrict(vector)))

    def _cholesky(self) -> Cholesky:
        pinned = None
        if self.null_space is not None:
            pinned = np.kron(np.eye(len(self._supply.unknowns.outputs)), self.null_space.basis)
        return Cholesky(self._supply.matrix, pinned=pinned)

    def _refactor(self, point: Evaluation) -> None:
        supply, stats = self._supply, self._stats
        objective, unknowns = supply.objective, supply.unknowns
        unpenalised = objective.penalty.is_absent
        factor = self._cholesky()
        has_idle = unpenalised and np.count_nonzero(supply.matrix.diagonal()) < len(supply.matrix)
        if unpenalised and self.null_space is None and (factor.rcond < TRUSTED or has_idle):
            self.null_space = find_null_space(
                objective.design,
                point.sums.weight,
                stats.epsilon,
                supply.matrix if supply.is_final else None,
            )
            factor = self._cholesky()
        if factor.rcond < TRUSTED and not supply.is_exact:
            supply.make_exact(point)
            factor = self._cholesky()
        self._factor, self.rcond = factor, factor.rcond
        if factor.rcond < TRUSTED:
            self._factor = whiten(
                supply.matrix,
                lambda rows: unknowns.restrict(objective.multiply(point, unknowns.extend(rows))),
                np.tile(uncertainty(objective.design.layout, stats.max_abs, EPSILON), len(unknowns.outputs)),
            )
        elif supply.is_final:
            self.contraction = (30 * EPSILON / factor.rcond) ** 2
