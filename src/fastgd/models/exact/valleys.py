"""A second start for a loss that is not convex.

Such a loss is bounded on one side, so a fit can give up on a row. A row with an extreme value makes two
valleys of that: one where it holds a coefficient near zero, and one where it is given up and the other rows
decide. Descent from the null model finds the first. A fit in which no row has much leverage finds the second.
"""

from copy import replace
from functools import partial

import numpy as np

from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.models.exact.curvature.costs import LARGEST_HESSIAN
from fastgd.models.problem.derived import derived
from fastgd.models.problem.design import PREDICTORS_AT_ONCE, Design, Kernel
from fastgd.models.problem.families import GAUSSIAN

ROWS = 255  # for the columns' quartiles
EXTREME = 30  # interquartile ranges from the median


def with_bounded_leverage(design: Design) -> Design | None:
    """With extreme rows weighted down to the leverage of ordinary ones; None if there are none."""
    layout = design.layout
    coordinates = np.arange(layout.n_coordinates if design.size <= LARGEST_HESSIAN else layout.n_dense)
    moments, sample = design.measure(), design.sample(ROWS, 0).columns(coordinates)
    with np.errstate(invalid="ignore"):  # the fit names what is not finite
        low, median, high = np.quantile(sample, [0.25, 0.5, 0.75], axis=0)
        reach = np.maximum(moments.highest[coordinates] - median, median - moments.lowest[coordinates])
        limit = EXTREME * (high - low)
        far = np.flatnonzero((reach > limit) & (limit > 0))
    if not len(far):
        return None
    used = np.union1d(far, coordinates[layout.intercept])
    limit = np.where(limit > 0, limit, np.inf)
    kernel = Kernel(GAUSSIAN, layout.restricted(used), design.kernel.n_threads)
    return derived(design, design.family, partial(_weighted_down, kernel, median[used], limit[used]))


def _weighted_down(kernel: Kernel, median: Array, limit: Array, block: Block) -> Block:
    weight = np.ones(block.n_rows) if block.weight is None else block.weight.astype(np.float64)
    step = max(PREDICTORS_AT_ONCE // len(median), 1)
    for start in range(0, block.n_rows, step):
        rows = np.arange(start, min(start + step, block.n_rows))
        columns = kernel.map_rows(replace(block, rows=rows), "coordinates", np.zeros(len(median)))
        weight[rows] /= np.fmax((np.abs(columns - median) / limit).max(axis=1), 1) ** 2
    return replace(block, weight=weight)
