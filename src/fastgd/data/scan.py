"""Name a set of files. pyarrow is imported only when one is named."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fastgd.data.schema import Schema
lazy from fastgd.data import csv_text
lazy from fastgd.data.csv_file import ParsedCsv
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
    def open(self, schema: Schema | None, wanted: Set[str] | None) -> Sequence[TableFile]:
        """The files, from which only the `wanted` columns will be read; None for any."""

    @abstractmethod
    def column_names(self) -> list[str]:
        """Those of the first file."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self.files)} file(s), starting with {self.files[0].path!r}>"


class ParquetScan(Scan):
    """Parquet files for an estimator to stream. `scan_parquet` makes one."""

    def open(self, schema: Schema | None, wanted: Set[str] | None) -> Sequence[TableFile]:
        return list(map(ParquetFile, self.files, partition_values(self.files, schema), strict=True))

    def column_names(self) -> list[str]:
        return list(ParquetFile(self.files[0], self.files[0].partition).types)


@dataclass(frozen=True, repr=False, eq=False)
class CsvScan(Scan):
    """CSV files for an estimator to stream. `scan_csv` makes one, and it keeps their parsed copy."""

    dialect: Any
    _parsed: list[Any] = field(default_factory=list)

    def open(self, schema: Schema | None, wanted: Set[str] | None) -> Sequence[TableFile]:
        text = [] if schema is None else schema.text_columns  # these stay text even where all are digits
        parsed = next((parsed for parsed in self._parsed if parsed.suits(wanted, text)), None)
        if parsed is None:
            self._parsed.clear()
            self._parsed.append(parsed := ParsedCsv(self.files, self.dialect, wanted, text))
        return parsed.files(partition_values(self.files, schema))

    def column_names(self) -> list[str]:
        return [*csv_text.column_names(self.files[0], self.dialect), *self.files[0].partition]

    def __reduce__(self) -> tuple[Any, ...]:
        return CsvScan, (self.files, self.columns, self.dialect)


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


def scan_csv(
    path: StrPath | Iterable[StrPath],
    columns: Iterable[str] | None = None,
    *,
    delimiter: str = ",",
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int = 0,
    skip_footer: int = 0,
    names: Iterable[str] | None = None,
    null_values: Iterable[str] | None = None,
) -> CsvScan:
    """Name CSV files as the X of `fit`, `summary`, `score` or `predict`, which then stream them.

    They are parsed at first use, into a temporary copy that lasts as long as the result does. Names that end
    in .gz, .bz2, .zst or .lz4 are decompressed.

    Args:
        path, columns: As for `scan_parquet`.
        delimiter: The character between a row's values.
        decimal, thousands: The marks in numbers, as "," and "." in 1.234,5. By default, a point and none.
        encoding: The text's, such as "cp1252" or "utf-16".
        skip_rows: The number of lines before the header.
        skip_footer: The number of rows to leave out at each file's end, such as totals.
        names: The columns' names, for files without a header.
        null_values: What stands for a missing value beside an empty cell. By default NA, N/A, NULL, NaN and
            their like.

    Example:
        >>> sales = fastgd.scan_csv("sales/*.csv", delimiter=";", decimal=",")  # doctest: +SKIP
        >>> fastgd.LinearRegression().fit(sales, "price")  # doctest: +SKIP
    """
    files = _listed(path, "CSV")
    header = None if names is None else tuple(names)
    marks = delimiter, decimal, thousands
    dialect = csv_text.Dialect(*marks, encoding, skip_rows, skip_footer, header, _distinct(null_values))
    return CsvScan(files, _distinct(columns), dialect)


def _listed(path: StrPath | Iterable[StrPath], format_name: str) -> tuple[Listing, ...]:
    paths = [os.fspath(path)] if isinstance(path, str | os.PathLike) else [os.fspath(item) for item in path]
    if not paths:
        raise ValueError(f"scan_{format_name.lower()} was given an empty list of paths.")
    return list_files(paths, format_name)


def _distinct(columns: Iterable[str] | None) -> tuple[str, ...] | None:
    return (
        None if columns is None else tuple(dict.fromkeys([columns] if isinstance(columns, str) else columns))
    )
