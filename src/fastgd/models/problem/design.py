"""A source of rows seen through a layout and a family: the solvers' one way to the data."""

import operator
from collections.abc import Callable, Iterator
from copy import replace
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from fastgd._native._fastgd import Problem
from fastgd.data import Block, Source, raise_if_not_finite
from fastgd.data.block import Array, Csr, take
from fastgd.data.source import MemorySource
from fastgd.models.problem import passes
from fastgd.models.problem.families import GAUSSIAN, Family
from fastgd.models.problem.layout import Layout

if TYPE_CHECKING:
    from fastgd._native.passes import _RowResult


MOST_KEPT = 1 << 24  # numbers for the rows and outputs, unless the data are larger still
PREDICTORS_AT_ONCE = 1 << 20


class Kernel(NamedTuple):
    """How to compute on any block. It holds no data, so it can travel to where the blocks are.

    Attributes:
        n_threads: 0 for the default.
        class_weight: A factor of each row's weight, by its class.
        expected: Whether a loss that is not convex gives its expected curvature in place of the observed.
        cutoff: Leaves out saturated rows. See `fg_loss` in csrc/tile/model.h.
    """

    family: Family
    layout: Layout
    n_threads: int = 0
    class_weight: Array | None = None
    expected: bool = True
    cutoff: float = 0.0

    def prepare(self, block: Block) -> Block:
        """Check y, and fold the class weights into the rows' weights."""
        block = self.family.checked(block)
        if self.class_weight is None or block.y is None:
            return block
        weight = self.class_weight[block.y.astype(np.intp)]
        return replace(block, weight=weight if block.weight is None else weight * block.weight)

    def bind(self, block: Block) -> Problem:
        family, layout = self.family, self.layout
        # A Dask array may mix dense and sparse chunks, and a stream dense and sparse batches.
        if block.sparse is not None and block.dense is None and layout.n_stored_dense:
            block = replace(block, dense=block.sparse.toarray(), sparse=None)
        elif block.dense is not None and not layout.n_stored_dense:
            dense = np.column_stack(block.dense) if isinstance(block.dense, tuple) else block.dense
            block = replace(block, dense=None, sparse=sparse.csr_array(dense, dtype=np.float64))
        loss = family.loss, family.parameter, family.n_outputs, self.expected
        return Problem(block, layout, *loss, self.n_threads, self.cutoff, family.smoothing)

    def map_rows(self, block: Block, result: _RowResult, coef: Array | None = None) -> Array:
        """A row of results for each row of the block. See `fg_row_result` in csrc/pass/pass.h."""
        problem = self.bind(block)
        out = np.empty((problem.n_rows, problem.row_width(result)))
        problem.map_rows(coef, None, result, out)
        return out


