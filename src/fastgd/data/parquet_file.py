"""Read one Parquet file in batches of bounded size, whatever the size of its row groups."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fastgd.data.columns import is_arrow_text
from fastgd.data.scan import Listing
from fastgd.data.table_file import TableFile

READ_BUFFER = 1 << 16  # without a buffer, pyarrow reads a row group's whole column at once


class ParquetFile(TableFile):
    def __init__(self, listing: Listing, partition: dict[str, Any]) -> None:
        self.path, self._filesystem = listing.path, listing.filesystem
        self._stamp = self._current_stamp()
        with self._open() as reader:
            self._metadata, schema = reader.metadata, reader.schema_arrow
        super().__init__(listing.path, self._metadata.num_rows, schema, partition)

    def _batches(self, columns: Sequence[str], size: int, use_threads: bool) -> Iterator[Any]:
        n_read = 0
        with self._open(self._coded_text(columns)) as reader:
            for batch in reader.iter_batches(size, columns=columns, use_threads=use_threads):
                n_read += len(batch)
                yield batch
        if n_read != self.n_rows:
            raise ValueError(f"{self.path} is damaged: it has {n_read} rows, but claims {self.n_rows}.")

    def _coded_text(self, columns: Sequence[str]) -> list[str]:
        """The columns of text that can stay coded, as they mostly are on disk."""
        text = {name for name in columns if is_arrow_text(self.types[name])}
        indices = [i for i, column in enumerate(self._metadata.schema) if column.path in text]
        for group in map(self._metadata.row_group, range(self._metadata.num_row_groups)):
            for chunk in map(group.column, indices):
                if any(encoding.startswith("DELTA") for encoding in chunk.encodings):
                    text.discard(chunk.path_in_schema)  # pyarrow decodes these only to plain text
        return sorted(text)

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
