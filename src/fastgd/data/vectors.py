"""Check what comes beside X with one entry a row: y, weights, offsets and clusters."""

from copy import replace
from numbers import Real
from typing import Any

import numpy as np
lazy from sklearn.exceptions import DataConversionWarning

from fastgd.data.arrays import as_array, as_numbers, library_of, spells_a_number
from fastgd.data.block import Array, Place
from fastgd.data.factors import Column, Factor, factorize
from fastgd.data.finite import not_finite_error
from fastgd.data.options import Options
from fastgd.errors import warn
lazy from fastgd.data.frames import read_series

FRAME_LIBRARIES = ("pandas", "polars", "pyarrow", "narwhals")

# What the user gave beside X: values or a column's name, for each role that has any. The roles are "y",
# "sample_weight", "offset" and "clusters"; one with several parts has "y[0]", "y[1]" and so on.
type Vectors = dict[str, Any]


def named_columns(given: Vectors) -> list[str]:
    return [value for value in given.values() if isinstance(value, str)]


def whole_role(role: str) -> str:
    return role.partition("[")[0]


def check_length(length: int, n_rows: int, name: str, place: Place) -> None:
    if length != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples{place.suffix}: "
            f"X has {n_rows} rows, but {name} has length {length}."
        )


def read_vector(values: Any, role: str, n_rows: int, place: Place, options: Options) -> Column:
    """One column of the right length, from an array, a list or any library's series."""
    column: Column | None = values if isinstance(values, Factor) else None
    if library_of(values) in FRAME_LIBRARIES:
        column = read_series(values)
    if column is None:
        column = as_array(values, role, place, unmask=options.missing != "raise")
        if not (options.several_targets and role == "y" and column.ndim == 2 and column.shape[1]):
            column = _one_dimensional(column, role, n_rows)
    check_length(len(column), n_rows, role, place)
    return column


def _one_dimensional(array: Array, name: str, n_rows: int) -> Array:
    if array.ndim == 1:
        return array
    if array.ndim == 0 and name != "y" and array.dtype.kind in "biuf":
        return np.full(n_rows, array)
    if array.ndim != 2 or array.shape[1] != 1:
        raise ValueError(f"{name} should be a 1d array, got an array of shape {array.shape} instead.")
    if name == "y":
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel() instead."
        warn(message, DataConversionWarning)
    return array[:, 0]


def convert(column: Column, role: str, name: str, place: Place, options: Options) -> Column:
    """The column in its role's form, in which a missing value can be seen."""
    if whole_role(role) == "clusters":
        return factorize(column) if isinstance(column, np.ndarray) and column.dtype.kind in "OTmM" else column
    if role != "y" or not options.labels:
        return column_as_numbers(column, name, place)
    if isinstance(column, Factor):
        return column
    try:
        return factorize(as_numbers(column, name) if column.dtype.kind in "fc" else column)
    except TypeError as error:
        raise ValueError(f"Unknown label type: {name} must hold one label a row ({error}).") from None


def column_as_numbers(column: Column, name: str, place: Place) -> Array:
    if not isinstance(column, Factor):
        return as_numbers(column, name)
    values = column.values[column.present]
    if not all(isinstance(value, Real) for value in values.tolist()):
        row = column.first_row_among(column.present[[np.argmin(list(map(spells_a_number, values)))]])
        raise ValueError(
            f"{name} must hold numbers, but holds text or categories, such as "
            f"{column.values[column.codes[row]]!r} at {place.row(row)}. If they are numbers from a CSV file, "
            "check the decimal=, thousands= and null_values= that it was read with."
        )
    numbers = np.full(len(column.values) + 1, np.nan)  # the last is for the code -1
    numbers[column.present] = values
    return numbers[column.codes]


def check(columns: dict[str, Column], names: dict[str, str], place: Place) -> dict[str, Any]:
    """The converted columns of the rows that count, under the names of a block's fields."""
    fields: dict[str, Any] = {}
    parts: dict[str, list[Any]] = {}
    for role, column in columns.items():
        name = names[role]
        if role != "offset":
            refuse_not_finite(column, name, place)
        elif not np.asarray(column).max(initial=0) < np.inf:  # minus infinity, for no exposure, may pass
            refuse_not_finite(np.maximum(np.asarray(column), 0), name, place)
        if role == "sample_weight":
            _refuse_negative(np.asarray(column), name, place)
        elif isinstance(column, Factor) and role == "y":
            column = _as_labels(column, name, place)
        elif isinstance(column, Factor):  # clusters, whose codes will do if there is no other piece
            column = column.decode() if place.origin else column.codes
        if role == whole_role(role):
            fields[role.removeprefix("sample_")] = column
        else:
            parts.setdefault(whole_role(role), []).append(column)
    for role, arrays in parts.items():
        fields[role] = (
            np.stack(arrays, dtype=np.float64).T if role == "y" else np.asarray(np.rec.fromarrays(arrays))
        )
    return fields


def count_targets(given: Vectors) -> int | None:
    """The number of y's columns, or None if it is a vector."""
    if "y" not in given:
        return sum(whole_role(role) == "y" for role in given)
    shape: tuple[int, ...] = getattr(given["y"], "shape", ())
    return int(shape[1]) if len(shape) == 2 else None


def refuse_not_finite(column: Column, name: str, place: Place) -> None:
    if isinstance(column, Factor):
        if column.has_missing:
            raise not_finite_error(name, np.nan, place.row(column.codes.argmin()))
    elif column.dtype.kind == "f" and not (finite := np.isfinite(column)).all():
        cell = np.unravel_index(finite.argmin(), column.shape)
        raise not_finite_error(name, column[cell], place.row(cell[0]))


def _refuse_negative(weights: Array, name: str, place: Place) -> None:
    if len(weights) and weights.min() < 0:
        row = (weights < 0).argmax()
        raise ValueError(f"Negative values in {name}: the first is {weights[row]} at {place.row(row)}.")


def _as_labels(column: Factor, name: str, place: Place) -> Factor:
    values = column.values
    if values.dtype.kind == "O" and all(isinstance(value, Real) for value in values):
        values = np.array(values.tolist())
        column = replace(column, values=values)
    if values.dtype.kind != "f" or all(map(float.is_integer, values.tolist())):
        return column
    refuse_not_finite(column.decode(), name, place)
    if len(fractions := column.present[values[column.present] % 1 != 0]):
        row = column.first_row_among(fractions)
        raise ValueError(
            f"Unknown label type: continuous. A classifier needs discrete classes, but {name} is "
            f"{values[column.codes[row]]} at {place.row(row)}. For proportions, use GLM(family='binomial')."
        )
    return column
