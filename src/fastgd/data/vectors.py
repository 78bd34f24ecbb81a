"""Check what comes beside X with one entry a row: y, weights, offsets and clusters."""

from numbers import Real
from typing import Any

import numpy as np
lazy from sklearn.exceptions import DataConversionWarning

from fastgd.data.arrays import as_array, as_numbers
from fastgd.data.block import Array, Place
from fastgd.data.factors import Factor, factorize
from fastgd.data.finite import describe
from fastgd.errors import warn
lazy from fastgd.data.frames import read_series

FRAME_LIBRARIES = ("pandas", "polars", "pyarrow", "narwhals")


def library_of(value: object) -> str:
    """The package that defines the value's type, found without importing any."""
    return type(value).__module__.partition(".")[0]


def check_length(length: int, n_rows: int, name: str, place: Place) -> None:
    if length != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples{place.suffix}: "
            f"X has {n_rows} rows, but {name} has length {length}."
        )


def read_vector(values: Any, name: str, n_rows: int, place: Place) -> Array | Factor:
    """One column of the right length, from an array, a list or any library's series."""
    column: Array | Factor | None = values if isinstance(values, Factor) else None
    if library_of(values) in FRAME_LIBRARIES:
        column = read_series(values, name, place)
    if column is None:
        column = _one_dimensional(as_array(values, name, place), name, n_rows)
    check_length(len(column), n_rows, name, place)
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


def as_finite_numbers(column: Array | Factor, name: str, place: Place) -> Array:
    if isinstance(column, Factor):
        if not all(isinstance(value, Real) for value in column.values[column.present].tolist()):
            raise ValueError(f"{name} must hold numbers, but holds text or categories{place.suffix}.")
        column = column.decode()
    numbers = as_numbers(column, name)
    if numbers.dtype.kind == "f" and not (finite := np.isfinite(numbers)).all():
        row = finite.argmin()
        raise ValueError(f"Input {name} contains {describe(numbers[row])}, first at {place.row(row)}.")
    return numbers


def as_weights(column: Array | Factor, name: str, place: Place) -> Array:
    weights = as_finite_numbers(column, name, place)
    if len(weights) and weights.min() < 0:
        row = (weights < 0).argmax()
        raise ValueError(f"Negative values in {name}: the first is {weights[row]} at {place.row(row)}.")
    return weights


def as_labels(column: Array | Factor, name: str, place: Place) -> Factor:
    if not isinstance(column, Factor):
        if column.dtype.kind in "fc":
            column = as_numbers(column, name)
        try:
            column = factorize(column)
        except TypeError as error:
            raise ValueError(f"Unknown label type: {name} must hold one label a row ({error}).") from None
    values = column.values
    if values.dtype.kind == "f" and all(map(float.is_integer, values.tolist())):
        return column
    _refuse_missing(column, name, place)
    if values.dtype.kind == "O" and all(isinstance(value, Real) for value in values):
        values = np.array(values.tolist())
        column = Factor(column.codes, values)
    if values.dtype.kind == "f":
        fractions = column.present[values[column.present] % 1 != 0]
        if len(fractions):
            row = column.first_row_among(fractions)
            raise ValueError(
                f"Unknown label type: continuous. A classifier needs discrete classes, but {name} is "
                f"{values[column.codes[row]]} at {place.row(row)}. "
                "For proportions, use GLM(family='binomial')."
            )
    return column


def as_clusters(column: Array | Factor, name: str, place: Place) -> Array:
    if isinstance(column, Factor):
        return column.decode()
    if column.dtype.kind == "f":
        return as_finite_numbers(column, name, place)
    if column.dtype.kind in "OmM":
        _refuse_missing(factorize(column), name, place)
    return column


def _refuse_missing(factor: Factor, name: str, place: Place) -> None:
    if factor.values.dtype.kind not in "OfmM":
        return
    values = factor.values[factor.present]
    is_object = values.dtype.kind == "O"
    missing = np.fromiter(map(_is_missing, values), bool, len(values)) if is_object else ~np.isfinite(values)
    if missing.any():
        row = factor.first_row_among(factor.present[missing])
        raise ValueError(f"Input {name} contains NaN, infinity or null, first at {place.row(row)}.")


def _is_missing(value: object) -> bool:
    if isinstance(value, float | np.floating):
        return not np.isfinite(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")
