"""Find the first NaN or infinity in a design, once a pass has shown that there is one."""

import numpy as np

from fastgd.data.block import Array, Block, Csr
from fastgd.data.schema import Schema

CHUNK = 1 << 20  # values looked at together, which bounds the temporary masks

Cell = tuple[int, int, float]  # row, column, value


REMEDY = (
    "Pass missing='drop' to leave such rows out, or missing='indicate' to keep those whose gaps are in X "
    "and give the gaps coefficients of their own."
)


def not_finite_error(name: str, value: float, row: str, column: str = "") -> ValueError:
    where = f"{f' in column {column!r}' if column else ''}, first at {row}"
    if np.isnan(value):
        return ValueError(f"Input {name} contains a null (NaN or missing value){where}. {REMEDY}")
    return ValueError(f"Input {name} contains infinity{where}. Drop those rows or correct the values.")


def raise_if_not_finite(block: Block, schema: Schema) -> None:
    """Raise a ValueError that names the column and first row of a NaN or infinity in the block's design."""
    if block.sparse is not None:
        cell = _first_in_sparse(block.sparse)
    elif isinstance(block.dense, tuple):
        firsts = (_first_in_dense(column[:, None]) for column in block.dense)
        cell = min(((first[0], j, first[2]) for j, first in enumerate(firsts) if first), default=None)
    else:
        cell = None if block.dense is None else _first_in_dense(block.dense)
    if cell is not None:
        row, column, value = cell
        raise not_finite_error("X", value, block.place.row(row), schema.names()[column])


def _first_in_dense(matrix: Array) -> Cell | None:
    if matrix.dtype.kind != "f":
        return None
    step = max(1, CHUNK // matrix.shape[1])
    for start in range(0, len(matrix), step):
        finite = np.isfinite(matrix[start : start + step])
        if not finite.all():
            row, column = divmod(int(finite.argmin()), matrix.shape[1])
            return start + row, column, matrix[start + row, column]
    return None


def _first_in_sparse(matrix: Csr) -> Cell | None:
    first = _first_in_dense(matrix.data[: matrix.indptr[-1], None])
    if first is None:
        return None
    entry, _, value = first
    return int(np.searchsorted(matrix.indptr, entry, side="right")) - 1, int(matrix.indices[entry]), value
