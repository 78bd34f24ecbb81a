"""Split a CSV file into columns of text with pyarrow, and say which option a file that fails needs."""

import codecs
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fastgd.data.scan import Listing

BLOCK_BYTES = 2 << 20  # of text parsed together; no row may be longer
HEAD_BYTES = 1 << 16
DELIMITERS = ",;\t|"

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_SKIP_ROWS = "If a title or notes come before the header, pass their number of lines as skip_rows=."


@dataclass(frozen=True)
class Dialect:
    """`scan_csv` describes these."""

    delimiter: str
    decimal: str | None
    thousands: str | None
    encoding: str
    skip_rows: int
    skip_footer: int
    names: tuple[str, ...] | None
    null_values: tuple[str, ...] | None

    def __post_init__(self) -> None:
        codecs.lookup(self.encoding)
        if len(self.delimiter) != 1 or not self.delimiter.isascii():
            raise ValueError(f"delimiter must be one ASCII character; got {self.delimiter!r}.")
        if len(self.point) != 1 or self.point == self.thousands or self.thousands == "":
            raise ValueError(
                f"decimal must be one character, and thousands another; got {self.decimal!r} and "
                f"{self.thousands!r}."
            )
        if min(self.skip_rows, self.skip_footer) < 0:
            raise ValueError("skip_rows and skip_footer cannot be negative.")

    @property
    def point(self) -> str:
        return "." if self.decimal is None else self.decimal

    def may_be_thousands(self, text: Any) -> bool:
        """Whether all are like 1.234, in a file with the semicolons of countries where that is 1234."""
        if self.delimiter != ";" or self.decimal is not None:
            return False
        return bool(pc.all(pc.match_substring_regex(text, r"^\s*-?(0|[1-9]\d{0,2}(\.\d{3})?)\s*$")).as_py())

    @property
    def nulls(self) -> list[str]:
        return list(csv.ConvertOptions().null_values if self.null_values is None else ("", *self.null_values))

    def trimmed(self, text: Any) -> Any:
        trimmed = pc.utf8_trim_whitespace(text)
        if trimmed.offset == text.offset == 0 and trimmed.buffers()[1] == text.buffers()[1]:
            return text
        return pc.if_else(pc.is_in(trimmed, pa.array(self.nulls)), None, trimmed)

    def as_one_of(self, text: Any, types: Sequence[Any]) -> Any:
        """The text as the first of these types that all of it spells, or None."""
        if not types:
            return None
        if self.thousands:  # only between groups of three, or "1,5" would pass for 15
            mark, point = re.escape(self.thousands), re.escape(self.point)
            is_grouped = pc.match_substring_regex(text, rf"^[+-]?\d{{1,3}}({mark}\d{{3}})+({point}\d*)?$")
            text = pc.if_else(is_grouped, pc.replace_substring(text, self.thousands, ""), text)
        if self.point != ".":
            if pc.any(pc.match_substring(text, ".")).as_py():
                return None
            text = pc.replace_substring(text, self.point, ".")
        for type_ in types:
            with suppress(pa.ArrowInvalid):
                text[:64].cast(type_)  # a cast that fails goes on to the end, and slowly
                return text.cast(type_)
        return None


def column_names(listing: Listing, dialect: Dialect) -> list[str]:
    with _reader(listing, dialect) as reader:
        return [name.strip() for name in reader.schema.names]


def text_batches(listing: Listing, dialect: Dialect) -> Generator[Any]:
    """At least one batch, without the empty rows and columns that spreadsheets leave."""
    with _reader(listing, dialect) as reader:
        names = [name.strip() for name in reader.schema.names]
        _check_header(names, listing, dialect)
        named = [index for index, name in enumerate(names) if name]
        held = [pa.RecordBatch.from_pylist([], reader.schema)]  # what may yet turn out to be the footer
        for batch in reader:
            if len(batch := _without_empty_rows(batch)):
                _check_unnamed_are_empty(batch, names, listing)
                held.append(batch)
            while sum(map(len, held[1:])) > dialect.skip_footer:
                yield held.pop(0).select(named).rename_columns([names[index] for index in named])
        last = pa.concat_batches(held)
        last = last[: max(0, len(last) - dialect.skip_footer)]
        _refuse_totals(last, listing)
        yield last.select(named).rename_columns([names[index] for index in named])


