"""The fit of the solvers that see every row at every step: a start, a method for the shape, and a finish."""

from typing import Any

import numpy as np

from fastgd.data.block import Array
from fastgd.models.collinearity import resolve_wide
from fastgd.models.costs import NEGLIGIBLE, Costs
from fastgd.models.design import Design
from fastgd.models.hessians import HessianSupply, Unknowns
from fastgd.models.lasso import ProximalNewton, WorkingSets
from fastgd.models.matrix_free import WideLBFGS, NewtonCG
from fastgd.models.objective import PenalisedLoss, Penalty
from fastgd.models.passes import Request
from fastgd.models.preconditioners import Preconditioners
from fastgd.models.progress import Progress
from fastgd.models.quasi_newton import QuasiNewton
from fastgd.models.separation import runaway_slots
from fastgd.models.settings import Settings, Solution
from fastgd.models.stopping import CLOSE, EXACT, Stopping
from fastgd.models.survey import Survey, survey
from fastgd.solvers.driver import Method, Outcome, Status, descend

SURVEY_ROWS = 8192
SAMPLE_ROWS_PER_SLOT = 100
SAMPLE_GROWTH = 10
LARGEST_COPIED_SAMPLE = 200_000


def fit_exact(design: Design, settings: Settings, warm: Array | None, progress: Progress) -> Solution:
    """Minimise by `auto`, `newton` or `lbfgs`. `warm` holds raw coefficients to start from."""
    settings.refuse_options_except(*(["memory"] if settings.solver == "lbfgs" else []))
    n_surveyed = max(SURVEY_ROWS, SAMPLE_ROWS_PER_SLOT * design.layout.n_slots)
    copied = design if design.in_memory else design.sample(LARGEST_COPIED_SAMPLE, 0)
    seen = survey(design, copied.sample(n_surveyed, 0), settings.alpha)
    design, layout = seen.design, seen.design.layout
    objective = PenalisedLoss(design, Penalty.on_raw_coefficients(layout, settings.alpha, settings.l1_ratio))
    method, supply = _choose_method(objective, seen, settings.solver, settings.options.get("memory", 10))

    starts = [seen.null]
    if supply is not None and supply.samples:
        sums = seen.sample.differentiate(seen.null, Request(diagonal=True))
        assert sums.diagonal is not None
        supply.expect(
            sums.diagonal / sums.weight + objective.penalty.l2,
            sums.weight * design.n_rows / seen.sample.n_rows,
        )
    if warm is not None:
        starts.insert(0, layout.from_raw(warm))
    elif not settings.precondition:
        starts.insert(0, np.zeros(design.shape))
    elif supply is not None and not design.family.is_quadratic and design.n_rows >= 4 * seen.sample.n_rows:
        starts.insert(0, _sampled_start(objective, seen, copied.with_layout(layout), supply))
    start = objective.first_usable(starts)

    is_first_order = isinstance(method, WideLBFGS)
    cheap = Costs(design, seen.entries_per_row).one_pass < NEGLIGIBLE and not is_first_order
    stop = Stopping(
        objective, method, seen.reach, EXACT if cheap else CLOSE, settings.tol, 10 if is_first_order else 1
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
    coef, solution = conclude(objective, outcome, stop, settings, max_iter)

    if stop.separated:
        solution.separated = layout.columns[
            runaway_slots(outcome.direction.reshape(design.shape), seen.reach)
        ]
    if objective.penalty.is_absent:
        if not isinstance(method, QuasiNewton):
            coef, slots = resolve_wide(design, coef, seen.epsilon)
            solution.collinear = layout.columns[slots]
        elif method.null_space is not None:
            coef = method.null_space.smallest(coef, layout)
            solution.collinear = layout.columns[method.null_space.slots]
        solution.raw = layout.to_raw(coef)
    return solution


def conclude(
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


def _choose_method(
    objective: PenalisedLoss, seen: Survey, solver: str, memory: int = 10
) -> tuple[Method, HessianSupply | None]:
    design = objective.design
    costs = Costs(design, seen.entries_per_row)
    is_smooth = objective.penalty.l1 is None
    commonest = (
        int(seen.null[:, design.layout.intercept].sum(axis=1).argmax()) if design.shape[0] > 1 else None
    )
    unknowns = Unknowns(design.shape, commonest if is_smooth else None)
    n_outputs = len(unknowns.outputs)
    if costs.hessian_is_cheap(n_outputs) or (solver == "newton" and costs.whole_hessian(n_outputs) < np.inf):
        supply = HessianSupply(objective, unknowns, costs, seen.reach, always_exact=solver == "newton")
        return (QuasiNewton(supply, seen) if is_smooth else ProximalNewton(supply)), supply
    if not is_smooth:
        return WorkingSets(objective, seen), None
    preconditioners = Preconditioners(objective, seen, unknowns)
    if solver == "lbfgs":
        return WideLBFGS(objective, preconditioners, memory), None
    return NewtonCG(objective, preconditioners), None


def _sampled_start(objective: PenalisedLoss, seen: Survey, largest: Design, supply: HessianSupply) -> Array:
    """Fit ever larger samples, each only as exactly as its sampling error deserves."""
    n_rows, samples = objective.design.n_rows, [seen.sample]
    most = min(n_rows // SAMPLE_GROWTH, largest.n_rows)
    while most > 3 * seen.sample.n_rows:
        samples.insert(1, largest.sample(most, 1))
        most //= SAMPLE_GROWTH
    x, latest, weight_per_row = seen.null.ravel(), None, 1.0
    for sample in samples:
        # A weak prior, worth about one row, keeps rare levels and rare events from separating the sample.
        prior = _typical_curvature(seen) * seen.reach**2 / (4 * sample.n_rows)
        prior[sample.layout.intercept] *= 1e-6
        stage = PenalisedLoss(sample, Penalty(objective.penalty.l2 + prior, objective.penalty.l1))
        method, stage_supply = _choose_method(stage, seen, "auto")
        if stage_supply is None:
            continue
        if latest is not None:
            stage_supply.expect(latest, weight_per_row * sample.n_rows)
        start = stage.evaluate(x)

        def near_enough(point: Any, direction: Array, stage: PenalisedLoss = stage) -> Status | None:
            dispersion = 2 * point.mean_loss if stage.design.family.estimates_dispersion else 1.0
            return (
                Status.CONVERGED
                if stage.decrement(point, direction) <= 1e-2 * min(dispersion, point.value)
                else None
            )

        outcome = descend(stage, method, start, max_iter=30, stop=near_enough)
        if outcome.status is not Status.CONVERGED:
            break
        x = outcome.point.x + outcome.direction
        latest = np.maximum(stage_supply.unknowns.diagonal(stage_supply.matrix) - prior, 0)
        weight_per_row = start.sums.weight / sample.n_rows
    if latest is not None:
        supply.expect(latest, weight_per_row * n_rows)
    return x


def _typical_curvature(seen: Survey) -> float:
    if not seen.design.family.estimates_dispersion:
        return 1.0
    sums = seen.sample.differentiate(seen.null, Request(diagonal=True))
    assert sums.diagonal is not None
    return float(sums.diagonal.sum() / sums.weight / seen.mean_square.sum())
