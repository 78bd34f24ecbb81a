"""Proximal Newton for L1 and elastic-net penalties."""

from collections.abc import Callable

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.curvature.costs import LARGEST_HESSIAN, NEGLIGIBLE, Costs, costs_of
from fastgd.models.exact.curvature.dense import DenseHessian
from fastgd.models.problem.column_stats import ColumnStats
from fastgd.models.problem.design import Design
from fastgd.models.problem.objective import Evaluation, PenalisedLoss
from fastgd.models.problem.passes import Request
from fastgd.models.problem.unknowns import Unknowns
from fastgd.solvers.driver import Status
from fastgd.solvers.objective import Objective, Point
from fastgd.solvers.proximal import MOST_ROUNDS, lasso_by_coordinates, lasso_by_products, steepest_slope
from fastgd.solvers.search import NEAR_MINIMUM, backtrack, wolfe

FIRST_WORKING_SET = 64
LONGEST_STEP = 30  # in a predictor, unless the coefficient is larger still
BRISK = 16  # products in a step


class ProximalNewton:
    """Coordinate descent on the Hessian of all the coordinates."""

    def __init__(self, supply: DenseHessian, stats: ColumnStats) -> None:
        self._supply, self._max_abs = supply, stats.max_abs
        self._l1 = supply.objective.flat_l1()

    @property
    def contraction(self) -> float | None:
        """The share of the decrement that a step is known to leave."""
        return 1e-14 if self._supply.is_final else None

    def direction(self, point: Point) -> Array:
        assert isinstance(point, Evaluation)
        self._supply.accept(point)
        hessian = self._supply.matrix
        if not point.is_quadratic:
            steepest = steepest_slope(point.x, point.gradient, self._l1)
            if (damping := _damping(point.x, steepest, hessian.diagonal(), self._max_abs)).any():
                hessian = hessian + np.diag(damping)
        direction = lasso_by_coordinates(hessian, point.gradient, self._l1, point.x) - point.x
        self._supply.plan(point, direction)
        return direction

    def advance(self, objective: Objective, point: Point, direction: Array) -> Point | Status:
        assert isinstance(point, Evaluation)
        supply = self._supply
        result = _search(supply.objective, point, direction)
        if isinstance(result, Status) and not supply.is_exact_at(point):
            supply.make_exact(point)
            return self.advance(objective, point, self.direction(point))
        return result


