"""The fit of the solvers that see every row at every step: a start, a method for the shape, and a finish."""

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.curvature.costs import NEGLIGIBLE, Costs
from fastgd.models.exact.curvature.iterative import Preconditioners
from fastgd.models.exact.curvature.least_norm import resolve_wide
from fastgd.models.exact.curvature.row_space import row_space
from fastgd.models.exact.curvature.woodbury import DualPreconditioners
from fastgd.models.exact.matrix_free import NewtonCG, WideLBFGS
from fastgd.models.exact.plan import choose_method, heeding_twins
from fastgd.models.exact.quasi_newton import QuasiNewton
from fastgd.models.exact.refinement import ILL_CONDITIONED, refined
from fastgd.models.exact.starts import starting_point
from fastgd.models.exact.stopping import CLOSE, EXACT, Stopping
from fastgd.models.problem.column_stats import ColumnStats, column_stats, pilot_rows
from fastgd.models.problem.design import Design
from fastgd.models.problem.objective import PenalisedLoss
from fastgd.models.problem.passes import Request
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.separation import runaway_coordinates, saturated_coordinates
from fastgd.models.problem.settings import Settings, Solution
from fastgd.solvers.driver import Method, Outcome, Status, descend


def fit_exact(design: Design, settings: Settings, warm: Array | None, progress: Progress) -> Solution:
    """Minimise by `auto`, `newton` or `lbfgs`. `warm` holds raw coefficients to start from."""
    settings.refuse_options_except(*(["memory"] if settings.solver == "lbfgs" else []))
    # Short designs must keep to the span of their rows, and a warm start may lie outside it.
    may_restart = warm is None or settings.max_iter is None
    if may_restart and (reduced := row_space(design, settings)) is not None:
        return reduced.expand(fit_exact(reduced.design, settings, None, progress))
    stats = column_stats(design, pilot_rows(design), settings.alpha)
    design, layout = stats.design, stats.design.layout
    objective = PenalisedLoss(design, Penalty.on_raw_coefficients(layout, settings.alpha, settings.l1_ratio))
    method, supply = choose_method(objective, stats, settings.solver, settings.options.get("memory", 10))

    given = None if warm is None or (may_restart and _keeps_to_span(method)) else layout.from_raw(warm)
    if given is None and not settings.precondition:
        given = np.zeros(design.shape)
    start = starting_point(objective, stats, supply, given)
    method = heeding_twins(method, objective, stats)

    is_first_order = isinstance(method, WideLBFGS)
    cheap = Costs(design, stats.entries_per_row).one_pass < NEGLIGIBLE and not is_first_order
    stop = Stopping(
        objective, method, stats.max_abs, EXACT if cheap else CLOSE, settings.tol, 4 if is_first_order else 1
    )
    max_iter = settings.max_iter or (10_000 if is_first_order else 300)
    outcome = descend(
        objective,
        method,
        start,
        max_iter=max_iter,
        stop=stop,
        on_step=lambda point: progress.advance(point.value),
    )
    coef, solution = _conclude(objective, outcome, stop, settings, max_iter)

    if stop.separated:
        solution.separated = layout.columns[
            runaway_coordinates(outcome.direction.reshape(design.shape), stats.max_abs)
        ]
    if objective.penalty.is_absent and isinstance(method, QuasiNewton):
        _finish_factored(solution, coef, design, method)
    elif objective.penalty.is_absent and isinstance(method, NewtonCG | WideLBFGS):
        _finish_wide(solution, coef, stats, method.preconditioners)
    return solution


def _keeps_to_span(method: Method) -> bool:
    preconditioners = getattr(method, "preconditioners", None)
    return isinstance(preconditioners, DualPreconditioners) and preconditioners.keeps_to_span


def _finish_factored(solution: Solution, coef: Array, design: Design, method: QuasiNewton) -> None:
    """Without a penalty: choose the smallest among equal fits, or win the last digits of the only one."""
    layout = design.layout
    if method.null_space is not None and len(coordinates := method.null_space.coordinates):
        solution.raw = layout.to_raw(method.null_space.smallest(coef, layout))
        solution.collinear = layout.columns[coordinates]
    elif design.family.is_quadratic and solution.converged and method.rcond < ILL_CONDITIONED:
        solution.raw = refined(design, solution.raw, method.solve)


def _finish_wide(
    solution: Solution, coef: Array, stats: ColumnStats, preconditioners: Preconditioners
) -> None:
    """Without a penalty: look for the separation and collinearity that an exact Hessian would have shown."""
    design, layout, moments = stats.design, stats.design.layout, stats.of_all_rows()
    if solution.converged and design.family.can_separate:
        sums = design.differentiate(coef, Request(diagonal=True))
        assert sums.diagonal is not None
        spent = saturated_coordinates(sums.diagonal, sums.weight / design.n_rows, stats.max_abs)
        solution.separated = np.union1d(
            solution.separated, layout.columns[spent[moments.mean_square[spent] > 0]]
        )
    if not preconditioners.shows_independence:
        coef, coordinates, is_least = resolve_wide(stats, moments, coef)
        solution.raw, solution.collinear = layout.to_raw(coef), layout.columns[coordinates]
        if not is_least and not solution.trouble:
            solution.converged = False
            solution.trouble = (
                "Its coefficients fit these rows, but are not the smallest that do; set alpha > 0."
            )


def _conclude(
    objective: PenalisedLoss, outcome: Outcome, stop: Stopping, settings: Settings, max_iter: int
) -> tuple[Array, Solution]:
    """Take the last step, which needs no pass, and say how the run ended."""
    point, status, losses = outcome.point, outcome.status, outcome.loss_curve[1:]
    x = point.x
    if status is Status.CONVERGED and len(losses) < max_iter:
        # Close to a bound on the predictor, even a tiny step may cross it.
        if not objective.design.family.has_restricted_predictor:
            x = x + outcome.direction
        losses.append(max(point.value - objective.decrement(point, outcome.direction) / 2, 0.0))
    at_rest = status in (Status.STALLED, Status.NON_FINITE)
    if settings.tol == 0 and at_rest:  # the iterations left would change nothing
        losses += [point.value] * (max_iter - len(losses))
    converged = status is Status.CONVERGED or (stop.is_close and not settings.tol)
    trouble = None
    if not converged and settings.tol != 0:
        trouble = f"It was still improving after max_iter={max_iter} iterations; raise max_iter."
        if at_rest:
            trouble = "Rounding error stopped it short of the tolerance; raise tol, or add a small alpha."
    coef = x.reshape(objective.design.shape)
    return coef, Solution(objective.design.layout.to_raw(coef), losses or [point.value], converged, trouble)
