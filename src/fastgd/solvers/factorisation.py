"""Inverses of positive semi-definite matrices: quick when well conditioned, and stable when not."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from fastgd._native._fastgd import equilibrate
from fastgd.solvers.lapack import cholesky, interruptible, pivoted_cholesky, triangular_inverse
from fastgd.solvers.objective import Vector

EPSILON = float(np.finfo(np.float64).eps)
# Rounding in a Gram matrix spoils eigenvalues below this share of the largest by a part in 10⁴ or more.
TRUSTED = 1e-11


class Cholesky:
    """The Cholesky factor of a matrix scaled to a unit diagonal.

    Coordinates whose diagonal is zero are left alone, as if the matrix were the identity there.

    Attributes:
        rcond: The reciprocal of the scaled matrix's condition number; 0 if it is not positive definite.
    """

    def __init__(self, matrix: Vector, *, jitter: float = 0.0) -> None:
        self._unit, scaled = equilibrate(matrix)
        if jitter:
            scaled.flat[:: len(scaled) + 1] += jitter
        norm = lapack.dlange("1", scaled.T)
        factor = cholesky(scaled.T)
        self._factor = scaled.T if factor is None else factor
        self.rcond = 0.0 if factor is None else float(lapack.dpocon(factor, norm, uplo="L")[0])

    def solve(self, vector: Vector) -> Vector:
        # dpotrs takes three times as long over a single vector.
        half = blas.dtrsv(self._factor, self._unit * vector, lower=True, overwrite_x=True)
        return self._unit * blas.dtrsv(self._factor, half, lower=True, trans=True, overwrite_x=True)

    def inverse_root(self) -> Vector:
        """Columns R with R' matrix R = I."""
        return self._unit[:, None] * triangular_inverse(self._factor).T


def damped_cholesky(matrix: Vector, jitter: float) -> Cholesky:
    """Factor with the least jitter, from that given, that succeeds. The result suits a preconditioner."""
    while (factor := Cholesky(matrix, jitter=jitter)).rcond == 0 and jitter < 1:
        jitter *= 100
    return factor


class Whitening(NamedTuple):
    """Columns `basis`, with basis' H basis = I, and columns `null`, on which H vanishes.

    Coordinates whose diagonal is zero appear in neither.
    """

    basis: Vector
    null: Vector

    def solve(self, vector: Vector) -> Vector:
        return self.basis @ (vector @ self.basis)


def whiten(
    matrix: Vector, multiply: Callable[[Vector], Vector], uncertainty: Vector | float = EPSILON
) -> Whitening:
    """Factor H = Z'Z as accurately as a QR factorisation of Z would, without holding Z.

    Forming H squares Z's condition number, so its small eigenvalues are mostly rounding error. But
    `multiply`, which maps each row v to Z'(Zv), errs only in proportion to the small vector Zv. So the weak
    directions are measured again through it, the strongest of them accepted, and so on down.

    A direction is null if Zv is no larger than the columns' own relative `uncertainty` could make it.
    """
    live = np.flatnonzero(matrix.diagonal() > 0)
    unit, scaled = equilibrate(matrix)
    factor, order = pivoted_cholesky(scaled[np.ix_(live, live)], 100 * TRUSTED)
    rank = factor.shape[1]
    strong, rest = live[order[:rank]], live[order[rank:]]
    basis = np.zeros((len(matrix), rank))
    weak: Vector = np.zeros((len(matrix), len(rest)))
    basis[strong] = triangular_inverse(factor[:rank]).T
    weak[rest, np.arange(len(rest))] = 1
    weak -= _product(basis, factor[rank:].T)
    weak = interruptible(weak.size * len(rest), np.linalg.qr, weak)[0] * unit[:, None]
    weak[matrix.diagonal() <= 0] = 0
    basis *= unit[:, None]
    noise = 4 * uncertainty / unit

    for _ in range(5):
        if not weak.shape[1]:
            break
        images = multiply(weak.T).T
        overlap, gram = _product(basis.T, images), _product(weak.T, images)
        remainder = (gram + gram.T) / 2 - _product(overlap.T, overlap)
        values, rotation = interruptible(10 * len(gram) ** 3, np.linalg.eigh, remainder)
        weak = _product(weak - _product(basis, overlap), rotation)
        floor = (noise @ np.abs(weak)) ** 2
        blur = 1e3 * EPSILON * np.sqrt(np.abs(gram.diagonal()).max())
        accepted = values > np.maximum(floor, blur)
        basis = np.hstack([basis, weak[:, accepted] / np.sqrt(values[accepted])])
        weak = weak[:, ~accepted]
        if not accepted.any() and (blur < 1e4 * floor).all():
            break
    return Whitening(basis, weak)


def _product(left: Vector, right: Vector) -> Vector:
    return interruptible(left.size * right.shape[1], np.matmul, left, right)