class WorkingSets:
    """Steps on the non-zero coordinates and those that most want to be, for wide problems.

    The working set's Hessian is formed while that is cheap. After that it is used through products, until
    these have cost as much.

    Attributes:
        is_rough: Whether the last step may have gained far less than is left to gain.
    """

    def __init__(self, objective: PenalisedLoss, stats: ColumnStats) -> None:
        self._objective, self._stats = objective, stats
        self._l1 = objective.flat_l1()
        self._last_size = 0
        self._cost, self._is_brisk = 0.0, False
        self._kept: tuple[Array, Array] | None = None
        self.is_rough = False
        self._one_pass = Costs(objective.design, stats.entries_per_row).one_pass
        objective.request = Request(diagonal=True, curvature=objective.design.can_keep_curvature)

    def direction(self, point: Point) -> Array:
        assert isinstance(point, Evaluation) and point.sums.diagonal is not None
        design, l2, weight = self._objective.design, self._objective.penalty.l2, point.sums.weight
        diagonal: Array = point.sums.diagonal / weight + l2
        steepest: Array = steepest_slope(point.x, point.gradient, self._l1).reshape(design.shape)
        coordinates = self._working_set(point, steepest, diagonal)
        direction, self.is_rough = np.zeros(design.shape), False
        if not len(coordinates):
            return direction.ravel()
        costs, hessian = costs_of(self._stats, coordinates), None
        if self._kept is not None and np.isin(coordinates, self._kept[0]).all():
            coordinates, hessian = self._kept
        elif self._hessian_pays(costs):
            coordinates, hessian = self._hessian(point, coordinates)
        x, gradient, l1, steepest, diagonal = (
            v.reshape(design.shape).take(coordinates, axis=1).ravel()
            for v in (point.x, point.gradient, self._l1, steepest, diagonal)
        )
        damping = np.zeros(len(x))
        if not point.is_quadratic:
            damping = _damping(x, steepest, diagonal, self._stats.max_abs[coordinates])
        if hessian is not None:
            hessian.flat[:: len(x) + 1] += damping  # which a kept Hessian never needs
            best = lasso_by_coordinates(hessian, gradient, l1, x)
        else:
            product, before = self._product(point, costs.design, coordinates, x), self._cost
            price = min(3 * costs.one_pass, self._one_pass) + NEGLIGIBLE / 10

            def counted(vector: Array) -> Array:
                self._cost += price
                return product(vector) + damping * vector

            rounds = int(min(MOST_ROUNDS, 2 + _hessian_price(costs) / price / 100))
            best = lasso_by_products(counted, diagonal + damping, gradient, l1, x, 0.1, rounds)
            self._is_brisk = self._cost - before < BRISK * price and self._one_pass > NEGLIGIBLE
            # On a nearly singular Hessian, only slopes that are small beside the penalty show the end.
            is_off = (np.abs(steepest) > l1 / 100) & (l1 > 0)
            self.is_rough = 2 * len(coordinates) > design.n_rows and bool(is_off.any())
        direction[:, coordinates] = (best - x).reshape(len(direction), -1)
        return shifted(self._objective, point, direction.ravel())

    def _hessian_pays(self, costs: Costs) -> bool:
        is_singular = costs.design.n_rows < costs.design.shape[1] < 3 * costs.design.n_rows
        patience = 20 * self._one_pass + 5 * NEGLIGIBLE * (100 if is_singular else 1)
        return _hessian_price(costs) < max(patience, self._cost * (0.5 if self._is_brisk else 2))

    def _hessian(self, point: Evaluation, coordinates: Array) -> tuple[Array, Array]:
        """Of the coordinates, or of all if those are nearly all. It is kept if it never changes."""
        part, self._kept = self._objective.design, None
        if (
            part.layout.is_all_dense
            and 0.7 * part.shape[1] < len(coordinates)
            and point.x.size <= LARGEST_HESSIAN
        ):
            coordinates = np.arange(part.shape[1])
        x = point.x.reshape(part.shape).take(coordinates, axis=1)
        part, unknowns = (
            part.with_layout(part.layout.restricted(coordinates)),
            Unknowns((len(x), len(coordinates))),
        )
        blocks = part.differentiate(x, Request(pairs=unknowns.pairs)).hessian
        assert blocks is not None
        hessian = (
            coordinates,
            unknowns.assemble(blocks, point.sums.weight, self._objective.penalty.l2[coordinates]),
        )
        self._kept = hessian if point.is_quadratic else None
        return hessian

    def _product(
        self, point: Evaluation, part: Design, coordinates: Array, x: Array
    ) -> Callable[[Array], Array]:
        """By the Hessian of the working set, whose design is `part`."""
        objective, design = self._objective, self._objective.design
        ridge = np.tile(objective.penalty.l2[coordinates], part.shape[0])

        single = design.shape[0] > 1 and point.fits_float32  # products only shape the step

        def on_part(vector: Array) -> Array:
            return (
                part.multiply(x, vector[None], point.sums.curvature)[0] / point.sums.weight + ridge * vector
            )

        def on_whole(vector: Array) -> Array:
            padded = np.zeros(design.shape)
            padded[:, coordinates] = vector.reshape(part.shape)
            return (
                objective.multiply(point, padded.ravel(), single)
                .reshape(design.shape)
                .take(coordinates, axis=1)
                .ravel()
            )

        # Picking out a dense column costs about as much as reading three.
        is_most = design.layout.n_dense == design.shape[1] and 3 * len(coordinates) > design.shape[1]
        return on_whole if is_most else on_part

    def _working_set(self, point: Evaluation, steepest: Array, diagonal: Array) -> Array:
        design = self._objective.design
        kept = np.abs(point.x).reshape(design.shape).max(axis=0) > 0
        kept[design.layout.intercept] = True
        wanting = np.flatnonzero(steepest.any(axis=0) & ~kept)
        n_kept = int(kept.sum())
        # If nearly all of the last set proved useful, many more will.
        is_growing = 0.9 * self._last_size < n_kept < design.n_rows / 4
        room = max(FIRST_WORKING_SET, n_kept * (3 if is_growing else 1))
        if len(wanting) > room:
            gain = (steepest[:, wanting] ** 2 / np.maximum(diagonal[:, wanting], 1e-300)).max(axis=0)
            wanting = wanting[np.argpartition(-gain, room)[:room]]
        kept[wanting] = True
        self._last_size = n_kept + len(wanting)
        return np.flatnonzero(kept)

    def advance(self, objective: Objective, point: Point, direction: Array) -> Point | Status:
        return _search(self._objective, point, direction)


def _hessian_price(costs: Costs) -> float:
    n = costs.design.shape[0]
    return costs.whole_hessian(n) + costs.design.n_rows * costs.hessian_row(n * (n + 1) // 2)


def _damping(x: Array, steepest: Array, diagonal: Array, max_abs: Array) -> Array:
    """Curvature for coefficients whose rows are saturated. With none, they would stand still or leap."""
    longest = np.maximum(np.abs(x).reshape(-1, len(max_abs)) / 2, LONGEST_STEP / max_abs).ravel()
    return np.maximum(np.abs(steepest) / longest - diagonal, 0)


def shifted(objective: PenalisedLoss, point: Point, step: Array) -> Array:
    """Only the penalty tells apart shifts of all classes, and on raw columns too faintly for products."""
    if objective.design.shape[0] == 1:
        return step
    return objective.penalty.least_shifted((point.x + step).reshape(objective.design.shape)).ravel() - point.x


def _search(objective: PenalisedLoss, point: Point, direction: Array) -> Point | Status:
    if not objective.design.family.has_restricted_predictor:
        return backtrack(objective, point, direction, -objective.decrement(point, direction))
    line = _AlongLine(objective, point, direction)
    result = wolfe(line, line.sloped(point), direction, curvature=NEAR_MINIMUM)
    return result.smooth if isinstance(result, _Sloped) else result


class _Sloped(Point):
    """A point whose gradient includes the L1 term's."""

    def __init__(self, smooth: Point, gradient: Array) -> None:
        super().__init__(smooth.x, smooth.value, gradient)
        self.smooth = smooth

    @property
    def noise(self) -> float:
        return self.smooth.noise


class _AlongLine:
    """The objective for a search by slopes. A coefficient at zero takes the sign that it has on the way."""

    def __init__(self, objective: PenalisedLoss, start: Point, direction: Array) -> None:
        self._objective, self._on_the_way = objective, np.where(start.x == 0, direction, start.x)

    def sloped(self, point: Point) -> _Sloped:
        signs = np.sign(np.where(point.x == 0, self._on_the_way, point.x))
        return _Sloped(point, point.gradient + self._objective.flat_l1() * signs)

    def evaluate(self, x: Array, /) -> _Sloped:
        return self.sloped(self._objective.evaluate(x))
