"""An exact fit: prepare, solve, certify, report."""

import math
from copy import replace
from functools import cached_property

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.certificate import TOLERANCE
from fastgd.models.exact.curvature.row_space import RowSpace
from fastgd.models.exact.descent import Descent
from fastgd.models.exact.hinge_dual import fit_dual, suits_dual
from fastgd.models.exact.l1.fit import fit_l1
from fastgd.models.exact.plan import make_plan
from fastgd.models.exact.report import report
from fastgd.models.exact.smooth import SmoothLoss
from fastgd.models.exact.starts import easy_start, starting_point
from fastgd.models.exact.valleys import with_bounded_leverage
from fastgd.models.problem.column_stats import ColumnStats, column_stats, pilot_rows
from fastgd.models.problem.design import Design
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.settings import Settings, Solution

FEW_STEPS, WALL_WIDTHS = 10, (1e-1, 1e-3, 1e-5, 0.0)


def fit_exact(design: Design, settings: Settings, warm: Array | None, progress: Progress) -> Solution:
    """Minimise by `auto`, `newton` or `lbfgs`. `warm` holds raw coefficients to start from."""
    if design.family.loss == "binomial_log" and not settings.max_iter:
        return _fit_against_wall(design, settings, warm, progress)
    solution = _fit_from(design, settings, warm, progress)
    if design.family.is_convex or settings.max_iter or not settings.precondition:
        return solution
    if (tame := with_bounded_leverage(design)) is None:
        return solution
    other = _fit_from(design, settings, _fit_from(tame, settings, None, progress).raw, progress)
    is_lower = other.loss_curve[-1] < solution.loss_curve[-1] * (1 - (settings.tol or TOLERANCE))
    return other if is_lower else solution


def _fit_against_wall(design: Design, settings: Settings, warm: Array | None, progress: Progress) -> Solution:
    """Steps meet the wall at a probability of one a row at a time. A softer wall finds them all at once."""
    solution = _fit_from(design, replace(settings, max_iter=FEW_STEPS), warm, progress)
    if solution.converged:
        return solution
    for width in WALL_WIDTHS:
        softer = design.with_family(replace(design.family, smoothing=width))
        solution = _fit_from(softer, settings, solution.raw, progress)
    return solution


def _fit_from(design: Design, settings: Settings, warm: Array | None, progress: Progress) -> Solution:
    if not settings.is_smooth:
        return fit_l1(design, settings, warm, progress)
    # The dual cannot use a warm start, which a few iterations are meant to go on from.
    if suits_dual(design, settings) and settings.tol != 0 and (warm is None or not settings.max_iter):
        solution = fit_dual(design, settings, progress)
        if solution.converged or settings.max_iter:
            return solution
        warm = solution.raw if warm is None else warm
    return Prepared(design, settings).solve(settings.alpha, warm, progress)


class Prepared:
    """A design, with the work that smooth fits at different values of alpha can share."""

    def __init__(self, design: Design, settings: Settings) -> None:
        settings.refuse_options_except(*(["memory"] if settings.solver == "lbfgs" else []))
        self._design, self._settings = design, settings
        self._row_space = RowSpace.of(design, settings)
        self._in_row_space: dict[int, Prepared] = {}

    def solve(self, alpha: float, warm: Array | None, progress: Progress) -> Solution:
        """`alpha` may differ from that of the settings, but must be positive if that is."""
        rows = self._row_space
        if rows is None:
            return self._solve_columns(alpha, warm, progress)
        if not (rows.is_cheap or self._in_row_space):
            solution = self._solve_columns(alpha, warm, progress, 2 * rows.price)
            if solution.converged or len(solution.loss_curve) == self._settings.max_iter:
                return solution
        return self._solve_rows(rows, alpha, warm, progress) or self._solve_columns(alpha, warm, progress)

    def _solve_rows(
        self, rows: RowSpace, alpha: float, warm: Array | None, progress: Progress
    ) -> Solution | None:
        for at, basis in enumerate(rows.bases()):
            if at not in self._in_row_space:
                self._in_row_space[at] = Prepared(
                    rows.design_in(basis), replace(self._settings, standardize=False, penalty_factor=None)
                )
            start = None if warm is None else rows.project(basis, warm)
            if solution := rows.expand(basis, self._in_row_space[at].solve(alpha, start, progress)):
                return solution
        return None

    @cached_property
    def _stats(self) -> ColumnStats:
        return column_stats(self._design, pilot_rows(self._design), self._settings.alpha)

    @cached_property
    def _penalty(self) -> Penalty:
        return Penalty.of(self._settings, self._stats.design)

    def _solve_columns(
        self, alpha: float, warm: Array | None, progress: Progress, allowance: float = math.inf
    ) -> Solution:
        """Gives up after `allowance` passes."""
        settings, stats, penalty = self._settings, self._stats, self._penalty
        loss = SmoothLoss(
            stats, penalty if alpha == settings.alpha else penalty.times(alpha / settings.alpha)
        )
        plan, descent = make_plan(loss, settings, allowance), Descent(loss, settings, progress)
        given = None if warm is None else stats.design.layout.from_raw(warm)
        if given is None and not settings.precondition:
            given = np.zeros(stats.design.shape)
        is_default = given is None and settings.tol is None and settings.max_iter is None
        start = easy_start(loss, plan.newton, descent.record) if is_default else None
        outcome = descent.run(plan, start or starting_point(loss, plan.newton, given))
        return report(loss, plan, descent, outcome, settings.tol)
