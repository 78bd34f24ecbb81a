"""Read ahead of the computation, keep temporary copies, and shuffle more rows than memory holds."""

import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse

from fastgd.data.block import Array, Block

MIXED_BLOCK_BYTES = 32 << 20


def read_ahead[T](items: Generator[T], depth: int = 2) -> Iterator[T]:
    """The same items, made on another thread while the caller works on earlier ones."""
    with closing(items), ThreadPoolExecutor(1, "fastgd-reader") as reader:
        pending = deque(reader.submit(next, items, None) for _ in range(depth))
        while (item := pending.popleft().result()) is not None:
            pending.append(reader.submit(next, items, None))
            yield item


class Extent(NamedTuple):
    start: int
    size: int


class Scratch:
    """Bytes that stay in memory while they are few, and then in a file that goes when this object does."""

    def __init__(self, purpose: str) -> None:
        self._purpose, self._size, self._lock = purpose, 0, threading.Lock()
        self._file = tempfile.SpooledTemporaryFile(MIXED_BLOCK_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, data: Any) -> Extent:
        try:
            with self._lock:
                self._file.seek(self._size)
                extent = Extent(self._size, self._file.write(data))
                self._size += extent.size
        except OSError as error:
            error.add_note(
                f"{self._purpose} in {tempfile.gettempdir()}. Set TMPDIR to a folder with more room."
            )
            raise
        return extent

    def read(self, extent: Extent) -> Array:
        self.read_into(extent.start, data := np.empty(extent.size, np.uint8))
        return data

    def read_into(self, start: int, target: Array) -> None:
        with self._lock:
            self._file.seek(start)
            self._file.readinto(target.data)


class Spill:
    """A temporary copy of some blocks, from which blocks that draw on all of them can be read.

    Parquet cannot be entered in the middle of a row group, and each open file costs megabytes a column,
    so files sorted by time or label cannot be mixed as they are read. Here each block is shuffled and
    written once, row by row; a mixed block is then one slice of each.
    """

    def __init__(
        self, blocks: Iterable[Block], dense_type: Any, rng: np.random.Generator, most_entries: int = 0
    ) -> None:
        """`most_entries` is for a row of a sparse block, as a formula may give."""
        self._scratch = Scratch("Unlike solver='auto', mini-batch solvers shuffle the rows through a copy")
        lengths = []
        for block in blocks:
            self._record = _record_type(block, dense_type, most_entries)
            self._width = 0 if block.sparse is None else block.sparse.shape[1]
            self._scratch.write(_permuted(_to_records(block, self._record), rng).reshape(-1).data)
            lengths.append(block.n_rows)
        self._lengths = np.array(lengths)

    def mixed_blocks(self, rng: np.random.Generator) -> Generator[Block]:
        lengths, size = self._lengths, self._record.itemsize
        starts = np.cumsum(lengths) - lengths
        n_blocks = -(-int(lengths.sum()) * size // MIXED_BLOCK_BYTES)
        turns = rng.integers(n_blocks, size=len(lengths))  # so that slices meet other slices each epoch
        for index in range(n_blocks):
            share = (index + turns) % n_blocks
            firsts = lengths * share // n_blocks
            counts = lengths * (share + 1) // n_blocks - firsts
            rows = np.empty((counts.sum(), size), np.uint8)
            for first, target in zip(starts + firsts, np.split(rows, np.cumsum(counts)[:-1]), strict=True):
                self._scratch.read_into(int(first) * size, target.reshape(-1))
            if len(rows):
                yield _from_records(_permuted(rows, rng).view(self._record)[:, 0], self._width)


def _record_type(block: Block, dense_type: Any, most_entries: int) -> np.dtype[Any]:
    vectors = {"y": block.y, "weight": block.weight, "offset": block.offset}
    fields: list[Any] = [
        (name, float, array.shape[1:]) for name, array in vectors.items() if array is not None
    ]
    if block.dense is not None:
        fields.append(("dense", dense_type, (len(block.dense),)))
    if block.codes is not None:
        fields.append(("codes", np.int32, block.codes.shape[1:]))
    if block.sparse is not None:
        fields.append(("sparse", [("value", float), ("column", np.int64)], (most_entries,)))
    return np.dtype(fields, align=True)


def _to_records(block: Block, record: np.dtype[Any]) -> Array:
    """A table's block as a matrix of bytes with a record in each row."""
    records = np.zeros(block.n_rows, record)
    for name in record.names or ():
        values = getattr(block, name)
        if name == "sparse":
            entries = records[name]
            is_used = np.arange(entries.shape[1]) < np.diff(values.indptr)[:, None]
            entries["value"][is_used], entries["column"][is_used] = values.data, values.indices
        else:
            records[name] = np.stack(values).T if name == "dense" else values
    return records.view(np.uint8).reshape(block.n_rows, -1)


def _from_records(records: Array, width: int) -> Block:
    fields: dict[str, Any] = {
        name: records[name] if name == "dense" else np.ascontiguousarray(records[name])
        for name in records.dtype.names or ()
    }
    if (entries := fields.get("sparse")) is not None:
        starts = np.arange(len(records) + 1) * entries.shape[1]
        arrays = entries["value"].flatten(), entries["column"].flatten(), starts
        fields["sparse"] = sparse.csr_array(arrays, shape=(len(records), width))
    return Block(len(records), **fields)


def _permuted(rows: Array, rng: np.random.Generator) -> Array:
    return rows.take(rng.permutation(len(rows)), axis=0)
