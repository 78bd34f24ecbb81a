"""Weighted Gram matrices of the design, with the levels of its largest factor kept apart.

No row has two levels of one factor, so their block is diagonal and costs nothing to hold or to invert.
"""

from copy import replace
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.models.inference.algebra import Additive, product
from fastgd.models.inference.rows import Rows, ScaledRows
from fastgd.models.problem import passes
from fastgd.models.problem.design import Design, Kernel, sparse_coordinates
from fastgd.models.problem.families import GAUSSIAN
from fastgd.models.problem.layout import Layout

FEWEST_LEVELS = 200  # a smaller factor is quicker as part of one dense matrix


@dataclass(frozen=True, eq=False)
class Partition:
    """The unknowns, as a run of `levels` and the `core` of all others.

    Attributes:
        factor: The column of a block's codes that holds the levels, unless they are in a sparse matrix.
    """

    size: int
    levels: slice = slice(0, 0)
    factor: int | None = None

    @classmethod
    def at_largest_factor(cls, design: Design, sample: Block, terms: dict[str, list[int]]) -> Partition:
        """For a single output. `terms` has each term's columns in storage order."""
        layout, best = design.layout, cls(design.size)
        if design.size - layout.n_dense < FEWEST_LEVELS:
            return best
        if sample.codes is None:
            run = design.reduce_blocks(partial(_Overlaps.of, layout)).longest_run(layout.n_dense)
            return cls(design.size, run) if run.stop - run.start >= FEWEST_LEVELS else best
        for factor, code in enumerate(sample.codes[:4096].max(axis=0).tolist()):
            for columns in terms.values() if code >= 0 else ():
                if (
                    len(columns) >= max(FEWEST_LEVELS, best.n_levels)
                    and layout.n_stored_dense + code in columns
                ):
                    own = np.flatnonzero(np.isin(layout.columns[layout.n_dense :], columns)) + layout.n_dense
                    best = cls(design.size, slice(int(own[0]), int(own[-1]) + 1), factor)
        return best

    @property
    def n_levels(self) -> int:
        return self.levels.stop - self.levels.start

    @cached_property
    def core(self) -> Array:
        return np.r_[: self.levels.start, self.levels.stop : self.size]

    def level_of_rows(self, kernel: Kernel, block: Block) -> Array:
        """Counted from the first of the run; `n_levels` for a row that has none."""
        layout = kernel.layout
        if block.codes is None:
            levels, matrix = np.full(block.n_rows, self.n_levels, np.int32), sparse_coordinates(layout, block)
            assert matrix is not None
            rows, columns = matrix[
                :, self.levels.start - layout.n_dense : self.levels.stop - layout.n_dense
            ].nonzero()
            levels[rows] = columns
            return levels
        table = np.full(layout.n_columns - layout.n_stored_dense + 1, self.n_levels, np.int32)
        table[layout.columns[self.levels] - layout.n_stored_dense] = np.arange(self.n_levels)
        return table[block.codes[:, self.factor]]


@dataclass(frozen=True)
class _Overlaps:
    """For each sparse coordinate, the last one before it that shares a row with it, or -1.

    One that is not an indicator overlaps itself.
    """

    last: Array

    @classmethod
    def of(cls, layout: Layout, block: Block) -> _Overlaps:
        matrix = sparse_coordinates(layout, block)
        assert matrix is not None
        if not matrix.has_canonical_format:
            (matrix := matrix.copy()).sum_duplicates()
        before = np.roll(matrix.indices, 1)
        before[matrix.indptr[:-1][np.diff(matrix.indptr) > 0]] = -1
        last = np.full(matrix.shape[1], -1, before.dtype)
        np.maximum.at(last, matrix.indices, np.where(matrix.data == 1, before, matrix.indices))
        return cls(last)

    def __add__(self, other: _Overlaps) -> _Overlaps:
        return _Overlaps(np.maximum(self.last, other.last))

    def longest_run(self, first: int) -> slice:
        """Of indicators that never share a row, counting the sparse coordinates from `first`."""
        starts = np.maximum.accumulate(self.last) + 1
        end = int((np.arange(len(starts)) - starts).argmax())
        return slice(first + int(starts[end]), first + end + 1)


@dataclass(frozen=True)
class Gram(Additive):
    """A symmetric matrix over a partition: `border` is levels x core, and `diagonal` is the levels' block."""

    core: Array
    border: Array
    diagonal: Array

    @classmethod
    def dense(cls, matrix: Array) -> Gram:
        return cls(matrix, np.empty((0, len(matrix))), np.empty(0))

    def times(self, partition: Partition, columns: Array) -> Array:
        if not partition.n_levels:
            return product(self.core, columns)
        result, core, levels = np.empty(columns.shape), columns[partition.core], columns[partition.levels]
        result[partition.core] = product(self.core, core) + product(self.border.T, levels)
        result[partition.levels] = product(self.border, core) + self.diagonal[:, None] * levels
        return result


def weighted_gram(kernel: Kernel, partition: Partition, block: Block, weight: Array | None) -> Gram:
    """The sum of weight * z z' over the rows, for one output."""
    kernel, block = kernel._replace(family=GAUSSIAN), replace(block, y=None, offset=None, weight=weight)
    if not partition.n_levels:
        return Gram.dense(passes.gram(partition.size, None, kernel.bind(block)))
    levels, n_levels = partition.level_of_rows(kernel, block), partition.n_levels
    diagonal = np.bincount(levels, weight, n_levels + 1)[:n_levels].astype(np.float64)
    if not len(partition.core):
        return Gram(np.empty((0, 0)), np.empty((n_levels, 0)), diagonal)
    kernel = kernel._replace(layout=kernel.layout.restricted(partition.core))
    if block.codes is not None and block.codes.shape[1] == 1 and not len(kernel.layout.promoted_columns):
        block = replace(block, codes=None)
    factors = np.ones(block.n_rows) if weight is None else weight.astype(np.float64, copy=False)
    sums = Rows.stacked(list(ScaledRows(kernel, block, factors[:, None]).sums(levels, n_levels + 1)))
    border = sums.dense if sums.sparse is None else np.hstack([sums.dense, sums.sparse.toarray()])
    return Gram(passes.gram(len(partition.core), None, kernel.bind(block)), border[:n_levels], diagonal)
