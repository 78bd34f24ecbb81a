"""One fit under an L1 penalty or bounds."""

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.certificate import TOLERANCE, Certificate, conclude, why_it_stopped
from fastgd.models.exact.l1.models import restricted
from fastgd.models.exact.l1.solver import Goal, Points, Result, Solver
from fastgd.models.exact.smooth import SmoothLoss
from fastgd.models.problem.column_stats import column_stats, pilot_rows
from fastgd.models.problem.design import Design
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.settings import Settings, Solution

SATURATED = 1e-12  # of a coordinate's curvature in one row that is not fitted perfectly


def fit_l1(design: Design, settings: Settings, warm: Array | None, progress: Progress) -> Solution:
    """`warm` holds raw coefficients to start from."""
    settings.refuse_options_except()
    stats = column_stats(design, pilot_rows(design), settings.alpha)
    solver, penalty = Solver(stats), Penalty.of(settings, stats.design)
    given = None if warm is None else stats.design.layout.from_raw(warm)
    if given is None and not settings.precondition:
        given = np.zeros(design.shape)
    solver.start(penalty, given)
    goal = goal_of(settings, Goal())
    result = solver.solve(penalty, goal, progress.advance)
    [solution] = solutions_of(solver, result.as_points(), settings.tol, goal)
    solution.separated = separated_columns(solver, penalty, result)
    return solution


def goal_of(settings: Settings, default: Goal) -> Goal:
    goal, tol = default._replace(max_iter=settings.max_iter or default.max_iter), settings.tol
    if tol is not None:
        goal = Goal(tol, tol, tol, 0, goal.max_iter)
    return goal._replace(gap=goal.gap / (1 + goal.gap))  # the certificate's share is of the optimum


def solutions_of(
    solver: Solver, points: Points, tol: float | None, goal: Goal, *, with_raw: bool = True
) -> list[Solution]:
    layout, solutions = restricted(solver.design, points.coordinates).layout, []
    is_bound = solver.design.family.is_convex
    for coef, curve, gap in zip(points.coef, points.curves, points.gap.tolist(), strict=True):
        certificate = Certificate.of(gap, curve[-1] - gap, is_bound)
        if not certificate.meets(tol):  # an exact fit's objective is all rounding error, and so is its gap
            whole = np.zeros(solver.design.shape)
            whole[:, points.coordinates] = coef
            least = SmoothLoss(solver.stats, Penalty(np.zeros(whole.shape[1]))).rounding(whole) / TOLERANCE
            certificate = Certificate.of(gap, max(curve[-1] - gap, least), is_bound)
        raw = layout.to_raw(coef) if with_raw else np.empty(0)
        trouble = why_it_stopped(len(curve), goal.max_iter)
        solutions.append(conclude(raw, curve, points.method, certificate, tol, trouble))
    return solutions


def separated_columns(solver: Solver, penalty: Penalty, result: Result) -> Array:
    """Those that nothing holds back, and whose rows have all lost their curvature."""
    design, at = solver.design, result.hessian.coordinates
    if not design.family.can_separate:
        return at[:0]
    curvature = result.hessian.diagonal.reshape(len(result.coef), -1).min(axis=0) * design.n_rows
    is_lost = (curvature < SATURATED * solver.stats.max_abs[at] ** 2) & result.coef[:, at].any(axis=0)
    if penalty.bounds is not None:
        is_lost &= np.isinf(penalty.bounds[:, at]).any(axis=0)
    return design.layout.columns[at[is_lost & penalty.unpenalised[at]]]
