"""The optimum for each of a falling sequence of alphas, in batches where a Gram matrix pays."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.curvature.costs import NEGLIGIBLE
from fastgd.models.exact.l1.batch import Batch, WorkingSet
from fastgd.models.exact.l1.hessians import Anchor, GramHessian
from fastgd.models.exact.l1.loss import Iterate
from fastgd.models.exact.l1.models import can_compact, compacted, in_strips, restricted
from fastgd.models.exact.l1.room import MATRICES, Room
from fastgd.models.exact.l1.solver import Goal, Points, Solver
from fastgd.models.exact.l1.working_sets import FIRST_WORKING_SET, NEARLY_ENTERING, USUAL_SWEEPS
from fastgd.models.problem.penalty import Penalty

LARGEST_BATCH = 16
WIDEST_SPAN = 3.0  # the ratio of a batch's first alpha to its last
MOST_CELLS = (
    1 << 23
)  # in a table with a line for each output of a batch, which also fits in a quarter of the room
USUAL_STEPS = 3


@dataclass
class _Solved:
    """A point of the path, whose `gradient` need only be good enough for screening."""

    alpha: float
    coef: Array
    gradient: Array


class PathSolver:
    """Follows the penalty `unit` times alpha, from the solver's present point."""

    def __init__(self, solver: Solver, unit: Penalty, goal: Goal, room: Room) -> None:
        assert solver.at is not None
        self._solver, self._sets, self._design = solver, solver.sets, solver.design
        self._unit, self._goal, self._room = unit, goal, room
        self._at: Iterate | None = solver.at  # the last point, if its loss and whole gradient are known
        self._last = self._earlier = _Solved(math.nan, solver.at.coef, solver.at.gradient)
        self._strips = in_strips(self._design)
        self._working: WorkingSet | None = None
        self._missed = np.zeros(self._design.shape[1], bool)  # by the last working set
        self._span, self._wasted, self._caution = WIDEST_SPAN, 0.0, 2.0

    def follow(self, alphas: Array) -> Iterator[Points]:
        while len(alphas):
            n_cells = self._design.shape[0] * max(self._design.shape[1], self._rows_held)
            most = int(min(LARGEST_BATCH, max(min(MOST_CELLS, self._room.size / 32) // n_cells, 1)))
            batch = alphas[: min(int((alphas * self._span >= alphas[0]).sum()), most)]
            points = self._together(batch) or self._alone(alphas[0])
            alphas = alphas[len(points.coef) :]
            yield points
        self._drop_working_set()

    @property
    def _rows_held(self) -> int:
        return 0 if self._sets.takes_all or not self._design.in_memory else self._design.n_rows

    def _drop_working_set(self) -> None:
        self._working, self._wasted = None, 0.0
        self._room.leave()

    def _alone(self, alpha: float) -> Points:
        solver, penalty = self._solver, self._unit.times(alpha)
        self._drop_working_set()
        if self._at is None:
            self._at = solver.loss.at(self._last.coef)
        solver.at = self._at
        if (guess := self._extrapolated(alpha)) is not self._last.coef:
            ahead = solver.loss.at(guess)
            if ahead.is_finite and ahead.loss + penalty(guess) < self._at.loss + penalty(self._at.coef):
                solver.at = ahead
        result = solver.solve(penalty, self._goal)
        self._at = solver.at
        self._earlier, self._last = self._last, _Solved(alpha, result.coef, self._at.gradient)
        self._span = min(max(self._span, 1.1) ** 1.25, WIDEST_SPAN)
        return result.as_points()

    def _together(self, alphas: Array) -> Points | None:
        """Those of the alphas before the first that fails."""
        if (working := self._working_set(alphas)) is None:
            return None
        goal, design, at = self._goal, self._design, working.coordinates
        batch = Batch(design, working, self._unit, alphas)
        # A Hessian from a share of the rows gives a gap of about the decrement over that share.
        share = working.hessian.anchor.weight / working.base.weight
        is_cheap = self._sets.one_pass * len(alphas) < goal.cheap or self._solver.loss.quadratic is not None
        aim = np.full(
            len(alphas), min(goal.gap * share / self._caution, goal.cheap_decrement if is_cheap else 1)
        )
        gap, is_short = np.full(len(alphas), np.inf), np.ones(len(alphas), bool)
        for _ in range(3):
            batch.descend(aim, min(goal.gap, aim.min()) / 4)
            gap[is_short] = batch.gaps(is_short)
            is_short = ~(gap <= goal.gap * batch.value)
            n_solved = _count_before(is_short)
            if n_solved == len(alphas) or np.isnan(batch.decrement[n_solved]):
                break
            aim[is_short] = np.fmin(aim, np.abs(batch.decrement))[is_short] / 8
            self._caution = min(2 * self._caution, 16)
        n_done, has_failed = 0, n_solved < len(alphas)
        if n_solved:
            v, entering = batch.screen(n_solved, self._strips)
            n_done = _count_before(entering.any(axis=1))
            self._missed = entering[n_done : n_done + 2].any(axis=0)
        is_slow = batch.n_steps.max() > 3 * USUAL_STEPS and not is_cheap
        if n_done < len(alphas) or is_slow:
            self._span = max(
                min(self._span, alphas[0] / alphas[-1]) ** 0.5,
                alphas[0] / alphas[min(n_done, len(alphas) - 1)] * (not is_slow),
            )
        else:
            self._span = min(max(self._span, 1.1) ** 1.25, WIDEST_SPAN)
        if not design.family.is_quadratic:
            spare_steps = np.maximum(batch.n_steps - USUAL_STEPS + 1, 0).sum()
            self._wasted += math.inf if has_failed else spare_steps * self._sets.step_price(at)
        if not n_done:
            return None
        last, coef = n_done - 1, np.zeros(design.shape)
        coef[:, at] = batch.coef[last]
        working.base = Iterate(batch.coef[last], batch.loss[last], batch.gradient[last], working.base.weight)
        self._at = working.base if working.part is design else None
        if n_done > 1:
            first = max(n_done // 2 - 1, 0)
            self._last = _Solved(alphas[first], np.zeros(design.shape), v[first].copy())
            self._last.coef[:, at] = batch.coef[first]
        self._earlier, self._last = self._last, _Solved(alphas[last], coef, v[last].copy())
        done = slice(n_done)
        return Points(
            at, batch.coef[done], batch.value[done, None].tolist(), gap[done], working.hessian.method
        )

    def _working_set(self, alphas: Array) -> WorkingSet | None:
        """For a batch; or None if its Hessian would cost more than iterative solves."""
        design, sets, kept = self._design, self._sets, self._working
        everything, quadratic = np.arange(design.shape[1]), self._solver.loss.quadratic
        if quadratic is not None:
            if kept is None:
                anchor = Anchor(design, quadratic.known.coef, quadratic.known.weight)
                hessian = GramHessian(anchor, everything, quadratic.gram)
                kept = self._working = WorkingSet(everything, design, hessian, self._known())
            return kept
        coordinates = everything if sets.takes_all else self._screened(alphas)
        price = sets.gram_price(coordinates, design)
        is_covered = kept is not None and bool(np.isin(coordinates, kept.coordinates, kind="table").all())
        if is_covered and self._wasted < min(price, sets.whole_price):
            return kept
        if min(price, sets.whole_price) > max(
            len(alphas) * USUAL_STEPS * USUAL_SWEEPS * sets.sweep_price(coordinates), NEGLIGIBLE
        ):
            return None
        del kept  # so that two are never held
        self._drop_working_set()
        coordinates, rows = (
            (everything, sets.rows_for(design.size))
            if sets.whole_price < 2 * price
            else (coordinates, design)
        )
        size = sets.copy_size(coordinates)
        may_copy = can_compact(design) and len(coordinates) < design.shape[1] and size < self._room.size
        n_cells = MATRICES * (design.shape[0] * len(coordinates)) ** 2 + len(alphas) * self._rows_held
        self._room.take(may_copy * size + 8 * n_cells)
        part = (compacted if may_copy else restricted)(design, coordinates)
        # Late in the batch, since a row with far more curvature here than at a solution spoils its gap.
        anchor_coef = self._extrapolated(alphas[0] ** 0.25 * alphas[-1] ** 0.75).take(coordinates, axis=1)
        hessian, base = GramHessian.measure(
            part if rows is design else rows, anchor_coef, np.arange(len(coordinates))
        )
        if not (base.is_finite and np.isfinite(hessian.diagonal).all()):
            return None
        self._working = WorkingSet(coordinates, part, hessian, base if rows is design else self._known())
        return self._working

    def _known(self) -> Iterate:
        self._at = self._at or self._solver.loss.at(self._last.coef)
        return self._at

    def _screened(self, alphas: Array) -> Array:
        """The coordinates that are active, and those most likely to become so at some of the `alphas`."""
        last, earlier, l1 = self._last, self._earlier, self._unit.l1_weights
        active, trend = last.coef.any(axis=0) | (l1 == 0), last.gradient - earlier.gradient

        def pull_at(alpha: float) -> Array:
            reach = (last.alpha - alpha) / (earlier.alpha - last.alpha) if earlier.alpha > last.alpha else 0
            return self._unit.pull(last.gradient + min(reach, 2) * trend) / alpha

        # A trend does not last, so the ranking looks only a third of the way ahead.
        near = np.where(self._missed, np.inf, pull_at(alphas[len(alphas) // 3]))
        entering = np.flatnonzero((np.maximum(near, pull_at(alphas[-1])) > NEARLY_ENTERING * l1) & ~active)
        # The Hessian of so many dense columns costs about as much as screening them all once more.
        room = max(FIRST_WORKING_SET, int(active.sum()), math.isqrt(8 * self._design.layout.n_dense))
        if len(entering) > room:
            entering = entering[np.argpartition(-near[entering] / l1[entering], room)[:room]]
        active[entering] = True
        active[0] |= not active.any()  # never no coordinate
        return np.flatnonzero(active)

    def _extrapolated(self, alpha: float) -> Array:
        """A guess at the coefficients, none of which changes sign."""
        last, earlier = self._last, self._earlier
        if not earlier.alpha > last.alpha:
            return last.coef
        reach = min(math.log(last.alpha / alpha) / math.log(earlier.alpha / last.alpha), 2)
        guess = last.coef + reach * (last.coef - earlier.coef)
        return self._unit.clip(guess * ((guess * last.coef > 0) | (self._unit.l1_weights == 0)))


def _count_before(flags: Array) -> int:
    """The position of the first that is set, or the number of flags."""
    return int(np.append(flags, True).argmax())
