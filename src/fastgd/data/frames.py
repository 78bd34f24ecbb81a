"""A pandas, Polars or Arrow table, as named columns."""

import re
from copy import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
lazy import narwhals as nw

from fastgd.data.arrays import as_numbers, library_of
from fastgd.data.block import Array, Place
from fastgd.data.columns import Wanted, read_column
from fastgd.data.factors import Column, Factor

SHORT_FRAME = 2048  # rows that are sooner copied together than fetched column by column

_USUAL_TABLES = frozenset(
    {("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch")}
)

# What pandas and Dask call an index without a name, once it has been through Arrow or CSV.
_SAVED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0|")


class PandasNotes(NamedTuple):
    """What pandas records in an Arrow schema: which columns were its index, and which were categorical."""

    indices: frozenset[str] = frozenset()
    categorical: frozenset[str] = frozenset()

    @classmethod
    def of(cls, schema: Any) -> PandasNotes:
        notes = schema.pandas_metadata or {}
        return cls(
            frozenset(name for name in notes.get("index_columns", ()) if isinstance(name, str)),
            frozenset(
                column.get("field_name", column["name"])
                for column in notes.get("columns", ())
                if column["pandas_type"] == "categorical"
            ),
        )

    def is_index(self, name: str) -> bool:
        return name in self.indices or _SAVED_INDEX.fullmatch(name) is not None


class Table:
    """A data frame of any library.

    Attributes:
        n_rows: Its length.
        names: Its columns' names, as text.
        named: False for a pandas frame whose columns are only numbered.
        ready: Further columns, which were read in some other way.
    """

    def __init__(self, native: Any, place: Place, notes: PandasNotes | None = None) -> None:
        self._native, self._library = _unwrapped(native)
        self._place = place
        keys = self._native.schema.names if self._library == "pyarrow" else self._native.columns
        keys = keys if isinstance(keys, list) else keys.tolist()
        self._keys = {str(key): key for key in keys}
        if len(self._keys) != len(keys):
            raise ValueError(f"The columns of X need distinct names, but are {keys}.")
        self.n_rows = len(self._native)
        self.names = list(self._keys)
        self.named = not keys or any(isinstance(key, str) for key in keys)
        if notes is None:
            notes = PandasNotes.of(self._native.schema) if self._library == "pyarrow" else PandasNotes()
        self.notes = notes
        self.ready: dict[str, Column] = {}

    @cached_property
    def matrix(self) -> Array | None:
        """All of a frame of one type of number as one array, if that takes no copy or a quick one."""
        native, is_short = self._native, self.n_rows <= SHORT_FRAME
        if self._library == "polars":
            is_cheap = is_short and len(set(map(type, dtypes := native.dtypes))) == 1 and dtypes[0].is_float()
        elif self._library == "pandas":
            is_uniform = len(dtypes := set(native.dtypes.tolist())) == 1 and _is_numpy_number(dtypes.pop())
            # `to_numpy` copies unless the frame is one matrix inside, which its first row shows cheaply.
            is_cheap = is_uniform and (is_short or np.may_share_memory(native.iloc[:1], native.iloc[:, 0]))
        else:
            return None
        return as_numbers(native.to_numpy(), "X") if is_cheap else None

    @cached_property
    def _matrix_columns(self) -> dict[str, Array]:
        return {} if self.matrix is None else dict(zip(self.names, self.matrix.T, strict=True))

    def column(self, name: str, wanted: Wanted = "feature") -> Column:
        if name in self.ready:
            return self.ready[name]
        if wanted != "factor" and name in self._matrix_columns:
            return self._matrix_columns[name]
        native, is_noted = self._native[self._keys[name]], name in self.notes.categorical
        column = read_column(native, self._library, "factor" if is_noted else wanted)
        if column is None:
            dtype = native.type if self._library == "pyarrow" else native.dtype
            raise ValueError(
                f"Cannot fit on column {name!r} of type {dtype}{self._place.suffix}. "
                + _remedy(str(dtype).lower())
            )
        if not isinstance(column, Factor):
            return as_numbers(column, f"column {name!r}")
        # Only a dictionary keeps pandas' order of levels; Parquet gives other types back as plain values.
        return replace(column, typed=True, declared=column.typed) if is_noted else column


def _unwrapped(table: Any) -> tuple[Any, str]:
    """The frame and its library. Asking narwhals would be a tenth of a small fit, so the usual go without."""
    library, kind = library_of(table), type(table).__name__
    if (library, kind) in _USUAL_TABLES:
        return table, library
    frame = nw.from_native(table, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(
            f"X is a {kind}, which is not a table in memory. Collect it into a pandas, Polars or Arrow "
            "table, or write it to Parquet and pass fastgd.scan_parquet(path)."
        )
    return frame.to_native(), str(frame.implementation)


def _is_numpy_number(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def read_series(native: Any) -> Column | None:
    """The values of a series, or None if `native` is something else."""
    library = library_of(native)
    if (
        hasattr(native, "buffers")
        if library == "pyarrow"
        else library != "narwhals" and type(native).__name__ == "Series"
    ):
        return read_column(native, library, "values")
    series = nw.from_native(native, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return None
    return read_column(series.to_native(), str(series.implementation), "values")


def _remedy(dtype: str) -> str:
    if dtype.startswith(("date", "time", "duration", "period")):
        return (
            "Convert it to a number (such as days since some date), name it in categorical= to give each "
            "value a level, or drop it."
        )
    if dtype.startswith("sparse"):
        return "Pass X.sparse.to_coo() to keep it sparse, or convert it with .sparse.to_dense()."
    return "Convert it to numbers or to text, name it in categorical=, or drop it."
