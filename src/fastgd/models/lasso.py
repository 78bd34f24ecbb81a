"""Proximal Newton for L1 and elastic-net penalties."""

import numpy as np

from fastgd.data.block import Array
from fastgd.models.costs import NEGLIGIBLE, Costs
from fastgd.models.hessians import HessianSupply, Unknowns
from fastgd.models.objective import Evaluation, PenalisedLoss
from fastgd.models.passes import Request
from fastgd.models.survey import Survey
from fastgd.solvers.driver import Status
from fastgd.solvers.objective import Objective, Point
from fastgd.solvers.proximal import lasso_by_coordinates, lasso_by_products, steepest_slope
from fastgd.solvers.search import backtrack

FIRST_WORKING_SET = 64


class ProximalNewton:
    """Coordinate descent on the Hessian of all the slots."""

    def __init__(self, supply: HessianSupply) -> None:
        self._supply = supply
        self._l1 = supply.objective.flat_l1()

    @property
    def contraction(self) -> float | None:
        """The share of the decrement that a step is known to leave."""
        return 1e-14 if self._supply.is_final else None

    def direction(self, point: Point) -> Array:
        assert isinstance(point, Evaluation)
        self._supply.accept(point)
        direction = lasso_by_coordinates(self._supply.matrix, point.gradient, self._l1, point.x) - point.x
        self._supply.plan(point, direction)
        return direction

    def advance(self, objective: Objective, point: Point, direction: Array) -> Point | Status:
        assert isinstance(point, Evaluation)
        supply = self._supply
        result = backtrack(objective, point, direction, -supply.objective.decrement(point, direction))
        if isinstance(result, Status) and not supply.is_exact_at(point):
            supply.make_exact(point)
            return self.advance(objective, point, self.direction(point))
        return result


class WorkingSets:
    """Steps on the non-zero slots and those that most want to be, for wide problems.

    The working set's Hessian is formed while that is cheap, and used through products after that.
    """

    def __init__(self, objective: PenalisedLoss, survey: Survey) -> None:
        self._objective, self._survey = objective, survey
        self._l1 = objective.flat_l1()
        self._one_pass = Costs(objective.design, survey.entries_per_row).one_pass
        objective.request = Request(diagonal=True, curvature=objective.design.in_memory)

    def direction(self, point: Point) -> Array:
        assert isinstance(point, Evaluation) and point.sums.diagonal is not None
        design, l2, weight = self._objective.design, self._objective.penalty.l2, point.sums.weight
        diagonal = point.sums.diagonal / weight + l2
        slots = self._working_set(point, diagonal)
        direction = np.zeros(design.shape)
        if not len(slots):
            return direction.ravel()
        x, gradient, l1 = (
            v.reshape(design.shape).take(slots, axis=1).ravel() for v in (point.x, point.gradient, self._l1)
        )
        costs = self._survey.costs_of(slots)
        part = costs.design
        unknowns = Unknowns(part.shape)
        exact_price = costs.whole_hessian(part.shape[0]) + design.n_rows * costs.hessian_row(
            len(unknowns.pairs)
        )
        if exact_price < 20 * self._one_pass + 5 * NEGLIGIBLE:
            blocks = part.differentiate(x, Request(pairs=unknowns.pairs)).hessian
            assert blocks is not None
            best = lasso_by_coordinates(unknowns.assemble(blocks, weight, l2[slots]), gradient, l1, x)
        else:
            ridge = np.tile(l2[slots], part.shape[0])

            def product(vector: Array) -> Array:
                return part.multiply(x, vector[None], point.sums.curvature)[0] / weight + ridge * vector

            best = lasso_by_products(product, diagonal[:, slots].ravel(), gradient, l1, x, 0.1)
        direction[:, slots] = (best - x).reshape(part.shape)
        return direction.ravel()

    def _working_set(self, point: Evaluation, diagonal: Array) -> Array:
        design = self._objective.design
        kept = np.abs(point.x).reshape(design.shape).max(axis=0) > 0
        kept[design.layout.intercept] = True
        steepest = steepest_slope(point.x, point.gradient, self._l1).reshape(design.shape)
        wanting = np.flatnonzero(steepest.any(axis=0) & ~kept)
        room = max(FIRST_WORKING_SET, int(kept.sum()))
        if len(wanting) > room:
            gain = (steepest[:, wanting] ** 2 / np.maximum(diagonal[:, wanting], 1e-300)).max(axis=0)
            wanting = wanting[np.argpartition(-gain, room)[:room]]
        kept[wanting] = True
        return np.flatnonzero(kept)

    def advance(self, objective: Objective, point: Point, direction: Array) -> Point | Status:
        return backtrack(objective, point, direction, -self._objective.decrement(point, direction))
