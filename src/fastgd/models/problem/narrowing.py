"""Wide sparse rows as a design of only the columns that they use."""

from copy import replace
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from fastgd._native._fastgd import rank_columns
from fastgd.data import Schema
from fastgd.data.block import Array
from fastgd.data.source import MemorySource
from fastgd.models.problem.design import Design


@dataclass(frozen=True, eq=False)
class _SomeColumns(Schema):
    """So that errors name a column as the user knows it."""

    whole: Schema = field(kw_only=True)
    columns: Array = field(kw_only=True)

    def names(self) -> list[str]:
        names = self.whole.names()
        return [names[column] for column in self.columns]


def narrowed(design: Design) -> tuple[Design, Array]:
    """The design of the dense columns and those with entries; and which these are, in order."""
    layout, block = design.layout, design.source.block
    if block is None or (block.sparse is None and block.codes is None):
        return design, np.arange(layout.n_columns)
    n_dense = layout.n_stored_dense
    indices = block.codes if block.sparse is None else block.sparse.indices[: block.sparse.indptr[-1]]
    assert indices is not None
    indices = np.ascontiguousarray(indices, np.int32)
    kept = np.zeros(1, np.int64)  # never no column
    ranks, used = np.empty_like(indices), np.empty(indices.size + len(kept), np.int64)
    n_used = rank_columns(indices, kept, layout.n_columns - n_dense, ranks, used)
    columns = np.concatenate([np.arange(n_dense), n_dense + used[:n_used]]) if n_dense else used[:n_used]
    if block.sparse is None:
        block = replace(block, codes=ranks)
    else:
        parts = block.sparse.data[: len(ranks)], ranks, block.sparse.indptr
        block = replace(block, sparse=sparse.csr_array(parts, (block.n_rows, n_used)))
    schema = _SomeColumns(len(columns), whole=design.source.schema, columns=columns)
    kernel = design.kernel._replace(layout=replace(layout, n_columns=len(columns)))
    return Design(MemorySource(schema, block), kernel, prepared=True), columns
