"""Proximal Newton on working sets, ended by the duality gap."""

import math
from collections.abc import Callable
from copy import replace
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.curvature.costs import NEGLIGIBLE
from fastgd.models.exact.l1.gap import duality_gap, gradient_noise
from fastgd.models.exact.l1.hessians import GramHessian, Hessian
from fastgd.models.exact.l1.loss import Iterate, MeanLoss, Quadratic
from fastgd.models.exact.l1.search import LineSearch
from fastgd.models.exact.l1.subproblem import Subproblem
from fastgd.models.exact.l1.working_sets import WorkingSets
from fastgd.models.problem.column_stats import ColumnStats
from fastgd.models.problem.passes import GRAM, Request
from fastgd.models.problem.penalty import Penalty

LONGEST_STEP = 30  # in a predictor, unless the coefficient is larger still
TRUSTED_STEP = 3  # the same for a rough step
ROUGH = 0.1  # the share of the steepest slope that an iterative solve may leave, far from the optimum
PATIENCE = 20  # steps near the optimum that gain nothing visible


class Goal(NamedTuple):
    """When a solve ends. The first three are shares of the objective.

    Attributes:
        gap: The duality gap that it must reach.
        decrement: The Newton decrement that it goes on to, while that keeps falling.
        cheap_decrement: The same, where a step costs less than `cheap`.
    """

    gap: float = 1e-6
    decrement: float = 2e-9
    cheap_decrement: float = 1e-19
    cheap: float = 2 * NEGLIGIBLE
    max_iter: int = 300


@dataclass
class Points:
    """The solutions for one or more consecutive alphas.

    Attributes:
        coef: Models x outputs x `coordinates`; the other coordinates are zero.
        curves: Each ends with the objective at the solution.
        gap: Bounds on how far those are above the optimum.
    """

    coordinates: Array
    coef: Array
    curves: list[list[float]]
    gap: Array
    method: str


@dataclass
class Result:
    """The last point of a solve.

    Attributes:
        value: The objective there.
        gap: A bound on `value` less the optimum. For a loss that is not convex it is only a local test.
        curve: The objective after each step.
        hessian: The last one used.
    """

    coef: Array
    value: float
    gap: float
    curve: list[float]
    hessian: Hessian

    def as_points(self) -> Points:
        coordinates, curve = self.hessian.coordinates, self.curve or [self.value]
        return Points(
            coordinates,
            self.coef[None, :, :].take(coordinates, axis=2),
            [curve],
            np.array([self.gap]),
            self.hessian.method,
        )


