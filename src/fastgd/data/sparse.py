"""Bring sparse matrices to CSR, checking first what SciPy's compiled routines and ours take on trust."""

from typing import Any

import numpy as np
from scipy import sparse

from fastgd.data.arrays import as_numbers, check_two_dimensional
from fastgd.data.block import Array, Csr


def read_sparse(X: Any) -> Csr:
    """X itself if the native passes can read it, and otherwise a CSR matrix that shares what it can."""
    check_two_dimensional(X.shape)
    _check_structure(X)
    if X.format != "csr":
        X = X.tocsr()
        _check_structure(X)
    if X.dtype == bool:  # True stored twice is True, where the passes would add up to 2
        X = X.copy()
        X.sum_duplicates()
    data = as_numbers(X.data, "X")
    if data.dtype.kind != "f":
        data = data.astype(np.promote_types(data.dtype, np.float32))
    index_type = np.int32 if X.indices.dtype == X.indptr.dtype == np.int32 else np.int64
    data = np.require(data, requirements=["C", "A"])
    indices, indptr = (np.require(array, index_type, ["C", "A"]) for array in (X.indices, X.indptr))
    matrix: Csr = X
    if data is not X.data or indices is not X.indices or indptr is not X.indptr:
        matrix = sparse.csr_array((data, indices, indptr), shape=X.shape)
    return matrix


def _check_structure(X: Any) -> None:
    n_rows, n_columns = X.shape
    match X.format:
        case "csr":
            _check_compressed(X, n_rows, n_columns, data_ndim=1)
        case "csc":
            _check_compressed(X, n_columns, n_rows, data_ndim=1)
        case "bsr":
            _require(X.data.ndim == 3 and all(X.data.shape[1:]), "its blocks are not 2-D")
            height, width = X.data.shape[1:]
            _require(n_rows % height == n_columns % width == 0, "its blocks do not tile its shape")
            _check_compressed(X, n_rows // height, n_columns // width, data_ndim=3)
        case "coo":
            _require(X.row.shape == X.col.shape == X.data.shape, "its indices and data differ in length")
            _check_indices(X.row, n_rows)
            _check_indices(X.col, n_columns)
        case "dia":
            _require(X.data.ndim == 2 and X.offsets.shape == X.data.shape[:1], "offsets do not match data")
            _require(len(np.unique(X.offsets)) == len(X.offsets), "an offset is repeated")
        case "lil":
            _require(len(X.rows) == len(X.data) == n_rows, "it does not have a list for each row")
            _require(list(map(len, X.rows)) == list(map(len, X.data)), "its rows and data differ in length")


def _check_compressed(X: Any, n_major: int, n_minor: int, data_ndim: int) -> None:
    indptr = X.indptr
    _require(indptr.dtype.kind in "iu" and indptr.shape == (n_major + 1,), "indptr does not match its shape")
    _require(indptr[0] == 0 and (indptr[:-1] <= indptr[1:]).all(), "indptr must start at 0 and never fall")
    _require(X.data.ndim == data_ndim and X.indices.shape == X.data.shape[:1], "indices do not match data")
    _require(indptr[-1] <= len(X.indices), "indptr points beyond the data")
    _check_indices(X.indices[: indptr[-1]], n_minor)


def _check_indices(indices: Array, limit: int) -> None:
    _require(indices.dtype.kind in "iu" and indices.ndim == 1, "its indices are not a vector of integers")
    if indices.size:
        # Read as unsigned, negative indices are the largest, so one pass checks both ends.
        largest = int(indices.view(indices.dtype.str.replace("i", "u")).max())
        in_range = largest < limit and largest <= np.iinfo(indices.dtype).max
        _require(in_range, f"an index is out of the range 0 to {limit - 1}")


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(f"X is not a valid sparse matrix: {fault}.")
