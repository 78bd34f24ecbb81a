"""Columns of categories or labels, held as small integers that index their distinct values."""

from copy import replace
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fastgd.data.arrays import is_missing
from fastgd.data.block import Array

HEAD = 4096  # rows in which all of a few values usually occur, which saves reading the rest
MAX_COUNTED_RANGE = 1 << 16  # whole numbers this close together are coded by subtraction, with no sort


@dataclass(frozen=True, eq=False)
class Factor:
    """The column `values[codes]`. Some values may not occur.

    Attributes:
        codes: An index for each row, or -1 where the value is missing.
        values: The distinct values.
        typed: Whether the column had a categorical type, which says that categories are meant.
        declared: Whether that type lists `values`, in an order that the user chose.
        memo: Where many factors have these same `values`, a place for what has been worked out from them.
    """

    codes: Array
    values: Array
    typed: bool = False
    declared: bool = False
    memo: dict[object, Any] | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Array) -> Factor:
        return replace(self, codes=self.codes[rows])

    @cached_property
    def has_missing(self) -> bool:
        return self.codes.dtype.kind == "i" and bool(self.codes.min(initial=0) < 0)

    @cached_property
    def present(self) -> Array:
        """The indices of the values that occur."""
        seen = np.zeros(len(self.values) + 1, dtype=bool)
        seen[-1] = True  # where the code -1 lands
        start = 0
        while start < len(self.codes) and np.count_nonzero(seen) < len(seen):
            stop = 4 * start + HEAD if start < 1 << 20 else start + (1 << 22)
            seen[self.codes[start:stop].astype(np.intp, copy=False)] = True
            start = stop
        return seen[:-1].nonzero()[0]

    def first_row_among(self, indices: Array) -> int:
        """The first row that holds one of `values[indices]`."""
        return int(np.isin(self.codes, indices).argmax())

    def decode(self) -> Array:
        if not self.has_missing:
            return self.values[self.codes]
        return np.append(self.values.astype(object), [None])[self.codes]


type Column = Array | Factor


def factorize(column: Array) -> Factor:
    """Code a 1-D array, without sorting it where it holds booleans, small whole numbers or objects."""
    if column.dtype.kind == "b":
        return Factor(column.astype(np.uint8), np.array([False, True]))
    if column.dtype.kind in "iuf" and len(column) and (factor := _count_from_lowest(column)):
        return factor
    if column.dtype.kind in "OT":
        items = column.tolist()
        index = {value: code for code, value in enumerate(dict.fromkeys(items))}
        codes = np.fromiter(map(index.__getitem__, items), np.int32, len(items))
        return without_missing_values(Factor(codes, np.fromiter(index, object, len(index))))
    values = np.unique(column)
    return without_missing_values(Factor(np.searchsorted(values, column), values))


def without_missing_values(factor: Factor) -> Factor:
    """The factor with the code -1 in place of values such as None and NaN."""
    values = factor.values
    if values.dtype.kind not in "OfmM":
        return factor
    absent = (
        np.fromiter(map(is_missing, values), bool, len(values))
        if values.dtype == object
        else np.isnan(values)
    )
    if not absent.any():
        return factor
    renumbered = np.append(np.where(absent, -1, np.cumsum(~absent) - 1), -1).astype(np.int32)
    return replace(factor, codes=renumbered[factor.codes], values=values[~absent])


def _count_from_lowest(column: Array) -> Factor | None:
    low, high = column.min().item(), column.max().item()
    if not (low > -(2**24) and high < 2**24 and high - low < MAX_COUNTED_RANGE):  # also false for NaN
        return None
    if column.dtype.kind == "f":
        whole = column.astype(np.int8 if low >= -128 and high <= 127 else np.int32)
        if np.count_nonzero(whole != column):
            return None
    else:
        whole = column
    low, high = int(low), int(high)
    if low != 0 or not (whole.dtype.isnative and whole.flags.aligned):
        # Unsigned subtraction wraps round to the right answer, whatever the signs and widths.
        code_type = np.min_scalar_type(high - low)
        whole = whole.astype(code_type) - np.array(low).astype(code_type)
    return Factor(whole, np.arange(low, high + 1).astype(column.dtype))
