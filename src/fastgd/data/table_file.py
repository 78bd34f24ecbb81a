"""What a file of any format offers: typed columns, read as Arrow tables of bounded size."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fastgd.data.columns import is_arrow_text
from fastgd.data.frames import PandasNotes
from fastgd.data.scan import Listing

BATCH_BYTES = 16 << 20
MIN_BATCH_ROWS, MAX_BATCH_ROWS = 1 << 10, 1 << 18

NUMBERS, TEXT, NOTHING = "numbers", "text", "null"


def stamp_of(listing: Listing) -> tuple[int | None, int | None]:
    """What changes when a file does."""
    info = listing.filesystem.get_file_info(listing.path)
    return info.size, info.mtime_ns


class TableFile(ABC):
    """A file's types, read once, and its rows, read on each pass.

    Attributes:
        types: The Arrow type of each column, with the keys of the folders that it lies in last.
    """

    remedy_for_numbers = "Convert it to numbers."  # for text that holds them

    def __init__(self, path: str, n_rows: int, schema: Any, partition: dict[str, Any]) -> None:
        self.path, self.n_rows, self.notes = path, n_rows, PandasNotes.of(schema)
        self.types = dict(zip(schema.names, schema.types, strict=True))
        if len(self.types) != len(schema):
            raise ValueError(f"The columns of {path} need distinct names, but are {schema.names}.")
        self._partition = {key: value for key, value in partition.items() if key not in self.types}
        self.types |= {key: pa.scalar(value).type for key, value in self._partition.items()}

    def kind(self, name: str) -> str:
        """What a column holds, leaving out the differences that are a writer's choice."""
        type_ = self.types[name]
        if pa.types.is_dictionary(type_):
            type_ = type_.value_type
        tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
        if type_ == pa.bool8() or any(test(type_) for test in tests):
            return NUMBERS
        if pa.types.is_timestamp(type_) or pa.types.is_date(type_):
            return "zoned times" if getattr(type_, "tz", None) else "times"
        return TEXT if is_arrow_text(type_) else str(type_)

    def is_categorical(self, name: str) -> bool:
        return name in self.notes.categorical or bool(pa.types.is_dictionary(self.types[name]))

    def tables(self, columns: Sequence[str], use_threads: bool, size: int | None = None) -> Iterator[Any]:
        """Tables of at most about `size` rows; by default, of a size that suits the number of columns."""
        size = size or min(max(BATCH_BYTES // (8 * len(columns) or 1), MIN_BATCH_ROWS), MAX_BATCH_ROWS)
        stored = [name for name in columns if name not in self._partition]
        for batch in self._batches(stored, size, use_threads):
            arrays = [
                _constant(self._partition[name], len(batch)) if name in self._partition else batch[name]
                for name in columns
            ]
            if len(batch):  # a table without columns would have no length
                yield pa.Table.from_arrays(arrays or [pa.nulls(len(batch))], names=list(columns) or [""])

    @abstractmethod
    def text_bytes(self, columns: Sequence[str]) -> int:
        """About how much memory the text in these columns takes."""

    @abstractmethod
    def _batches(self, columns: Sequence[str], size: int, use_threads: bool) -> Iterator[Any]:
        """The columns, in tables or record batches of at most about `size` rows."""


def _constant(value: Any, n_rows: int) -> Any:
    if isinstance(value, str):
        return pa.DictionaryArray.from_arrays(np.zeros(n_rows, np.int8), [value])
    return pa.repeat(value, n_rows)
