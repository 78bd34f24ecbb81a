"""The alphas of a path."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from fastgd.data.block import Array
from fastgd.models.problem.column_stats import ColumnStats
from fastgd.models.problem.penalty import Penalty

WIDE_DECADES, TALL_DECADES, RIDGE_DECADES = 2, 3, 7
MOST_DECADES = 16


def checked_grid(alphas: Any) -> int | Array:
    """A count, or distinct alphas from the largest down."""
    if isinstance(alphas, Integral) and not isinstance(alphas, bool):
        if int(alphas) < 1:
            raise ValueError(f"alphas must count at least one point; got {alphas}.")
        return int(alphas)
    try:
        grid = np.asarray(alphas, np.float64)
    except TypeError, ValueError:
        grid = np.empty(0)
    if grid.ndim != 1 or not len(grid):
        raise ValueError(f"alphas must be a count, or a list of at least one number; got {alphas!r}.")
    if (wrong := ~(np.isfinite(grid) & (grid > 0))).any():
        raise ValueError(
            f"alphas must be positive and finite, but alphas[{wrong.argmax()}] is {grid[wrong][0]}."
        )
    return np.unique(grid)[::-1].copy()


def lasso_grid(count: int, stats: ColumnStats, unit: Penalty, gradient: Array, depth: int) -> Array:
    """From the least alpha that holds every coefficient at zero, given the `gradient` there."""
    l1, design = unit.l1_weights, stats.design
    entry = np.divide(unit.pull(gradient), l1, out=np.zeros(len(l1)), where=l1 > 0)
    top = float(entry.max()) * (1 + 1e-9) or 1.0  # the margin is for rounding
    decades = depth * (WIDE_DECADES if design.n_rows < design.layout.n_columns else TALL_DECADES)
    if design.n_rows >= 10 * design.layout.n_columns:
        # A column in smaller units enters that much later.
        units = np.divide(np.sqrt(_variance(stats)), l1, out=np.zeros(len(l1)), where=l1 > 0)
        if (first := units[entry.argmax()]) > 0:
            decades += int(math.log10(first / units[units > 0].min()))
    return _falling(top, decades, count)


def ridge_grid(count: int, stats: ColumnStats, unit: Penalty, curvature: float, depth: int) -> Array:
    """From where the fit is shrunk to a tenth or less, given the rows' mean `curvature`."""
    variance, l2 = _variance(stats), unit.l2
    halving = curvature * variance[(l2 > 0) & (variance > 0)] / l2[(l2 > 0) & (variance > 0)]
    if not (len(halving) and curvature > 0):
        return _falling(1.0, RIDGE_DECADES, count)
    top = 10.0 ** math.ceil(math.log10(10 * halving.sum()))
    is_tall = stats.design.n_rows >= 10 * len(l2)
    needed = math.ceil(math.log10(100 * top / halving.min())) if is_tall else 0
    return _falling(top, max(RIDGE_DECADES, needed) + TALL_DECADES * (depth - 1), count)


def _falling(top: float, decades: int, count: int) -> Array:
    return top * np.logspace(0, -min(decades, MOST_DECADES), count)


def _variance(stats: ColumnStats) -> Array:
    variance = stats.mean_square - stats.mean**2 * stats.design.layout.has_intercept
    return np.where(variance > 1e-12 * stats.mean_square, variance, 0)
