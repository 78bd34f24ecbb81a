"""Columns that all but cancel, as a start and an end time do, and what is left of them.

The slope along such a *weak* direction is as small as its spread, so a method that has no accurate Hessian
finishes without noticing it, however much it explains.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import linalg

from fastgd.data.block import Array
from fastgd.models.exact.curvature.costs import NEGLIGIBLE, Costs
from fastgd.models.exact.curvature.row_gram import columns_of
from fastgd.models.problem.collinearity import uncertainty
from fastgd.models.problem.column_stats import ColumnStats, with_weight
from fastgd.models.problem.design import Design
from fastgd.models.problem.passes import Request
from fastgd.models.problem.penalty import Penalty
from fastgd.solvers.factorisation import EPSILON, damped_cholesky

WEAK = 1e-3  # a direction's spread over that of its columns
GLANCE, MEASURE = 64, 8192  # rows
FREE_CELLS = 50_000  # are read in less time than a sample is drawn
MOST_TWINS = 256
COMMON = 1e-3  # the share of rows that a sparse twin must be in


@dataclass(frozen=True)
class Twins:
    """The coordinates of some weak directions, the intercept among them.

    Attributes:
        root: R, where R'R is their mean Gram matrix. It has twice the digits of that matrix.
        l2, noise: For each coordinate, its L2 weight, and its rounding error over its spread.
        limit: The spread of a weak direction, over that of its columns.
    """

    coordinates: Array
    root: Array
    l2: Array
    noise: Array
    limit: float
    _weak: dict[bytes, tuple[Array, Array]] = field(default_factory=dict)

    def curvature(self, diagonal: Array) -> Array:
        """Of the loss, for each output, from the diagonal of its mean's Hessian."""
        return diagonal[:, self.coordinates].sum(axis=1) / np.vdot(self.root, self.root) + 1e-150

    def solve(self, vector: Array, curvature: Array, free: Array | None = None) -> Array:
        """The inverse Hessian along the weak directions alone, to be added to a preconditioner.

        Directions keep to the coefficients that are `free`, or else are centred over the classes.
        """
        lines = vector.reshape(len(curvature), -1)
        step = np.zeros(lines.shape)
        for k, line in enumerate(lines):
            basis, l2 = self.weak(None if free is None else free.reshape(lines.shape)[k, self.coordinates])
            step[k, self.coordinates] = basis @ (line[self.coordinates] @ basis / (curvature[k] + l2))
        return (step - step.mean(axis=0) if free is None and len(step) > 1 else step).ravel()

    def weak(self, among: Array | None = None) -> tuple[Array, Array]:
        """Directions that are orthonormal in the data and orthogonal in the penalty, and their L2 weights."""
        among = np.ones(len(self.coordinates), bool) if among is None else among
        if (key := among.tobytes()) not in self._weak:
            spread = np.linalg.norm(self.root[:, among], axis=0)
            _, sizes, turns = linalg.svd(self.root[:, among] / spread, full_matrices=False)
            is_weak = (sizes < self.limit) & (sizes > 10 * np.abs(turns) @ self.noise[among])
            basis = np.zeros((len(among), np.count_nonzero(is_weak)))
            basis[among] = turns[is_weak].T / sizes[is_weak] / spread[:, None]
            l2, rotation = linalg.eigh(basis.T * self.l2 @ basis)
            self._weak[key] = basis @ rotation, np.maximum(l2, 0)
        return self._weak[key]


