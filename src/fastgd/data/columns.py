"""Read one column of pandas, Polars or Arrow as numbers or as a factor.

A null becomes NaN among numbers and the code -1 in a factor. What to do about it is decided elsewhere.
"""

from typing import Any, Literal

import numpy as np
lazy import pandas as pd
lazy import polars as pl
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from fastgd.data.block import Array
from fastgd.data.factors import Column, Factor, factorize, without_missing_values

# "feature": numbers, or a factor of text or categories; None for any other type.
# "factor": a factor, whatever the type.
# "values": numbers if that loses nothing, and otherwise a factor.
type Wanted = Literal["feature", "factor", "values"]

# What pandas infers for object columns that hold numbers.
_NUMERIC_OBJECTS = frozendict(
    {
        "boolean": np.bool_,
        "integer": np.int64,
        "floating": np.float64,
        "mixed-integer-float": np.float64,
        "decimal": np.float64,
        "empty": np.float64,
    }
)


def read_column(native: Any, library: str, wanted: Wanted) -> Column | None:
    read = _read_polars if library == "polars" else _read_arrow if library == "pyarrow" else _read_pandas
    column = read(native, wanted)
    return factorize(column) if wanted == "factor" and isinstance(column, np.ndarray) else column


def _read_pandas(series: Any, wanted: Wanted) -> Column | None:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return np.asarray(series.to_numpy())
    if isinstance(dtype, pd.CategoricalDtype):
        return Factor(series.array.codes, dtype.categories.to_numpy(), typed=True, declared=True)
    if isinstance(dtype, pd.ArrowDtype):
        return _read_arrow(pa.array(series), wanted)
    if isinstance(dtype, pd.SparseDtype):
        return None if wanted == "feature" else _read_pandas(series.sparse.to_dense(), wanted)
    content = "string" if isinstance(dtype, pd.StringDtype) else pd.api.types.infer_dtype(series, skipna=True)
    if content in _NUMERIC_OBJECTS:
        if (numbers := _pandas_numbers(series, _NUMERIC_OBJECTS[content], wanted)) is not None:
            return numbers
    elif content != "string" and wanted == "feature":
        return None
    codes, values = series.array.factorize()
    if content in _NUMERIC_OBJECTS:
        return Factor(codes, np.array(values.tolist()))
    return Factor(codes, np.asarray(values, dtype=object if content == "string" else None))


def _pandas_numbers(series: Any, content_type: type, wanted: Wanted) -> Array | None:
    """Of a nullable or object column. None for whole numbers with nulls, unless floats will do."""
    dtype = np.dtype(
        getattr(series.dtype, "numpy_dtype", content_type) if series.dtype != object else content_type
    )
    if dtype.kind != "f" and not series.hasnans:
        try:
            return np.asarray(series, dtype=dtype)
        except OverflowError:
            pass
    if dtype.kind != "f" and wanted != "feature":
        return None
    return np.asarray(series.to_numpy(dtype if dtype.kind == "f" else np.float64, na_value=np.nan))


def _read_polars(series: Any, wanted: Wanted) -> Column | None:
    dtype = series.dtype
    if dtype.is_float():
        return np.asarray(series.to_numpy())
    is_whole = dtype.is_integer() or dtype == pl.Boolean
    if is_whole and not series.has_nulls() and dtype not in (pl.Int128, pl.UInt128):
        return np.asarray(series.to_numpy())
    if dtype.is_decimal() or dtype == pl.Null or (is_whole and wanted == "feature"):
        return np.asarray(series.cast(pl.Float64).to_numpy())
    if dtype == pl.Enum:
        return Factor(_polars_codes(series), dtype.categories.to_numpy(), typed=True, declared=True)
    if wanted == "feature" and dtype not in (pl.String, pl.Categorical):
        return None
    distinct = series.unique().drop_nulls()
    if dtype == pl.String:
        return Factor(_polars_codes(series.cast(pl.Enum(distinct))), distinct.to_numpy())
    if dtype == pl.Categorical:  # whose own codes are shared with every other such column in the process
        shared = distinct.to_physical().to_numpy()
        own = np.full(int(shared.max(initial=0)) + 2, -1, dtype=np.int32)
        own[shared] = np.arange(len(shared))
        return Factor(own[_polars_codes(series)], distinct.cast(pl.String).to_numpy(), typed=True)
    codes = series.replace_strict(distinct, np.arange(len(distinct)), default=-1, return_dtype=pl.Int32)
    return Factor(codes.to_numpy(), np.array(distinct.to_list()))


def _polars_codes(series: Any) -> Array:
    codes = series.to_physical()
    return np.asarray((codes.cast(pl.Int32).fill_null(-1) if codes.has_nulls() else codes).to_numpy())


def _read_arrow(array: Any, wanted: Wanted) -> Column | None:
    if isinstance(array, pa.ChunkedArray) and array.num_chunks == 1:
        array = array.chunk(0)
    if pa.types.is_run_end_encoded(array.type):
        array = pc.run_end_decode(array)
    if array.type == pa.bool8():
        array = array.cast(pa.int8()).cast(pa.bool_())
    type_ = array.type
    is_whole = pa.types.is_integer(type_) or pa.types.is_boolean(type_)
    if pa.types.is_floating(type_) or (is_whole and not array.null_count):
        return np.asarray(array.to_numpy(zero_copy_only=False))
    if pa.types.is_decimal(type_) or pa.types.is_null(type_) or (is_whole and wanted == "feature"):
        return np.asarray(array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    typed = pa.types.is_dictionary(type_)
    if wanted == "feature" and not (typed or is_arrow_text(type_)):
        return None
    if pa.types.is_nested(type_) or isinstance(type_, pa.BaseExtensionType):
        return factorize(_arrow_values(array))
    coded = array if typed else array.dictionary_encode()
    if isinstance(coded, pa.ChunkedArray):
        coded = coded.combine_chunks()
    codes, values = coded.indices, coded.dictionary
    if values.null_count:
        renumbered = np.where(values.is_valid(), np.cumsum(values.is_valid()) - 1, -1)
        codes, values = pa.array(renumbered).take(codes), values.drop_null()
    if codes.null_count:
        codes = codes.cast(pa.int32()).fill_null(-1)
    # An unordered dictionary is often just in order of appearance, which must not choose the reference.
    factor = Factor(codes.to_numpy(), _arrow_values(values), typed, typed and type_.ordered)
    return without_missing_values(factor) if factor.values.dtype.kind == "f" else factor


def is_arrow_text(type_: Any) -> bool:
    return type_ in (pa.string(), pa.large_string(), pa.string_view())


def _arrow_values(array: Any) -> Array:
    if getattr(array.type, "extension_name", "").startswith("pandas."):  # intervals and periods
        return np.asarray(array.to_pandas(), dtype=object)
    if getattr(array.type, "tz", None):  # which NumPy would drop
        return np.array(array.to_pylist(), dtype=object)
    if pa.types.is_string_view(array.type):
        array = array.cast(pa.large_string())
    return np.asarray(array.to_numpy(zero_copy_only=False))
