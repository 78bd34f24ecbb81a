"""Subsets of rows that are not in memory, and reads that serve several subsets at once."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from copy import replace
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from fastgd.data.block import Array, Block, concatenate, take
from fastgd.data.source import Source, sample_size

type BlockKey = tuple[str | None, int]


def block_key(block: Block) -> BlockKey:
    return block.place.origin, block.place.first_row


class SharedReads:
    """Runs jobs in threads. Once all those running wait for a pass over the source, one read serves them."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._events: SimpleQueue[tuple[Callable[[Block], Any] | None, Future[Any]]] = SimpleQueue()
        self._cancelled = threading.Event()

    def run[T](self, jobs: Sequence[Callable[[], T]], at_once: int) -> list[T]:
        """The reads are made by the calling thread, so that Ctrl-C reaches them."""
        executor, waiting = ThreadPoolExecutor(at_once), []
        try:
            futures = [executor.submit(job) for job in jobs]
            for future in futures:
                future.add_done_callback(lambda done: self._events.put((None, done)))
            n_left = len(jobs)
            while n_left:
                function, future = self._events.get()
                if function is None:
                    future.result()
                    n_left -= 1
                else:
                    waiting.append((function, future))
                if waiting and len(waiting) == min(n_left, at_once):
                    sums = self.source.reduce(partial(_each, [function for function, _ in waiting]))
                    for (_, future), result in zip(waiting, sums.results, strict=True):
                        future.set_result(result)
                    waiting = []
            return [future.result() for future in futures]
        except BaseException:
            self._cancelled.set()
            raise
        finally:
            executor.shutdown(wait=False, cancel_futures=True)

    def reduce(self, function: Callable[[Block], Any]) -> Any:
        """For a job. The function may return None for a block that adds nothing."""
        future: Future[Any] = Future()
        self._events.put((function, future))
        while True:
            self.raise_if_cancelled()
            try:
                return future.result(timeout=0.1)
            except TimeoutError:
                continue

    def raise_if_cancelled(self) -> None:
        """Ends a job whose result nobody waits for any more."""
        if self._cancelled.is_set():
            raise CancelledError


class RowSubset(Source):
    """The rows that a mask for each block picks, or all. It serves sums and samples, to a job of `reads`."""

    def __init__(self, reads: SharedReads, masks: dict[BlockKey, Array] | None = None) -> None:
        self._reads, self.schema, self.distributed = reads, reads.source.schema, reads.source.distributed
        self._bits = None if masks is None else {key: np.packbits(mask) for key, mask in masks.items()}
        self._n_rows = reads.source.n_rows if masks is None else sum(map(np.count_nonzero, masks.values()))

    def _count(self) -> tuple[int, int]:
        return int(self._n_rows), 0

    def reduce[T](self, function: Callable[[Block], T]) -> T:
        result: T = self._reads.reduce(
            function if self._bits is None else partial(_on_rows, self._bits, function)
        )
        return result

    def sample(self, n_rows: int, seed: int | None) -> Block:
        stride = -(-self.n_rows // sample_size(self.schema, self.n_rows, n_rows))
        return concatenate(self.reduce(partial(_every, stride)))

    def raise_if_not_finite(self) -> None:
        self._reads.source.raise_if_not_finite()

    def map(self, function: Callable[[Block], Array]) -> Any:
        raise TypeError(_SUMS_ONLY)

    def blocks(self) -> Iterator[Block]:
        raise TypeError(_SUMS_ONLY)

    def shuffled(self, seed: int | None) -> Iterator[Block]:
        raise TypeError(_SUMS_ONLY)


_SUMS_ONLY = "This model cannot be cross-validated on data that are not in memory; load them first."


@dataclass
class _Each:
    results: list[Any]

    def __add__(self, other: _Each) -> _Each:
        pairs = zip(self.results, other.results, strict=True)
        return _Each([b if a is None else a if b is None else a + b for a, b in pairs])


def _each(functions: list[Callable[[Block], Any]], block: Block) -> _Each:
    return _Each([function(block) for function in functions])


def _on_rows[T](bits: dict[BlockKey, Array], function: Callable[[Block], T], block: Block) -> T | None:
    rows = np.flatnonzero(np.unpackbits(bits[block_key(block)], count=block.n_rows))
    return function(replace(block, rows=rows)) if len(rows) else None


def _every(stride: int, block: Block) -> list[Block]:
    return [take(block, block.counted(np.arange(block.n_rows))[::stride])]
