"""Find the first NaN or infinity in a design, once a pass has shown that there is one."""

import numpy as np

from fastgd.data.block import Array, Block, Csr
from fastgd.data.schema import Schema

CHUNK = 1 << 20  # values looked at together, which bounds the temporary masks

Cell = tuple[int, int, float]  # row, column, value


def describe(value: float) -> str:
    return "NaN (a null or missing value)" if np.isnan(value) else "infinity"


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
        raise ValueError(
            f"Input X contains {describe(value)} in column {schema.names()[column]!r}, first at "
            f"{block.place.row(row)}. Drop those rows or fill the values in."
        )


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
