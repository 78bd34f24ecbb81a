"""Fits with more columns than rows, as fits with no more.

The best coefficients under an L2 penalty, and the smallest without one, lie in the span of the rows. An
orthonormal basis of that span keeps their norm, so the same fit in that basis has an unknown for each row.
"""

from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from fastgd.data import Block, Schema
from fastgd.data.block import Array
from fastgd.data.source import MemorySource
from fastgd.models.exact.curvature.costs import LARGEST_HESSIAN, NEGLIGIBLE, Costs
from fastgd.models.exact.curvature.rows import RowMatrix
from fastgd.models.problem.column_stats import entries_per_row, stored_epsilon
from fastgd.models.problem.design import Design
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.settings import Settings, Solution
from fastgd.solvers.factorisation import EPSILON
from fastgd.solvers.lapack import cholesky, pivoted_qr

FEWEST_COLUMNS = 64  # for fewer, their own Hessian is quicker
CHEAP = 100  # passes
MOST_CELLS = 1 << 27  # of sparse rows made dense
JITTER = 1e-14  # of the rows' squared lengths, and above the rounding error of their products
MOST_ERROR = 1e-9


class Basis(Protocol):
    @property
    def rows(self) -> Array:
        """The rows' coordinates in the basis."""

    def expand(self, coef: Array) -> Array: ...

    def project(self, vectors: Array) -> Array: ...

    def error(self, coef: Array) -> float:
        """The share of the objective that `expand` may add to it."""


@dataclass(frozen=True)
class _CholeskyBasis:
    """inv(L) Z, where L L' = Z Z' + diag(jitter).

    The jitter acts as an extra column for each row, so the optimum in this basis is below the true one, and
    by no more than the share of the penalty that those columns bear.
    """

    matrix: RowMatrix
    rows: Array
    jitter: Array

    def expand(self, coef: Array) -> Array:
        return self.matrix.combine(self._amounts(coef))

    def project(self, vectors: Array) -> Array:
        return lapack.dtrtrs(self.rows, self.matrix.times(vectors).T, lower=True)[0].T

    def error(self, coef: Array) -> float:
        return float((self._amounts(coef) ** 2 @ self.jitter).sum() / (np.vdot(coef, coef) or 1))

    def _amounts(self, coef: Array) -> Array:
        return lapack.dtrtrs(self.rows, coef.T, lower=True, trans=True)[0].T


@dataclass(frozen=True)
class _QRBasis:
    rows: Array
    lines: Array

    def expand(self, coef: Array) -> Array:
        return coef @ self.lines

    def project(self, vectors: Array) -> Array:
        return vectors @ self.lines.T

    def error(self, coef: Array) -> float:
        return 0.0


