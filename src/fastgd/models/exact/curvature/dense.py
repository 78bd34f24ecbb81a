"""Dense Hessians: how one is put together from a pass's blocks, and when a new one is worth computing."""

import math

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.curvature.costs import NEGLIGIBLE, Costs
from fastgd.models.problem.objective import Evaluation, PenalisedLoss, largest_change
from fastgd.models.problem.passes import Request
from fastgd.models.problem.unknowns import Unknowns

SMALL_STEP = 0.1  # in any predictor; within it the curvature hardly changes
DIRECT_PASSES = 5  # least squares takes the exact Gram matrix if it costs fewer
SLOW = 0.05  # a decrement above this share of the last one is poor progress for a Newton method


def importance(diagonal: Array, total_weight: float, n_rows: int) -> Array:
    """Sampling weights under which about `n_rows` rows enter a Hessian with this mean `diagonal`.

    A row's chance is its share of the diagonal, so rows with a rare level, an outlier or much curvature
    always enter, as do those of a column never seen before.
    """
    per_element = n_rows / np.isfinite(diagonal).sum() / total_weight
    return per_element / np.maximum(diagonal, 1e-30 * per_element)


class DenseHessian:
    """Keeps a Hessian that is good enough for the next step, at the least cost.

    It starts with sampled estimates, keeps one while steps are small, and turns to the exact Hessian for good
    once progress is poor even with a fresh estimate.

    Attributes:
        matrix: The latest Hessian, over the unknowns.
        is_exact: Whether it came from every row.
    """

    def __init__(
        self,
        objective: PenalisedLoss,
        unknowns: Unknowns,
        costs: Costs,
        max_abs: Array,
        *,
        always_exact: bool,
    ) -> None:
        self.objective = objective
        self.unknowns = unknowns
        self.matrix = np.empty((0, 0))
        self.is_exact = False
        design, n_blocks = objective.design, len(unknowns.pairs)
        self._quadratic = design.family.is_quadratic
        price = design.n_rows * costs.hessian_row(n_blocks) / costs.one_pass
        # Beside the decoding of files, or on small data, an exact Hessian is nearly free and may save a pass.
        is_free = price * costs.one_pass < NEGLIGIBLE / 10 or (price < 0.25 and not design.in_memory)
        self._always = always_exact or is_free
        is_direct = self._always or (self._quadratic and price < DIRECT_PASSES)
        self._n_rows = design.n_rows if is_direct else costs.hessian_rows(n_blocks, unknowns.size)
        self._max_abs = max_abs
        # The dearer a Hessian is in passes, the slower the progress that is better borne than cured.
        self._slow = max(SLOW, math.exp(-10 / (1 + price)))
        self._decrement = np.inf
        self._fresh = False
        self._source: Evaluation | None = None
        objective.request = Request(pairs=unknowns.pairs)

    @property
    def samples(self) -> bool:
        return self._n_rows < self.objective.design.n_rows

    def expect(self, diagonal: Array, total_weight: float) -> None:
        """Have the next evaluation compute a Hessian, whose diagonal will be about the one given."""
        weights = importance(diagonal, total_weight, self._n_rows) if self.samples else None
        self.objective.request = Request(pairs=self.unknowns.pairs, importance=weights)

    def accept(self, point: Evaluation) -> bool:
        """Take the Hessian that came with a point, and say whether there was one."""
        blocks, point.sums.hessian = point.sums.hessian, None
        self._fresh = blocks is not None
        if blocks is not None:
            self.matrix = self.unknowns.assemble(blocks, point.sums.weight, self.objective.penalty.l2)
            self.is_exact = point.request.importance is None
            self._source = point
        return self._fresh

    @property
    def is_final(self) -> bool:
        """Whether the matrix is the exact Hessian at every point, as for least squares."""
        return self.is_exact and self._quadratic

    def is_exact_at(self, point: Evaluation) -> bool:
        return self.is_final or (self.is_exact and self._source is point)

    def make_exact(self, point: Evaluation) -> None:
        """Replace an estimate by the exact Hessian at `point`, and make no more estimates."""
        self._n_rows = self.objective.design.n_rows
        if not self.is_exact_at(point):
            self.objective.request = Request(pairs=self.unknowns.pairs)
            self.accept(self.objective.evaluate(point.x))
            self._source = point

    def plan(self, point: Evaluation, direction: Array) -> None:
        """Decide whether the evaluation after this step should bring a new Hessian."""
        if self.is_final:
            self.objective.request = Request()
        elif not self._always:
            decrement = self.objective.decrement(point, direction)
            slow, self._decrement = decrement > self._slow * self._decrement, decrement
            assert self._source is not None
            drift = point.x + direction - self._source.x
            small = self._quadratic or largest_change(drift, self._max_abs) < SMALL_STEP
            if small and slow and (self._fresh or self._quadratic):
                self._n_rows = self.objective.design.n_rows
            if small and not slow:
                self.objective.request = Request()
            else:
                self.expect(self.unknowns.diagonal(self.matrix), point.sums.weight)
