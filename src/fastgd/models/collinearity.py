"""Columns that are combinations of others: which they are, and the smallest coefficients that fit as well."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from fastgd.data.block import Array
from fastgd.models.costs import LARGEST_HESSIAN
from fastgd.models.design import Design
from fastgd.models.families import GAUSSIAN
from fastgd.models.layout import Layout
from fastgd.models.passes import Moments
from fastgd.models.preconditioners import Preconditioner, centred_diagonal, jacobi
from fastgd.solvers.conjugate_gradient import conjugate_gradient
from fastgd.solvers.factorisation import whiten


@dataclass(frozen=True)
class NullSpace:
    """The changes of coefficients that change no prediction.

    Attributes:
        idle: The slots that are zero in every row, as a constant column is once centred.
        basis: Slots x directions, for the rest.
    """

    idle: Array
    basis: Array

    @property
    def slots(self) -> Array:
        return np.union1d(self.idle, np.flatnonzero(self.basis.any(axis=1)))

    def smallest(self, coef: Array, layout: Layout) -> Array:
        """The equivalent coefficients whose raw form, the intercept aside, has the least norm."""
        coef = coef.copy()
        coef[:, self.idle] = 0
        if not self.basis.size:
            return coef
        unit = layout.slot_scale.copy()
        unit[layout.intercept] = 0
        raw = self.basis * unit[:, None]
        length = np.linalg.norm(raw, axis=0)
        amounts = linalg.lstsq(raw / length, (coef * unit).T, lapack_driver="gelsy", check_finite=False)[0]
        return coef - (self.basis / length @ amounts).T


def uncertainty(layout: Layout, spread: Array, epsilon: float) -> Array:
    """Each slot's rounding error as stored, relative to its `spread`. Centring makes it larger."""
    offset = np.zeros(layout.n_slots)
    offset[: layout.intercept.start] = np.abs(layout.shift * layout.scale)[: layout.intercept.start]
    return epsilon * (1 + offset / np.where(spread > 0, spread, np.inf))


def find_null_space(design: Design, weight: float, epsilon: float, gram: Array | None = None) -> NullSpace:
    """From the Gram matrix of every row, which is computed unless given. `weight` is the rows' total."""
    design = design.with_family(GAUSSIAN)
    zero = np.zeros(design.shape)
    gram = design.gram() / weight if gram is None else gram
    spread = np.sqrt(gram.diagonal())
    noise = uncertainty(design.layout, spread, epsilon)
    null = whiten(gram, lambda rows: design.multiply(zero, rows) / weight, noise).null
    if null.size:
        # In echelon form each direction involves few columns, and its other entries are plainly noise.
        null = null * spread[:, None]
        pivots = linalg.qr(null.T, mode="r", pivoting=True, check_finite=False)[1][: null.shape[1]]
        null = np.linalg.solve(null[pivots].T, null.T).T
        null[np.abs(null) < np.clip(10 * noise[pivots], 1e-10, 1e-4)] = 0
        null /= np.where(spread > 0, spread, 1)[:, None]
    return NullSpace(np.flatnonzero(spread == 0), null)


def resolve_wide(design: Design, moments: Moments, coef: Array, epsilon: float) -> tuple[Array, Array]:
    """The least-norm coefficients and the collinear slots, where a Gram matrix would cost too much.

    Conjugate gradients strip a random vector of all that the data can see; what is left names the slots.
    """
    design, layout = design.with_family(GAUSSIAN), design.layout
    spread = np.sqrt(moments.mean_square)
    precondition = jacobi(layout, moments.mean, moments.mean_square, moments.mean_square[None], 0.0)
    probe = (
        np.random.default_rng(0).standard_normal(layout.n_slots) * (spread > 0) / np.maximum(spread, 1e-300)
    )
    unseen = _unseen_part(design, moments.weight, probe, spread, precondition)
    involved = np.zeros(layout.n_slots, bool) if unseen is None else np.abs(unseen) * spread > 1e-5
    coef = coef * (spread > 0)

    if 0 < involved.sum() <= min(LARGEST_HESSIAN // 4, design.n_rows):
        involved[layout.intercept] = True
        slots = np.flatnonzero(involved)
        part = design.with_layout(layout.restricted(slots))
        null_space = find_null_space(part, moments.weight, epsilon)
        coef[:, slots] = null_space.smallest(coef[:, slots], part.layout)
        involved[np.delete(slots, null_space.slots)] = False
    elif involved.any():
        # Under this preconditioner, conjugate gradients move only in the span of the raw rows.
        raw_metric = centred_diagonal(layout, moments.mean[None], (spread > 0) / layout.slot_scale[None] ** 2)
        for row in coef:
            unseen = _unseen_part(design, moments.weight, row, spread, raw_metric)
            row -= 0 if unseen is None else unseen
    return coef, np.flatnonzero(involved | (spread == 0))


def _unseen_part(
    design: Design, weight: float, vector: Array, spread: Array, precondition: Preconditioner
) -> Array | None:
    """What remains of `vector` in the null space, or None if nothing does, or none could be isolated."""
    zero, start = np.zeros(design.shape), np.abs(vector * spread).max()

    def product(direction: Array) -> Array:
        return design.multiply(zero, direction[None])[0] / weight

    for _ in range(6):
        if np.abs(scaled := vector * spread).max() <= 1e-4 * start:
            return None
        image = product(vector)
        if vector @ image <= 1e-20 * (scaled @ scaled):
            return vector
        vector = vector + conjugate_gradient(product, image, precondition, rtol=1e-4, max_iter=500)
    return None