class RowSpace:
    """Attributes:
    price: Of the quicker basis, in passes.
    is_cheap: Whether it is not worth trying the columns as they are.
    """

    def __init__(self, design: Design, settings: Settings) -> None:
        self._design, self._settings = design, settings
        costs, layout = Costs(design, entries_per_row(design.block)), design.layout
        self.price = costs.row_space() / (costs.one_pass + NEGLIGIBLE / 20)
        if settings.alpha:
            self.is_cheap = self.price < CHEAP and 2 * design.n_rows <= layout.n_columns
        else:
            self.is_cheap = self.price < CHEAP or layout.is_all_dense

    @classmethod
    def of(cls, design: Design, settings: Settings) -> RowSpace | None:
        """None where the reduction does not apply."""
        layout = design.layout
        is_short = 2 < design.n_rows < min(layout.n_coordinates, LARGEST_HESSIAN)
        applies = is_short and layout.n_columns >= FEWEST_COLUMNS and design.in_memory
        applies &= layout.chosen is None
        return cls(design, settings) if applies and settings.precondition else None

    def bases(self) -> Iterator[Basis]:
        """The quick one, and then the stable one."""
        if self._matrix is not None:
            yield from filter(None, [self._cholesky_basis])
            yield from filter(None, [self._qr_basis])

    def design_in(self, basis: Basis) -> Design:
        design, block = self._design, self._design.block
        has_intercept, width = design.layout.has_intercept, basis.rows.shape[1]
        y, weight, offset = (
            None if values is None else block.counted(values)
            for values in (block.y, block.weight, block.offset)
        )
        dense = np.vstack([np.zeros((int(has_intercept), width)), basis.rows])
        block, schema = Block(design.n_rows, dense, y=y, weight=weight, offset=offset), Schema(width)
        kernel = design.kernel._replace(layout=Layout.plain(schema, block, has_intercept))
        return Design(MemorySource(schema, block), kernel, prepared=True)

    def project(self, basis: Basis, raw: Array) -> Array:
        assert self._matrix is not None
        vectors, at_first_row = self._matrix.from_raw(raw)
        return np.column_stack([basis.project(vectors), at_first_row])

    def expand(self, basis: Basis, solution: Solution) -> Solution | None:
        """From a fit in the basis to that of the columns; None if the basis has proved too rough."""
        matrix, coef = self._matrix, solution.raw[:, :-1]
        assert matrix is not None
        if not (error := basis.error(coef)) <= min(MOST_ERROR, (self._settings.tol or 1) / 10):
            return None
        raw = matrix.to_raw(basis.expand(coef), solution.raw[:, -1])
        solution, n_columns = replace(solution, raw=raw, gap=solution.gap + error), raw.shape[1] - 1
        if self._settings.alpha:
            return replace(solution, separated=np.full(len(solution.separated), n_columns))
        probe = np.random.default_rng(0).uniform(1, 2, (1, n_columns))
        solution.collinear = np.flatnonzero(np.abs(probe - basis.expand(basis.project(probe))) > 1e-8)
        if len(solution.separated):
            solution.separated = np.flatnonzero(np.append(raw[:, :-1].any(axis=0), not coef.any()))
        return solution

    @cached_property
    def _matrix(self) -> RowMatrix | None:
        """In units that make the penalty the same for every column, if there are such."""
        design, settings = self._design, self._settings
        if not settings.varies_by_column:
            return RowMatrix(design, None)
        l2 = np.delete(Penalty.of(settings, design).l2, design.layout.intercept)
        return RowMatrix(design, np.sqrt(settings.alpha / l2)) if l2.all() else None

    @cached_property
    def _cholesky_basis(self) -> Basis | None:
        assert self._matrix is not None
        with np.errstate(all="ignore"):
            gram, sizes = self._matrix.gram()
        if not (np.isfinite(gram).all() and gram.any()):
            return None
        jitter = JITTER * np.maximum(sizes, sizes.mean()) * bool(self._settings.alpha)
        gram.flat[:: len(gram) + 1] += jitter
        if (factor := cholesky(gram.T)) is None:
            return None
        # Without a penalty nothing shows the error afterwards, so the factor must leave ten digits.
        if not self._settings.alpha and lapack.dpocon(factor, sizes.sum(), uplo="L")[0] < 1e-9:
            return None
        return _CholeskyBasis(self._matrix, np.tril(factor), jitter)

    @cached_property
    def _qr_basis(self) -> Basis | None:
        """Pivoted QR keeps each column's own digits, if the largest columns come first.

        A direction is left out if rounding in the columns could explain the rows' spread along it.
        """
        design = self._design
        assert self._matrix is not None
        if not design.layout.is_all_dense and design.n_rows * design.shape[1] > MOST_CELLS:
            return None
        rows, origin = self._matrix.toarray(), self._matrix.origin
        size = np.maximum(rows.max(axis=0), -rows.min(axis=0))
        if not 0 < size.max() < 1e150:
            return None
        order = np.argsort(-size, kind="stable")
        q, r, pivots = pivoted_qr(rows.take(order, axis=1).T)
        lines = q.T.take(np.argsort(order), axis=1)
        epsilon = 0.0 if self._settings.alpha else stored_epsilon(design.block)
        noise = (epsilon * (size + np.abs(origin)) + len(rows) * EPSILON * size) * (size > 0)
        is_real = np.abs(r.diagonal()) > 4 * np.sqrt(np.square(lines) @ np.square(noise))
        is_real = np.logical_and.accumulate(is_real)
        return _QRBasis(r.T[np.argsort(pivots)][:, is_real], lines[is_real]) if is_real.any() else None
