"""Weighted least squares on the indicator columns of several factors.

The largest factor's block of the normal equations is diagonal, so it is eliminated exactly. What remains for
the levels of the other factors is the Schur complement S, which conjugate gradients solve. They start with a
diagonal preconditioner and multiply by S through the rows. If that converges slowly, the factors are poorly
connected, and S is then sparse enough to be formed and factored.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fastgd._native._fastgd import BUNDLE, GroupedRows, SparseFactor
from fastgd.data.block import Array

EXACT = 1e-16  # the tightest tolerance: on a squared error, as a share of the squared residuals
FORCING = 1e-6  # the tolerance of a Newton step, as a share of what it gains
# The error that is always accepted, as a share of a column's own squares. A factor magnifies rounding.
ROUNDING, ROUNDING_IN_FACTOR = 1e-27, 1e-20
SHIFT = 1e-11  # of each level's weight. S is singular, and the factor is of S plus this diagonal
PATIENCE = 30  # products through the rows, which cost about as much as forming and factoring S
MOST_ITERATIONS = 20_000
SAMPLED_GROUPS = 128


@dataclass
class Projection:
    """Columns as the sum of effects and residuals. Each array has a line, or a number, for each column.

    Attributes:
        of_groups, of_levels: The effects of the largest factor, and of the others.
        gram: The weighted Gram matrix of the residuals, where two columns share a bundle; elsewhere zero.
        explained: What the solve took from the squares; all that the effects explain, if it started at zero.
        error: By how much the squared residuals exceed their minimum, as the preconditioner estimates it.
        is_solved: Whether every column met the tolerance.
    """

    residuals: Array
    of_groups: Array
    of_levels: Array
    gram: Array
    explained: Array
    error: Array
    is_solved: bool = True


class SchurSolver:
    """For rows that are sorted into groups, the levels of the largest factor.

    Attributes:
        starts: Each group's first row, and the end of the last. No group is empty.
        codes: Rows x other factors, whose `n_levels` levels are numbered together.
    """

    def __init__(self, starts: Array, codes: Array, n_levels: int, n_threads: int) -> None:
        self.starts, self.codes, self.n_levels, self._n_threads = starts, codes, n_levels, n_threads
        self._factor: SparseFactor | None = None
        self._budget = 2 * len(codes) + 100_000  # of updates to entries, in the factorisation

    @property
    def method(self) -> str:
        if not self.n_levels:
            return "group means"
        return "conjugate gradients" if self._factor is None else "a sparse factor"

    def weigh(
        self, weights: Array | None, ridge: tuple[Array, Array] | None = None, jitter: float = 0.0
    ) -> None:
        """Set the rows' weights, which are positive. A factor for earlier ones stays as a preconditioner.

        For `solve`, the groups and the other levels get a `ridge`, of at least `jitter` times their weight.
        """
        self._weights = weights
        self._rows = GroupedRows(self.starts, self.codes, self.n_levels, weights, self._n_threads)
        of_groups, self._level_weights = self._rows.level_weights()
        self.total_weight, self._ridge = float(of_groups.sum()), None
        if ridge is not None:
            of_groups += np.maximum(ridge[0], jitter * of_groups)
            self._ridge = np.maximum(ridge[1], jitter * self._level_weights)
            self._level_weights += self._ridge
        self._inverse = 1 / of_groups
        self._matrix: sparse.csr_array | None = None

    def project(
        self,
        columns: Array,
        start: Array | None = None,
        tolerance: float = EXACT,
        *,
        ends_in_step: bool = False,
        out: Array | None = None,
    ) -> Projection:
        """Fit the effects to each line of `columns`. `start` is an earlier result's `of_levels`.

        With `ends_in_step`, the last line's effects are a Newton step, found however little it gains.
        A level that only separated rows hold in place shows in no other way. The residuals go
        to `out`, which may be the `columns`.
        """
        n_columns, n_groups = len(columns), len(self._inverse)
        found = Projection(
            np.empty_like(columns) if out is None else out,
            np.empty((n_columns, n_groups)),
            np.zeros((n_columns, self.n_levels)) if start is None else start.copy(),
            np.zeros((n_columns, n_columns)),
            np.empty(n_columns),
            np.zeros(n_columns),
        )
        means, sums = np.empty((n_groups, BUNDLE)), np.empty((self.n_levels, BUNDLE))
        for first in range(0, n_columns, BUNDLE):
            lines, width = slice(first, first + BUNDLE), min(BUNDLE, n_columns - first)
            effects = np.zeros((self.n_levels, BUNDLE))
            effects[:, :width] = found.of_levels[lines].T
            if self.n_levels:
                within, between = self._rows.demean(columns[lines], effects, self._inverse, sums=sums)[:2]
                sums[:, width:] = 0
                size = within + between + self._level_weights @ effects**2
                is_step = ends_in_step & (first + np.arange(BUNDLE) == n_columns - 1)
                state = _Iterates(effects, sums, within, size, tolerance, np.where(is_step, FORCING, 0))
                found.is_solved &= self._solve(state) or state.is_nearly_solved
                found.error[lines], between = state.error[:width], between + state.gain
            squares = self._rows.demean(
                columns[lines], effects, self._inverse, means=means, residuals=found.residuals[lines]
            )
            found.of_groups[lines], found.of_levels[lines] = means.T[:width], effects.T[:width]
            found.gram[lines, lines] = squares[2 : 2 + width, :width]
            found.explained[lines] = (between if self.n_levels else squares[1])[:width]
        return found

    def solve(self, of_groups: Array, of_levels: Array) -> tuple[Array, Array]:
        """The normal equations, for lines of right-hand sides that are given in two parts."""
        found = np.empty_like(of_groups), np.empty_like(of_levels)
        for first in range(0, len(of_groups), BUNDLE):
            lines, width = slice(first, first + BUNDLE), min(BUNDLE, len(of_groups) - first)
            pull, means = np.zeros((2, len(self._inverse), BUNDLE))
            effects, sums = np.zeros((2, self.n_levels, BUNDLE))
            pull[:, :width] = of_groups[lines].T
            self._rows.demean(None, effects, self._inverse, pull, sums)
            sums[:, :width] += of_levels[lines].T
            size = self._inverse @ pull**2 + (1 / self._level_weights) @ sums**2
            self._solve(_Iterates(effects, sums, np.full(BUNDLE, np.inf), size, 1.0, np.full(BUNDLE, EXACT)))
            self._rows.demean(None, effects, self._inverse, pull, means=means)
            found[0][lines], found[1][lines] = means.T[:width], effects.T[:width]
        return found

    def _solve(self, state: _Iterates) -> bool:
        if self._matrix is None:
            if state.run(self._multiply_by_rows, self._preconditioner, PATIENCE):
                return True
            if not self._is_sparse():
                return state.run(self._multiply_by_rows, self._preconditioner, MOST_ITERATIONS, hasty=False)
            self._matrix = self._complement()
            self._factorise()
        for _ in range(2):
            if state.run(self._matrix.__matmul__, self._preconditioner, 10 * PATIENCE):
                return True
            if self._factor is None or self._factor.is_complete:
                break
            self._budget *= 8
            self._factorise()
        return state.run(self._matrix.__matmul__, self._preconditioner, MOST_ITERATIONS, hasty=False)

    def _multiply_by_rows(self, table: Array) -> Array:
        sums = np.empty_like(table)
        self._rows.demean(None, table, self._inverse, sums=sums)
        return np.negative(sums, out=sums) if self._ridge is None else self._ridge[:, None] * table - sums

    @property
    def _preconditioner(self) -> SparseFactor | Array:
        return self._factor or np.repeat(1 / self._level_weights[:, None], BUNDLE, axis=1)

    def _is_sparse(self) -> bool:
        """Whether S, in which the levels of each group pair up, takes little work for each row."""
        room = 8 * len(self.codes) + 1_000_000
        if self.n_levels**2 <= room:
            return True
        # Groups are sampled by their rows, so that no large one is missed.
        rows = np.linspace(0, len(self.codes), SAMPLED_GROUPS, endpoint=False)
        groups, counts = np.unique(np.searchsorted(self.starts, rows, side="right") - 1, return_counts=True)
        parts = (self.codes[self.starts[group] : self.starts[group + 1]] for group in groups)
        pairs_per_row = np.average([len(np.unique(part)) ** 2 / len(part) for part in parts], weights=counts)
        return bool(pairs_per_row * len(self.codes) <= 8 * room)

    def _indicators(self, starts: Array) -> sparse.csr_array:
        """The weight that each level has in each stretch of rows."""
        width = self.codes.shape[1]
        values = np.ones(self.codes.size) if self._weights is None else np.repeat(self._weights, width)
        index = np.int32 if self.codes.size < 2**31 else np.int64
        arrays = values, self.codes.astype(index).ravel(), (starts * width).astype(index)
        return sparse.csr_array(arrays, shape=(len(starts) - 1, self.n_levels))

    def _complement(self) -> sparse.csr_array:
        links = self._indicators(self.starts)
        links.sum_duplicates()
        links.data *= np.repeat(np.sqrt(self._inverse), np.diff(links.indptr))
        rows = self._indicators(np.arange(len(self.codes) + 1))
        np.sqrt(rows.data, out=rows.data)
        matrix = rows.T.tocsr() @ rows - links.T.tocsr() @ links
        return matrix if self._ridge is None else matrix + sparse.diags_array(self._ridge, format="csr")

    def _factorise(self) -> None:
        assert self._matrix is not None
        shift, most_fill = SHIFT * self._level_weights, 2 * len(self.codes) + 100_000
        diagonal = self._matrix.diagonal() + shift
        self._factor = SparseFactor(self._matrix, diagonal, shift / 2, self._budget, most_fill)


class _Iterates:
    """Conjugate gradients on a bundle of columns, which can go on under another preconditioner.

    Attributes:
        solution, residual: Tables by level, updated in place.
        gain: For each column, how far its sum of `squares` has fallen.

    A column is solved once its error is within `tolerance` of the squares that are left, and within its
    `forcing`, unless that is zero, of the gain.
    """

    def __init__(
        self, solution: Array, residual: Array, squares: Array, size: Array, tolerance: float, forcing: Array
    ) -> None:
        self.solution, self.residual, self._squares = solution, residual, squares
        self._size, self._tolerance, self._forcing = size, tolerance, forcing
        self.error, self.gain = np.full(BUNDLE, np.inf), np.zeros(BUNDLE)

    @property
    def is_nearly_solved(self) -> bool:
        """Whether what rounding left is too little to matter, as when the weights span many magnitudes."""
        return bool((self.error <= 1e3 * EXACT * self._size).all())

    def run(
        self,
        multiply: Callable[[Array], Array],
        preconditioner: SparseFactor | Array,
        most: int,
        hasty: bool = True,
    ) -> bool:
        """Whether it converged. If `hasty`, it gives up once its rate would need over `most` iterations."""
        direction, excesses = np.zeros_like(self.solution), []
        is_factor = isinstance(preconditioner, SparseFactor)
        floor = (ROUNDING_IN_FACTOR if is_factor else ROUNDING) * self._size + np.finfo(float).tiny
        for iteration in range(most + 1):
            if isinstance(preconditioner, SparseFactor):
                scaled = preconditioner.solve(self.residual)
            else:
                scaled = self.residual * preconditioner
            earlier, self.error = self.error, _dots(self.residual, scaled)
            allowed = self._tolerance * np.maximum(self._squares - self.gain, 0)
            allowed = np.where(self._forcing > 0, np.minimum(allowed, self._forcing * self.gain), allowed)
            excess = self.error / (allowed + floor)
            if not (is_open := excess > 1).any():
                return True
            excesses.append(math.log(excess.max()))
            if hasty and iteration >= 4:
                gain = (excesses[-4] - excesses[-1]) / 3
                if excesses[-1] > gain * (most - iteration):
                    break
            direction *= _ratios(self.error, earlier, is_open)
            direction += scaled
            image = multiply(direction)
            length = _ratios(self.error, _dots(direction, image), is_open)
            if not length.any():
                break
            self.solution += length * direction
            self.residual -= length * image
            self.gain += length * self.error
        return False


def _dots(first: Array, second: Array) -> Array:
    dots: Array = np.einsum("ij,ij->j", first, second)
    return dots


def _ratios(above: Array, below: Array, wanted: Array) -> Array:
    return np.divide(above, below, out=np.zeros(BUNDLE), where=wanted & (below > 0))
