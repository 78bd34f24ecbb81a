"""Name a set of files. pyarrow is imported only when one is named."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastgd.data.options import Options
from fastgd.data.schema import Schema
lazy from fastgd.data.listing import list_files, partition_values
lazy from fastgd.data.parquet_file import ParquetFile
lazy from fastgd.data.table_file import TableFile

type StrPath = str | os.PathLike[str]


class Listing(NamedTuple):
    """A file, with the `key=value` folders that it lies in."""

    filesystem: Any
    path: str
    partition: dict[str, str]


@dataclass(frozen=True, repr=False, eq=False)
class Scan(ABC):
    """Files for an estimator to stream."""

    files: tuple[Listing, ...]
    columns: tuple[str, ...] | None

    @abstractmethod
    def open(self, schema: Schema | None, options: Options) -> Sequence[TableFile]: ...

    @abstractmethod
    def column_names(self) -> list[str]:
        """Those of the first file."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self.files)} file(s), starting with {self.files[0].path!r}>"


class ParquetScan(Scan):
    """Parquet files for an estimator to stream. `scan_parquet` makes one."""

    def open(self, schema: Schema | None, options: Options) -> Sequence[TableFile]:
        return list(map(ParquetFile, self.files, partition_values(self.files, schema), strict=True))

    def column_names(self) -> list[str]:
        return list(ParquetFile(self.files[0], self.files[0].partition).types)


def scan_parquet(path: StrPath | Iterable[StrPath], columns: Iterable[str] | None = None) -> ParquetScan:
    """Name Parquet files as the X of `fit`, `summary`, `score` or `predict`, which then stream them.

    The files are listed now and read later, a batch at a time, so they may be larger than memory.

    Args:
        path: A file, a folder, a glob pattern, or a list of these. Folders and patterns give their files
            in order of name, with part.2 before part.10, and leave out names that start with "_" or ".".
            Folders named `key=value` below the path (Hive partitions) become columns.
        columns: The columns to fit on. By default, all but a saved pandas index. Those named as y,
            `sample_weight` or `offset` are never fitted on, and need not be listed.

    Example:
        >>> claims = fastgd.scan_parquet("claims/", columns=["age", "region"])  # doctest: +SKIP
        >>> fastgd.GLM(family="poisson").fit(claims, "count", offset="log_years")  # doctest: +SKIP
    """
    return ParquetScan(_listed(path, "Parquet"), _distinct(columns))


def _listed(path: StrPath | Iterable[StrPath], format_name: str) -> tuple[Listing, ...]:
    paths = [os.fspath(path)] if isinstance(path, str | os.PathLike) else [os.fspath(item) for item in path]
    if not paths:
        raise ValueError(f"scan_{format_name.lower()} was given an empty list of paths.")
    return list_files(paths, format_name)


def _distinct(columns: Iterable[str] | None) -> tuple[str, ...] | None:
    return (
        None if columns is None else tuple(dict.fromkeys([columns] if isinstance(columns, str) else columns))
    )
