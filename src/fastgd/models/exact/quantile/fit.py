"""A quantile fit: exact on a sample, then smoothed on every row, then exact on the rows near that fit."""

import math
from copy import replace

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.certificate import Certificate, conclude, why_it_stopped
from fastgd.models.exact.quantile.multipliers import MOST_TURNS, by_multipliers
from fastgd.models.exact.quantile.working_set import (
    FEW_COORDINATES,
    MOST_COORDINATES,
    Result,
    WorkingSet,
    has_many_rows,
    working_rows,
)
from fastgd.models.problem.collinearity import NullSpace, find_null_space
from fastgd.models.problem.column_stats import ColumnStats, column_stats, pilot_rows, with_weight
from fastgd.models.problem.design import Design
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.residuals import residuals, size_quantile
from fastgd.models.problem.settings import Refit, Settings, Solution
from fastgd.solvers.factorisation import EPSILON

EXACT, ROUGH = 1e-12, 1e-3  # tolerances of the interior-point method
MOST_STEPS = 1000


def fit_quantile(
    design: Design, settings: Settings, warm: Array | None, progress: Progress, refit: Refit
) -> Solution:
    """`warm` holds raw coefficients to start from, and `refit` minimises a smooth loss."""
    settings.refuse_options_except()
    stats = column_stats(design, pilot_rows(design), settings.alpha)
    plain, design, layout = design.layout, stats.design, stats.design.layout
    penalty = Penalty.of(settings, design)
    coef = penalty.clip((stats.null if warm is None else layout.from_raw(warm))[0])

    def solve_smoothed(rows: Design, tol: float, start: Array, max_iter: int | None = None) -> Solution:
        rough = replace(settings, solver="auto", tol=tol, max_iter=max_iter)
        return refit(rows.with_layout(plain), rough, start)

    null_space = None
    result, method, max_iter = None, "interior point", settings.max_iter or MOST_STEPS
    if np.count_nonzero(penalty.l1_weights == 0) <= MOST_COORDINATES:
        is_tall, share = has_many_rows(design), working_rows(design) / design.n_rows
        if is_tall and warm is None:
            coef = _of_sample(stats, penalty, coef)
        if is_tall or (penalty.l1 is not None and design.size > FEW_COORDINATES):
            rows = smoothed(design, stats.sample, coef, share if is_tall else 0.8)
            rough = solve_smoothed(rows, share**2 / 10 if is_tall else 0.01, layout.to_raw(coef), 30)
            coef = penalty.clip(layout.from_raw(rough.raw)[0])
        reach = size_quantile(stats.sample, coef, _at_least_some(1.5 * share, stats)) if is_tall else math.inf
        result = WorkingSet(stats, penalty, coef, reach).solve(EXACT, max_iter, progress)
        if result.may_be_collinear and penalty.is_absent:
            null_space = find_null_space(design, 1.0, stats.epsilon)
            if stats.epsilon > EPSILON and len(null_space.pivots):  # it has fitted their rounding errors
                coef = null_space.smallest(result.coef[None], layout)[0]
                held = _holding(null_space.pivots, coef)
                result = WorkingSet(stats, held, coef, reach).solve(EXACT, max_iter, progress)
        coef = result.coef
    if result is None or result.is_too_wide:
        method, max_iter = "method of multipliers", settings.max_iter or MOST_TURNS
        width = smoothed(design, stats.sample, coef, 0.7).family.smoothing
        result = by_multipliers(design, penalty, coef, width, settings.tol, max_iter, solve_smoothed)
    return _solution(layout, null_space, result, method, settings.tol, max_iter)


def smoothed(design: Design, sample: Design, coef: Array, share: float) -> Design:
    """With the kink rounded off so widely that about a `share` of the rows have a curvature at `coef`."""
    width = 2 * size_quantile(sample, coef, max(share, min(16 / sample.n_rows, 0.5)))
    # Where y has many ties, most residuals may be zero.
    mean = float(np.abs(residuals(sample.kernel, coef, sample.block)).mean())
    width = width if width > 1e-9 * mean else share * mean
    return design.with_family(replace(design.family, smoothing=width if 0 < width < math.inf else 1.0))


def _at_least_some(share: float, stats: ColumnStats) -> float:
    """A share that the sample can measure."""
    return max(share, 24 / stats.sample.n_rows)


def _of_sample(stats: ColumnStats, penalty: Penalty, start: Array) -> Array:
    rows = with_weight(stats.design, stats.design.sample(working_rows(stats.design), 1))
    working_set = WorkingSet(replace(stats, design=rows), penalty, start, math.inf)
    return working_set.solve(ROUGH, MOST_STEPS, Progress(False, 0, "", None)).coef


def _holding(coordinates: Array, coef: Array) -> Penalty:
    """Bounds that keep some coordinates where they are."""
    bounds = np.repeat([[-np.inf], [np.inf]], len(coef), axis=1)
    bounds[:, coordinates] = coef[coordinates]
    return Penalty(np.zeros(len(coef)), None, bounds)


def _solution(
    layout: Layout,
    null_space: NullSpace | None,
    result: Result,
    method: str,
    tol: float | None,
    max_iter: int,
) -> Solution:
    coef, collinear = result.coef[None], np.empty(0, np.intp)
    if null_space is not None:
        coef, collinear = null_space.smallest(coef, layout), layout.columns[null_space.coordinates]
    certificate = Certificate.of(result.gap, result.value - result.gap, result.is_bound)
    curve = result.curve or [result.value]
    solution = conclude(
        layout.to_raw(coef), curve, method, certificate, tol, why_it_stopped(len(curve), max_iter)
    )
    return replace(solution, collinear=collinear)
