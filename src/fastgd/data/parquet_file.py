"""Read one Parquet file in batches of bounded size, whatever the size of its row groups."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fastgd.data.columns import is_arrow_text
from fastgd.data.scan import Listing
from fastgd.data.table_file import TEXT, TableFile, stamp_of

READ_BUFFER = 1 << 16  # without a buffer, pyarrow reads a row group's whole column at once


class ParquetFile(TableFile):
    def __init__(self, listing: Listing, partition: dict[str, Any]) -> None:
        self.path, self._listing, self._stamp = listing.path, listing, stamp_of(listing)
        self._metadata: Any = None
        with self._open() as reader:
            self._metadata, schema = reader.metadata, reader.schema_arrow
        super().__init__(listing.path, self._metadata.num_rows, schema, partition)

    def _batches(self, columns: Sequence[str], size: int, use_threads: bool) -> Iterator[Any]:
        n_read = 0
        with self._open(self._coded_text(columns)) as reader:
            keywords = {"columns": columns, "use_threads": use_threads}
            for batch in (
                [reader.read(**keywords)] if size >= self.n_rows else reader.iter_batches(size, **keywords)
            ):
                n_read += len(batch)
                yield batch
        if n_read != self.n_rows:
            raise ValueError(f"{self.path} is damaged: it has {n_read} rows, but claims {self.n_rows}.")

    def text_bytes(self, columns: Sequence[str]) -> int:
        text = [name for name in columns if self.kind(name) == TEXT]
        return sum(chunk.total_uncompressed_size for chunk in self._chunks(text))

    def _coded_text(self, columns: Sequence[str]) -> list[str]:
        """The columns of text that can stay coded, as they mostly are on disk. Delta encodings cannot."""
        text = {name for name in columns if is_arrow_text(self.types[name])}
        delta = {chunk.path_in_schema for chunk in self._chunks(text) if "DELTA" in str(chunk.encodings)}
        return sorted(text - delta)

    def _chunks(self, columns: Collection[str]) -> Iterator[Any]:
        """What the footer says of these columns in each row group."""
        if columns:
            indices = [i for i, column in enumerate(self._metadata.schema) if column.path in columns]
            for group in map(self._metadata.row_group, range(self._metadata.num_row_groups)):
                yield from map(group.column, indices)

    @contextmanager
    def _open(self, read_dictionary: Sequence[str] = ()) -> Iterator[Any]:
        self._check_unchanged()
        try:
            with self._listing.filesystem.open_input_file(self.path) as file:
                yield pq.ParquetFile(
                    file,
                    metadata=self._metadata,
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

    def _check_unchanged(self) -> None:
        if stamp_of(self._listing) != self._stamp:
            raise ValueError(
                f"{self.path} was changed or removed between passes over the data. Try again once "
                "nothing is writing to it."
            )
