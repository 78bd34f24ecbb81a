"""The information matrix at the fitted coefficients, and a square root of its inverse."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastgd.data.block import Array, Csr
from fastgd.models.inference.algebra import eigenpairs, product
from fastgd.models.inference.estimate import Estimate
from fastgd.models.inference.gram import Gram
from fastgd.models.problem.collinearity import NullSpace, find_null_space, uncertainty
from fastgd.models.problem.column_stats import ColumnStats
from fastgd.models.problem.families import GAUSSIAN
from fastgd.solvers.factorisation import EPSILON, Cholesky, whiten
from fastgd.solvers.lapack import pivoted_cholesky, triangular_inverse

WEAK = 1e-7  # an eigenvalue of a matrix with a unit diagonal, below which rounding spoils its ninth digit

type Multiply = Callable[[Array], Array]


class CollinearWithLevels(Exception):
    """The other columns nearly, but not exactly, depend on the levels or on each other."""


@dataclass(frozen=True)
class Middle:
    """A symmetric matrix M, as much of it as H⁻¹ M H⁻¹ needs, where H⁻¹ has the root R.

    Attributes:
        core: R' M R.
        applied: M R, or None if there are no levels.
        diagonal: M's, for the levels.
        scores: Pairs (f, S) such that the levels' block is the sum of f S'S. Empty if it is diagonal.
    """

    core: Array
    applied: Array | None
    diagonal: Array
    scores: tuple[tuple[float, Csr], ...] = ()

    def __add__(self, other: Middle) -> Middle:
        applied = None if self.applied is None else self.applied + other.applied
        return Middle(
            self.core + other.core, applied, self.diagonal + other.diagonal, self.scores + other.scores
        )

    def __mul__(self, factor: float) -> Middle:
        applied = None if self.applied is None else factor * self.applied
        scores = tuple((factor * own, matrix) for own, matrix in self.scores)
        return Middle(factor * self.core, applied, factor * self.diagonal, scores)


class Information:
    """The Hessian H of the summed, penalised loss over the unknowns, factored.

    H⁻¹ is R R' plus a diagonal for the levels, wherever the data determine the coefficients.

    Attributes:
        root: R, whose columns have R' H R = I.
        level_variances: That diagonal.
        diagonal: H's.
        weak: The columns of R on which a Gram matrix is mostly rounding error, and so must be measured again.
        null_space: Of the design's columns.
        flat: Other directions without curvature, as rows; separation leads along them.
        of_data: The Hessian of the loss alone, or None if there is no penalty.
        rank: The number of free coefficients; under a penalty, the trace of H⁻¹ times `of_data`.
    """

    def __init__(self, stats: ColumnStats, estimate: Estimate, gram: Gram, weight: float, l2: Array) -> None:
        """`gram` is the summed loss's Hessian, and `l2` each coordinate's penalty on that scale."""
        self._design, self._estimate, self._l2 = stats.design, estimate, l2
        self.partition, self._is_penalised = estimate.partition, bool(l2.any())
        self.null_space = NullSpace(np.empty(0, np.intp), np.empty((len(l2), 0)))
        self.rank: float = self.partition.size
        self.weak = np.empty(0, np.intp)
        self.flat: Array = np.empty((0, self.partition.size))
        self.level_variances = np.empty(0)
        if self.partition.n_levels:
            self._eliminate_levels(stats, gram)
        else:
            self._factor_whole(stats, gram.core, weight)
        self.of_data = None
        if self._is_penalised:
            self.of_data = self.project(gram, partial(self._multiply, penalised=False))
            self.rank = float(self.of_data.core.trace() + self.of_data.diagonal @ self.level_variances)

    def solve(self, columns: Array) -> Array:
        solution, levels = product(self.root, product(self.root.T, columns)), self.partition.levels
        if self.partition.n_levels:
            solution[levels] += (columns[levels].T * self.level_variances).T
        return solution

    def project(self, gram: Gram, multiply: Multiply) -> Middle:
        """Given both a Gram matrix and a way to multiply rows by it through the data."""
        applied = gram.times(self.partition, self.root)
        core = product(self.root.T, applied, is_symmetric=True)
        if len(self.weak):
            measured = multiply(self.root[:, self.weak].T) @ self.root
            core[self.weak], core[:, self.weak] = measured, measured.T
        return Middle(core, applied if self.partition.n_levels else None, gram.diagonal)

    def root_without_levels(self) -> tuple[Array, Array]:
        """The core's independent unknowns, and a root for the model that has only those."""
        matrix = self._core[np.ix_(self._used, self._used)]
        return self.partition.core[self._used], Cholesky(matrix).inverse_root() if matrix.size else matrix

    def _eliminate_levels(self, stats: ColumnStats, gram: Gram) -> None:
        core, levels = self.partition.core, self.partition.levels
        self._core = gram.core + np.diag(self._l2[core])
        self.diagonal = np.empty(self.partition.size)
        self.diagonal[core], self.diagonal[levels] = self._core.diagonal(), gram.diagonal + self._l2[levels]
        self.level_variances = 1 / np.where(self.diagonal[levels] > 0, self.diagonal[levels], np.inf)
        # Scaled by the core's own diagonal, so that a pivot is the share of its column that is left.
        unit = np.where(self.diagonal[core] > 0, self.diagonal[core], np.inf) ** -0.5
        border = gram.border * unit
        means = border * -self.level_variances[:, None]
        schur = product(border.T, means, is_symmetric=True)
        schur += self._core * unit * unit[:, None]
        factor, order = pivoted_cholesky(schur, WEAK / 100)
        rank = factor.shape[1] if schur.diagonal().max(initial=0) > WEAK / 100 else 0
        is_live = unit[order] > 0
        factor, order = factor[is_live], order[is_live]
        lines = np.eye(len(order))  # the root's, and then a direction for each column left over
        lines[:rank, :rank] = triangular_inverse(factor[:rank, :rank]).T
        lines[:rank, rank:] = -product(lines[:rank, :rank], factor[rank:, :rank].T)
        whole = np.zeros((self.partition.size, len(order)))
        whole[core[order]], whole[levels] = lines * unit[order, None], product(means.take(order, 1), lines)
        self.root: Array = np.ascontiguousarray(whole[:, :rank])
        self._used = order[:rank]
        if rank < len(order) and (self._is_penalised or not _moves_no_row(stats, whole[:, rank:])):
            raise CollinearWithLevels
        self.null_space = NullSpace(np.flatnonzero(self.diagonal == 0), whole[:, rank:])
        self.rank -= len(self.null_space.zero_columns) + len(order) - rank

    def _factor_whole(self, stats: ColumnStats, matrix: Array, weight: float) -> None:
        unknowns, layout = self._estimate.unknowns, stats.design.layout
        n_outputs = len(unknowns.outputs)
        if self._is_penalised:
            penalty = np.zeros((len(unknowns.pairs), len(self._l2), len(self._l2)))
            matrix = matrix + unknowns.assemble(penalty, 1.0, self._l2)
        self.diagonal = matrix.diagonal().copy()
        if not len(matrix):
            self.root = matrix
            return

        factor = _sound_factor(matrix, self.diagonal > 0)
        if factor and min(self.diagonal.tolist()) > 0:
            self.root = factor.inverse_root()
            return
        if not self._is_penalised:
            gram = matrix / weight if stats.design.family.is_quadratic else None
            self.null_space = find_null_space(stats.design, weight, stats.epsilon, gram)
            redundant = np.zeros(layout.n_coordinates, bool)
            redundant[self.null_space.zero_columns] = redundant[self.null_space.pivots] = True
            redundant = np.tile(redundant, n_outputs)
            matrix[redundant] = matrix[:, redundant] = 0
            self.rank -= int(redundant.sum())
            factor = _sound_factor(matrix, ~redundant)
        if factor:
            self.root = factor.inverse_root()[:, matrix.diagonal() > 0]
            return
        noise = np.tile(uncertainty(layout, stats.max_abs, EPSILON), n_outputs)
        self.root, flat = whiten(matrix, self._multiply, noise)
        self.flat = flat.T
        self.weak = np.flatnonzero(self.diagonal @ self.root**2 > 1 / WEAK)
        values, vectors = eigenpairs(self.project(Gram.dense(matrix), self._multiply).core)
        self.root = product(self.root, product(vectors / np.sqrt(np.abs(values)), vectors.T))

    def _multiply(self, rows: Array, penalised: bool = True) -> Array:
        unknowns = self._estimate.unknowns
        directions = np.ascontiguousarray(unknowns.extend(rows))
        products = self._design.reduce_blocks(partial(self._estimate.multiply, directions))
        if penalised:
            products += directions * np.tile(self._l2, unknowns.shape[0])
        return unknowns.restrict(products)


def _moves_no_row(stats: ColumnStats, directions: Array) -> bool:
    """Whether each column's effect on the predictors is within what rounding its terms could cause."""
    design, rows = stats.design.with_family(GAUSSIAN), np.ascontiguousarray(directions.T)
    squares = np.einsum("ij,ij->i", design.multiply(np.zeros(design.shape), rows), rows)
    moments = design.measure()
    noise = np.maximum(4 * uncertainty(design.layout, stats.max_abs, stats.epsilon), 1e-10)
    return bool((squares <= rows**2 @ (moments.sum_of_squares * noise**2)).all())


def _sound_factor(matrix: Array, needed: Array) -> Cholesky | None:
    """A Cholesky factor, if it is accurate and covers the `needed` unknowns."""
    if matrix.diagonal()[needed].min(initial=1) > 0 and (factor := Cholesky(matrix)).rcond > WEAK / 10:
        return factor
    return None
