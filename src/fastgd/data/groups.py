"""Factors with many levels: coding, crossing and joining them, each in a read or two of the rows."""

from collections.abc import Sequence
from copy import replace

import numpy as np

from fastgd._native._fastgd import number_keys
from fastgd.data.block import Array
from fastgd.data.factors import Column, Factor, factorize, without_missing_values


def number_values(column: Column) -> Factor:
    """Code a column of any type. Its values are in no particular order, and some may not occur."""
    if isinstance(column, Factor):
        return column
    if column.dtype.kind not in "iuf":
        return factorize(column)
    wide = np.dtype(f"{column.dtype.kind}8")
    if wide.kind == "i" and len(column):  # numbers that are close together are their own codes
        low, high = int(column.min()), int(column.max())
        if high - low < len(column) // 2:
            low = 0 if low == 1 else low
            kept = wide if column.itemsize == 8 and column.flags.c_contiguous else np.int32  # spares a copy
            codes = np.subtract(column, low, dtype=wide) if low else np.require(column, kept, ["C", "A"])
            factor = Factor(codes, (np.arange(high - low + 1) + low).astype(column.dtype))
            vars(factor)["has_missing"] = False  # which saves a look at every row
            return factor
    # Adding zero makes -0.0 the same as 0.0.
    keys = np.add(column, 0.0, dtype=wide) if wide.kind == "f" else np.require(column, wide, ["C", "A"])
    codes, values = number_keys(keys)
    factor = Factor(codes, values.view(wide).astype(column.dtype))
    vars(factor)["present"] = np.arange(len(values))  # which saves looking for them
    return without_missing_values(factor)


def cross(factors: Sequence[Factor]) -> tuple[Array, list[Factor]]:
    """A code for each row's combination of values, and the combinations, as factors with a row for each code.

    A single factor keeps its own codes, so some of its combinations may not occur.
    """
    first = factors[0]
    codes, cells = first.codes, [replace(first, codes=np.arange(len(first.values)))]
    for factor in factors[1:]:
        keys = np.multiply(codes, len(factor.values), dtype=np.int64)
        codes, keys = number_keys(np.add(keys, factor.codes, out=keys, casting="unsafe"))
        earlier, own = np.divmod(keys, max(len(factor.values), 1))
        cells = [*(cell[earlier] for cell in cells), replace(factor, codes=own)]
    return codes, cells


def distinct(factors: Sequence[Factor]) -> list[Factor]:
    """The combinations that occur, each once."""
    return cross(factors)[1] if len(factors) > 1 else [replace(factors[0], codes=factors[0].present)]


def join(parts: Sequence[Column]) -> Column:
    """One column from several stretches of it."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if not any(isinstance(part, Factor) for part in parts):
        return np.concatenate(parts)  # type: ignore[arg-type]
    factors = list(map(number_values, parts))
    if all(np.array_equal(part.values, factors[0].values) for part in factors):
        return replace(factors[0], codes=np.concatenate([part.codes for part in factors]))
    is_alike = len({part.values.dtype.kind for part in factors if len(part.values)}) == 1
    pool = [part.values if is_alike else part.values.astype(object) for part in factors if len(part.values)]
    values = number_values(np.concatenate(pool))
    tables = np.split(values.codes.astype(np.int32), np.cumsum([len(part.values) for part in factors])[:-1])
    codes = [np.append(table, np.int32(-1))[part.codes] for table, part in zip(tables, factors, strict=True)]
    return replace(factors[0], codes=np.concatenate(codes), values=values.values, declared=False)
