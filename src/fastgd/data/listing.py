"""Find the files that a path, a folder or a pattern names, and the Hive keys of their folders."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np

from fastgd.data.scan import Listing
from fastgd.data.schema import Schema

try:
    from pyarrow import fs
except ImportError as error:
    raise ImportError("Reading files needs pyarrow: install fastgd's `parquet` extra.") from error

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

# Such a table's folder also holds the files of its earlier versions. Each is known by a folder inside it.
_VERSIONED_TABLES = frozendict({"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata": "an Iceberg"})


def list_files(paths: Sequence[str], format_name: str) -> tuple[Listing, ...]:
    found = [_find(path, format_name) for path in paths]
    depth = len(PurePosixPath(os.path.commonpath([folder for _, folder, _ in found])).parts)
    return tuple(
        Listing(filesystem, file, _partition(PurePosixPath(file).parent.parts[depth:]))
        for filesystem, _, files in found
        for file in files
    )


def _find(path: str, format_name: str) -> tuple[Any, str, list[str]]:
    """The file system, the deepest folder that the path itself names, and the files."""
    is_local = "://" not in path
    if is_local:  # links are not resolved, since the keys are those of the path as given
        filesystem, location = (
            fs.LocalFileSystem(),
            Path(os.path.abspath(os.path.expanduser(path))).as_posix(),
        )
    else:
        filesystem, location = fs.FileSystem.from_uri(path)
    folder, kind = PurePosixPath(location), filesystem.get_file_info(location).type
    if kind == fs.FileType.File:
        return filesystem, str(folder.parent), [location]
    matches = [location] if kind == fs.FileType.Directory else []
    if is_local and not matches:  # brackets in the names of folders that exist are no pattern
        folder = next(parent for parent in folder.parents if os.path.isdir(parent))
        pattern = str(PurePosixPath(location).relative_to(folder))
        matches = [str(folder / match) for match in glob.glob(pattern, root_dir=folder, recursive=True)]
    below = {file for match in matches for file in _files_below(filesystem, match)}
    files = sorted((file for file in below if not _is_hidden(file, folder)), key=_natural_order)
    if not files:
        raise FileNotFoundError(f"There are no {format_name} files at {path!r}.")
    _refuse_versioned_tables(filesystem, folder, files)
    return filesystem, str(folder), _each_once(files) if is_local else files


def _files_below(filesystem: Any, path: str) -> list[str]:
    infos = [filesystem.get_file_info(path)]
    if infos[0].type == fs.FileType.Directory:
        infos = filesystem.get_file_info(fs.FileSelector(path, recursive=True))
    return [info.path for info in infos if info.is_file]


def _is_hidden(file: str, folder: PurePosixPath) -> bool:
    parts = PurePosixPath(file).relative_to(folder).parts
    return any(part.startswith(("_", ".")) and "=" not in part for part in parts)


def _natural_order(path: str) -> tuple[list[Any], str]:
    """Puts part.2 before part.10, as Dask does."""
    return [int(run) if index % 2 else run for index, run in enumerate(re.split(r"(\d+)", path))], path


def _each_once(files: list[str]) -> list[str]:
    """A file and a link to it, such as latest.parquet, hold the same rows unless their keys differ."""
    chosen: dict[Any, str] = {}
    for file in sorted(files, key=os.path.islink):
        chosen.setdefault((os.path.realpath(file), *_partition(Path(file).parent.parts).items()), file)
    kept = set(chosen.values())
    return [file for file in files if file in kept]


def _refuse_versioned_tables(filesystem: Any, folder: PurePosixPath, files: list[str]) -> None:
    root = folder
    while "=" in root.name:  # the path may name a part of a table
        root = root.parent
    parents = {parent for file in files for parent in PurePosixPath(file).parents}
    tables = {parent for parent in parents if parent.is_relative_to(root) and "=" not in parent.name}
    candidates = [(table, marker) for table in sorted(tables) for marker in _VERSIONED_TABLES]
    if root.name == "data":  # where Iceberg keeps its rows
        candidates.append((root.parent, "metadata"))
    for table, marker in candidates:
        log = filesystem.get_file_info(str(table / marker))
        if log.type == fs.FileType.Directory and (
            marker != "metadata"
            or any(f.endswith(".metadata.json") for f in _files_below(filesystem, log.path))
        ):
            raise ValueError(
                f"{table} is {_VERSIONED_TABLES[marker]} table, whose folder also holds rows that have been "
                "deleted or replaced. Pass the list of its current files, such as "
                "deltalake.DeltaTable(path).file_uris(). If it marks deleted rows inside those files, or "
                "renames their columns, read it with its own library."
            )


def _partition(folders: Iterable[str]) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): unquote(value) for key, value in pairs}


def partition_values(files: Sequence[Listing], schema: Schema | None) -> list[dict[str, Any]]:
    """Each file's keys, as numbers or booleans if all of a key's values are, unless the model has text."""
    known = [] if schema is None else schema.text_columns
    parsers: dict[str, Callable[[str], Any]] = {}
    for key in {key for file in files for key in file.partition}:
        texts = {file.partition.get(key, HIVE_NULL) for file in files} - {HIVE_NULL}
        is_text = key in known or any("_" in text for text in texts)
        parsers[key] = str if is_text else _parser_of(texts)
    return [
        {key: None if text == HIVE_NULL else parsers[key](text) for key, text in file.partition.items()}
        for file in files
    ]


def _parser_of(texts: set[str]) -> Callable[[str], Any]:
    if {text.lower() for text in texts} <= {"true", "false"}:
        return lambda text: text.lower() == "true"
    for parser in (np.int64, np.float64):
        with suppress(ValueError, OverflowError):
            if len(set(map(parser, texts))) == len(texts):  # 01 and 1 are codes, and not one number
                return parser
    return str
