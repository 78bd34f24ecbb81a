"""Cut a Dask collection, and the vectors beside it, into partitions that hold the same rows."""

import math
import re
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.utils import key_split
lazy from dask.dataframe.dask_expr._expr import are_co_aligned

from fastgd.data.block import Place
from fastgd.data.factors import Factor
from fastgd.data.options import Options
from fastgd.data.vectors import Vectors, check_length, read_vector, whole_role

# The tasks of the shuffles that deliver a partition's rows in whatever order they arrive.
_UNORDERED = re.compile(r"diskshuffle|shuffle.barrier|p2p|hash.join", re.IGNORECASE)


class Partitions:
    """Lazy partitions of X and of the vectors that are not columns of it.

    Attributes:
        X: A delayed value for each partition. `unpack` takes it apart.
        vectors: For some roles, such as "y", a delayed value for each partition.
        bundled: The roles whose values come bundled with X's.
        constants: The other roles' values: a column's name or a number.
        lengths: The partitions' numbers of rows, once known.
    """

    def __init__(self, X: Any, given: Vectors, options: Options) -> None:
        self.constants = {role: value for role, value in given.items() if np.isscalar(value)}
        vectors = {role: value for role, value in given.items() if role not in self.constants}
        self.bundled: tuple[str, ...] = ()
        self.lengths: tuple[int, ...] | None = None
        if isinstance(X, da.Array):
            self.X, self.lengths = _delayed(_whole_rows(X)), _known_lengths(X)
        else:
            self.bundled = tuple(role for role, value in vectors.items() if _is_cut_alike(X, value))
            self.X = _bundle(X, [vectors.pop(role) for role in self.bundled]).to_delayed()

        lazy = {role: _whole_rows(value) for role, value in vectors.items() if dask.is_dask_collection(value)}
        for role in vectors:
            _check_same_shuffles(self.X[0], lazy.get(role), role)
        # Predictions must stay lazy, so for them partitions of unknown size are paired; each task checks.
        paired = "y" not in map(whole_role, given) and all(
            array.numblocks[0] == len(self.X)
            and not (self.lengths and _known_lengths(array))
            and getattr(vectors[role], "divisions", None) in (None, getattr(X, "divisions", None))
            for role, array in lazy.items()
        )
        if lazy and not paired:
            lazy = self._aligned(lazy)
        self.vectors = {
            role: _delayed(lazy[role] if role in lazy else self._sent(value, role, options))
            for role, value in vectors.items()
        }

    def measure(self) -> tuple[int, ...]:
        if self.lengths is None:
            self.lengths = dask.compute(*_counts(self.X))
        return self.lengths

    def _aligned(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """The arrays in X's chunks. All unknown sizes are found in one pass."""
        sizes = [self.lengths or _counts(self.X)]
        sizes += [_known_lengths(array) or _counts(_delayed(array)) for array in arrays.values()]
        self.lengths, *sizes = map(tuple, dask.compute(*sizes))
        aligned = {}
        for (role, array), lengths in zip(arrays.items(), sizes, strict=True):
            sized = da.Array(array.dask, array.name, (lengths, *array.chunks[1:]), meta=array)
            check_length(len(sized), sum(self.lengths), role, Place())
            aligned[role] = sized.rechunk({0: self.lengths})
        return aligned

    def _sent(self, values: Any, role: str, options: Options) -> Any:
        """Values in memory, persisted so that they go to the workers once and not with every pass."""
        lengths = self.measure()
        column = read_vector(values, role, sum(lengths), Place(), options)
        array = column.decode() if isinstance(column, Factor) else column
        return da.from_array(array, chunks=(lengths, *array.shape[1:]), name=False).persist()


def unpack(part: Any) -> tuple[Any, ...]:
    """A partition of X, followed by those of the bundled vectors."""
    return part if isinstance(part, tuple) else (part,)


def _bundle(frame: Any, series: list[Any]) -> Any:
    """Optimised apart, a frame and a series taken from it may be partitioned or shuffled differently."""
    if not series:
        return frame
    return frame.map_partitions(
        _pack, *series, meta=frame._meta, enforce_metadata=False, align_dataframes=False
    )


def _pack(*parts: Any) -> tuple[Any, ...]:
    return parts


def _whole_rows(collection: Any) -> Any:
    """A Dask array that is cut only between rows."""
    if _is_series(collection):
        collection = collection.map_partitions(np.asarray, meta=np.asarray(collection._meta))
    if collection.ndim == 0:
        raise ValueError("A lazy scalar cannot stand for a value in each row. Compute it first.")
    return collection.rechunk({1: -1}) if collection.ndim > 1 else collection


def _delayed(array: Any) -> list[Any]:
    # Optimised apart, X and a y that derives from it would each compute their common tasks.
    return list(array.to_delayed(optimize_graph=False).ravel())


def _counts(parts: list[Any]) -> tuple[Any, ...]:
    return tuple(map(dask.delayed(_count_rows, pure=False), parts))


def _count_rows(part: Any) -> int:
    return int(unpack(part)[0].shape[0])


def _is_cut_alike(frame: Any, value: Any) -> bool:
    return (
        _is_series(value)
        and value.npartitions == frame.npartitions
        and are_co_aligned(frame.expr, value.expr)
    )


def _check_same_shuffles(part: Any, vector: Any, role: str) -> None:
    """Rows go together by position, which means nothing if X and the vector are shuffled apart."""

    def shuffles(collection: Any) -> set[str]:
        names = {key[0] if isinstance(key, tuple) else key for key in collection.__dask_graph__()}
        return {name for name in names if _UNORDERED.search(key_split(name))}

    if shuffles(part) != (set() if vector is None else shuffles(vector)):
        raise ValueError(
            f"The rows of X and {role} cannot be matched, since a shuffle (as in merge, sort_values or "
            f"set_index) orders them anew each time. Pass the whole frame as X and {role} as a column's "
            "name, or call .persist() on the frame before you take X and the others from it."
        )


def _is_series(value: Any) -> bool:
    return dask.is_dask_collection(value) and not isinstance(value, da.Array)


def _known_lengths(array: Any) -> tuple[int, ...] | None:
    return None if math.isnan(array.shape[0]) else tuple(map(int, array.chunks[0]))
