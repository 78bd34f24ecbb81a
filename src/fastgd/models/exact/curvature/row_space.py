"""Fits with more dense columns than rows, as fits with no more.

The best coefficients under an L2 penalty, and the smallest without one, lie in the span of the rows. An
orthonormal basis of that span keeps their norm, so the same fit in that basis has an unknown for each row.
"""

from copy import replace
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from fastgd.data import Schema
from fastgd.data.block import Array
from fastgd.data.source import MemorySource
from fastgd.models.exact.curvature.costs import LARGEST_HESSIAN
from fastgd.models.problem.column_stats import stored_epsilon
from fastgd.models.problem.design import Design
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.settings import Settings, Solution
from fastgd.solvers.factorisation import EPSILON

MOST_PENALISED_ROWS = 200  # for more, models/dual.py is quicker
LEAST_UNPENALISED_COLUMNS = 64  # for fewer, their own Hessian is
LEAST_RCOND = 1e-6  # the rows' Gram matrix must leave ten digits


@dataclass(frozen=True)
class Basis:
    """Orthonormal rows, held as inv(factor) @ lines; and the coordinates in them of the data's rows."""

    coordinates: Array
    lines: Array
    factor: Array | None = None

    def expand(self, coef: Array) -> Array:
        if self.factor is not None:
            coef = lapack.dtrtrs(self.factor, coef.T, lower=True, trans=True)[0].T
        return coef @ self.lines

    def project(self, vector: Array) -> Array:
        coef = self.lines @ vector
        return self.expand(coef if self.factor is None else lapack.dtrtrs(self.factor, coef, lower=True)[0])


@dataclass(frozen=True)
class RowSpace:
    """The design in a basis of the data's rows less `origin`."""

    design: Design
    origin: Array
    basis: Basis
    is_penalised: bool

    def expand(self, solution: Solution) -> Solution:
        """From a fit in the basis to that of the columns."""
        coef = self.basis.expand(solution.raw[:, :-1])
        solution = replace(solution, raw=np.column_stack([coef, solution.raw[:, -1] - coef @ self.origin]))
        if self.is_penalised:
            return solution
        probe = np.random.default_rng(0).uniform(1, 2, len(self.origin))
        solution.collinear = np.flatnonzero(np.abs(probe - self.basis.project(probe)) > 1e-9)
        if len(solution.separated):
            solution.separated = np.flatnonzero(np.append(coef.any(axis=0), not coef.any()))
        return solution


def row_space(design: Design, settings: Settings) -> RowSpace | None:
    """None where the reduction does not apply or would not pay."""
    n_rows, n_columns = design.n_rows, design.layout.n_columns
    if settings.alpha:
        is_short = n_rows <= min(MOST_PENALISED_ROWS, n_columns // 4) and not settings.has_l1
    else:
        is_short = n_rows <= min(LARGEST_HESSIAN, n_columns) and n_columns >= LEAST_UNPENALISED_COLUMNS
    if not (is_short and n_rows > 2 and settings.precondition and design.in_memory):
        return None
    block, skipped = design.block, int(settings.fit_intercept)
    if block.codes is not None or block.dense is None or n_rows - skipped == n_columns:
        return None
    X = np.array(block.dense).T if isinstance(block.dense, tuple) else block.dense
    # An intercept absorbs any shift of the rows, and this one leaves the others independent.
    origin = X[0].astype(np.float64) if skipped else np.zeros(n_columns)
    with np.errstate(all="ignore"):
        rows = X[skipped:] - origin
        gram = rows @ rows.T
    if not (np.isfinite(gram).all() and gram.any()):
        return None
    factor, failed = lapack.dpotrf(gram, lower=True)
    if not failed and lapack.dpocon(factor, lapack.dlange("1", gram), uplo="L")[0] >= LEAST_RCOND:
        basis = Basis(factor, rows, factor)
    elif settings.alpha or not (basis := _stable_basis(rows, origin, stored_epsilon(block))).lines.size:
        return None
    schema = Schema(len(basis.lines))
    block = replace(block, dense=np.vstack([np.zeros((skipped, len(basis.lines))), basis.coordinates]))
    kernel = replace(design.kernel, layout=Layout.plain(schema, block, settings.fit_intercept))
    reduced = Design(MemorySource(schema, block), kernel, prepared=True)
    return RowSpace(reduced, origin, basis, bool(settings.alpha))


def _stable_basis(rows: Array, origin: Array, epsilon: float) -> Basis:
    """By pivoted QR, which keeps each column's own digits if the largest columns come first.

    A direction is left out if rounding in the stored columns could explain the rows' spread along it.
    """
    size = np.maximum(rows.max(axis=0), -rows.min(axis=0))
    order = np.argsort(-size, kind="stable")
    sorted_columns = rows.take(order, axis=1).T
    q, r, pivots = linalg.qr(sorted_columns, True, mode="economic", pivoting=True, check_finite=False)
    lines = q.T.take(np.argsort(order), axis=1)
    noise = (epsilon * (size + np.abs(origin)) + len(rows) * EPSILON * size) * (size > 0)
    is_real = np.abs(r.diagonal()) > 4 * np.sqrt(np.square(lines) @ np.square(noise))
    is_real = np.logical_and.accumulate(is_real)
    return Basis(r.T[np.argsort(pivots)][:, is_real], lines[is_real])
