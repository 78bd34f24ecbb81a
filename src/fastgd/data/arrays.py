"""Check dense arrays, and copy only those that the native passes cannot read.

Several messages contain the phrases that scikit-learn's estimator checks look for.
"""

from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

from fastgd.data.block import Array, Place
from fastgd.data.finite import REMEDY

READABLE = frozenset(np.dtype(code) for code in "?bBhHiIlLqQfd")


def library_of(value: object) -> str:
    """The package that defines the value's type, found without importing any."""
    return type(value).__module__.partition(".")[0]


def is_missing(value: object) -> bool:
    if isinstance(value, float | np.floating | Decimal | np.datetime64 | np.timedelta64):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def spells_a_number(value: object) -> bool:
    try:
        float(str(value).replace("_", "?"))
    except ValueError:
        return False
    return True


def as_array(values: Any, name: str, place: Place, unmask: bool = False) -> Array:
    """`np.asarray`, except that it does not uncover masked values or turn a NaN among text into "nan".

    Masked values are an error or, with `unmask`, become NaN.
    """
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        if unmask:
            is_object = values.dtype.kind != "f" and (values.ndim == 1 or values.dtype.kind not in "biu")
            return np.where(values.mask, np.nan, values.data.astype(object) if is_object else values.data)
        row, *column = np.argwhere(np.ma.getmaskarray(np.atleast_1d(values)))[0]
        where = f" in column 'x{column[0]}'" if column else ""
        raise ValueError(
            f"Input {name} has masked (missing) values{where}, first at {place.row(row)}. {REMEDY}"
        )
    array = np.asarray(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        objects = np.array(values, dtype=object)
        return array if all(isinstance(value, str) for value in objects.flat) else objects
    return array


def as_numbers(values: Array, name: str) -> Array:
    """The array itself if the native passes can read it, and otherwise a copy that they can."""
    dtype = values.dtype
    if dtype in READABLE and values.flags.aligned:
        return values
    if dtype.kind in "biu":
        return values.astype(dtype.newbyteorder("="))
    if dtype.kind == "f":
        return values.astype(np.float32 if dtype.itemsize <= 4 else np.float64)
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {dtype}.")
    remedy = (
        " To fit text as categories, name its columns in categorical= or pass a data frame."
        if name == "X"
        else ""
    )
    if dtype.kind != "O":
        raise ValueError(f"{name} must hold numbers, but has dtype {dtype}.{remedy}")
    try:
        with suppress(TypeError):
            return values.astype(np.float64)
        # NumPy converts None, but not pandas' NA.
        return np.where(np.vectorize(is_missing, [bool])(values), np.nan, values).astype(np.float64)
    except TypeError as error:
        raise TypeError(f"{name} must hold numbers: {error}.") from None
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold numbers: {error}.{remedy}") from None


def check_two_dimensional(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2D array for X, got a {len(shape)}D array of shape {shape}. Reshape your data with "
            "X.reshape(-1, 1) if it has a single feature, or X.reshape(1, -1) if it is a single sample."
        )


def check_not_empty(n_rows: int, n_features: int) -> None:
    if not (n_rows and n_features):
        raise ValueError(
            f"Found X with 0 {'feature' if n_rows else 'sample'}(s) (shape={(n_rows, n_features)}) while a "
            f"minimum of 1 is required. It has no {'columns to fit on' if n_rows else 'rows'}."
        )


def as_matrix(X: Any, place: Place, unmask: bool = False) -> Array:
    matrix = X if type(X) is np.ndarray else as_array(X, "X", place, unmask)
    if matrix.ndim == 0 and matrix.dtype.kind in "OU":
        raise ValueError(
            f"X must be an array, sparse matrix, data frame or Dask collection, not {type(X).__name__}. "
            "For files, pass fastgd.scan_parquet(path) or fastgd.scan_csv(path)."
        )
    check_two_dimensional(matrix.shape)
    return matrix


def read_dense(X: Any, place: Place, unmask: bool = False) -> Array:
    matrix = as_matrix(X, place, unmask)
    # An array that came over a network may lie at any address, and the passes can read it there.
    return matrix if matrix.dtype in READABLE else as_numbers(matrix, "X")