@contextmanager
def _reader(listing: Listing, dialect: Dialect) -> Iterator[Any]:
    reading = csv.ReadOptions(
        use_threads=False,  # which also has errors name their row
        block_size=BLOCK_BYTES,
        skip_rows=dialect.skip_rows,
        column_names=dialect.names,
        encoding=dialect.encoding,
    )
    parsing = csv.ParseOptions(
        delimiter=dialect.delimiter, newlines_in_values=True, invalid_row_handler=_skip_if_blank
    )
    as_text = csv.ConvertOptions(
        default_column_type=pa.string(), null_values=dialect.nulls, strings_can_be_null=True
    )
    try:
        with listing.filesystem.open_input_stream(listing.path) as file:
            yield csv.open_csv(file, reading, parsing, as_text)
    except (pa.ArrowInvalid, UnicodeError) as error:
        remedy = _remedy(
            listing, dialect, is_encoding="utf8" in str(error).lower() or isinstance(error, UnicodeError)
        )
        raise ValueError(f"Cannot read {listing.path}. {remedy} ({str(error)[:200]!r})") from error


def _skip_if_blank(row: Any) -> str:
    return "error" if row.text.strip() else "skip"


def _remedy(listing: Listing, dialect: Dialect, is_encoding: bool) -> str:
    with listing.filesystem.open_input_stream(listing.path) as file:
        head = file.read(HEAD_BYTES).decode(dialect.encoding, "replace")
    if is_encoding or "\0" in head:
        return (
            f"It is not text in {dialect.encoding}. Pass encoding=, such as 'cp1252' or 'utf-16' for a file "
            "that Windows saved."
        )
    lines = head.splitlines()[dialect.skip_rows :][:20]
    if not any(map(str.strip, lines)):
        return "It is empty."
    likeliest = max(DELIMITERS, key=lambda mark: min(line.count(mark) for line in lines if line))
    if likeliest != dialect.delimiter and likeliest in lines[0]:
        return f"Its columns seem to be separated by {likeliest!r}; pass delimiter={likeliest!r}."
    return (
        f"Its rows do not all have the same number of {dialect.delimiter!r}. {_SKIP_ROWS} Otherwise check "
        "delimiter=, or correct the row."
    )


def _check_header(names: list[str], listing: Listing, dialect: Dialect) -> None:
    if any("\0" in name for name in names):
        raise pa.ArrowInvalid("The header holds a zero byte")
    if len(names) == 1 and (marks := [mark for mark in DELIMITERS if mark in names[0]]):
        raise ValueError(f"{listing.path} has the one column {names[0]!r}; pass delimiter={marks[0]!r}.")
    named = [name for name in names if name]
    if len(set(named)) < len(named):
        raise ValueError(f"The columns of {listing.path} need distinct names, but are {named}. {_SKIP_ROWS}")


def _without_empty_rows(batch: Any) -> Any:
    if not all(column.null_count for column in batch.columns):
        return batch
    return batch.filter(reduce(pc.or_, map(pc.is_valid, batch.columns)))


def _check_unnamed_are_empty(batch: Any, names: list[str], listing: Listing) -> None:
    # pandas and R save the index as a first column without a name.
    for index, (name, column) in enumerate(zip(names, batch.columns, strict=True)):
        if index and not name and column.null_count < len(column):
            raise ValueError(
                f"Column {index + 1} of {listing.path} has no name in the header. {_SKIP_ROWS} Otherwise "
                "give all the names as names=, with skip_rows=1."
            )


def _refuse_totals(batch: Any, listing: Listing) -> None:
    """A spreadsheet's row of totals would be fitted as one huge observation."""
    for column in batch.columns if len(batch) else ():
        label = column[-1].as_py() or ""
        if _TOTAL.fullmatch(label.strip()) and pc.sum(pc.equal(column, label)).as_py() == 1:
            raise ValueError(
                f"The last row of {listing.path} seems to hold totals ({label!r}); pass skip_footer=1."
            )
