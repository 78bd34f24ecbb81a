"""Predictions and scores, block by block."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fastgd.data import Block, Schema, Source, raise_if_not_finite
from fastgd.data.block import Array
from fastgd.models.problem.design import Kernel
from fastgd.models.problem.families import Family
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.passes import Request, Sums, differentiate, weighted_totals

if TYPE_CHECKING:
    from fastgd._native.passes import _RowResult

MOST_NULL_PASSES = 200
NULL_TOLERANCE = 1e-13  # of the null model's loss


@dataclass(eq=False, slots=True)
class Predictor:
    """A fitted model as a picklable function of a block. `coef` is in storage order."""

    schema: Schema
    family: Family
    coef: Array
    intercepts: Array
    result: _RowResult
    n_threads: int

    def __call__(self, block: Block, labels: Array | None = None) -> Array:
        problem = Kernel(self.family, Layout.plain(self.schema, block, False), self.n_threads).bind(block)
        out = np.empty((block.n_rows, problem.row_width(self.result)))
        if not problem.map_rows(self.coef, self.intercepts, self.result, out, labels):
            raise_if_not_finite(block, self.schema)
        return out[:, 0] if out.shape[1] == 1 and self.schema.n_targets is None else out

    def residuals(self, block: Block) -> Array:
        return block.y - self(block)

    def class_indices(self, block: Block) -> Array:
        return self(block, np.arange(max(2, self.family.n_outputs), dtype=np.int64)).view(np.int64)

    def labels(self, block: Block) -> Array:
        classes = self.schema.classes
        assert classes is not None
        if classes.dtype.kind in "iuf" and classes.itemsize == 8:  # which the kernel can copy itself
            return self(block, classes.copy()).view(classes.dtype)
        return classes.take(self.class_indices(block))

    def accuracy(self, source: Source) -> float:
        right, total = source.reduce(self._right_and_total)
        return float(right / total)

    def deviance_explained(self, source: Source) -> float:
        """One minus the deviance over that of an intercept and the offset alone; for least squares, R²."""
        loss, y_total, total, *offsets = source.reduce(self._loss_and_totals).values
        constant = self.family.predictor_of(y_total / total, source.n_rows)
        if not offsets:
            null_loss = source.reduce(partial(self._null_sums, constant)).loss
        else:  # under some links only a start beyond one end of the offsets gives every row a mean
            starts = constant - np.array([offsets[0] / total, offsets[1], -offsets[2]])
            null_loss = self._least_null_loss(source, starts)
        return float(1 - loss / null_loss) if null_loss > 0 else float(loss == 0)

    def _least_null_loss(self, source: Source, starts: Array) -> float:
        """By Newton's method in the intercept, with steps that are halved until they help."""
        for intercept in starts:
            if np.isfinite((sums := source.reduce(partial(self._null_sums, intercept))).loss):
                break
        shrink = 1.0
        for _ in range(MOST_NULL_PASSES):
            assert sums.diagonal is not None
            slope, curvature = sums.gradient.item(), sums.diagonal.item()
            if not shrink * slope**2 > NULL_TOLERANCE * sums.loss * curvature > 0:
                break
            step = -shrink * slope / curvature
            trial = source.reduce(partial(self._null_sums, intercept + step))
            if trial.loss <= sums.loss:
                intercept, sums, shrink = intercept + step, trial, 1.0
            else:
                shrink /= 2
        return sums.loss

    def _right_and_total(self, block: Block) -> Array:
        return weighted_totals(self.class_indices(block) == block.y, block.weight)

    def _loss_and_totals(self, block: Block) -> _Totals:
        block = self.family.checked(block)
        assert block.y is not None
        sums = [self._sums(block, self(block), 0.0).loss, *weighted_totals(block.y, block.weight)]
        if (offset := block.null_offset) is None:
            return _Totals(np.array(sums), np.empty(0))
        sums.append(weighted_totals(offset, block.weight)[0])
        return _Totals(np.array(sums), np.array([offset.max(), -float(offset.min())]))

    def _null_sums(self, intercept: float, block: Block) -> Sums:
        block = self.family.checked(block)
        return self._sums(block, block.null_offset, intercept)

    def _sums(self, block: Block, offset: Array | None, intercept: float) -> Sums:
        """The loss and its derivatives in the intercept, for a model that has no columns."""
        bare = Block(block.n_rows, y=block.y, weight=block.weight, offset=offset)
        kernel = Kernel(self.family, Layout(0, 0, True, np.array([-1.0]), np.ones(1)), self.n_threads)
        return differentiate(np.array([[intercept]]), Request(diagonal=True), kernel.bind(bare))


@dataclass(slots=True)
class _Totals:
    """Sums and maxima over blocks."""

    sums: Array
    maxima: Array

    def __add__(self, other: _Totals) -> _Totals:
        return _Totals(self.sums + other.sums, np.maximum(self.maxima, other.maxima))

    @property
    def values(self) -> Array:
        return np.concatenate([self.sums, self.maxima])
