"""A source over a Dask array or data frame: one task for each partition in each pass."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from typing import Any, NoReturn

import dask
import dask.array as da
import numpy as np

from fastgd.data.arrays import check_not_empty, check_two_dimensional
from fastgd.data.block import Array, Block, Place, concatenate, take
from fastgd.data.dask_parts import Partitions, unpack
from fastgd.data.encoding import encode
from fastgd.data.finite import raise_if_not_finite
from fastgd.data.pieces import Piece, Vectors, check_matches, missing_column, read_piece, select_features
from fastgd.data.schema import Schema
from fastgd.data.source import Source, sample_share, sample_size, spread_rows
from fastgd.data.survey import Options, Survey

FAN_IN = 8  # results added by one task
CHECKED_VALUES = 1 << 14  # about how many of a matrix's values are compared between passes

Mark = tuple[int, int]  # a partition's length and checksum
Marked = tuple[
    list[Mark], Any
]  # the marks of some partitions and the sum over them, or None if all are empty


class DaskSource(Source):
    """Opening with a schema computes nothing, unless vectors have to be aligned to unknown chunk sizes."""

    distributed = True

    def __init__(self, X: Any, given: Vectors, schema: Schema | None, options: Options) -> None:
        check_two_dimensional(X.shape if isinstance(X, da.Array) else X._meta.shape)
        features: Sequence[str] = ()
        if isinstance(X, da.Array):
            if np.isnan(X.shape[1]):
                X = X.copy().compute_chunk_sizes()
            named, n_features = False, X.shape[1]
        else:
            X, features, named = _project(X, given, schema)
            n_features = len(features)
        if schema is not None:
            check_matches(schema, n_features, named)
        self._parts = parts = Partitions(X, given)
        self._reader = _Reader(parts.constants, (*parts.bundled, *parts.vectors), options.labels, schema)
        self._marks: dict[int, Mark] = {}
        self._roles = [role for role, value in given._asdict().items() if value is not None]
        if schema is None:
            schema = self._survey(is_table=bool(features)).schema(n_features, features, named, options)
            self._reader = replace(self._reader, schema=schema)
        self.schema = schema

    @property
    def n_rows(self) -> int:
        return sum(self._parts.measure())

    def reduce[T](self, function: Callable[[Block], T]) -> T:
        sums = self._tasks(_marked, [function] * len(self._parts.X))
        while len(sums) > 1:
            add = dask.delayed(_add, pure=False)
            sums = [add(*sums[start : start + FAN_IN]) for start in range(0, len(sums), FAN_IN)]
        marks, total = sums[0].compute()
        self._parts.lengths = self._parts.lengths or tuple(length for length, _ in marks)
        self._check_unchanged(range(len(marks)), marks)
        result: T = total
        return result

    def sample(self, n_rows: int, seed: int | None) -> Block:
        lengths, total = self._parts.measure(), self.n_rows
        check_not_empty(total, self.schema.n_features_in)
        wanted = sample_size(self.schema, total, n_rows)
        shares = [
            sample_share(stop - length, stop, total, wanted)
            for length, stop in zip(lengths, accumulate(lengths), strict=True)
        ]
        seeds = np.random.SeedSequence(seed).generate_state(len(lengths)).tolist()
        draws = [partial(_draw, *pair) for pair in zip(shares, seeds, strict=True)]
        tasks = {index: task for index, task in enumerate(self._tasks(_marked, draws)) if shares[index]}
        results = dask.compute(*tasks.values())
        self._check_unchanged(tasks, [mark for (mark,), _ in results])
        return concatenate([block for _, block in results])

    def map(self, function: Callable[[Block], Array]) -> Any:
        empty = function(self._example_row())[:0]
        tasks = self._tasks(partial(_apply, empty), [function] * len(self._parts.X))
        lengths = self._parts.lengths or [np.nan] * len(tasks)
        chunks = [
            da.from_delayed(task, (length, *empty.shape[1:]), meta=empty)
            for task, length in zip(tasks, lengths, strict=True)
        ]
        return da.concatenate(chunks)

    def raise_if_not_finite(self) -> None:
        if errors := self.reduce(partial(_errors_of_finiteness, self.schema)):
            raise errors[0]

    def blocks(self) -> Iterator[Block]:
        _refuse_iteration()

    def shuffled(self, seed: int | None) -> Iterator[Block]:
        _refuse_iteration()

    def _tasks(self, run: Callable[..., Any], functions: Sequence[Any]) -> list[Any]:
        """A task `run(function, reader, index, X, *vectors)` for each partition."""
        partitions = zip(functions, self._parts.X, *self._parts.vectors.values(), strict=True)
        return [
            # Inside a partial, Dask does not search the arguments for collections, or rebuild them.
            dask.delayed(partial(run, function, self._reader, index), name="fastgd-pass", pure=False)(*values)
            for index, (function, *values) in enumerate(partitions)
        ]

    def _survey(self, is_table: bool) -> Survey:
        if is_table or "y" not in self._parts.vectors:
            tasks = self._tasks(_survey, [None] * len(self._parts.X))
        elif self._reader.labels:  # an array has no levels, so y is enough
            survey = dask.delayed(_survey_labels, pure=False)
            tasks = [survey(index, y) for index, y in enumerate(self._parts.vectors["y"])]
        else:
            return Survey(self.n_rows)
        surveys = dask.compute(*tasks)
        self._parts.lengths = self._parts.lengths or tuple(survey.n_rows for survey in surveys)
        return Survey.merge(surveys)

    def _check_unchanged(self, indices: Iterable[int], marks: list[Mark]) -> None:
        lengths = self._parts.measure()
        for index, mark in zip(indices, marks, strict=True):
            if mark != self._marks.setdefault(index, mark) or mark[0] != lengths[index]:
                raise ValueError(
                    f"Partition {index} changed between passes over the data, or does not have the size that "
                    "Dask declares. If it is random, or read from files that change, call .persist() first."
                )
        check_not_empty(self.n_rows, self.schema.n_features_in)

    def _example_row(self) -> Block:
        """A made-up row, which shows the type and shape of a function's results."""
        n_dense, n_categorical = self.schema.n_dense, len(self.schema.levels)
        values = {role.removeprefix("sample_"): np.ones(1) for role in self._roles}
        fields: dict[str, Any] = {"dense": np.zeros((1, n_dense)) if n_dense else None, **values}
        return Block(1, codes=np.full((1, n_categorical), -1, np.int32) if n_categorical else None, **fields)