class Solver:
    """Minimises one design's mean loss plus any penalty. Each solve starts where the last one ended, and
    reuses its gradient, Gram matrix, factor and copy of the columns.
    """

    def __init__(self, stats: ColumnStats, n_solves: int = 1) -> None:
        """`n_solves` is how many to expect, which decides what is worth preparing."""
        self.stats, self.design = stats, stats.design
        self.loss = MeanLoss(stats.design)
        self.sets = WorkingSets(self.loss, stats, n_solves)
        self.at: Iterate | None = None

    def start(self, penalty: Penalty, given: Array | None = None) -> Iterate:
        """Go to the coefficients `given`, or else to the best that are cheap."""
        design, null = self.design, penalty.clip(self.stats.null)
        if given is None and (sampled := self._from_sample(penalty)) is not None:
            self.at = sampled
            return sampled
        for coef in [null] if given is None else [penalty.clip(given), null]:
            if design.family.is_quadratic and self.sets.takes_all and self.loss.quadratic is None:
                self.loss.quadratic = Quadratic.of(coef, design.differentiate(coef, GRAM))
                at = self.loss.quadratic.known
            else:
                at = self.loss.at(coef)
            if at.is_finite:
                if self.loss.quadratic is not None:
                    design.raise_if_too_large(self.loss.quadratic.gram.diagonal())
                self.at = at
                return at
            design.raise_if_not_finite()
            self.loss.quadratic = None
        raise ValueError(
            f"The {design.family.name} loss is not finite at the start of the fit. "
            "Rescale y and the offset, or, if the link restricts the predictor, fit an intercept."
        )

    def _from_sample(self, penalty: Penalty) -> Iterate | None:
        rows = self.sets.rows_for(self.design.size)
        if rows is self.design:
            return None
        # A fit to some rows gets most of the way. A prior worth about one row keeps it finite.
        stats = self.stats
        prior = stats.max_abs**2 / (16 * rows.n_rows)
        prior[rows.layout.intercept] = 0
        pilot = Solver(replace(stats, design=rows))
        pilot.sets.use_all_rows()
        null = penalty.clip(stats.null)
        sums = rows.differentiate(null, Request())
        if not (sums.weight > 0 and (at := Iterate.of(null, sums)).is_finite):
            return None
        pilot.at, rough = at, Goal(math.inf, 1 / rows.n_rows, cheap=0, max_iter=15)
        coef = pilot.solve(Penalty(penalty.l2 + prior * at.loss, penalty.l1, penalty.bounds), rough).coef
        # An outlier that the sample missed can make its fit far worse than none.
        found = self.loss.at(coef)
        return found if found.is_finite and found.loss < 2 * at.loss else None

    def solve(self, penalty: Penalty, goal: Goal, on_step: Callable[[float], None] | None = None) -> Result:
        at, sets = self.at or self.start(penalty), self.sets
        value, curve = at.loss + penalty(at.coef), list[float]()
        before, n_idle, was_fresh, lower = math.inf, 0, False, 0.0
        finest = goal.gap / 2  # of the slopes that a subproblem leaves, as a share of their L1 weights
        sets.begin_solve()
        while True:
            hessian = sets.hessian(at, penalty)
            is_iterative = not isinstance(hessian, GramHessian)
            is_cheap = sets.price + sets.one_pass < goal.cheap or self.loss.quadratic is not None
            aim = goal.cheap_decrement if is_cheap else goal.decrement
            precision = min(finest, 1e-2 * aim**0.5 if is_cheap else 1e-2)
            if is_iterative and goal.gap < math.inf:  # one accurate solve gives the bound and the last step
                aim = max(aim, goal.gap / 2)
            size = self.design.family.without_outliers(value)
            sub, noise = self._subproblem(at, size, penalty, hessian, precision, aim)
            if is_iterative:
                self._solve_iteratively(sub, hessian, size, before, aim)
            else:
                hessian.solve(sub, 0)
            decrement = sub.decrement
            contraction = max(decrement, 0.0) / before
            # Once rounding stops the decrement from falling, the gap alone decides.
            is_near = decrement <= aim * size or (contraction > 0.25 and decrement <= 1e-12 * size)
            is_last = len(curve) == goal.max_iter or n_idle == PATIENCE
            gap = None
            if is_near or is_last:
                gap = self._gap(at, value, penalty, hessian, sub, noise, goal.gap)
                has_last_step = is_iterative and decrement > goal.cheap_decrement * size
                is_done = gap <= goal.gap * value and not has_last_step
                if is_done or is_last or (not goal.gap and contraction > 0.25):
                    break
                lower, finest = max(lower, value - gap), finest / 3
            found = LineSearch(self.loss, at, sub, hessian).run()
            if found is None:
                if sets.improve(at):
                    before = math.inf
                    continue
                break
            if gap is not None or found[1] != 1 or contraction > 0.1:
                sets.distrust(was_fresh or (hessian.anchor.coef is at.coef and found[1] != 1))
            else:
                sets.charge(contraction)
            was_fresh = hessian.anchor.coef is at.coef
            at, last_value, before = found[0], value, decrement
            value = at.loss + penalty(at.coef)
            n_idle = 0 if value < last_value * (1 - 1e-14) or 0 < contraction < 0.5 else n_idle + 1
            curve.append(value)
            if on_step is not None:
                on_step(value)
            if is_iterative and gap is not None and abs(value - lower) <= goal.gap * value:
                gap = abs(value - lower)
                break
        self.at = at
        if gap is None:
            gap = self._gap(at, value, penalty, hessian, sub, noise, goal.gap)
        return Result(at.coef, value, gap, curve, hessian)

    def _subproblem(
        self, at: Iterate, value: float, penalty: Penalty, hessian: Hessian, precision: float, aim: float
    ) -> tuple[Subproblem, Array]:
        """With the tolerance that the gap needs; and the rounding error of its gradient."""
        coordinates, diagonal = hessian.coordinates, hessian.diagonal
        if len(coordinates) == self.design.shape[1]:
            sub = Subproblem(at.coef, at.gradient, penalty)
        else:
            coef, gradient = at.coef.take(coordinates, axis=1), at.gradient.take(coordinates, axis=1)
            sub = Subproblem(coef, gradient, penalty.restricted(coordinates))
        noise = gradient_noise(value, diagonal + sub.ridge)
        sub.tolerance[:] = noise / 4 + precision * sub.l1
        if len(at.coef) > 1:
            sub.hold_reference_class(diagonal, noise)
        if penalty.has_l2:
            sub.tolerance += np.sqrt(min(aim, 1e-10) * abs(value) / len(noise) * sub.ridge) * (sub.l1 == 0)
        if not self.design.family.is_quadratic:
            # Where its rows are saturated a coefficient has no curvature, and would stand still or leap.
            longest = np.maximum(np.abs(sub.coef) / 2, LONGEST_STEP * self._unit_steps(hessian)).ravel()
            excess = np.maximum(np.abs(sub.steepest(sub.gradient)) - sub.tolerance, 0)
            sub.ridge += np.maximum(excess / longest - diagonal - sub.ridge, 0)
        return sub, noise

    def _unit_steps(self, hessian: Hessian) -> Array:
        """The change in each coefficient that moves a predictor by up to one unit."""
        return self.design.family.predictor_unit / self.stats.max_abs[hessian.coordinates]

    def _solve_iteratively(
        self, sub: Subproblem, hessian: Hessian, value: float, before: float, aim: float
    ) -> None:
        """Roughly, unless the step proves small enough to be the last, or the model is exact and easy.

        `before` is the last decrement.
        """
        tight, size = sub.tolerance.copy(), np.sqrt(hessian.diagonal + sub.ridge) + 1e-300
        is_bare = np.tile(sub.penalty.unpenalised, len(sub.coef))
        level = float((tight / size).min(where=~is_bare, initial=np.inf))
        usual = np.where(is_bare, np.maximum(tight, level * size), tight) if level < np.inf else tight
        is_quadratic = self.design.family.is_quadratic
        steepest = float((np.abs(sub.steepest(sub.gradient)) / size).max())
        share = ROUGH if before > 1e-2 * value else ROUGH / 5
        sub.tolerance[:] = np.maximum(usual, share * steepest * size)
        # The model does not see the saturated rows that a long step would wake.
        trusted = np.maximum(np.abs(sub.coef), TRUSTED_STEP * self._unit_steps(hessian)).ravel()
        allowance = self.sets.rough_sweeps(before / value if value > 0 else 1.0)
        with sub.within(np.inf if is_quadratic else trusted):
            sweeps = hessian.solve(sub, allowance)
        is_exact = is_quadratic and len(hessian.coordinates) == self.design.shape[1]
        if sub.decrement <= aim * value or (is_exact and sweeps + 1 <= allowance):
            sub.tolerance[:] = usual
            sweeps += hessian.solve(sub, self.sets.max_sweeps)
        if sub.decrement <= aim * value and level < np.inf and is_bare.any():
            # The gap needs the unpenalised slopes to vanish. They settle while the others stand still.
            sub.tolerance[:] = tight
            with sub.within(np.where(is_bare, np.inf, 0)):
                hessian.solve(sub, self.sets.max_sweeps)
        self.sets.record(sweeps)

    def _gap(
        self,
        at: Iterate,
        value: float,
        penalty: Penalty,
        hessian: Hessian,
        sub: Subproblem,
        noise: Array,
        enough: float,
    ) -> float:
        if enough == math.inf:
            return value

        gap, quadratic, noise = value, self.loss.quadratic, hessian.spread(noise)
        if sub.step.any():
            step = hessian.spread(sub.step)[None]
            along = None if quadratic is None else quadratic.along(step, value)
            cost, image = along or hessian.anchor.shifts(at.coef[None], step, at.weight)
            gap = min(gap, duality_gap(at.coef, at.loss, penalty, at.gradient + image[0], cost[0], noise))
            if gap <= enough * value:
                return gap
        return min(gap, duality_gap(at.coef, at.loss, penalty, at.gradient, 0.0, noise))
