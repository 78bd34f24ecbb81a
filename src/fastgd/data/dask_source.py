"""A source over a Dask array or data frame: one task for each partition in each pass."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple, NoReturn

import dask
import dask.array as da
import numpy as np

from fastgd.data.arrays import check_not_empty, check_two_dimensional
from fastgd.data.block import Array, Block, Place, concatenate
from fastgd.data.dask_parts import Partitions, unpack
from fastgd.data.encoding import encode
from fastgd.data.finite import raise_if_not_finite
from fastgd.data.frames import PandasNotes
from fastgd.data.missing import NoRowsError, may_omit, restore_rows
from fastgd.data.options import Options
from fastgd.data.pieces import Piece, check_matches, missing_column, read_piece, select_features
from fastgd.data.schema import Schema
from fastgd.data.source import Source, example_row, map_block, sample_block, sample_share, sample_size
from fastgd.data.survey import Survey
from fastgd.data.vectors import Vectors, named_columns, whole_role

FAN_IN = 8  # results added by one task
CHECKED_VALUES = 1 << 14  # about how many of a matrix's values are compared between passes


class Mark(NamedTuple):
    """What a pass saw of a partition."""

    length: int = 0
    n_rows: int = 0
    n_dropped: int = 0
    checksum: int = 0


type Marked = tuple[list[Mark], Any]  # of some partitions, with the sum over them; None if all are empty


class DaskSource(Source):
    """Opening with a schema computes nothing, unless vectors have to be aligned to unknown chunk sizes."""

    distributed = True

    def __init__(self, X: Any, given: Vectors, schema: Schema | None, options: Options) -> None:
        check_two_dimensional(X.shape if isinstance(X, da.Array) else X._meta.shape)
        features: Sequence[str] | None = None
        if isinstance(X, da.Array):
            if np.isnan(X.shape[1]):
                X = X.copy().compute_chunk_sizes()
            named, n_features = False, X.shape[1]
            if names := named_columns(given):
                raise ValueError(f"{names[0]!r} names a column, but X is not a table.")
        else:
            X, features, named = _project(X, given, schema)
            n_features = len(features)
        if schema is not None:
            check_matches(schema, n_features, named)
        self._parts = parts = Partitions(X, given, options)
        self._reader = _Reader(parts.constants, (*parts.bundled, *parts.vectors), options, schema)
        self._marks: dict[int, Mark] = {}
        self._roles, self._may_omit = set(map(whole_role, given)), may_omit(given, options)
        if schema is None:
            schema = self._survey(features).schema(n_features, features, named, given, options)
            self._reader = replace(self._reader, schema=schema)
        self.schema = schema

    def _count(self) -> tuple[int, int]:
        if not self._may_omit:
            return sum(self._parts.measure()), 0
        if len(self._marks) < len(self._parts.X):
            self.reduce(operator.attrgetter("n_rows"))
        marks = self._marks.values()
        return sum(mark.n_rows for mark in marks), sum(mark.n_dropped for mark in marks)

    def reduce[T](self, function: Callable[[Block], T]) -> T:
        sums = self._tasks(_marked, [function] * len(self._parts.X))
        while len(sums) > 1:
            add = dask.delayed(_add, pure=False)
            sums = [add(*sums[start : start + FAN_IN]) for start in range(0, len(sums), FAN_IN)]
        marks, total = sums[0].compute()
        self._parts.lengths = self._parts.lengths or tuple(mark.length for mark in marks)
        self._check_unchanged(range(len(marks)), marks)
        result: T = total
        return result

    def sample(self, n_rows: int, seed: int | None) -> Block:
        lengths = self._parts.measure()
        check_not_empty(total := sum(lengths), self.schema.n_features_in or 1)
        wanted = sample_size(self.schema, total, n_rows)
        shares = [  # where rows may be left out, any one partition may be the only one that has some
            max(sample_share(stop - length, stop, total, wanted), self._may_omit)
            for length, stop in zip(lengths, accumulate(lengths), strict=True)
        ]
        seeds = np.random.SeedSequence(seed).generate_state(len(lengths)).tolist()
        draws = [partial(_draw, *pair) for pair in zip(shares, seeds, strict=True)]
        tasks = {index: task for index, task in enumerate(self._tasks(_marked, draws)) if shares[index]}
        results = dask.compute(*tasks.values())
        self._check_unchanged(tasks, [mark for (mark,), _ in results])
        return concatenate([block for _, block in results if block is not None])

    def map(self, function: Callable[[Block], Array]) -> Any:
        example = example_row(self.schema, {role.removeprefix("sample_") for role in self._roles})
        # The type must be declared before it is known whether any row will be NaN.
        empty = restore_rows(function(example)[:0], None, always_widen=self.schema.missing == "drop")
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

    def _survey(self, features: Sequence[str] | None) -> Survey:
        options = self._reader.options
        is_numbers = features is None and options.categorical is None and options.missing == "raise"
        if is_numbers and not options.labels:
            return Survey(sum(self._parts.measure()))
        if is_numbers and "y" in self._parts.vectors and not self._may_omit:
            survey = dask.delayed(_survey_labels, pure=False)
            tasks = [survey(index, y) for index, y in enumerate(self._parts.vectors["y"])]
        else:
            tasks = self._tasks(_survey, [None] * len(self._parts.X))
        surveys = dask.compute(*tasks)
        self._parts.lengths = self._parts.lengths or tuple(part.n_rows + part.n_omitted for part in surveys)
        return Survey.merge(surveys, features)

    def _check_unchanged(self, indices: Iterable[int], marks: list[Mark]) -> None:
        lengths = self._parts.measure()
        for index, mark in zip(indices, marks, strict=True):
            if mark != self._marks.setdefault(index, mark) or mark.length != lengths[index]:
                raise ValueError(
                    f"Partition {index} changed between passes over the data, or does not have the size that "
                    "Dask declares. If it is random, or read from files that change, call .persist() first."
                )
        check_not_empty(sum(lengths), self.schema.n_features_in or 1)
        if not self.n_rows:
            raise NoRowsError(self.n_dropped)


def _project(X: Any, given: Vectors, schema: Schema | None) -> tuple[Any, Sequence[str], bool]:
    """The frame cut down to the columns needed, its features, and whether they have names."""
    keys = {str(key): key for key in X.columns}
    named = any(isinstance(key, str) for key in X.columns)
    for role, name in given.items():
        if isinstance(name, str) and name not in keys:
            raise missing_column(name, role, list(keys))
    features = select_features(list(keys), named, given, schema, Place(), PandasNotes())
    needed = {*features, *named_columns(given)}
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
    options: Options
    schema: Schema | None

    def piece(self, index: int, part: Any, *vectors: Any) -> Piece | None:
        """None for an empty partition, whose types may be anything."""
        X, *vectors_in_order = *unpack(part), *vectors
        if not any(values.shape[0] for values in (X, *vectors_in_order)):
            return None
        given = self.constants | dict(zip(self.roles, vectors_in_order, strict=True))
        return read_piece(
            X, dict(sorted(given.items(), key=_by_part)), _place(index), self.options, self.schema
        )

    def block(self, *partition: Any) -> Block | None:
        assert self.schema is not None
        piece = self.piece(*partition)
        return None if piece is None else encode(piece, self.schema, self.options)


def _by_part(item: tuple[str, Any]) -> tuple[int, str]:
    """Keeps the parts of a role in order, whichever way each has come."""
    return len(item[0]), item[0]


def _place(index: int) -> Place:
    return Place(f"partition {index}")


def _survey(_: None, reader: _Reader, *partition: Any) -> Survey:
    piece = reader.piece(*partition)
    return Survey() if piece is None else Survey.of(piece, reader.options)


def _survey_labels(index: int, y: Any) -> Survey:
    if not len(y):
        return Survey()
    options, no_features = Options(labels=True), np.broadcast_to(0.0, (len(y), 1))
    return Survey.of(read_piece(no_features, {"y": y}, _place(index), options), options)


def _marked(function: Callable[[Block], Any], reader: _Reader, *partition: Any) -> Marked:
    block = reader.block(*partition)
    if block is None:
        return [Mark()], None
    mark = Mark(block.n_stored, block.n_rows, block.n_dropped, _checksum(block))
    return [mark], function(block) if block.n_rows else None


def _apply(empty: Array, function: Callable[[Block], Array], reader: _Reader, *partition: Any) -> Array:
    block = reader.block(*partition)
    if block is None:
        return empty
    assert reader.schema is not None
    return restore_rows(map_block(function, block, reader.schema), None, reader.schema.missing == "drop")


def _add(*results: Marked) -> Marked:
    sums = [total for _, total in results if total is not None]
    return [mark for marks, _ in results for mark in marks], reduce(operator.add, sums) if sums else None


def _draw(share: int, seed: int, block: Block) -> Block:
    return sample_block(block, share, np.random.default_rng(seed))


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