class Design:
    """Sums over all the rows of a source, wherever they are.

    Attributes:
        preview: For rows that are not in memory, a copy of some, from which samples are drawn.
    """

    def __init__(
        self, source: Source, kernel: Kernel, preview: Block | None = None, *, prepared: bool = False
    ) -> None:
        if source.block is not None and not prepared:
            source = MemorySource(source.schema, kernel.prepare(source.block))
        self.source = source
        self.kernel = kernel
        self.preview = preview
        self.family = kernel.family
        self.layout = kernel.layout
        self.shape = (self.family.n_outputs, self.layout.n_coordinates)
        self.size = self.shape[0] * self.shape[1]
        self.in_memory = source.block is not None
        rows = None if source.block is None else source.block.rows
        self.n_rows = source.n_rows if rows is None else len(rows)

    def with_kernel(self, kernel: Kernel) -> Design:
        return Design(self.source, kernel, self.preview, prepared=True)

    def with_layout(self, layout: Layout) -> Design:
        return self.with_kernel(self.kernel._replace(layout=layout))

    def with_family(self, family: Family) -> Design:
        return self.with_kernel(self.kernel._replace(family=family))

    def on(self, block: Block) -> Design:
        """The design of a block that this one's source gave."""
        return Design(MemorySource(self.source.schema, block), self.kernel, prepared=self.in_memory)

    def sample(self, n_rows: int, seed: int) -> Design:
        if self.in_memory and n_rows >= self.n_rows:
            return self
        if self.preview is not None:
            return self.on(self.preview).sample(n_rows, seed)
        block = self.source.block
        if block is not None and block.rows is not None:
            return self.on(replace(block, rows=block.rows[:: -(-self.n_rows // n_rows)].copy()))
        return self.on(self.source.sample(n_rows, seed))

    @property
    def n_rows_at_hand(self) -> int:
        """The most that `sample` gives without a pass."""
        return self.n_rows if self.preview is None else self.preview.n_rows

    @property
    def can_keep_curvature(self) -> bool:
        """Whether the rows' curvatures, which make Hessian products cheaper, are few enough to keep."""
        n_outputs = self.family.n_outputs
        return self.in_memory and (
            n_outputs <= max(1, self.layout.n_dense // 4) or n_outputs * self.n_rows < MOST_KEPT
        )

    @property
    def block(self) -> Block:
        assert self.source.block is not None
        return self.source.block

    @cached_property
    def problem(self) -> Problem:
        """The rows bound for the kernels, for data in memory."""
        return self.kernel.bind(self.block)

    def reduce_blocks[T](self, function: Callable[[Block], T]) -> T:
        """Add up a picklable function of each prepared block."""
        if self.in_memory:
            return function(self.block)
        return self.source.reduce(partial(_on_prepared, self.kernel, function))

    def reduce_pieces[T](self, function: Callable[[Block], T]) -> T:
        """The same over pieces so small that the function may hold a number for each row and output."""
        return self.reduce_blocks(partial(_sum_pieces, PREDICTORS_AT_ONCE // self.shape[0], function))

    def _reduce[T](self, function: Callable[[Problem], T]) -> T:
        if self.in_memory:
            return function(self.problem)
        return self.reduce_blocks(partial(_on_bound, self.kernel, function))

    def differentiate(self, coef: Array, request: passes.Request) -> passes.Sums:
        return self._reduce(partial(passes.differentiate, coef.reshape(self.shape), request))

    def multiply(
        self, coef: Array, directions: Array, curvature: Array | None = None, single: bool = False
    ) -> Array:
        """The Hessian of the summed loss at `coef`, times each row of `directions`."""
        return self._reduce(
            partial(passes.multiply, coef, curvature, np.ascontiguousarray(directions), single)
        )

    def gram(self) -> Array:
        """The weighted sum of z z' over the rows."""
        design = self if self.family is GAUSSIAN else self.with_family(GAUSSIAN)
        return design._reduce(partial(passes.gram, design.size, None))

    def columns(self, coordinates: Array, units: Array | float = 1.0) -> Array:
        """Some sorted coordinates of the rows in memory. The dense ones are multiplied by their `units`."""
        if not len(coordinates):
            return np.empty((self.n_rows, 0))
        layout = self.layout.restricted(coordinates)
        kernel = Kernel(GAUSSIAN, replace(layout, scale=layout.scale * units), n_threads=1)
        return kernel.map_rows(self.block, "coordinates", np.zeros(len(coordinates)))

    def measure(self) -> passes.Moments:
        return self._reduce(partial(passes.measure, self.layout.n_coordinates))

    def raise_if_not_finite(self) -> None:
        if self.in_memory:
            raise_if_not_finite(replace(self.block, rows=None), self.source.schema)
        else:
            self.source.raise_if_not_finite()

    def raise_if_too_large(self, squares: Array) -> None:
        """Name the first column whose sum of `squares` (coordinates in the last axis) has overflowed."""
        if not np.isfinite(squares).all():
            column = self.layout.columns[np.isfinite(squares).argmin() % self.layout.n_coordinates]
            name = [*self.source.schema.names(), "of weights"][column]
            raise ValueError(
                f"The column {name} holds values whose squares are too large for float64; rescale it."
            )


def pieces(block: Block, size: int, *, copied: bool = False) -> Iterator[tuple[slice, Block]]:
    """Runs of at most `size` of the rows that count. Unless `copied`, each has the whole block's arrays."""
    n_rows = block.n_rows if block.rows is None else len(block.rows)
    if n_rows <= size:
        yield slice(None), block
        return
    for start in range(0, n_rows, size):
        run = slice(start, min(start + size, n_rows))
        rows = np.arange(run.start, run.stop) if block.rows is None else block.rows[run]
        yield run, take(block, rows) if copied else replace(block, rows=rows)


def sparse_coordinates(layout: Layout, block: Block) -> Csr | None:
    """Of every stored row, with a 1 for each level; None if all the coordinates are dense."""
    if layout.n_coordinates == layout.n_dense:
        return None
    if block.codes is None:
        stored = block.sparse if block.sparse is not None else block.dense  # a Dask array may mix the two
        matrix = sparse.csr_array(stored, dtype=np.float64)
    else:
        present = block.codes >= 0
        starts = np.append(
            np.int32(0), present.cumsum(dtype=np.int32)[present.shape[1] - 1 :: present.shape[1]]
        )
        shape = block.n_rows, layout.n_columns - layout.n_stored_dense
        matrix = sparse.csr_array((np.ones(starts[-1]), block.codes[present], starts), shape)
    if layout.chosen is None:
        return matrix
    return matrix[:, layout.chosen[layout.n_dense :] - layout.n_stored_dense]


def _on_prepared[T](kernel: Kernel, function: Callable[[Block], T], block: Block) -> T:
    return function(kernel.prepare(block))


def _sum_pieces[T](size: int, function: Callable[[Block], T], block: Block) -> T:
    return reduce(operator.add, (function(piece) for _, piece in pieces(block, size)))


def _on_bound[T](kernel: Kernel, function: Callable[[Problem], T], block: Block) -> T:
    return function(kernel.bind(block))
