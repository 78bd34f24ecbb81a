"""Rows of the design times a factor for each output, and their sums by group.

With the loss's slopes as the factors these are the scores. Levels and sparse columns stay sparse.
"""

from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from fastgd._native._fastgd import add_by_group
from fastgd.data import Block
from fastgd.data.block import Array, Csr
from fastgd.models.problem.design import Kernel, sparse_coordinates
from fastgd.models.problem.families import GAUSSIAN

CELLS_AT_ONCE = 1 << 19
CELLS_PER_ROW = 4  # what may be held for each row of a block


def rows_at_once(width: int) -> int:
    """So few that `width` numbers for each take little memory."""
    return max(CELLS_AT_ONCE // max(width, 1), 256)


@dataclass(frozen=True)
class Rows:
    """A matrix with a column for each unknown, of which some are held densely and the rest sparsely.

    Attributes:
        dense_at, sparse_at: The unknown in each column of either part.
    """

    dense: Array
    sparse: Csr | None
    dense_at: Array
    sparse_at: Array

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: slice) -> Rows:
        if rows.start == 0 and rows.stop >= len(self):
            return self
        return replace(
            self, dense=self.dense[rows], sparse=None if self.sparse is None else self.sparse[rows]
        )

    def __matmul__(self, matrix: Array) -> Array:
        product = self.dense @ matrix[self.dense_at]
        if self.sparse is not None:
            product += self.sparse @ matrix[self.sparse_at]
        return product

    def squared(self) -> Rows:
        return replace(
            self, dense=self.dense**2, sparse=None if self.sparse is None else self.sparse.power(2)
        )

    def add_transposed_product(self, matrix: Array, out: Array) -> None:
        out[self.dense_at] += self.dense.T @ matrix
        if self.sparse is not None:
            out[self.sparse_at] += self.sparse.T @ matrix

    def sparse_columns(self, unknowns: Array) -> Csr:
        """The columns of some unknowns, all of which are held sparsely."""
        assert self.sparse is not None
        order = np.argsort(self.sparse_at)
        return self.sparse[:, order[np.searchsorted(self.sparse_at, unknowns, sorter=order)]]

    def sums(self, groups: Array, n_groups: int) -> Iterator[Rows]:
        dense = np.zeros((n_groups, self.dense.shape[1]))
        add_by_group(dense, as_groups(groups), None, np.ascontiguousarray(self.dense))
        entries = None if self.sparse is None else _membership(groups, n_groups) @ self.sparse
        yield replace(self, dense=dense, sparse=entries)

    @classmethod
    def stacked(cls, parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        entries = [part.sparse for part in parts if part.sparse is not None]
        dense = np.concatenate([part.dense for part in parts])
        return replace(
            parts[0], dense=dense, sparse=sparse.vstack(entries, format="csr") if entries else None
        )


@dataclass(frozen=True)
class ScaledRows:
    """The rows z of a block as (f₁ z, f₂ z, ...), given a column of `factors` for each output."""

    kernel: Kernel
    block: Block
    factors: Array

    def is_within(self, width: int) -> bool:
        """Whether the rows are dense, and no longer than `width`."""
        layout = self.kernel.layout
        return self.factors.shape[1] == 1 and layout.n_dense == layout.n_coordinates <= width

    def whole(self) -> Rows:
        dense = self.coordinates(None)
        if self.factors.shape[1] == 1:
            dense *= self.factors
        else:
            dense = (self.factors[:, :, None] * dense[:, None]).reshape(len(dense), -1)
        parts = [] if self._entries is None else [self._entries * f[:, None] for f in self.factors.T]
        return self._as_rows(dense, parts)

    def sums(self, groups: Array, n_groups: int) -> Iterator[Rows]:
        """The sum for each group, in order and in batches of modest size."""
        width = self.factors.shape[1] * self.kernel.layout.n_dense
        step = max(max(CELLS_AT_ONCE, CELLS_PER_ROW * len(groups)) // max(width, 1), 16)
        groups, parts = as_groups(groups), []
        if self._entries is not None:
            parts = [_membership(groups, n_groups, factors) @ self._entries for factors in self.factors.T]
        if n_groups <= step:
            yield self._as_rows(self._dense_sums(None, groups, n_groups), parts)
            return
        for first in range(0, n_groups, step):
            last = min(first + step, n_groups)
            rows = np.flatnonzero((groups >= first) & (groups < last))
            dense = self._dense_sums(rows, groups[rows] - np.int32(first), last - first)
            yield self._as_rows(dense, [part[first:last] for part in parts])

    def _dense_sums(self, rows: Array | None, groups: Array, n_groups: int) -> Array:
        n_dense = self.kernel.layout.n_dense
        sums = np.zeros((self.factors.shape[1], n_groups, n_dense))
        step = rows_at_once(4 * n_dense)
        for start in range(0, len(groups) if n_dense else 0, step):
            run = slice(start, min(start + step, len(groups)))
            coordinates = self.coordinates(np.arange(run.start, run.stop) if rows is None else rows[run])
            factors = self.factors[run if rows is None else rows[run]]
            for of_output, factor in zip(sums, factors.T, strict=True):
                add_by_group(of_output, groups[run], np.ascontiguousarray(factor), coordinates)
        return sums[0] if len(sums) == 1 else np.hstack(list(sums))

    def coordinates(self, rows: Array | None) -> Array:
        """The dense ones."""
        kernel, block = self._dense_part
        if not kernel.layout.n_dense:
            return np.empty((block.n_rows if rows is None else len(rows), 0))
        return kernel.map_rows(replace(block, rows=rows), "coordinates", np.zeros((1, kernel.layout.n_dense)))

    @cached_property
    def _dense_part(self) -> tuple[Kernel, Block]:
        layout, block = self.kernel.layout, replace(self.block, y=None, weight=None, offset=None)
        if not len(layout.promoted_columns):
            block = replace(block, codes=None, sparse=block.sparse if layout.n_stored_dense else None)
        if layout.n_coordinates > layout.n_dense:
            layout = layout.restricted(np.arange(layout.n_dense))
        return Kernel(GAUSSIAN, layout, self.kernel.n_threads), block

    @cached_property
    def _entries(self) -> Csr | None:
        return sparse_coordinates(self.kernel.layout, self.block)

    def _as_rows(self, dense: Array, parts: list[Csr]) -> Rows:
        layout = self.kernel.layout
        unknowns = np.arange(self.factors.shape[1] * layout.n_coordinates).reshape(self.factors.shape[1], -1)
        entries = (
            sparse.hstack(parts, format="csr") if len(parts) > 1 else parts[0].tocsr() if parts else None
        )
        dense_at, sparse_at = unknowns[:, : layout.n_dense], unknowns[:, layout.n_dense :]
        return Rows(dense, entries, dense_at.ravel(), sparse_at.ravel())


def as_groups(groups: Array) -> Array:
    return np.require(groups, np.int32, ["C", "A"])


def _membership(groups: Array, n_groups: int, factors: Array | None = None) -> Csr:
    n_rows = len(groups)
    factors, starts = np.ones(n_rows) if factors is None else factors, np.arange(n_rows + 1, dtype=np.int32)
    return sparse.csc_array((factors, as_groups(groups), starts), (n_groups, n_rows)).tocsr()
