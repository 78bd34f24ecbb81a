"""Name a set of Parquet files. pyarrow is imported only when one is named."""

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

StrPath = str | os.PathLike[str]


class Listing(NamedTuple):
    """A file, with the `key=value` folders that it lies in."""

    filesystem: Any
    path: str
    partition: dict[str, str]


@dataclass(frozen=True, repr=False)
class ParquetScan:
    """Parquet files for an estimator to stream. `scan_parquet` makes one."""

    files: tuple[Listing, ...]
    columns: tuple[str, ...] | None

    def __repr__(self) -> str:
        return f"<Parquet scan of {len(self.files)} file(s), starting with {self.files[0].path!r}>"


def scan_parquet(path: StrPath | Iterable[StrPath], columns: Iterable[str] | None = None) -> ParquetScan:
    """Name Parquet files as the X of `fit`, `summary`, `score` or `predict`, which then stream them.

    The files are listed now and read later, a batch at a time, so they may be larger than memory.

    Args:
        path: A file, a folder, a glob pattern, or a list of these. Folders and patterns give their files
            in sorted order, leaving out names that start with "_" or ".". Folders named `key=value` below
            the path (hive partitions) become columns.
        columns: The columns to fit on. By default, all but a saved pandas index. Those named as y,
            `sample_weight` or `offset` are never fitted on, and need not be listed.

    Example:
        >>> claims = fastgd.scan_parquet("claims/", columns=["age", "region"])  # doctest: +SKIP
        >>> fastgd.GLM(family="poisson").fit(claims, "count", offset="log_years")  # doctest: +SKIP
    """
    paths = [os.fspath(path)] if isinstance(path, str | os.PathLike) else [os.fspath(item) for item in path]
    if not paths:
        raise ValueError("scan_parquet was given an empty list of paths.")
    paths = [path if "://" in path else Path(path).expanduser().resolve().as_posix() for path in paths]
    found = [_find(path) for path in paths]
    root = os.path.commonpath([folder for folder, _ in found])
    files = tuple(
        Listing(filesystem, file, _partition(PurePosixPath(file).parent.parts[len(Path(root).parts) :]))
        for _, group in found
        for filesystem, file in group
    )
    if columns is not None:
        columns = tuple(dict.fromkeys([columns] if isinstance(columns, str) else columns))
    return ParquetScan(files, columns)


def _find(path: str) -> tuple[str, list[tuple[Any, str]]]:
    """The deepest folder that the path itself names, and the files."""
    try:
        from pyarrow import dataset, fs, schema
    except ImportError as error:
        raise ImportError("scan_parquet needs pyarrow: install fastgd's `parquet` extra.") from error

    filesystem, location = fs.FileSystem.from_uri(path) if "://" in path else (fs.LocalFileSystem(), path)
    kind = filesystem.get_file_info(location).type
    if kind == fs.FileType.File:
        return str(PurePosixPath(location).parent), [(filesystem, location)]
    if kind == fs.FileType.Directory:
        # With a schema given, listing opens no file.
        listed = dataset.dataset(location, schema([]), format="parquet", filesystem=filesystem)
        folder, files = location, listed.files
    else:
        folder = next((str(p) for p in PurePosixPath(location).parents if not glob.has_magic(str(p))), "")
        matches = [Path(match) for match in glob.glob(path, recursive=True)]
        paths = {file for match in matches for file in (match, *match.rglob("*")) if file.is_file()}
        files = [file.as_posix() for file in paths if not _is_hidden(file.relative_to(folder))]
    if not files:
        raise FileNotFoundError(f"There are no Parquet files at {path!r}.")
    return folder, [(filesystem, file) for file in sorted(files)]


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(("_", ".")) for part in path.parts)


def _partition(folders: Iterable[str]) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): unquote(value) for key, value in pairs}
