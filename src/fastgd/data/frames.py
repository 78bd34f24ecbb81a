"""Read the columns of pandas, Polars and Arrow tables as NumPy arrays or factors."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
lazy import pandas as pd
lazy import polars as pl
lazy import pyarrow as pa

from fastgd.data.arrays import as_numbers
from fastgd.data.block import Array, Place
from fastgd.data.factors import Factor

SHORT_FRAME = 2048  # rows that are sooner copied together than fetched column by column

# What pandas infers for object columns that hold numbers.
_NUMERIC_OBJECTS = {
    "boolean": np.bool_,
    "integer": np.int64,
    "floating": np.float64,
    "mixed-integer-float": np.float64,
    "decimal": np.float64,
}


class Table:
    """A data frame of any library.

    Attributes:
        n_rows: Its length.
        names: Its columns' names, as text.
        named: False for a pandas frame whose columns are only numbered.
        matrix: All of it as one array, or None if that would take a slow copy.
    """

    def __init__(self, native: Any, place: Place) -> None:
        if type(native).__name__ == "RecordBatch":
            native = pa.Table.from_batches([native])
        frame = nw.from_native(native, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            raise TypeError(
                f"X is a {type(native).__name__}, which is not a table in memory. Collect it into a pandas, "
                "Polars or Arrow table, or write it to Parquet and pass fastgd.scan_parquet(path)."
            )
        self._frame, self._place = frame, place
        self._keys = {str(key): key for key in frame.columns}
        if len(self._keys) != len(frame.columns):
            raise ValueError(f"The columns of X need distinct names, but are {frame.columns}.")
        self.n_rows = len(frame)
        self.names = list(self._keys)
        self.named = any(isinstance(key, str) for key in self._keys.values())
        self.matrix = _as_matrix(frame)

    @cached_property
    def _plain(self) -> dict[str, Array]:
        """The columns of plain numbers, which narwhals would fetch at several times the cost."""
        native, implementation = self._frame.to_native(), self._frame.implementation
        if self.matrix is not None:
            return dict(zip(self.names, self.matrix.T, strict=True))
        if implementation.is_pandas():
            pairs = zip(self._keys.items(), native.dtypes.tolist(), strict=True)
            return {name: native[key].to_numpy() for (name, key), dtype in pairs if _is_numpy_number(dtype)}
        if implementation.is_polars():  # where the nulls of floats become NaN
            return {column.name: column.to_numpy() for column in native if column.dtype.is_float()}
        return {}

    def feature(self, name: str) -> Array | Factor:
        if name in self._plain:
            return as_numbers(self._plain[name], name)
        label = f"column {name!r}"
        series = self._frame.get_column(self._keys[name])
        column = _read(series, label, self._place)
        if column is None:
            raise ValueError(
                f"Cannot fit on {label} of type {series.dtype}{self._place.suffix}. {_remedy(series)}"
            )
        return column if isinstance(column, Factor) else as_numbers(column, label)

    def series(self, name: str) -> Any:
        return self._frame.get_column(self._keys[name])


def _is_numpy_number(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _as_matrix(frame: nw.DataFrame[Any]) -> Array | None:
    """A frame of one type of number, if that takes no copy or a quick one."""
    native, is_short = frame.to_native(), len(frame) <= SHORT_FRAME
    if frame.implementation.is_polars():
        is_cheap = is_short and len(set(map(type, dtypes := native.dtypes))) == 1 and dtypes[0].is_float()
    elif frame.implementation.is_pandas():
        is_uniform = len(dtypes := set(native.dtypes.tolist())) == 1 and _is_numpy_number(dtypes.pop())
        # `to_numpy` copies unless the frame is one matrix inside, which its first row shows cheaply.
        is_cheap = is_uniform and (is_short or np.may_share_memory(native.iloc[:1], native.iloc[:, 0]))
    else:
        return None
    return as_numbers(native.to_numpy(), "X") if is_cheap else None


def read_series(native: Any, name: str, place: Place) -> Array | Factor | None:
    """The values of a series, or None if `native` is something else."""
    if type(native).__module__.startswith("pyarrow") and hasattr(native, "buffers"):
        native = pa.chunked_array([native])
    series = nw.from_native(native, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return None
    column = _read(series, name, place)
    return series.to_numpy() if column is None else column


def _read(series: nw.Series[Any], label: str, place: Place) -> Array | Factor | None:
    """Numbers or a factor, or None for any other type. Nulls are refused, or in floats become NaN."""
    dtype = series.dtype
    if dtype.is_float():
        return series.to_numpy()
    if dtype.is_integer() or dtype == nw.Boolean:
        values = (series.cast(nw.Float64) if dtype in (nw.Int128, nw.UInt128) else series).to_numpy()
        if values.dtype.kind not in "biu":  # which is how nulls show, at no cost to columns without them
            _refuse_nulls(series, label, place)
        return values
    if series.implementation.is_pandas_like():
        return _read_pandas(series, label, place)
    _refuse_nulls(series, label, place)
    if dtype.is_decimal():
        return series.cast(nw.Float64).to_numpy()
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        factorize: Callable[[Any], Factor] = (
            _factorize_polars if series.implementation.is_polars() else _factorize_arrow
        )
        return factorize(series.to_native())
    return None


def _read_pandas(series: nw.Series[Any], label: str, place: Place) -> Array | Factor | None:
    native = series.to_native()
    if isinstance(native.dtype, pd.ArrowDtype):
        return _read(nw.from_native(pa.chunked_array(pa.array(native)), series_only=True), label, place)
    if isinstance(native.dtype, pd.CategoricalDtype):
        factor = Factor(native.array.codes, native.dtype.categories.to_numpy(), typed=True, declared=True)
    elif (content := pd.api.types.infer_dtype(native, skipna=True)) == "string":
        codes, values = native.array.factorize()
        factor = Factor(codes, np.asarray(values, dtype=object))
    else:
        _refuse_nulls(series, label, place)
        if native.dtype != object or content not in _NUMERIC_OBJECTS:
            return None
        try:
            return np.asarray(native, dtype=_NUMERIC_OBJECTS[content])
        except OverflowError:
            return np.asarray(native, dtype=np.float64)
    if len(factor) and factor.codes.min() < 0:
        _refuse_nulls(series, label, place)
    return factor


def _factorize_polars(native: Any) -> Factor:
    if native.dtype == pl.Enum:
        categories = native.dtype.categories.to_numpy()
        return Factor(native.to_physical().to_numpy(), categories, typed=True, declared=True)
    distinct = native.unique()
    if native.dtype == pl.String:
        return Factor(native.cast(pl.Enum(distinct)).to_physical().to_numpy(), distinct.to_numpy())
    # A Categorical's own codes are shared with every other such column in the process.
    shared = distinct.to_physical().to_numpy()
    own = np.zeros(int(shared.max(initial=0)) + 1, dtype=np.int32)
    own[shared] = np.arange(len(shared))
    return Factor(own[native.to_physical().to_numpy()], distinct.cast(pl.String).to_numpy(), typed=True)


def _factorize_arrow(native: Any) -> Factor:
    typed = pa.types.is_dictionary(native.type)
    coded = native if typed else native.dictionary_encode()
    coded = coded.chunk(0) if coded.num_chunks == 1 else coded.unify_dictionaries().combine_chunks()
    values = coded.dictionary
    if pa.types.is_string_view(values.type):
        values = values.cast(pa.large_string())
    # An unordered dictionary is often just in order of appearance, which must not choose the reference.
    declared = typed and native.type.ordered
    return Factor(coded.indices.to_numpy(), values.to_numpy(zero_copy_only=False), typed, declared)


def _refuse_nulls(series: nw.Series[Any], label: str, place: Place) -> None:
    if series.implementation.is_pyarrow() and series.dtype == nw.Categorical:
        chunks = series.to_native().chunks  # a null may be an entry of the dictionary, and so go uncounted
        if not any(chunk.null_count or chunk.dictionary.null_count for chunk in chunks):
            return
    elif not series.null_count():
        return
    nulls = series.is_null().to_numpy()
    if nulls.any():
        raise ValueError(
            f"Input {label} contains a null (NaN or missing value), first at {place.row(nulls.argmax())}. "
            "Drop those rows or fill the values in."
        )


def _remedy(series: nw.Series[Any]) -> str:
    if series.dtype.is_temporal():
        return "Convert it to a number (such as days since some date) or a category (the month), or drop it."
    if str(getattr(series.to_native(), "dtype", "")).startswith("Sparse"):
        return "Pass X.sparse.to_coo() to keep it sparse, or convert it with .sparse.to_dense()."
    return "Convert it to numbers, to text or to a categorical type, or drop it."
