"""A design whose blocks are changed on their way to the kernels, wherever they are."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from fastgd.data import Block, Source
from fastgd.data.block import Array
from fastgd.data.source import MemorySource
from fastgd.models.problem.design import Design
from fastgd.models.problem.families import Family

type Change = Callable[[Block], Block]


def derived(design: Design, family: Family, change: Change) -> Design:
    """`change` must be picklable, and keep the rows."""
    source, kernel = design.source, design.kernel._replace(family=family)
    if design.in_memory:
        return Design(MemorySource(source.schema, change(design.block)), kernel, prepared=True)
    return Design(_Changed(source, change), kernel, design.preview and change(design.preview))


class _Changed(Source):
    def __init__(self, source: Source, change: Change) -> None:
        self._source, self._change = source, change
        self.schema, self.distributed = source.schema, source.distributed

    def _count(self) -> tuple[int, int]:
        return self._source.n_rows, self._source.n_dropped

    def reduce[T](self, function: Callable[[Block], T]) -> T:
        return self._source.reduce(partial(_after, self._change, function))

    def sample(self, n_rows: int, seed: int | None) -> Block:
        return self._change(self._source.sample(n_rows, seed))

    def map(self, function: Callable[[Block], Array]) -> Any:
        return self._source.map(partial(_after, self._change, function))

    def blocks(self) -> Iterator[Block]:
        return map(self._change, self._source.blocks())

    def shuffled(self, seed: int | None) -> Iterator[Block]:
        return map(self._change, self._source.shuffled(seed))

    def raise_if_not_finite(self) -> None:
        self._source.raise_if_not_finite()


def _after[T](change: Change, function: Callable[[Block], T], block: Block) -> T:
    return function(change(block))
