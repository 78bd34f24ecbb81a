"""Huber's threshold, as a multiple of the scale of the residuals that it leads to.

The scale is the residuals' median size over that of a standard normal variable. Coefficients and scale are
fitted in turn until they agree, as in R's `rlm`, with the secant method to shorten the way.
"""

import math
from copy import replace
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastgd._native._fastgd import easy_newton_steps
from fastgd.data.block import Array
from fastgd.models.exact.starts import LAST_SHARE, MOST_UNKNOWNS
from fastgd.models.problem.column_stats import measure_finite, null_model, pilot_rows, with_weight
from fastgd.models.problem.design import Design
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.piecewise import NORMAL_MEDIAN_SIZE, Huber
from fastgd.models.problem.residuals import median_size, nonzero_median_size, residuals, size_quantile
from fastgd.models.problem.settings import MINI_BATCH_SOLVERS, Refit, Settings, Solution

MOST_TURNS, MOST_FAILURES = 100, 12
LONGEST_STEP = math.log(100)  # that the secant method may take, in the log of the threshold
# If most rows fit exactly the scale tends to zero. It stops at this share of the terms that a residual is
# made of, which is some hundreds of times their rounding error.
LEAST = 1e-13


def fit_huber(design: Design, settings: Settings, warm: Array | None, refit: Refit) -> Solution:
    """`refit` fits a design whose threshold is fixed. The solution's `parameter` is the threshold found."""
    family = design.family
    assert isinstance(family, Huber)
    factor = family.epsilon / NORMAL_MEDIAN_SIZE
    sample = with_weight(design, pilot_rows(design))
    start = null_model(sample) if warm is None else design.layout.from_raw(warm)
    least = LEAST * nonzero_median_size(sample, np.zeros(design.shape))
    threshold = factor * size_quantile(sample, start, 0.5)
    if not threshold > least:
        threshold = max(least, float(np.abs(residuals(sample.kernel, start, sample.block)).mean()))
    search = _Search(factor, least, LEAST * np.sqrt(measure_finite(design, sample).mean_square), refit)

    is_rough = settings.solver in (*MINI_BATCH_SOLVERS, "gd")
    is_large = design.n_rows >= 4 * sample.n_rows
    # The objective depends on the square of the threshold's error.
    tolerance = math.sqrt(settings.tol) / 10 if settings.tol else 1e-4 if is_large else 1e-9
    if is_rough or (is_large and warm is None):
        exact = replace(settings, solver="auto", tol=None, max_iter=None, options={})
        pilot = search.run(sample, exact, warm, threshold, 0.005)
        threshold, warm = pilot.parameter, warm if is_rough else pilot.raw
    elif warm is None and design.size <= MOST_UNKNOWNS and settings.is_smooth and not settings.max_iter:
        # On so little data a certified fit costs far more than its steps, and only the last needs to be one.
        quick = replace(search, refit=partial(_by_whole_steps, Penalty.of(settings, sample).l2))
        limited = replace(settings, max_iter=MOST_TURNS)  # so that the search ends if the steps fail
        # Whole steps need most rows to have a curvature, so the first turn is nearly least squares.
        widest = max(threshold, factor * size_quantile(sample, start, 0.99))
        pilot = quick.run(sample, limited, sample.layout.to_raw(start), widest, tolerance / 2)
        threshold, warm = (pilot.parameter, pilot.raw) if pilot.converged else (threshold, None)
    if is_rough:  # a given number of epochs is not repeated
        tolerance = math.inf if settings.max_iter else 0.02
    return search.run(design, settings, warm, threshold, tolerance)


def _by_whole_steps(l2: Array, rows: Design, settings: Settings, warm: Array | None) -> Solution:
    """Newton's steps without a search or a certificate."""
    assert warm is not None
    points, values = easy_newton_steps(rows.problem, rows.layout.from_raw(warm)[0], l2, LAST_SHARE)
    return Solution(rows.layout.to_raw(points[0]), values, converged=len(points) > 1)


def _typical_terms(design: Design, coef: Array) -> float:
    """The size of the terms in the median row's residual. Random factors keep them from cancelling."""
    return median_size(design, coef * np.random.default_rng(0).standard_normal(coef.shape))


@dataclass
class _Search:
    """Finds where log(factor * median size / threshold) is zero."""

    factor: float
    least: float
    least_per_coef: Array
    refit: Refit

    def run(
        self, design: Design, settings: Settings, warm: Array | None, threshold: float, tolerance: float
    ) -> Solution:
        t, low, high = math.log(threshold), -math.inf, math.inf
        curve: list[float] = []
        n_failures = 0
        last: tuple[float, float, Array] | None = None
        for _ in range(MOST_TURNS):
            solution = self.refit(design.with_family(Huber(parameter=math.exp(t))), settings, warm)
            curve += solution.loss_curve
            solution = replace(solution, loss_curve=curve, parameter=math.exp(t))
            if tolerance == math.inf or (settings.max_iter and not solution.converged):
                return solution
            coef = design.layout.from_raw(solution.raw)
            found = self.factor * median_size(design, coef)
            least = self.least + float(np.abs(coef[0]) @ self.least_per_coef)
            if found <= 2 * least:  # but one huge value may have set that
                least = min(least, self.least + LEAST * _typical_terms(design, coef))
            # If most rows fit exactly, the others do not pull them away. A penalty may.
            if found <= 2 * least and not settings.alpha:
                return replace(solution, parameter=least)
            if solution.parameter <= 2 * least and (found <= solution.parameter or not solution.converged):
                return solution
            miss = math.log(max(found, least)) - t
            if solution.converged:  # or else its residuals may point the wrong way
                low, high = (t, high) if miss > 0 else (low, t)
            if abs(miss) <= tolerance or high - low <= tolerance:
                return solution
            n_failures += not solution.converged
            if n_failures == MOST_FAILURES:
                break
            step = miss
            if last is not None:
                slope = (miss - last[1]) / (t - last[0])
                step /= max(-slope, min(abs(miss) / LONGEST_STEP, 1))
            target = max(t + step, math.log(least))
            target = target if low < target < high else (t + (high if miss > 0 else low)) / 2
            warm = solution.raw
            if last is not None:  # while no row crosses it, the coefficients are linear in the threshold
                warm = warm + (last[2] - warm) * np.clip(
                    math.expm1(target - t) / math.expm1(last[0] - t), -3, 1
                )
            last, t = None if target == t else (t, miss, solution.raw), target
        trouble = (
            "The scale did not settle, perhaps because most rows can be fitted exactly; give one as scale=."
        )
        return replace(solution, converged=False, trouble=trouble)
