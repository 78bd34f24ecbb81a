"""One fit under an L1 penalty or bounds, and the gap of any other solver's point."""

import math

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.certificate import Certificate, conclude, why_it_stopped
from fastgd.models.exact.l1.solver import Goal, Result, Solver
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
    return solution_of(solver, penalty, solver.solve(penalty, goal, progress.advance), settings, goal)


def gap_of(design: Design, settings: Settings, raw: Array, max_iter: int = 300) -> tuple[float, float]:
    """The objective at some raw coefficients, and a bound on how far that is above the optimum.

    The lower bound comes from up to `max_iter` Newton steps, and is tight if these converge.
    """
    stats = column_stats(design, pilot_rows(design), settings.alpha)
    solver, penalty = Solver(stats), Penalty.of(settings, stats.design)
    coef = stats.design.layout.from_raw(raw)
    at = solver.start(penalty, coef)
    value = at.loss + penalty(coef) if np.array_equal(at.coef, coef) else math.inf
    result = solver.solve(penalty, Goal(1e-7, 1e-8, cheap=0, max_iter=max_iter))
    return value, max(value - result.value + result.gap, 0.0)


def goal_of(settings: Settings, default: Goal) -> Goal:
    max_iter, tol = settings.max_iter or default.max_iter, settings.tol
    if tol is None:
        return Goal(default.gap, default.decrement, default.cheap_decrement, default.cheap, max_iter)
    return Goal(tol, tol, tol, 0, max_iter)


def solution_of(solver: Solver, penalty: Penalty, result: Result, settings: Settings, goal: Goal) -> Solution:
    design, hessian = solver.design, result.hessian
    layout, family = design.layout, design.family
    # An exact fit's objective is all rounding error, and so is its gap.
    floor = (4e-16 * float((np.abs(result.coef) @ solver.stats.max_abs).max())) ** 2
    is_convex = family.loss != "gaussian_log" and not (family.name == "tweedie" and family.parameter > 2)
    certificate = Certificate(result.gap / result.value if result.gap > floor else 0.0, is_convex)
    solution = conclude(
        layout.to_raw(result.coef),
        result.curve or [result.value],
        hessian.method,
        certificate,
        settings.tol,
        why_it_stopped(len(result.curve), goal.max_iter),
    )
    if family.can_separate:
        at = hessian.coordinates
        curvature = hessian.diagonal.reshape(len(result.coef), -1).min(axis=0) * design.n_rows
        is_lost = (curvature < SATURATED * solver.stats.max_abs[at] ** 2) & result.coef[:, at].any(axis=0)
        if penalty.bounds is not None:
            is_lost &= np.isinf(penalty.bounds[:, at]).any(axis=0)
        solution.separated = layout.columns[at[is_lost & penalty.unpenalised[at]]]
    return solution
