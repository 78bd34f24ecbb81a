"""Leave out the rows that cannot count: those with a missing value, and those without weight."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy from scipy import sparse

from fastgd.data.block import Array, Csr, Place
from fastgd.data.factors import Column, Factor
from fastgd.data.finite import CHUNK
from fastgd.data.options import Options
from fastgd.data.schema import Schema


class NoRowsError(ValueError):
    """Every row was left out."""

    def __init__(self, n_dropped: int) -> None:
        super().__init__(n_dropped)
        self.n_dropped = n_dropped

    def __str__(self) -> str:
        if not self.n_dropped:
            return "The weights are all zero, so there is nothing to fit."
        return (
            f"No rows are left after dropping the {self.n_dropped} that have a missing value. Drop the "
            "columns that are mostly missing, or use missing='indicate'."
        )


@dataclass(eq=False)
class Rows:
    """Some rows of X and of the vectors beside it.

    Attributes:
        matrix: An array's features, unless they are all in `columns`, or all of a sparse matrix.
        columns: Features by position: a table's, or a sparse matrix's categorical ones.
        n_dropped: How many rows were left out for a missing value.
    """

    n_rows: int
    place: Place
    matrix: Array | Csr | None = None
    columns: dict[int, Column] = field(default_factory=dict)
    vectors: dict[str, Column] = field(default_factory=dict)
    n_dropped: int = 0


def may_omit(roles: Container[str], options: Options) -> bool:
    return options.missing != "raise" or "sample_weight" in roles or options.derive is not None


def omit_rows(rows: Rows, options: Options) -> None:
    if not may_omit(rows.vectors, options):
        return
    weight = rows.vectors.get("sample_weight")
    weightless = None if weight is None else np.asarray(weight == 0)
    incomplete = None
    if options.missing != "raise":  # nothing can stand in for a missing y, so "indicate" drops these too
        masks = [missing_in(column) for column in rows.vectors.values()]
        if options.missing == "drop":
            masks += [*map(missing_in, rows.columns.values()), _rows_with_nan(rows.matrix)]
        incomplete = _union(masks)
    if (omitted := _union([weightless, incomplete])) is None:
        return
    if omitted is weightless and _can_keep(rows, omitted):
        stand_ins = np.where(omitted, omitted.argmin(), np.arange(rows.n_rows))
        for role, column in rows.vectors.items():
            if isinstance(column, Factor) or (column.dtype.kind == "f" and not np.isfinite(column).all()):
                rows.vectors[role] = column[stand_ins]
        return
    kept = np.flatnonzero(~omitted)
    rows.n_rows, rows.place = len(kept), rows.place._replace(kept=~omitted)
    rows.n_dropped = 0 if incomplete is None else int(np.count_nonzero(incomplete))
    rows.matrix = None if rows.matrix is None else rows.matrix[kept]
    rows.columns = {position: column[kept] for position, column in rows.columns.items()}
    rows.vectors = {role: column[kept] for role, column in rows.vectors.items()}


def _can_keep(rows: Rows, weightless: Array) -> bool:
    """A matrix may fill the memory, so it is not copied for the sake of rows that do no harm."""
    if rows.matrix is None or rows.columns or weightless.all():
        return False
    indices, step = np.flatnonzero(weightless), max(1, CHUNK // rows.matrix.shape[1])
    if not isinstance(rows.matrix, np.ndarray):
        return bool(np.isfinite(rows.matrix[indices].data).all())
    return all(np.isfinite(rows.matrix[indices[i : i + step]]).all() for i in range(0, len(indices), step))


def missing_in(column: Column) -> Array | None:
    """A mask of the rows with a missing value, or None if there are none."""
    if isinstance(column, Factor):
        return column.codes < 0 if column.has_missing else None
    if column.dtype.kind != "f" or not column.size or not np.isnan(column.min()):
        return None
    mask: Array = np.isnan(column)
    return mask if mask.ndim == 1 else np.asarray(mask.any(axis=1))


def _rows_with_nan(matrix: Array | Csr | None) -> Array | None:
    if matrix is None or matrix.dtype.kind != "f":
        return None
    mask = np.zeros(matrix.shape[0], bool)
    if isinstance(matrix, np.ndarray):
        step = max(1, CHUNK // 16 // matrix.shape[1])  # so that the second look finds the rows in cache
        for start in range(0, len(matrix), step):
            if np.isnan((chunk := matrix[start : start + step]).min()):
                mask[start : start + step] = np.isnan(chunk).any(axis=1)
    else:
        entries = np.flatnonzero(np.isnan(matrix.data[: matrix.indptr[-1]]))
        mask[np.searchsorted(matrix.indptr, entries, side="right") - 1] = True
    return mask


def _union(masks: list[Array | None]) -> Array | None:
    union = None
    for mask in masks:
        if mask is not None and mask.any():
            union = mask if union is None else union | mask
    return union


def numeric_totals(rows: Rows, n_features: int, weight: Array | None) -> Array:
    """For each feature: its weighted sum, the weight of its values, and how many are missing."""
    totals = np.zeros((3, n_features))
    weights = np.ones(rows.n_rows) if weight is None else weight.astype(np.float64)
    if rows.matrix is not None:
        values, indicators = split_sparse(rows.matrix)
        totals[:] = weights @ values, weights.sum() - weights @ indicators, indicators.sum(axis=0)
    for position, column in rows.columns.items():
        mask = missing_in(column)
        totals[2, position] = 0 if mask is None else np.count_nonzero(mask)
        if not isinstance(column, Factor):
            present = slice(None) if mask is None else ~mask
            totals[:2, position] = np.einsum("i,i", weights[present], column[present]), weights[present].sum()
    return totals


def fill_columns(columns: dict[int, Array], schema: Schema) -> list[Array]:
    """Numeric columns with their means in the gaps, followed by the indicators of the schema's gaps."""
    assert schema.means is not None
    masks = {position: missing_in(column) for position, column in columns.items()}
    filled = [
        column if (mask := masks[j]) is None else np.where(mask, column.dtype.type(schema.means[j]), column)
        for j, column in columns.items()
    ]
    no_gaps = np.zeros(len(filled[0]) if filled else 0, bool)
    return filled + [no_gaps if (mask := masks[j]) is None else mask for j in schema.indicated]


def split_sparse(matrix: Any) -> tuple[Any, Any]:
    """The matrix with zeros for its NaNs, and a matrix with ones in their places."""
    values = sparse.csr_array(matrix, copy=True)
    values.sum_duplicates()
    indicators, is_missing = values.copy(), np.isnan(values.data)
    values.data[is_missing], indicators.data[:] = 0, is_missing
    indicators.eliminate_zeros()
    return values, indicators


def restore_rows(results: Array, kept: Array | None, always_widen: bool = False) -> Array:
    """Put the results of the rows that were kept back among all the rows, with NaN for the others."""
    if kept is None and not always_widen:
        return results
    kind = results.dtype.kind
    dtype = results.dtype if kind == "f" else np.dtype(np.float64 if kind in "iu" else object)
    if kept is None:
        return results.astype(dtype, copy=False)
    restored = np.full((len(kept), *results.shape[1:]), np.nan, dtype)
    restored[kept] = results
    return restored
