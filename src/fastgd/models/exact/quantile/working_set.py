"""The exact fit from a start near it: interior-point solves on the rows and the columns that matter.

Any slope between the pinball loss's two gives a line below that loss. So the near rows' slopes at the
solution, with the far rows' slopes at the start, give a plane below the whole loss, and from it a duality
gap.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.l1.gap import duality_gap
from fastgd.models.exact.l1.loss import Iterate
from fastgd.models.exact.quantile.interior_point import Answer, InteriorPoint
from fastgd.models.exact.quantile.near_rows import Neighbourhood
from fastgd.models.exact.quantile.program import Program, Rows
from fastgd.models.problem.collinearity import uncertainty
from fastgd.models.problem.column_stats import ColumnStats
from fastgd.models.problem.design import Design
from fastgd.models.problem.passes import Request
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.residuals import counted_weights, residuals
from fastgd.solvers.factorisation import EPSILON

MOST_COORDINATES = 2500  # in one solve, each step of which factors a matrix of that size
FEW_COORDINATES = 100  # so few that leaving some out saves nothing
STEPS_PER_SOLVE = 100
ROUNDING = 2.0**-49


@dataclass
class Result:
    """The best point found.

    Attributes:
        gap: A bound on `value` less the optimum; or, unless `is_bound`, an estimate.
        may_be_collinear: Whether the near rows left some coefficients nearly undetermined.
        is_too_wide: Whether it stopped because more than MOST_COORDINATES matter.
    """

    coef: Array
    value: float
    gap: float
    curve: list[float]
    may_be_collinear: bool = False
    is_too_wide: bool = False
    is_bound: bool = True


class WorkingSet:
    """Adds the rows that change sides in a solve, and the columns that would leave zero, until none do."""

    def __init__(self, stats: ColumnStats, penalty: Penalty, start: Array, reach: float) -> None:
        """The first rows are those whose residual at `start` is at most `reach`."""
        self.stats, self.design, self.penalty, self.start = stats, stats.design, penalty, start
        self.near = Neighbourhood(start, reach)
        sums = self.design.differentiate(start, Request())
        self.at_start = Iterate.of(start, sums)
        if not self.at_start.is_finite:
            self.design.raise_if_not_finite()
            raise ValueError("The quantile loss is not finite at the start of the fit; rescale X and y.")
        self.coordinates = np.arange(len(start))
        if len(start) > FEW_COORDINATES:
            self.coordinates = np.flatnonzero((penalty.l1_weights == 0) | (start != 0))
            self._admit_columns(self.at_start.gradient)
        self._gather()

    def solve(self, tolerance: float, max_iter: int, progress: Progress) -> Result:
        """`tolerance` is a share of a typical residual."""
        value = self.at_start.loss + self.penalty(self.start)
        best, lower, share = Result(self.start, value, value, []), 0.0, self.rows.n_rows / self.design.n_rows
        while best.gap > 0 and len(best.curve) < max_iter:
            if len(self.coordinates) > MOST_COORDINATES:
                best.is_too_wide = True
                break
            answer, ray = self._solve_once(tolerance, max_iter, best, progress)
            coef = self.penalty.clip(self._widened(answer.coef))
            at = Iterate.of(coef[None], self.design.differentiate(coef, Request()))
            value = at.loss + self.penalty(coef)
            rounding = ROUNDING * (value + float(np.abs(coef) @ np.sqrt(self.stats.mean_square)))
            gradient = self.products.backward(answer.slopes) + self.far_gradient
            plane = self.far_loss + float(self.far_gradient @ (coef - self.start))
            residual = residuals(self.rows.kernel, coef, self.rows.block)
            crossing = at.loss - plane - self._near_loss(residual)
            if ray is None:
                plane -= float(answer.slopes @ residual)
                lower = max(lower, value - self._gap(at, answer, gradient, at.loss - plane))
            if value <= best.value + rounding:
                best.coef, best.value = coef, value
            best.gap = max(best.value - lower - rounding, 0.0)
            best.curve[-1:] = [best.value]

            n_rows, n_coordinates = self.rows.n_rows, len(self.coordinates)
            if n_rows < self.design.n_rows and (ray is not None or crossing > rounding):
                self.near.extend(self.stats.sample, coef if ray is None else self.start + ray, share)
                self._gather()
                share *= 2
            self._admit_columns(gradient[None])
            if (n_rows, n_coordinates) == (self.rows.n_rows, len(self.coordinates)):
                break
        return best

    def _gather(self) -> None:
        self.rows = self.near.gather(self.design)
        self.products = Rows(self.rows)
        at, weight = self.at_start, counted_weights(self.rows.block)
        self.weight = (np.ones(self.rows.n_rows) if weight is None else weight) / at.weight
        self.residual = residuals(self.rows.kernel, self.start, self.rows.block)
        self.far_loss, self.far_gradient = 0.0, np.zeros(len(self.start))
        if self.near.reach < math.inf:
            sums = self.rows.differentiate(self.start, Request())
            self.far_loss = at.loss - sums.loss / at.weight
            self.far_gradient = (at.gradient - sums.gradient / at.weight)[0]

    def _near_loss(self, residual: Array) -> float:
        return float(self.weight @ (residual * (self.design.family.parameter - (residual < 0))))

    def _admit_columns(self, gradient: Array) -> None:
        excess = self.penalty.pull(gradient) - self.penalty.l1_weights * (1 + 1e-10)
        excess[self.coordinates] = -np.inf
        if not excess.max() > 0:
            return
        wanted = np.flatnonzero(excess > -0.2 * self.penalty.l1_weights)  # with those that may be next
        gain = excess[wanted] / np.sqrt(self.stats.mean_square[wanted] + 1e-300)
        chosen = wanted[np.argsort(-gain)[: max(FEW_COORDINATES, len(self.coordinates) // 2)]]
        self.coordinates = np.union1d(self.coordinates, chosen)

    def _widened(self, part: Array) -> Array:
        whole = np.zeros(len(self.start))
        whole[self.coordinates] = part
        return whole

    def _solve_once(
        self, tolerance: float, max_iter: int, best: Result, progress: Progress
    ) -> tuple[Answer, Array | None]:
        """The answer; and a long step that the far rows favour and no near row resists, if there is one."""
        at, rows = self.coordinates, self.products
        if len(at) < len(self.start):
            rows = Rows(self.rows.with_layout(self.rows.layout.restricted(at)))
        slope = self.far_gradient[at]
        program = Program(
            rows, self.residual, self.weight, slope, self.penalty.restricted(at), self.start[at]
        )
        self.design.raise_if_too_large(self._widened(program.gram.diagonal()))
        spread = np.sqrt(program.gram.diagonal() / self.weight.sum())
        method = InteriorPoint(program, uncertainty(rows.design.layout, spread, EPSILON))
        best.may_be_collinear = method.is_ill_conditioned
        null = method.null / np.abs(method.null * self.stats.max_abs[at, None]).max(axis=0)
        pulls = slope @ null
        resolution = max(1e-13, self.stats.epsilon / math.sqrt(self.design.n_rows))
        ray = -null @ (np.sign(pulls) * (np.abs(pulls) > resolution))

        def goes_on(step: Array) -> bool:
            best.curve.append(best.value)
            progress.advance(best.value)
            # No loss is negative, so if their plane is, some far rows have changed sides.
            return self.far_loss + float(slope @ step) >= -ROUNDING * self.at_start.loss

        n_steps = 0 if ray.any() else min(STEPS_PER_SOLVE, max_iter - len(best.curve))
        answer = method.run(tolerance, n_steps, goes_on)
        return answer, self._widened(1e6 * self.at_start.loss * ray) if ray.any() else None

    def _gap(self, at: Iterate, answer: Answer, gradient: Array, height: float) -> float:
        """For the plane that is `height` below the loss at the answer.

        Repairing the slopes so that they balance may take them past their limits, and shrinking them all
        back within those costs that share of the objective.
        """
        level = self.design.family.parameter
        noise = self._widened(2 * np.abs(answer.imbalance)) + ROUNDING * (1 + np.sqrt(self.stats.mean_square))
        gap = float(duality_gap(at.coef, at.loss, self.penalty, gradient[None], height, noise))
        return gap + 2 * answer.excess / min(level, 1 - level) * (at.loss + self.penalty(at.coef))


def has_many_rows(design: Design) -> bool:
    return design.n_rows > 3 * working_rows(design)


def working_rows(design: Design) -> int:
    """How many rows to fit a start to, and to solve exactly on."""
    return min(max(4096, 40 * design.size), 200_000)
