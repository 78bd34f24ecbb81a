"""Parse CSV files once, into a temporary copy that each pass reads at the speed of memory."""

from collections.abc import Container, Iterator, Sequence, Set
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastgd.data.csv_text import Dialect, text_batches
from fastgd.data.scan import Listing
from fastgd.data.streaming import Extent, Scratch, read_ahead
from fastgd.data.table_file import TableFile, stamp_of

TEXT = pa.dictionary(pa.int32(), pa.string())

# The types that a column may yet turn out to have, narrowest first, given what it has been so far.
_WIDER = frozendict(
    {
        pa.null(): (pa.int64(), pa.float64(), pa.bool_()),
        pa.int64(): (pa.int64(), pa.float64()),
        pa.float64(): (pa.float64(),),
        pa.bool_(): (pa.bool_(),),
        TEXT: (),
    }
)

type Batches = list[tuple[int, dict[str, Extent]]]  # the length of each, and where its columns are


class _LateTextError(Exception):
    """A column has text after rows that were stored as numbers."""


class ParsedCsv:
    """Some files, in which each column has the narrowest type that holds all its values."""

    def __init__(
        self, listings: Sequence[Listing], dialect: Dialect, wanted: Set[str] | None, text: Container[str]
    ) -> None:
        self._listings, self._dialect, self._wanted, self._text = listings, dialect, wanted, text
        self._stamps = list(map(stamp_of, listings))
        self.types: dict[str, Any] = {}
        self._unambiguous: set[str] = set()
        while True:
            self._scratch = Scratch("CSV files are parsed once, into a copy")
            with suppress(_LateTextError):  # then they are parsed again, with that column as text
                self._files = [self._parse(listing) for listing in listings]
                break
        for name, type_ in self.types.items():
            if type_ == pa.float64() and name not in self._unambiguous:
                raise ValueError(
                    f"Every point in column {name!r} of {listings[0].path} is followed by three digits, so "
                    "it may mark thousands. Pass decimal='.', or decimal=',' with thousands='.'."
                )

    def suits(self, wanted: Set[str] | None, text: Sequence[str]) -> bool:
        """Whether the files are as they were, the `wanted` columns were kept, and some of them as `text`."""
        if self._wanted is not None and (wanted is None or not wanted <= self._wanted):
            return False
        is_text = all(self.types.get(name, TEXT) in (TEXT, pa.null()) for name in text)
        return is_text and list(map(stamp_of, self._listings)) == self._stamps

    def files(self, partitions: Sequence[dict[str, Any]]) -> list[TableFile]:
        return [
            _CsvFile(
                listing.path,
                pa.schema({n: self.types.get(n, pa.null()) for n in names}),
                keys,
                batches,
                self._scratch,
            )
            for listing, (names, batches), keys in zip(self._listings, self._files, partitions, strict=True)
        ]

    def _parse(self, listing: Listing) -> tuple[list[str], Batches]:
        names: list[str] = []
        batches: Batches = []
        for batch in read_ahead(text_batches(listing, self._dialect)):
            names = batch.schema.names
            kept = [name for name in names if self._wanted is None or name in self._wanted]
            arrays = {name: self._convert(name, batch[name]) for name in kept}
            batches.append((len(batch), {name: self._store(array) for name, array in arrays.items()}))
        return names, batches

    def _convert(self, name: str, text: Any) -> Any:
        before = self.types.setdefault(name, TEXT if name in self._text else pa.null())
        array = self._dialect.as_one_of(text, _WIDER[before]) if text.null_count < len(text) else None
        if (
            name not in self._unambiguous
            and len(text) > text.null_count
            and not self._dialect.may_be_thousands(text)
        ):
            self._unambiguous.add(name)
        if array is None:
            text = self._dialect.trimmed(text)
            if text.null_count == len(text):
                return pa.nulls(len(text))
            signed = pc.replace_substring(text, "\N{MINUS SIGN}", "-") if _WIDER[before] else text
            array = self._dialect.as_one_of(signed, _WIDER[before]) or pc.dictionary_encode(text)
        self.types[name] = array.type
        if array.type == TEXT and before not in (TEXT, pa.null()):
            raise _LateTextError
        return array

    def _store(self, array: Any) -> Extent:
        sink, batch = pa.BufferOutputStream(), pa.record_batch([array], names=[""])
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return self._scratch.write(sink.getvalue())


class _CsvFile(TableFile):
    remedy_for_numbers = (
        "Pass scan_csv decimal=',' for decimal commas, thousands= for a separator of thousands, or "
        "null_values= for what stands for a missing value."
    )

    def __init__(
        self, path: str, schema: Any, partition: dict[str, Any], batches: Batches, scratch: Scratch
    ) -> None:
        super().__init__(path, sum(length for length, _ in batches), schema, partition)
        self._stored, self._scratch = batches, scratch

    def is_categorical(self, name: str) -> bool:
        return False

    def text_bytes(self, columns: Sequence[str]) -> int:
        text = [name for name in columns if self.types[name] == TEXT]
        return sum(extents[name].size for _, extents in self._stored for name in text)

    def _batches(self, columns: Sequence[str], size: int, use_threads: bool) -> Iterator[Any]:
        group: list[dict[str, Extent]] = []
        n_rows = 0
        for length, extents in self._stored:
            if group and n_rows + length > size:
                yield self._joined(group, columns, n_rows)
                group, n_rows = [], 0
            group.append(extents)
            n_rows += length
        yield self._joined(group, columns, n_rows)

    def _joined(self, group: list[dict[str, Extent]], columns: Sequence[str], n_rows: int) -> Any:
        arrays = {
            name: pa.chunked_array([self._read(each[name], name) for each in group]) for name in columns
        }
        return pa.table(arrays or {"": pa.nulls(n_rows)})

    def _read(self, extent: Extent, name: str) -> Any:
        array = pa.ipc.open_stream(pa.py_buffer(self._scratch.read(extent))).read_next_batch().column(0)
        return array if array.type == self.types[name] else array.cast(self.types[name], safe=False)
