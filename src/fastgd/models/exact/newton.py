"""Newton's method on a factored Hessian. With the exact one at every point, this is IRLS."""

import math

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.curvature.costs import NEGLIGIBLE
from fastgd.models.exact.curvature.dense import DenseInverse, importance
from fastgd.models.exact.search import LineSearch
from fastgd.models.exact.smooth import SmoothLoss
from fastgd.models.problem.objective import FLOAT32_NOISE, Evaluation, fits_float32, largest_change
from fastgd.models.problem.passes import Request, Sums
from fastgd.solvers.factorisation import EPSILON, TRUSTED, Cholesky
from fastgd.solvers.lbfgs import LBFGS

SMALL_STEP = 0.5  # in any predictor; within it the curvature changes too little to pay for a new Hessian
DIRECT_PASSES = 5  # least squares takes the exact Gram matrix if it costs fewer
WELL_CONDITIONED = 1e-4  # the least rcond at which passes far from the optimum are made in float32
NARROW = 64  # columns; up to here arithmetic limits a pass, and beyond it memory does
SLOW = 0.05  # a decrement above this share of the last one is poor progress for a Newton method


class Newton:
    """Keeps a Hessian that is good enough for the next step, at the least cost.

    It starts with sampled estimates, keeps one with L-BFGS updates while steps are small, and turns to the
    exact Hessian for good once progress is poor even with a fresh estimate.

    Attributes:
        diagonal, rcond: The latest Hessian's.
    """

    name = "newton"
    patience, max_iter = 2, 300

    def __init__(self, loss: SmoothLoss, *, always_exact: bool = False) -> None:
        self._loss, self._search = loss, LineSearch(loss)
        design, costs, unknowns = loss.design, loss.costs, loss.unknowns
        price = design.n_rows * costs.hessian_row(len(unknowns.pairs)) / costs.one_pass
        # Beside the decoding of files, or on small data, an exact Hessian is nearly free and may save a pass.
        is_free = price * costs.one_pass < NEGLIGIBLE / 10 or (price < 0.25 and not design.in_memory)
        self.is_always_exact = always_exact or is_free
        is_direct = self.is_always_exact or (design.family.is_quadratic and price < DIRECT_PASSES)
        self._n_rows = design.n_rows if is_direct else costs.hessian_rows(len(unknowns.pairs), unknowns.size)
        # The dearer a Hessian is in passes, the slower the progress that is better borne than cured.
        self._slow = max(SLOW, math.exp(-10 / (1 + price)))
        self._source: Evaluation | None = None
        self._is_exact = False
        self._updates: LBFGS | None = None
        self._decrement = self._last_decrement = math.inf
        loss.request = Request(pairs=unknowns.pairs, single=self._may_round_gram())

    @property
    def samples(self) -> bool:
        return self._n_rows < self._loss.design.n_rows

    def expect(self, diagonal: Array, total_weight: float, rcond: float = 0.0) -> None:
        """Have the next evaluation compute a Hessian, which will be about as described."""
        loss, weights = self._loss, None
        if self.samples:
            weights = importance(np.where(loss.held, np.inf, diagonal), total_weight, self._n_rows)
        single = self._may_round(diagonal, total_weight, rcond)
        loss.request = Request(pairs=loss.unknowns.pairs, importance=weights, single=single)

    def decrement(self, point: Evaluation) -> float:
        if point.sums.hessian is not None:
            self._factor(point, point)
        elif self._source is None:
            self._turn_exact(point)
        if self._updates is None:
            self.direction = -self._inverse.solve(point.gradient)
        else:
            self.direction = self._updates.direction(point)
        self._last_decrement, self._decrement = self._decrement, -float(point.gradient.dot(self.direction))
        return self._decrement

    def inverse_at(self, point: Evaluation) -> DenseInverse | None:
        is_current = point.is_quadratic or self._source is point
        return self._inverse if self._is_exact and is_current else None

    def step(self, point: Evaluation, aim: float) -> Evaluation | None:
        loss = self._loss
        if point.is_quadratic and self._is_exact:
            loss.request = Request()
            if point.request.single:  # iterative refinement wins back the digits
                self.decrement(point := loss.evaluate(point.x + self.direction))
                return self._from_gram(point) or point
            return self._from_gram(point) or self._search(point, self.direction)
        if not self.is_always_exact:
            self._plan(point, aim)
        if loss.request.pairs is not None or loss.design.family.has_restricted_predictor:
            reached = self._search(point, self.direction)
        else:
            self._updates = self._updates or LBFGS(precondition=self._inverse.solve, rescale=False)
            found = self._updates.advance(loss, point, self.direction)
            reached = found if isinstance(found, Evaluation) else None
        was_exact = self._source is point and point.request.is_whole_hessian and not loss.request.single
        if reached is None and not was_exact:
            self._turn_exact(point)
            return self._search(point, -self._inverse.solve(point.gradient))
        return reached

    def distrust(self) -> None:
        """Its steps already see every direction."""

    def _from_gram(self, point: Evaluation) -> Evaluation | None:
        """The minimum of least squares, if the Gram matrix knows its value as well as a pass would."""
        assert self._source is not None
        epsilon = float(np.finfo(np.float32).eps) if self._source.request.single else EPSILON
        value, error = point.value - self._decrement / 2, 30 * epsilon / max(self._inverse.rcond, 1e-100)
        if not (value > 1e-4 * point.value and error**2 * self._decrement < EPSILON * value):
            return None
        x = point.x + self.direction
        loss = (value - self._loss.penalty(x.reshape(self._loss.design.shape))) * point.sums.weight
        sums = Sums(loss, point.sums.weight, None, np.zeros(0), None, None, None)
        return Evaluation(x, value, np.zeros(len(x)), sums, Request(), True)

    def _plan(self, point: Evaluation, aim: float) -> None:
        """Decide whether the evaluation after this step should bring a new Hessian."""
        assert self._source is not None
        loss, is_slow = self._loss, self._decrement > self._slow * self._last_decrement
        drift = point.x + self.direction - self._source.x
        is_small = point.is_quadratic or largest_change(drift, loss.stats.max_abs) < SMALL_STEP
        if is_small and is_slow and (self._source is point or point.is_quadratic):
            self._n_rows = loss.design.n_rows
        # Only a point that cannot be the last may be evaluated roughly.
        contraction = min(self._decrement / (self._last_decrement or math.inf), 1.0) or 1e-6
        is_far = contraction * self._decrement > max(10 * aim, 1e-12 * point.value)
        # A point in float64 is compared with the next so finely that its rounding must not hide the gain.
        is_far &= point.request.single or self._decrement > FLOAT32_NOISE * point.value
        rcond, weight = self.rcond if is_far and loss.survives_float32(point) else 0.0, point.sums.weight
        if is_small and not is_slow:
            is_quicker = loss.stats.epsilon > EPSILON or loss.design.layout.n_dense <= NARROW
            loss.request = Request(single=is_quicker and self._may_round(self.diagonal, weight, rcond))
        else:
            self.expect(self.diagonal, weight, rcond)

    def _may_round(self, diagonal: Array, total_weight: float, rcond: float) -> bool:
        design = self._loss.design
        if self.is_always_exact or rcond < WELL_CONDITIONED or self._loss.costs.one_pass < 5 * NEGLIGIBLE:
            return False
        largest = float(diagonal[np.isfinite(diagonal)].max())
        return design.layout.is_all_dense and fits_float32(total_weight, largest * total_weight)

    def _may_round_gram(self) -> bool:
        """Whether least squares gains from a Gram matrix in float32, at half the price and one more pass."""
        loss, design = self._loss, self._loss.design
        is_dear = design.layout.n_dense > NARROW and design.n_rows >= 10 * loss.stats.sample.n_rows
        if self.samples or not (design.family.is_quadratic and is_dear and design.in_memory):
            return False
        gram, null = design.sample(10 * design.size, 0).gram(), loss.null
        if not (gram.diagonal().all() and loss.survives_float32(null) and 1e-12 < null.value < 1e20):
            return False
        return self._may_round(loss.stats.mean_square, null.sums.weight, Cholesky(gram).rcond)

    def _turn_exact(self, point: Evaluation) -> None:
        loss = self._loss
        self._n_rows, loss.request = loss.design.n_rows, Request(pairs=loss.unknowns.pairs)
        self._factor(point, loss.evaluate(point.x))

    def _factor(self, point: Evaluation, carrier: Evaluation) -> None:
        """Take over the Hessian at `point` from the evaluation that brought it."""
        loss, unknowns, weight = self._loss, self._loss.unknowns, point.sums.weight
        blocks, carrier.sums.hessian = carrier.sums.hessian, None
        assert blocks is not None
        matrix, is_whole = (
            unknowns.assemble(blocks, weight, loss.penalty.l2),
            carrier.request.is_whole_hessian,
        )
        self.diagonal = unknowns.diagonal(matrix)
        if (damping := loss.damping(point, self.diagonal)) is not None:
            matrix.flat[:: len(matrix) + 1] += unknowns.restrict(damping.ravel())
        self._source, self._updates, self._is_exact = point, None, is_whole and damping is None
        self._inverse = inverse = DenseInverse(loss, unknowns, matrix)
        inverse.hold_collinear(weight, is_gram=is_whole and point.is_quadratic and len(unknowns.pairs) == 1)
        self.rcond = inverse.rcond
        if is_whole:
            inverse.measure_weak_directions(point, loss.design)
        elif point.is_quadratic and carrier.request.importance is None:
            self._is_exact = inverse.rcond >= WELL_CONDITIONED and self.diagonal.min() > 1e-12
            if not self._is_exact:
                self._turn_exact(point)
        elif inverse.rcond < (WELL_CONDITIONED / 100 if carrier.request.single else TRUSTED):
            self._turn_exact(point)
