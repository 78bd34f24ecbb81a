"""A first look at a sample of the rows: shifts and scales for the columns, and the model without them."""

from copy import replace
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastgd._native._fastgd import standardise
from fastgd.data import Block
from fastgd.data.block import Array, take
from fastgd.data.source import MemorySource
from fastgd.models.problem.design import Design
from fastgd.models.problem.families import GAUSSIAN
from fastgd.models.problem.passes import Moments, Request, weighted_totals
from fastgd.models.problem.piecewise import Piecewise

# A sparse column is made dense within tiles, so that it can be centred, if its squared mean is this share
# of its mean square. Any other is at least 1% variation, which float64 resolves with digits to spare.
FAR_FROM_ZERO = 0.99


@dataclass(frozen=True)
class ColumnStats:
    """A design in well-scaled coordinates, with estimates from a sample.

    Attributes:
        weight: The sample's total.
        mean, mean_square, max_abs: Of each coordinate; `max_abs` is the largest size seen, or 1 for 0.
        null: The coefficients of the model that uses no column.
        entries_per_row: The average number of sparse entries.
        epsilon: The relative rounding error of the stored columns.
    """

    design: Design
    sample: Design
    weight: float
    mean: Array
    mean_square: Array
    max_abs: Array
    null: Array
    entries_per_row: float
    epsilon: float

    @cached_property
    def frequency(self) -> Array:
        """The share of rows in which each coordinate is not zero; exact for indicators, otherwise too low."""
        return self.mean_square / self.max_abs**2

    @property
    def is_indicator(self) -> Array:
        """Whether each coordinate has only one value other than zero."""
        return np.isclose(np.abs(self.mean) * self.max_abs, self.mean_square, rtol=1e-12, atol=0)


def pilot_rows(design: Design) -> Design:
    """Enough rows to fit a first model to. Dense columns show in any rows, so a share of them will do."""
    wanted = 100 * design.layout.n_coordinates
    return design.sample(
        max(8192, min(wanted, design.n_rows // 8) if design.layout.is_all_dense else wanted), 0
    )


def column_stats(design: Design, sample: Design, alpha: float) -> ColumnStats:
    """Scale each dense column to about unit range, and centre those that lie far from zero.

    Columns near zero are left uncentred: an indicator then stays zero in most rows, and an outlier cannot
    drag the centre away from all other values. Scales are powers of two, so they round nothing.
    """
    sample = with_weight(design, sample)
    moments = measure_finite(design, sample)
    layout = sample.layout
    if layout.has_intercept and layout.n_coordinates > layout.n_dense:
        with np.errstate(over="ignore", invalid="ignore"):
            far = (moments.mean**2 > FAR_FROM_ZERO * moments.mean_square)[layout.n_dense :]
        if far.any():
            layout = layout.promoted(layout.n_dense + np.flatnonzero(far))
            moments = sample.with_layout(layout).measure()
    least_unit = 1e-30 * alpha**0.5  # keeps the scaled penalty finite
    (shift, scale), (mean, mean_square, max_abs) = standardise(
        moments, layout.n_dense, layout.has_intercept, least_unit, sample.n_rows
    )
    layout = layout.standardised(shift, scale)
    scaled_sample = sample.with_layout(layout)
    scaled = scaled_sample if sample.source.block is design.source.block else design.with_layout(layout)
    block = sample.block
    return ColumnStats(
        scaled, scaled_sample, moments.weight, mean, mean_square, max_abs, null_model(scaled_sample),
        entries_per_row(block), stored_epsilon(block),
    )  # fmt: skip


def with_weight(design: Design, sample: Design) -> Design:
    """The sample, or, if it happens to have no weight, some rows that do."""
    if sample.block.weight is None or sample.block.counted(sample.block.weight).any():
        return sample
    if not (found := design.reduce_blocks(_WeightedRows.of)).block:
        raise ValueError("Every row has zero weight; sample_weight must hold a non-zero number.")
    return Design(MemorySource(design.source.schema, found.block), design.kernel, prepared=True)


@dataclass(frozen=True)
class _WeightedRows:
    """From the first block that has any."""

    block: Block | None

    @classmethod
    def of(cls, block: Block) -> _WeightedRows:
        assert block.weight is not None
        rows = np.flatnonzero(block.weight)
        return cls(take(block, rows[:: 1 + len(rows) // 4096]) if len(rows) else None)

    def __add__(self, other: _WeightedRows) -> _WeightedRows:
        return self if self.block else other


def measure_finite(design: Design, part: Design) -> Moments:
    """The moments of some or all of a design's rows. If they are not finite, say why."""
    moments = part.measure()
    if not np.isfinite(moments.sum_of_squares).all():
        design.raise_if_not_finite()
        design.raise_if_too_large(moments.sum_of_squares)
    return moments


def null_model(sample: Design) -> Array:
    """Coefficients that predict about the mean of y in every row."""
    block, family, layout = sample.block, sample.family, sample.layout
    coef = np.zeros(sample.shape)
    if not (layout.has_intercept or family.has_restricted_predictor):
        return coef
    y, weight, offset = (
        None if values is None else block.counted(values) for values in (block.y, block.weight, block.offset)
    )
    assert y is not None
    if isinstance(family, Piecewise):
        constants = family.best_constants(y, weight, 0.0 if offset is None else offset)
        coef[:, layout.intercept] = constants[:, None] / layout.scale[-1]
        return coef
    if family.n_outputs > 1:
        totals = np.bincount(y.astype(np.intp), weight, family.n_outputs)
        logits = np.log(np.maximum(totals, 0.5 * totals.sum() / len(y)))
        coef[:, layout.intercept] = (logits - logits.mean())[:, None]
        return coef
    predictor = family.predictor_of(_average(y, weight), len(y))
    if offset is not None:
        if family.has_restricted_predictor:  # every row must start inside the domain
            predictor -= float(offset.max() if family.link == "log" else offset.min())
        elif family.link == "log":
            top = float(offset.max())
            predictor -= top + np.log(max(_average(np.exp(offset - top), weight), 1e-300))
        else:
            predictor -= _average(offset, weight)
    if not layout.has_intercept:
        return _closest_to_constant(sample) * predictor
    coef[:, layout.intercept] = predictor / layout.scale[-1]
    return coef


def _average(values: Array, weight: Array | None) -> float:
    total, total_weight = weighted_totals(values, weight)
    return float(total / total_weight)


def _closest_to_constant(sample: Design) -> Array:
    """The least-squares stand-in for an intercept. The kernels take an absent y to be 1."""
    ones = sample.on(replace(sample.block, y=None, offset=None)).with_family(GAUSSIAN)
    sums = ones.differentiate(np.zeros(ones.shape), Request(pairs=np.zeros((1, 2), np.int32)))
    assert sums.hessian is not None
    return np.linalg.lstsq(sums.hessian[0], -sums.gradient[0])[0][None]


def entries_per_row(block: Block) -> float:
    if block.sparse is not None:
        return float(block.sparse.indptr[-1]) / block.n_rows
    return 0.0 if block.codes is None else float(block.codes.shape[1])


def stored_epsilon(block: Block) -> float:
    """The relative rounding error of the least precise column."""
    parts = block.dense if isinstance(block.dense, tuple) else (block.dense, block.sparse)
    return 2.0**-23 if any(part is not None and part.dtype == np.float32 for part in parts) else 2.0**-52
