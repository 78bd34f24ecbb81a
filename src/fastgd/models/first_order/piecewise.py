"""What first-order steps need for the Huber and quantile losses: the scale of the residuals."""

import math
from copy import replace

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.certificate import TOLERANCE, Certificate, conclude
from fastgd.models.exact.quantile.fit import smoothed
from fastgd.models.first_order import mini_batch
from fastgd.models.problem.column_stats import null_model, pilot_rows, with_weight
from fastgd.models.problem.design import Design
from fastgd.models.problem.objective import PenalisedLoss
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.settings import Refit, Settings, Solution


def descend_on_quantile(design: Design, settings: Settings, warm: Array | None, refit: Refit) -> Solution:
    """Step on a smoothed loss, and judge the result by the pinball loss itself, against the exact optimum.

    If it falls short and `max_iter` sets no budget, that optimum is the result.
    """
    exact = replace(settings, solver="auto", tol=None, max_iter=None, options={})
    sample, layout, level = with_weight(design, pilot_rows(design)), design.layout, design.family.parameter
    start = null_model(sample) if warm is None else layout.from_raw(warm)
    pilot = layout.from_raw(refit(sample, exact, warm).raw) if design.n_rows > 10 * design.size else start
    # Narrow enough to leave no bias that matters, but the first steps need some rows to have a curvature.
    choices = smoothed(design, sample, pilot, 0.4 * min(level, 1 - level)), smoothed(design, sample, start, 0)
    solution = refit(max(choices, key=lambda rows: rows.family.smoothing), settings, warm)
    if settings.tol == 0:
        return replace(solution, converged=False, gap=math.nan)

    best = refit(design, exact, solution.raw)
    value = (
        PenalisedLoss(design, Penalty.of(settings, design))
        .evaluate(layout.from_raw(solution.raw).ravel())
        .value
    )
    least = best.loss_curve[-1] / (1 + best.gap)
    certificate = Certificate.of(max(value - least, 0.0), least, is_bound=True)
    tol = settings.tol or (TOLERANCE if settings.solver == "gd" else mini_batch.TOLERANCE)
    curve = solution.loss_curve[:-1]
    if settings.max_iter is None and not certificate.meets(tol):
        method = f"{settings.solver}, then {best.method}"
        return replace(best, loss_curve=[*curve, best.loss_curve[-1]], method=method)
    trouble = "It was not within tol of the optimum; raise max_iter, or use solver='auto'."
    judged = conclude(solution.raw, [*curve, value], solution.method, certificate, tol, trouble)
    return replace(judged, collinear=solution.collinear)


def running_median(earlier: float, sizes: Array, weight: Array | None, share: float) -> float:
    """The median of a mixture: a `share` of `sizes`, and the rest spread about an `earlier` median.

    The median of one small batch says little, and an average of such medians is biased. This is the batch's
    own median if its share is 1, and the Robbins-Monro step towards the stream's if that is small.
    """
    order, share = np.argsort(sizes), min(share, 1 - 1e-9)
    passed = np.cumsum(np.append(0, np.ones(len(sizes)) if weight is None else weight[order]))
    # The earlier sizes are taken to be below m with odds (m / earlier)², much as normal errors' are.
    needed = np.clip((0.5 - share * passed / passed[-1]) / (1 - share), 0, 1 - 1e-15)
    median = np.maximum(np.append(0, sizes[order]), earlier * np.sqrt(needed / (1 - needed))).min()
    return max(float(median), earlier / (1 + len(sizes)))  # a few rows may well be fitted exactly
