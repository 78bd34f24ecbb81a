"""Paths for the losses that the path solver cannot take as they are."""

import copy
from collections.abc import Callable, Iterator
from copy import replace
from functools import partial

import numpy as np

from fastgd.data.block import Array, Block
from fastgd.data.subsets import SharedReads
from fastgd.models.exact.grid import lasso_grid, ridge_grid
from fastgd.models.exact.independent import joined, one_output
from fastgd.models.exact.path import MOST_SHARING_A_READ, PathFit, PreparedPath
from fastgd.models.exact.quantile.fit import smoothed
from fastgd.models.problem.column_stats import column_stats, pilot_rows
from fastgd.models.problem.design import Design, Kernel
from fastgd.models.problem.folds import Folds
from fastgd.models.problem.passes import Request, weighted_totals
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.piecewise import Huber, Quantile
from fastgd.models.problem.residuals import counted_weights, median_size, nonzero_median_size, residuals
from fastgd.models.problem.settings import Refit, Settings, Solution

# Held-out errors count up to this many typical ones. A fill value would round away all the others.
FARTHEST = 1e9


def prepare_path(
    design: Design, settings: Settings, folds: Folds | None, refit: Refit
) -> PreparedPath | IndependentPaths:
    if isinstance(design.family, Huber | Quantile):
        return RefittedPath(design, settings, folds, refit)
    return (PreparedPath if design.family.is_plain else IndependentPaths)(design, settings, folds)


class RefittedPath(PreparedPath):
    """A whole fit for each alpha, from the last one's coefficients.

    Huber's threshold may differ from one fit to the next, so its held-out loss is the absolute error.
    """

    def __init__(self, design: Design, settings: Settings, folds: Folds | None, refit: Refit) -> None:
        self._design, self._folds, self._refit = design, folds, refit
        self._settings = replace(settings, alpha=1.0, selection=None)
        self._at_once = 1 if design.in_memory else MOST_SHARING_A_READ
        self._separated = np.empty(0, np.intp)
        self._stats = column_stats(design, pilot_rows(design), 1.0)
        self._unit = Penalty.of(self._settings, self._stats.design)
        self._require_penalised_columns()
        self._spread = nonzero_median_size(self._stats.sample, self._stats.null)

    def grid(self, count: int, depth: int = 1) -> Array:
        stats, (design, coef) = self._stats, self._null_fit()
        if self._unit.l1 is not None:
            sums = design.differentiate(coef, Request())
            # At the least alpha that allows zeros, a whole segment of quantile fits is optimal.
            return lasso_grid(count, stats, self._unit, 1.001 * sums.gradient / sums.weight, depth)
        if isinstance(design.family, Quantile):
            design = smoothed(design, stats.sample, coef, 0.3)
        sums = design.differentiate(coef, Request(brief=True))
        assert sums.total_curvature is not None
        return ridge_grid(count, stats, self._unit, float(sums.total_curvature[0]) / sums.weight, depth)

    def _null_fit(self) -> tuple[Design, Array]:
        """The coefficients at the largest alphas, and a design whose slopes there are the optimum's."""
        design, free = self._stats.design, np.flatnonzero(self._unit.unpenalised)
        family, coef = design.family, np.zeros(design.shape)
        if not len(free):
            if isinstance(family, Huber):
                design = design.with_family(family.at_median_size(median_size(design, coef)))
            return design, coef
        settings, layout = replace(self._settings, alpha=0.0), design.layout.restricted(free)
        solution = self._refit(design.with_layout(layout), settings, None)
        if isinstance(family, Huber):
            design = design.with_family(Huber(parameter=solution.parameter) if family.epsilon else family)
        else:  # the rows on the kink need the slopes that balance the others
            design = design.with_family(replace(family, smoothing=1e-7 * self._spread))
            solution = self._refit(design.with_layout(layout), settings, solution.raw)
        return design, design.layout.from_raw(solution.raw)

    def _follow(
        self, fold: int | None, alphas: Array
    ) -> Iterator[tuple[list[Solution], Callable[[], Array]]]:
        design, test = self._designs_of(fold)
        level = 0.5 if isinstance(test.family, Huber) else test.family.parameter
        warm = None
        for alpha in alphas:
            solution = self._refit(design, replace(self._settings, alpha=float(alpha)), warm)
            warm = solution.raw
            yield [solution], partial(_mean_pinball_loss, test, level, FARTHEST * self._spread, warm)


def _mean_pinball_loss(design: Design, level: float, cap: float, raw: Array) -> Array:
    coef = design.layout.from_raw(raw)
    loss, weight = design.reduce_blocks(partial(_pinball_totals, design.kernel, level, cap, coef))
    return np.array([loss / weight])


def _pinball_totals(kernel: Kernel, level: float, cap: float, coef: Array, block: Block) -> Array:
    errors = residuals(kernel, coef, block).clip(-cap, cap)
    return weighted_totals(errors * (level - (errors < 0)), counted_weights(block))


class IndependentPaths:
    """A path for each output, over the same alphas and folds. Their held-out losses add up."""

    def __init__(self, design: Design, settings: Settings, folds: Folds | None) -> None:
        self._paths = []
        for k in range(design.shape[0]):
            part, own_folds = one_output(design, k), copy.copy(folds)
            if own_folds is not None:
                own_folds.reads = SharedReads(part.source)
            self._paths.append(PreparedPath(part, settings, own_folds))

    def grid(self, count: int, depth: int = 1) -> Array:
        grids = [path.grid(count, depth) for path in self._paths]
        return np.geomspace(max(grid[0] for grid in grids), min(grid[-1] for grid in grids), count)

    def fit(self, alphas: Array, on_fit: Callable[[float], None]) -> PathFit:
        last = self._paths[-1]
        fits = [path.fit(alphas, on_fit if path is last else lambda _: None) for path in self._paths]
        raw = np.concatenate([fit.raw for fit in fits], axis=1)
        by_alpha = zip(raw, *(fit.solutions for fit in fits), strict=True)
        solutions = [replace(joined(parts), raw=whole) for whole, *parts in by_alpha]
        losses = [fit.cv_loss for fit in fits if fit.cv_loss is not None]
        trouble = [message for fit in fits for message in fit.trouble]
        return PathFit(alphas, raw, solutions, np.sum(losses, axis=0) if losses else None, trouble)
