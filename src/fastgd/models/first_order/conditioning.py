"""The coordinates of first-order steps: columns centred, scaled and, where cheap, decorrelated."""

import math
from collections.abc import Callable
from copy import replace
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from fastgd.data.block import Array
from fastgd.models.problem.design import Design
from fastgd.models.problem.families import GAUSSIAN
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.passes import Moments
from fastgd.solvers.factorisation import Cholesky

MOST_PROMOTED = 128  # up to this many columns, sparse ones are treated as dense within tiles
MOST_MIXED = 512
WORTH_MIXING = 10  # the condition number of the columns' correlations
SINGULAR = 1e-12  # their smallest eigenvalue


@dataclass(frozen=True, eq=False)
class Conditioner:
    """A linear map from the parameters that are stepped to the coefficients of `layout`'s coordinates.

    Attributes:
        scale: For each coordinate; the dense ones are scaled by the layout instead.
        mixing, unmixing: A symmetric matrix for the dense coordinates, and its inverse.
        weakest: The smallest eigenvalue of the dense columns' correlations; 1 if they are plainly mild.
        row_norm: The mean squared length of a row, in the parameters' coordinates.
        sparse_top: What the sparse coordinates add to the top eigenvalue there.
    """

    layout: Layout
    scale: Array
    row_norm: float
    sparse_top: float
    mixing: Array | None = None
    unmixing: Array | None = None
    weakest: float = 1.0

    def apply(self, param: Array) -> Array:
        """From parameters to coefficients. Being symmetric, it also takes gradients the other way."""
        return self._mixed(param.reshape(-1, len(self.scale)) * self.scale, self.mixing)

    def invert(self, coef: Array) -> Array:
        return self._mixed(coef.reshape(-1, len(self.scale)) / self.scale, self.unmixing)

    def precondition(self, gradient: Array) -> Array:
        return self.apply(self.apply(gradient)).ravel()

    @staticmethod
    def _mixed(rows: Array, matrix: Array | None) -> Array:
        if matrix is not None:
            rows[:, : len(matrix)] = rows[:, : len(matrix)] @ matrix
        return rows


def with_centrable_columns(
    layout: Layout, mean: Array, mean_square: Array, *, is_wide: bool = False
) -> Layout:
    """Promote the sparse columns that first-order steps would suffer from leaving uncentred."""
    if is_wide or layout.n_coordinates > MOST_PROMOTED:
        coordinates = np.flatnonzero(layout.has_intercept & (2 * mean * mean > mean_square))
        coordinates = coordinates[coordinates >= layout.n_dense]
    else:
        coordinates = np.arange(layout.n_dense, layout.n_coordinates)
    return layout.promoted(coordinates) if len(coordinates) else layout


def _expected_max_abs(layout: Layout, moments: Moments) -> Array:
    """Each coordinate's largest size. A sparse column without entries is taken to be like the others."""
    max_abs = moments.max_abs
    sparse = max_abs[layout.n_dense :]
    is_unseen = sparse == 0
    sparse += is_unseen * (sparse.sum() / max(len(sparse) - np.count_nonzero(is_unseen), 1))
    return max_abs


def identity(layout: Layout, moments: Moments) -> Conditioner:
    scale = np.ones(layout.n_coordinates)
    return Conditioner(
        layout,
        scale,
        float(moments.mean_square.sum()),
        sparse_top(moments[layout.n_dense :], scale[layout.n_dense :]),
    )


def condition(
    layout: Layout, moments: Moments, gram: Array | None, ridge: Array, batch_size: float
) -> Conditioner:
    """Bring the penalised Gram matrix near the identity.

    Args:
        moments: Of all the rows, in `layout`.
        gram: Of the dense coordinates, from a sample, if they may be decorrelated.
        ridge: The L2 weights over the loss's curvature.
    """
    n_dense = layout.n_dense
    mean, variance, max_abs = moments[:n_dense].mean, moments.mean_square, _expected_max_abs(layout, moments)
    centre = np.zeros(n_dense)
    if layout.has_intercept:
        centre[:-1] = np.clip(mean, moments.lowest[:n_dense], moments.highest[:n_dense])[:-1]
    max_abs[:n_dense] = np.maximum(moments.highest[:n_dense] - centre, centre - moments.lowest[:n_dense])
    variance[:n_dense] = np.maximum(variance[:n_dense] - centre * centre, 0) * (max_abs[:n_dense] > 0)
    scale = scale_for(variance, max_abs, ridge, batch_size, n_dense)
    variance *= scale
    variance *= scale
    standard = layout.standardised(centre, scale[:n_dense])
    scale[:n_dense] = 1
    plain = Conditioner(
        standard, scale, float(variance.sum()), sparse_top(moments[layout.n_dense :], scale[layout.n_dense :])
    )
    return plain if gram is None else _decorrelated(plain, gram, variance[:n_dense], batch_size)


