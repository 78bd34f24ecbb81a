"""Rows held as dicts, as a service receives them.

`Records` presents any number of them as a table. One complete record is also read directly, in microseconds,
by a `RecordReader`; whatever that cannot read goes the way of any table, which also finds the errors.
"""

from array import array
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np

from fastgd.data.arrays import as_numbers, is_missing, library_of
from fastgd.data.factors import Column, factorize
from fastgd.data.levels import Level, as_level
from fastgd.data.schema import UNSEEN, Schema

type Record = Mapping[str, Any]
# A row of the design: the positions in `coef_` of its entries (None for all), their values, and its offset.
type Row = tuple[array[int] | None, array[float], float]

UNREADABLE = (LookupError, TypeError, ValueError, ArithmeticError)  # what a reader of records may raise


def is_record(X: object) -> bool:
    return isinstance(X, Mapping) and not hasattr(X, "tocsr")  # SciPy's DOK matrix is a dict too


def as_records(X: Any) -> Records | None:
    if is_record(X):
        return Records([X])
    return Records(X) if isinstance(X, list | tuple) and X and is_record(X[0]) else None


def only_record(X: Any) -> Record | None:
    """X as a record, if it is one or is a table with one row."""
    if type(X) is dict:
        return X
    kind = type(X)
    if kind.__name__ not in ("DataFrame", "Table", "RecordBatch"):
        return None
    library = library_of(X)
    if library not in ("pandas", "polars", "pyarrow") or len(X) != 1:
        return None
    if library == "pandas":
        record = dict(zip(names := X.columns.tolist(), X.iloc[0].tolist(), strict=True))
        return record if len(record) == len(names) else None
    record = X.row(0, named=True) if library == "polars" else X.to_pylist()[0]
    return record if len(record) == X.shape[1] else None


class Records:
    """A stand-in for `Table`. A key that only some records have is missing in the others."""

    named, notes, matrix = True, None, None

    def __init__(self, records: Sequence[Record]) -> None:
        if not all(map(is_record, records)):
            raise ValueError("X starts with a dict, so each of its items must be one.")
        self._records, self.n_rows = records, len(records)
        self._keys = {str(key): key for record in records for key in record}
        self.names = list(self._keys)

    @property
    def columns(self) -> list[str]:
        return self.names

    def column(self, name: str, wanted: str = "feature") -> Column:
        values = [record.get(self._keys[name]) for record in self._records]
        if any(np.iterable(value) and not isinstance(value, str | bytes) for value in values):
            raise ValueError(
                f"A dict is one row, so its {name!r} must be one value. For several rows, pass a list of "
                "dicts or a data frame."
            )
        objects = np.fromiter(values, object, len(values))
        present = [value for value in values if not is_missing(value)]
        if wanted == "factor" or not all(isinstance(value, Real | Decimal | np.bool_) for value in present):
            return factorize(objects)
        if len(present) == len(values):
            return as_numbers(np.array(values), f"column {name!r}")
        return as_numbers(objects, name) if wanted == "feature" else factorize(objects)


def level_in_record(value: Any) -> Level:
    if type(value) is str or type(value) is int:
        return value
    # A pandas row holds its whole numbers as floats, which cannot tell the largest apart.
    if is_missing(value) or np.iterable(value) or (isinstance(value, float) and not abs(value) < 2**53):
        raise ValueError(value)
    return as_level(value)


def getter(names: Sequence[str]) -> Callable[[Record], Sequence[Any]]:
    """`itemgetter`, except that it gives a sequence for any number of names."""
    return itemgetter(*names) if len(names) > 1 else lambda record: [record[name] for name in names]


def places_in_coef(schema: Schema) -> list[int]:
    """For each design column in storage order, its position in `coef_`."""
    order = np.arange(schema.n_columns) if schema.order is None else np.argsort(schema.order)
    return list(order.tolist())


class RecordReader:
    """From a record to its row of the design. Raises one of `UNREADABLE` unless that is straightforward."""

    def __init__(self, schema: Schema) -> None:
        self._schema, numeric = schema, schema.numeric_positions
        self._numbers = getter([schema.input_name(position) for position in numeric])
        self._factors = [(schema.input_name(j), j, codes) for j, codes in schema.level_codes.items()]
        places = places_in_coef(schema)
        self._of_numbers, self._of_levels = array("q", places[: len(numeric)]), places[schema.n_dense :]
        self._has_all = len(numeric) == schema.n_columns

    def __call__(self, record: Record) -> Row:
        values = array("d", self._numbers(record))
        if self._has_all and not self._factors:
            return None, values, 0.0
        places = self._of_numbers[:]
        for name, position, codes in self._factors:
            code = codes.get(level := level_in_record(record[name]))
            if code is None:
                code = self._code_of_other(position, level)
            if code >= 0:
                places.append(self._of_levels[code])
                values.append(1.0)
        return places, values, 0.0

    def _code_of_other(self, position: int, level: Level) -> int:
        schema = self._schema
        code = schema.code_of(position, level)
        if code == UNSEEN and not (schema.reference == "none" and schema.could_have(position, level)):
            raise KeyError(level)
        return code