def _project(X: Any, given: Vectors, schema: Schema | None) -> tuple[Any, Sequence[str], bool]:
    """The frame cut down to the columns needed, its features, and whether they have names."""
    keys = {str(key): key for key in X.columns}
    named = any(isinstance(key, str) for key in X.columns)
    for role, name in given._asdict().items():
        if isinstance(name, str) and name not in keys:
            raise missing_column(name, role, list(keys))
    features = select_features(list(keys), named, given, schema, Place())
    needed = {*features, *given.column_names}
    if len(needed) < len(keys):
        X = X[[key for name, key in keys.items() if name in needed]]
    return X, features, named


def _refuse_iteration() -> NoReturn:
    raise ValueError(
        "Mini-batch solvers and partial_fit take rows one batch after another, so they cannot run on a Dask "
        "collection. The solvers that can are 'auto', 'newton', 'lbfgs' and 'gd'."
    )


# What follows runs on the workers.


@dataclass(frozen=True)
class _Reader:
    constants: Vectors
    roles: tuple[str, ...]
    labels: bool
    schema: Schema | None

    def piece(self, index: int, part: Any, *vectors: Any) -> Piece | None:
        """None for an empty partition, whose types may be anything."""
        X, *vectors_in_order = *unpack(part), *vectors
        if not any(values.shape[0] for values in (X, *vectors_in_order)):
            return None
        given = replace(self.constants, **dict(zip(self.roles, vectors_in_order, strict=True)))
        return read_piece(X, given, _place(index), labels=self.labels, schema=self.schema)

    def block(self, *partition: Any) -> Block | None:
        assert self.schema is not None
        piece = self.piece(*partition)
        if piece is not None and piece.n_features != self.schema.n_features_in:
            raise ValueError(
                f"X has {piece.n_features} features{piece.place.suffix}, not the number that Dask declares."
            )
        return None if piece is None else encode(piece, self.schema)


def _place(index: int) -> Place:
    return Place(f"partition {index}")


def _survey(_: None, reader: _Reader, *partition: Any) -> Survey:
    piece = reader.piece(*partition)
    return Survey() if piece is None else Survey.of(piece)


def _survey_labels(index: int, y: Any) -> Survey:
    if not len(y):
        return Survey()
    return Survey.of(read_piece(np.empty((len(y), 0)), Vectors(y), _place(index), labels=True))


def _marked(function: Callable[[Block], Any], reader: _Reader, *partition: Any) -> Marked:
    block = reader.block(*partition)
    return ([(0, 0)], None) if block is None else ([(block.n_rows, _checksum(block))], function(block))


def _apply(empty: Array, function: Callable[[Block], Array], reader: _Reader, *partition: Any) -> Array:
    block = reader.block(*partition)
    return empty if block is None else function(block)


def _add(*results: Marked) -> Marked:
    sums = [total for _, total in results if total is not None]
    return [mark for marks, _ in results for mark in marks], reduce(operator.add, sums) if sums else None


def _draw(share: int, seed: int, block: Block) -> Block:
    return take(block, spread_rows(block.n_rows, min(share, block.n_rows), np.random.default_rng(seed)))


def _errors_of_finiteness(schema: Schema, block: Block) -> list[ValueError]:
    try:
        raise_if_not_finite(block, schema)
    except ValueError as error:
        return [error]
    return []


def _checksum(block: Block) -> int:
    """Sums of bits: of all of a table, whose rows a shuffle may reorder, and of some rows of a matrix."""
    arrays = [block.y, block.weight, block.offset, block.codes]
    if isinstance(block.dense, tuple):
        arrays += block.dense
    elif (matrix := block.dense if block.sparse is None else block.sparse.data) is not None:
        arrays.append(matrix[:: max(1, matrix.size // CHECKED_VALUES)])
    sums = (array.view(f"u{array.itemsize}").sum(dtype=np.uint64) for array in arrays if array is not None)
    return hash(tuple(map(int, sums)))
