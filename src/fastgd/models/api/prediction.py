"""Predictions, block by block."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fastgd.data import Block, Schema, raise_if_not_finite
from fastgd.data.block import Array
from fastgd.models.problem.design import Kernel
from fastgd.models.problem.families import Family
from fastgd.models.problem.layout import Layout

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
        out = np.empty(
            (block.n_rows, problem.row_width(self.result)), float if labels is None else labels.dtype
        )
        if not problem.map_rows(self.coef, self.intercepts, self.result, out, labels):
            raise_if_not_finite(block, self.schema)
        return out[:, 0] if out.shape[1] == 1 and self.schema.n_targets is None else out

    def residuals(self, block: Block) -> Array:
        return block.y - self(block)

    def class_indices(self, block: Block) -> Array:
        return self(block, np.arange(max(2, self.family.n_outputs), dtype=np.int64))

    def labels(self, block: Block) -> Array:
        classes = self.schema.classes
        assert classes is not None
        if classes.dtype.kind in "biuf":  # which the kernel can copy itself
            return self(block, classes.copy())
        return classes.take(self.class_indices(block))
