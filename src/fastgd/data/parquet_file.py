"""Read one Parquet file in batches of bounded size, whatever the size of its row groups."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastgd.data.scan import Listing

BATCH_BYTES = 16 << 20
MIN_BATCH_ROWS, MAX_BATCH_ROWS = 1 << 10, 1 << 18
READ_BUFFER = 1 << 16  # without a buffer, pyarrow reads a row group's whole column at once

NUMBERS, TEXT = "numbers", "text"


class ParquetFile:
    """A file's footer, read once, and its rows, read on each pass.

    Attributes:
        types: The Arrow type of each column, partition keys last.
        index_columns: The columns that hold a saved pandas index.
    """

    def __init__(self, listing: Listing, partition: dict[str, Any]) -> None:
        self.path, self._filesystem = listing.path, listing.filesystem
        self._stamp = self._current_stamp()
        with self._open() as reader:
            self.n_rows: int = reader.metadata.num_rows
            schema = reader.schema_arrow
        self.types = dict(zip(schema.names, schema.types, strict=True))
        if len(self.types) != len(schema):
            raise ValueError(f"The columns of {self.path} need distinct names, but are {schema.names}.")
        saved_index = (schema.pandas_metadata or {}).get("index_columns", ())
        self.index_columns = {name for name in saved_index if isinstance(name, str)}
        self._partition = {key: value for key, value in partition.items() if key not in self.types}
        self.types |= {key: _constant(value, 0).type for key, value in self._partition.items()}

    def kind(self, name: str) -> str:
        """What a column holds, leaving out the differences that are a writer's choice."""
        type_ = self.types[name]
        if pa.types.is_dictionary(type_):
            type_ = type_.value_type
        tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
        if any(test(type_) for test in tests):
            return NUMBERS
        return TEXT if type_ in (pa.string(), pa.large_string(), pa.string_view()) else str(type_)

    def is_categorical(self, name: str) -> bool:
        return bool(pa.types.is_dictionary(self.types[name]))

    def tables(self, columns: Sequence[str], use_threads: bool) -> Iterator[Any]:
        """The given columns in Arrow tables. Text stays coded, as it mostly is on disk."""
        stored = [name for name in columns if name not in self._partition]
        plain_text = [name for name in stored if self.kind(name) == TEXT and not self.is_categorical(name)]
        size = min(max(BATCH_BYTES // (8 * len(columns)), MIN_BATCH_ROWS), MAX_BATCH_ROWS)
        n_read = 0
        with self._open(plain_text) as reader:
            for batch in reader.iter_batches(size, columns=stored, use_threads=use_threads):
                n_read += len(batch)
                arrays = [
                    _constant(self._partition[name], len(batch)) if name in self._partition else batch[name]
                    for name in columns
                ]
                if len(batch):
                    yield pa.Table.from_arrays(arrays, names=list(columns))
        if n_read != self.n_rows:
            raise ValueError(f"{self.path} is damaged: it has {n_read} rows, but claims {self.n_rows}.")

    @contextmanager
    def _open(self, read_dictionary: Sequence[str] = ()) -> Iterator[Any]:
        self._check_unchanged()
        try:
            with self._filesystem.open_input_file(self.path) as file:
                yield pq.ParquetFile(
                    file,
                    read_dictionary=read_dictionary,
                    buffer_size=READ_BUFFER,
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
        except MemoryError, FileNotFoundError, PermissionError:
            raise
        except (pa.ArrowException, OSError) as error:
            self._check_unchanged()
            raise ValueError(f"Cannot read {self.path}; is it truncated, or not Parquet? {error}") from error
        self._check_unchanged()

    def _current_stamp(self) -> tuple[int | None, int | None]:
        info = self._filesystem.get_file_info(self.path)
        return info.size, info.mtime_ns

    def _check_unchanged(self) -> None:
        if self._current_stamp() != self._stamp:
            raise ValueError(
                f"{self.path} was changed or removed between passes over the data. Try again once "
                "nothing is writing to it."
            )


def _constant(value: Any, n_rows: int) -> Any:
    if isinstance(value, str):
        return pa.DictionaryArray.from_arrays(np.zeros(n_rows, np.int8), [value])
    return pa.repeat(value, n_rows)
