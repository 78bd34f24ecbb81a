"""Columns that are combinations of others: which they are, and the smallest coefficients that fit as well."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from fastgd.data.block import Array
from fastgd.models.problem.design import Design
from fastgd.models.problem.families import GAUSSIAN
from fastgd.models.problem.layout import Layout
from fastgd.solvers.factorisation import whiten


@dataclass(frozen=True)
class NullSpace:
    """The changes of coefficients that change no prediction.

    Attributes:
        zero_columns: The coordinates that are zero in every row, as a constant column is once centred.
        basis: Slots x directions, for the rest.
    """

    zero_columns: Array
    basis: Array

    @property
    def coordinates(self) -> Array:
        return np.union1d(self.zero_columns, np.flatnonzero(self.basis.any(axis=1)))

    def smallest(self, coef: Array, layout: Layout) -> Array:
        """The equivalent coefficients whose raw form, the intercept aside, has the least norm."""
        coef = coef.copy()
        coef[:, self.zero_columns] = 0
        if not self.basis.size:
            return coef
        unit = layout.coordinate_scale.copy()
        unit[layout.intercept] = 0
        raw = self.basis * unit[:, None]
        length = np.linalg.norm(raw, axis=0)
        amounts = linalg.lstsq(raw / length, (coef * unit).T, lapack_driver="gelsy", check_finite=False)[0]
        return coef - (self.basis / length @ amounts).T


def uncertainty(layout: Layout, spread: Array, epsilon: float) -> Array:
    """Each coordinate's rounding error as stored, relative to its `spread`. Centring makes it larger."""
    offset = np.zeros(layout.n_coordinates)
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
