"""An exact fit: prepare, solve, certify, report."""

import math
from copy import replace
from functools import cached_property

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.bound import GapBound
from fastgd.models.exact.certificate import TOLERANCE, conclude, why_it_stopped
from fastgd.models.exact.curvature.dense import DenseInverse
from fastgd.models.exact.curvature.row_space import RowSpace
from fastgd.models.exact.descent import descend
from fastgd.models.exact.l1.fit import fit_l1
from fastgd.models.exact.newton import Newton
from fastgd.models.exact.plan import Plan, make_plan
from fastgd.models.exact.refinement import ILL_CONDITIONED, refined
from fastgd.models.exact.smooth import SmoothLoss
from fastgd.models.exact.starts import starting_point
from fastgd.models.problem.column_stats import ColumnStats, column_stats, pilot_rows
from fastgd.models.problem.design import Design
from fastgd.models.problem.objective import Evaluation
from fastgd.models.problem.passes import Request
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.settings import Settings, Solution

HESSIANS_WORTH_WAITING = 4  # a matrix-free solver gives way to Newton's method once it has cost this many


def fit_exact(design: Design, settings: Settings, warm: Array | None, progress: Progress) -> Solution:
    """Minimise by `auto`, `newton` or `lbfgs`. `warm` holds raw coefficients to start from."""
    if not settings.is_smooth:
        return fit_l1(design, settings, warm, progress)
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
            return self._solve_columns(alpha, warm, progress, math.inf)
        if not (rows.is_cheap or self._in_row_space):
            solution = self._solve_columns(alpha, warm, progress, 2 * rows.price)
            if solution.converged or len(solution.loss_curve) == self._settings.max_iter:
                return solution
        return self._solve_rows(rows, alpha, warm, progress) or self._solve_columns(
            alpha, warm, progress, math.inf
        )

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
        self, alpha: float, warm: Array | None, progress: Progress, allowance: float
    ) -> Solution:
        """Gives up after `allowance` passes."""
        settings, penalty, layout = self._settings, self._penalty, self._stats.design.layout
        loss = SmoothLoss(
            self._stats, penalty if alpha == settings.alpha else penalty.times(alpha / settings.alpha)
        )
        plan = make_plan(loss, settings.solver, settings.options.get("memory", 10))
        given = None if warm is None else layout.from_raw(warm)
        if given is None and not settings.precondition:
            given = np.zeros(loss.design.shape)
        solver, losses = plan.solver, list[float]()
        point = starting_point(loss, solver, given)

        def on_step(value: float) -> None:
            losses.append(value)
            progress.advance(value)

        hessian = (
            loss.costs.exact_hessian(len(loss.unknowns.outputs), loss.design.n_rows) / loss.costs.one_pass
        )
        has_successor = hessian < allowance and not isinstance(solver, Newton)
        loss.allowance = math.inf if isinstance(solver, Newton) else allowance
        if has_successor and settings.solver == "auto":
            loss.allowance = min(allowance, HESSIANS_WORTH_WAITING * hessian)
        method, tol = solver.name, settings.tol
        max_iter = settings.max_iter or (10_000 if method == "lbfgs" else 300)
        bound = GapBound(loss, tol, is_affordable=plan.has_bound)
        outcome = descend(loss, solver, point, bound, tol, max_iter, on_step, has_successor=has_successor)
        if (
            has_successor
            and tol != 0
            and not outcome.certificate.meets(tol)
            and len(losses) != settings.max_iter
        ):
            solver, method, loss.allowance = Newton(loss), f"{method}+newton", math.inf
            max_iter = settings.max_iter or len(losses) + 300
            bound, left = GapBound(loss, tol, is_affordable=True), max_iter - len(losses)
            outcome = descend(loss, solver, outcome.point, bound, tol, left, on_step, has_successor=False)

        inverse = solver.inverse_at(outcome.point)
        certificate, (point, collinear) = outcome.certificate, _with_least_norm(loss, plan, outcome.point)
        raw = layout.to_raw(point.x)
        is_ill_conditioned = isinstance(inverse, DenseInverse) and inverse.rcond < ILL_CONDITIONED
        if is_ill_conditioned and point.is_quadratic and penalty.is_absent and not len(collinear):
            assert inverse is not None
            raw = refined(loss.design, raw, inverse.solve) if certificate.meets(tol) else raw
        trouble = why_it_stopped(len(losses), max_iter)
        solution = conclude(raw, [*losses[:-1], point.value], method, certificate, tol, trouble)
        solution.collinear, solution.separated = (
            layout.columns[collinear],
            layout.columns[certificate.separated],
        )
        return solution


def _with_least_norm(loss: SmoothLoss, plan: Plan, point: Evaluation) -> tuple[Evaluation, Array]:
    """Move to the smallest coefficients that fit as well, and name the collinear coordinates."""
    null_space = loss.null_space
    if not (loss.held.any() or plan.projector):
        return point, plan.collinear
    coef, collinear = (
        point.x.reshape(loss.design.shape).copy(),
        np.union1d(plan.collinear, np.flatnonzero(loss.held)),
    )
    if null_space is not None:
        among, layout = loss.searched, loss.design.layout
        coef[:, among] = null_space.smallest(coef[:, among], layout.restricted(among))
        collinear = np.union1d(collinear, among[null_space.coordinates])
    elif plan.projector is not None:
        if (smallest := plan.projector.smallest(coef)) is None:
            return point, collinear
        coef = smallest
    # Columns that cancel only to their rounding error cannot be traded freely.
    moved = loss.evaluate_on(loss.design, coef.ravel(), Request(brief=True))
    is_kept = moved.value <= point.value * (1 + TOLERANCE / 2) + 1e3 * loss.blur(point.x) ** 2
    return (moved if is_kept else point), collinear
