"""The rows' residuals, and their quantiles on data of any size."""

import math
from collections.abc import Callable
from copy import replace
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.models.problem.design import Design, Kernel

SAMPLE_ROWS = 16_384


def residuals(kernel: Kernel, coef: Array, block: Block) -> Array:
    """y less the predictor, for each row that counts."""
    assert block.y is not None
    values = kernel.map_rows(block, "predictor", coef)[:, 0]
    return np.subtract(block.counted(block.y), values, out=values)


def counted_weights(block: Block) -> Array | None:
    return None if block.weight is None else np.asarray(block.counted(block.weight), np.float64)


def weighted_quantile(values: Array, weight: Array | None, share: float) -> float:
    """The value with that share of the weight below it; where a whole interval has, its middle."""
    total = len(values) if weight is None else float(weight.sum())
    return _at_weight(values, weight, share * total, total)


def _at_weight(values: Array, weight: Array | None, wanted: float, total: float) -> float:
    slack = 1e-14 * total  # for rounding in the sums of weights
    if weight is None:
        places = math.ceil(wanted - slack) - 1, math.floor(wanted + slack)
        low, high = np.sort(values).take(places, mode="clip").tolist()
        return float(low + high) / 2
    order = np.flatnonzero(weight)
    order = order[np.argsort(values[order])]
    ends = np.cumsum(weight[order]).searchsorted([wanted - slack, wanted + slack])
    return float(values[order.take(ends, mode="clip")].mean(dtype=np.float64))


def size_quantile(rows: Design, coef: Array, share: float) -> float:
    """Of the absolute residuals of some rows in memory."""
    return weighted_quantile(_sizes(rows.kernel, coef, rows.block), counted_weights(rows.block), share)


def nonzero_median_size(rows: Design, coef: Array) -> float:
    """Of the absolute residuals of some rows in memory that are not zero; 1 if all are."""
    sizes = _sizes(rows.kernel, coef, rows.block)
    return float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0


def median_size(design: Design, coef: Array) -> float:
    """Of all the absolute residuals."""
    if design.in_memory and design.n_rows <= 2 * SAMPLE_ROWS:
        return size_quantile(design, coef, 0.5)
    sample = design.sample(SAMPLE_ROWS, 0).block
    return exact_quantile(design.reduce_blocks, sample, partial(_sizes, design.kernel, coef), 0.5)


def exact_quantile(
    reduce: Callable[[Callable[[Block], _Window]], _Window],
    sample: Block,
    values_of: Callable[[Block], Array],
    share: float,
) -> float:
    """The `weighted_quantile` of a value for each row of all the blocks that `reduce` visits.

    A sample says between which values it lies, so one pass need keep only the few between those.
    """
    values, weight = values_of(sample), counted_weights(sample)
    reach = 2 / math.sqrt(len(values)) if weight is None or weight.any() else 1.0
    while True:
        low = weighted_quantile(values, weight, share - reach) if share > reach else -math.inf
        high = weighted_quantile(values, weight, share + reach) if share + reach < 1 else math.inf
        found = reduce(partial(_Window.of, values_of, low, high))
        wanted = share * found.total - found.below
        inside = len(found.values) if found.weight is None else float(found.weight.sum())
        if 0 < wanted < inside or reach >= 1:
            return _at_weight(found.values, found.weight, wanted, found.total) if inside else math.nan
        reach *= 4


def _sizes(kernel: Kernel, coef: Array, block: Block) -> Array:
    values = residuals(kernel, coef, block)
    return np.abs(values, out=values)


@dataclass(frozen=True)
class _Window:
    """The values within some limits, with their weights; and the weight below those limits, and in all."""

    values: Array
    weight: Array | None
    below: float
    total: float

    @classmethod
    def of(cls, values_of: Callable[[Block], Array], low: float, high: float, block: Block) -> _Window:
        values, weight = values_of(block), counted_weights(block)
        is_below = values < low
        inside = np.flatnonzero((values <= high) ^ is_below)
        if weight is None:
            return cls(values[inside], None, int(np.count_nonzero(is_below)), len(values))
        return cls(values[inside], weight[inside], float(weight @ is_below), float(weight.sum()))

    def __add__(self, other: _Window) -> _Window:
        weight = None if self.weight is None or other.weight is None else np.append(self.weight, other.weight)
        values = np.append(self.values, other.values)
        return replace(
            self, values=values, weight=weight, below=self.below + other.below, total=self.total + other.total
        )