def least_share(batch_size: float) -> float:
    """Of a column's largest square, the least that its variance counts for.

    A rare column scaled to unit variance would overshoot in the few batches that hold it.
    """
    return 1 / max(batch_size, 64)


def scale_for(
    variance: Array, max_abs: Array, ridge: Array | float, batch_size: float, n_dense: int
) -> Array:
    spread = max_abs * max_abs
    spread *= least_share(batch_size)
    np.maximum(spread, variance, out=spread)
    spread += ridge
    spread[spread == 0] = 1
    scale = np.reciprocal(np.sqrt(spread, out=spread), out=spread)
    # The epoch loop keeps a sparse coordinate's step count in the rest of its scale's bits.
    scale[n_dense:].view(np.int64)[:] &= -1 << 51
    return scale


def _decorrelated(plain: Conditioner, gram: Array, variance: Array, batch_size: float) -> Conditioner:
    if plain.layout.has_intercept:
        gram = gram - np.outer(gram[-1], gram[-1] / gram[-1, -1])
    seen = gram.diagonal()
    # The sample's correlations, with the variances of all the rows.
    unit = np.sqrt(variance / np.where(seen > 0, seen, np.inf))
    unit[plain.layout.intercept] = 0
    matrix = gram * np.outer(unit, unit)
    np.fill_diagonal(matrix, 1)
    # Mixing costs each step as much as a batch with a row for each column.
    bearable = WORTH_MIXING * max(1, len(matrix) / batch_size)
    # A quick test of mildness: no eigenvalue is below this shift.
    if Cholesky(matrix, jitter=-_power_iteration(matrix.dot, len(matrix)) / bearable).rcond > 0:
        return plain
    values, vectors = eigh(matrix, driver="evd", check_finite=False)
    if values[-1] <= values[0] * bearable:
        return replace(plain, weakest=float(values[0]))
    row_norm = plain.row_norm - variance.sum() + np.count_nonzero(variance)
    # Directions in which the rows do not vary at all are left out.
    kept, root = vectors[:, values > SINGULAR], np.sqrt(values[values > SINGULAR])
    mixing, unmixing = kept / root @ kept.T, kept * root @ kept.T
    return replace(plain, row_norm=row_norm, mixing=mixing, unmixing=unmixing, weakest=float(values[0]))


def dense_gram(design: Design) -> Array | None:
    """The summed Gram matrix of the dense coordinates, if there are few enough to decorrelate."""
    layout = design.layout
    if not 1 + layout.has_intercept <= layout.n_dense <= MOST_MIXED:
        return None
    return _dense_part(design).gram()


def top_eigenvalue(sample: Design, conditioner: Conditioner) -> float:
    """A rough estimate for the rows' mean Gram matrix in the parameters' coordinates.

    The sample's dense coordinates must be scaled as the conditioner's are.
    """
    layout, top = conditioner.layout, 1.0
    if conditioner.mixing is None and layout.n_dense > layout.has_intercept:
        sample = _dense_part(sample).with_family(GAUSSIAN)
        zero, block = np.zeros(sample.shape), sample.block
        top = _power_iteration(lambda vector: sample.multiply(zero, vector[None])[0], layout.n_dense)
        top /= sample.n_rows if block.weight is None else float(block.counted(block.weight).sum(dtype=float))
    return top + conditioner.sparse_top


def _power_iteration(product: Callable[[Array], Array], n: int) -> float:
    vector = 1 + np.cos(np.arange(n))
    for _ in range(4):
        vector = product(vector / (math.sqrt(vector.dot(vector)) or 1))
    return math.sqrt(vector.dot(vector))


def _dense_part(design: Design) -> Design:
    layout = design.layout
    return (
        design
        if layout.n_dense == layout.n_coordinates
        else design.with_layout(layout.restricted(np.arange(layout.n_dense)))
    )


def sparse_top(moments: Moments, scale: Array) -> float:
    """The top eigenvalue that some sparse coordinates would have if independent, from their means."""
    scaled = moments.sum * scale
    of_means = scaled @ scaled / moments.weight**2
    np.multiply(moments.sum_of_squares, scale, out=scaled)
    scaled *= scale
    return float(of_means + scaled.max(initial=0) / moments.weight)