def find_twins(stats: ColumnStats, penalty: Penalty, limit: float = WEAK) -> Twins | None:
    """Look among as many coordinates as a pass would pay for. What cancels in all rows does so in a few."""
    design, layout = stats.design, stats.design.layout
    glance = with_weight(design, stats.sample.sample(max(GLANCE, FREE_CELLS // layout.n_coordinates), 0))
    if len(coordinates := _lightly_penalised(stats, glance, penalty)) < 2:
        return None
    most = int(max(Costs(design, stats.entries_per_row).one_pass, NEGLIGIBLE) ** (1 / 3) * 0.8)
    coordinates = _likeliest(stats, glance, coordinates, min(most, stats.sample.n_rows // 2))
    few = with_weight(design, stats.sample.sample(len(coordinates) * 5 // 4 + GLANCE, 0))
    gram = few.with_layout(layout.restricted(coordinates)).gram()
    if (factor := damped_cholesky(gram, 1e-13)).rcond > limit**2:
        return None
    inflation = (factor.inverse_root() ** 2).sum(axis=1) * gram.diagonal()
    if len(coordinates := coordinates[inflation > 0.1 / limit**2]) < 2:
        return None
    return _measured(stats, _likeliest(stats, glance, coordinates, MOST_TWINS), penalty, limit)


def _lightly_penalised(stats: ColumnStats, glance: Design, penalty: Penalty) -> Array:
    """The coordinates whose penalty would let a weak direction move. Indicators cancel only exactly."""
    layout, null = glance.layout, glance.differentiate(stats.null, Request(brief=True))
    assert null.total_curvature is not None
    curvatures = stats.mean_square * (null.total_curvature.max() / null.weight)
    is_light = penalty.l2 < WEAK**2 * curvatures
    if penalty.l1 is not None:
        is_light &= penalty.l1 < WEAK * np.sqrt(curvatures * abs(null.loss / null.weight))
    is_light[layout.intercept] = False
    coordinates = np.flatnonzero(is_light)
    mean, mean_square, max_abs = (
        stats.mean[coordinates],
        stats.mean_square[coordinates],
        stats.max_abs[coordinates],
    )
    is_common = (coordinates < layout.n_dense) | (mean_square > COMMON * max_abs * max_abs)
    return coordinates[is_common & (mean * max_abs != mean_square)]


def _likeliest(stats: ColumnStats, glance: Design, coordinates: Array, most: int) -> Array:
    """The intercept, and `most` coordinates: those with a parallel, then the largest raw ones."""
    layout = glance.layout
    if len(coordinates) > most:
        size = stats.mean_square[coordinates] ** 0.5 / layout.coordinate_scale[coordinates]
        coordinates = coordinates[np.lexsort((-size, ~_has_parallel(columns_of(glance, coordinates))))[:most]]
    return np.union1d(coordinates, np.arange(layout.n_dense)[layout.intercept])


def _has_parallel(columns: Array) -> Array:
    """For each column, whether another points nearly the same way. Such columns sort close together."""
    columns = columns - columns.mean(axis=0)
    columns /= np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    order = np.argsort(np.abs(np.cos(np.arange(len(columns))) @ columns))
    lines, found = columns.T[order], np.zeros(len(order), bool)
    for lag in range(1, 5):
        near = np.flatnonzero(np.abs(np.vecdot(lines[lag:], lines[:-lag])) > 1 - WEAK**2)
        found[order[near]] = found[order[near + lag]] = True
    return found


def _measured(stats: ColumnStats, coordinates: Array, penalty: Penalty, limit: float) -> Twins | None:
    rows = with_weight(stats.design, stats.sample.sample(MEASURE, 0))
    weight = np.ones(rows.n_rows) if rows.block.weight is None else rows.block.counted(rows.block.weight)
    columns = columns_of(rows, coordinates) * np.sqrt(weight / weight.sum())[:, None]
    is_seen = columns.any(axis=0)
    coordinates, epsilon = coordinates[is_seen], stats.epsilon if penalty.is_absent else EPSILON
    noise = uncertainty(rows.layout, stats.mean_square**0.5, epsilon)
    twins = Twins(
        coordinates,
        linalg.qr(columns[:, is_seen], mode="raw")[1],
        penalty.l2[coordinates],
        noise[coordinates],
        limit,
    )
    return twins if twins.weak()[0].size else None
