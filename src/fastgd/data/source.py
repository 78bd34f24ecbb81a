"""The interface through which models see data, and its simplest case: one block in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from copy import replace
from functools import partial
from typing import Any

import numpy as np

from fastgd.data.block import Array, Block, concatenate, take
from fastgd.data.finite import raise_if_not_finite
from fastgd.data.missing import restore_rows
from fastgd.data.schema import Schema

SAMPLE_RUN = 8  # neighbouring rows that are sampled together, because they share cache lines and pages
SAMPLE_BYTES = 64 << 20  # the most that a copied sample's dense columns may take


class Source(ABC):
    """Rows that can be passed over any number of times.

    Attributes:
        schema: The columns, levels and classes.
        block: All the rows, if they are in memory.
        distributed: Whether the blocks are out of this process's reach, so that only sums over them work.
    """

    schema: Schema
    block: Block | None = None
    distributed = False

    @property
    def n_rows(self) -> int:
        """The rows in the blocks, which lack those that were left out."""
        return self._count()[0]

    @property
    def n_dropped(self) -> int:
        """The rows that were left out for a missing value."""
        return self._count()[1]

    @abstractmethod
    def _count(self) -> tuple[int, int]: ...

    @abstractmethod
    def reduce[T](self, function: Callable[[Block], T]) -> T:
        """Add up a picklable `function(block)` over the non-empty blocks, by `+` and in a fixed order."""

    @abstractmethod
    def sample(self, n_rows: int, seed: int | None) -> Block:
        """At most about `n_rows` rows, spread evenly over the whole set. A single row costs no pass."""

    @abstractmethod
    def map(self, function: Callable[[Block], Array]) -> Any:
        """Join the row-wise results of `function(block)` into one array, which is lazy for Dask.

        Rows that were left out, or have no weight, get NaN.
        """

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """Every row once, in order."""

    @abstractmethod
    def shuffled(self, seed: int | None) -> Iterator[Block]:
        """Every row once, in blocks that each draw on the whole set. The solver shuffles within a block."""

    def raise_if_not_finite(self) -> None:
        """Raise a ValueError that names the first NaN or infinity in X, if there is one."""
        for block in self.blocks():
            raise_if_not_finite(block, self.schema)


class MemorySource(Source):
    block: Block

    def __init__(self, schema: Schema, block: Block) -> None:
        self.schema = schema
        self.block = block

    def _count(self) -> tuple[int, int]:
        return self.block.n_rows, self.block.n_dropped

    def reduce[T](self, function: Callable[[Block], T]) -> T:
        return function(self.block)

    def sample(self, n_rows: int, seed: int | None) -> Block:
        if n_rows >= self.n_rows:
            return self.block
        rows = spread_rows(self.n_rows, n_rows, np.random.default_rng(seed), SAMPLE_RUN)
        return replace(self.block, rows=rows)

    def map(self, function: Callable[[Block], Array]) -> Array:
        return map_block(function, self.block, self.schema)

    def blocks(self) -> Iterator[Block]:
        yield self.block

    def shuffled(self, seed: int | None) -> Iterator[Block]:
        return self.blocks()


def in_memory(source: Source) -> Source:
    """All the rows that count, as one block."""
    if source.block is not None:
        return source
    block = concatenate(source.reduce(partial(_checked_copy, source.schema)))
    return MemorySource(source.schema, replace(block, n_dropped=source.n_dropped))


def _checked_copy(schema: Schema, block: Block) -> list[Block]:
    raise_if_not_finite(block, schema)  # while the rows still know their file
    return [take(block, np.arange(block.n_rows))]


def map_block(function: Callable[[Block], Array], block: Block, schema: Schema) -> Array:
    """`function(block)`, with a result for each of the rows that the block was made from."""
    if block.n_rows:
        results = function(block)
    else:
        fields = [name for name in ("y", "weight", "offset") if getattr(block, name) is not None]
        results = function(example_row(schema, fields))[:0]
    if block.weight is not None and not block.weight.all():
        results = restore_rows(results[has_weight := block.weight > 0], has_weight)
    return restore_rows(results, block.place.kept)


def example_row(schema: Schema, vectors: Iterable[str]) -> Block:
    """A made-up row, which shows the type and shape of a function's results."""
    n_dense, n_categorical = schema.n_dense, len(schema.levels)
    fields: dict[str, Any] = {name: np.ones(1) for name in vectors}
    fields["dense"] = np.zeros((1, n_dense)) if n_dense else None
    return Block(1, codes=np.full((1, n_categorical), -1, np.int32) if n_categorical else None, **fields)


def sample_block(block: Block, share: int, rng: np.random.Generator) -> Block:
    """A copy of `share` of the rows that the block was made from, less those left out; never of none."""
    wanted = min(-(-share * block.n_rows // block.n_stored), block.n_rows)
    return take(block, spread_rows(block.n_rows, wanted, rng))


def spread_rows(total: int, wanted: int, rng: np.random.Generator, run: int = 1) -> Array:
    """Sorted indices of up to `wanted <= total` rows: a random run from each of equal stretches."""
    run = max(1, min(run, wanted))
    n_runs = wanted // run
    bounds = np.arange(n_runs + 1, dtype=np.int64) * total // max(n_runs, 1)
    starts = rng.integers(bounds[:-1], bounds[1:] - run, endpoint=True)
    return (starts[:, None] + np.arange(run)).ravel()


def sample_size(schema: Schema, total: int, wanted: int) -> int:
    """How many rows a copied sample gets."""
    return max(1, min(wanted, total, SAMPLE_BYTES // (8 * max(1, schema.n_features_in))))


def sample_share(start: int, stop: int, total: int, wanted: int) -> int:
    """How many of `wanted` rows come from those from `start` to `stop`. The shares add up exactly."""
    return stop * wanted // total - start * wanted // total
