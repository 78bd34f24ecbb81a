"""Products and eigenvalues, by routines that Ctrl-C can interrupt."""

import numpy as np

from fastgd.data.block import Array
from fastgd.solvers.lapack import cholesky, interruptible


def product(left: Array, right: Array | float) -> Array:
    """A number stands for a multiple of the identity."""
    if not isinstance(right, np.ndarray):
        return left * right
    return interruptible(left.size * right.shape[-1], np.matmul, left, right)


def eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """The values in rising order, and the vectors as columns."""
    return interruptible(10 * len(matrix) ** 3, np.linalg.eigh, matrix)


def eigenpairs_below(matrix: Array, bound: float) -> tuple[Array, Array]:
    """Those whose values are at most `bound`. Finding that there are none costs only a Cholesky factor."""
    if not matrix.size or cholesky(np.asfortranarray(matrix - bound * np.eye(len(matrix)))) is not None:
        return np.empty(0), np.empty((len(matrix), 0))
    values, vectors = eigenpairs(matrix)
    return values[values <= bound], vectors[:, values <= bound]
