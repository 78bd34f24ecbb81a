"""Predictions and scores, block by block."""

from copy import replace
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fastgd.data import Block, Schema, Source, raise_if_not_finite
from fastgd.data.block import Array
from fastgd.models.problem.design import Kernel
from fastgd.models.problem.families import Family
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.passes import Request, differentiate, weighted_totals

if TYPE_CHECKING:
    from fastgd._native.passes import _RowResult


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
        return out[:, 0] if out.shape[1] == 1 else out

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
        """One minus the deviance over that of predicting y's mean; for least squares, R²."""
        loss, y_total, total = source.reduce(self._loss_and_totals)
        constant = self.family.predictor_of(y_total / total, source.n_rows)
        null_loss = source.reduce(replace(self, intercepts=np.array([constant]))._null_loss)
        return float(1 - loss / null_loss) if null_loss > 0 else float(loss == 0)

    def _right_and_total(self, block: Block) -> Array:
        return weighted_totals(self.class_indices(block) == block.y, block.weight)

    def _loss_and_totals(self, block: Block) -> Array:
        block = self.family.checked(block)
        assert block.y is not None
        return np.array([self._loss(block, self(block)), *weighted_totals(block.y, block.weight)])

    def _null_loss(self, block: Block) -> float:
        return self._loss(self.family.checked(block), np.broadcast_to(self.intercepts, block.n_rows))

    def _loss(self, block: Block, predictor: Array) -> float:
        bare = Block(block.n_rows, y=block.y, weight=block.weight, offset=predictor)
        kernel = Kernel(self.family, Layout(0, 0, False, np.empty(0), np.empty(0)), self.n_threads)
        return differentiate(np.empty((1, 0)), Request(), kernel.bind(bare)).loss
