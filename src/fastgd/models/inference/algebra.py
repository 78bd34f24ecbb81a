"""Sums over blocks; and products and eigenvalues, by routines that Ctrl-C can interrupt."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Self

import numpy as np
from scipy import sparse

from fastgd.data.block import Array, Csr
from fastgd.solvers.lapack import QUICK, cholesky, interruptible

# BLAS's own threads would change the last bits, so large products are cut into slabs of a fixed width.
THREADS = ContextVar("threads for products", default=1)
SLAB = 192
SPARSE = 12  # what a multiply-add costs in a sparse product, in those of a dense one


class Additive:
    """A dataclass of sums over rows, which add field by field."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*(value + getattr(other, name) for name, value in vars(self).items()))


def product(left: Array | Csr, right: Array, *, is_symmetric: bool = False) -> Array:
    """It takes half the work if the result `is_symmetric`, or if `right` is upper triangular."""
    if right.ndim == 1 or left.size * right.shape[1] < QUICK / 10:
        return left @ right
    if isinstance(left, np.ndarray) and SPARSE * np.count_nonzero(left) < left.size:
        left = sparse.csr_array(left)
    result = np.empty((left.shape[0], right.shape[1]))

    def fill(start: int) -> None:
        columns, rows = slice(start, start + SLAB), slice(start * is_symmetric, None)
        slab = right[:, columns]
        if isinstance(left, np.ndarray):
            end = len(slab) - slab.any(axis=1)[::-1].argmax()
            np.matmul(left[rows, :end], slab[:end], out=result[rows, columns])
        else:
            result[rows, columns] = (left @ slab)[rows]
        if is_symmetric:
            result[columns, columns.stop :] = result[columns.stop :, columns].T

    pool = ThreadPoolExecutor(THREADS.get(), "fastgd-products")
    try:
        list(pool.map(fill, range(0, right.shape[1], SLAB)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return result


def eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """The values in rising order, and the vectors as columns."""
    return interruptible(10 * len(matrix) ** 3, np.linalg.eigh, matrix)


def eigenpairs_below(matrix: Array, bound: float) -> tuple[Array, Array]:
    """Those whose values are at most `bound`. Finding that there are none costs only a Cholesky factor."""
    if not matrix.size or cholesky(np.asfortranarray(matrix - bound * np.eye(len(matrix)))) is not None:
        return np.empty(0), np.empty((len(matrix), 0))
    values, vectors = eigenpairs(matrix)
    return values[values <= bound], vectors[:, values <= bound]
