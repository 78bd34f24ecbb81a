"""Columns that are combinations of others: which they are, and the smallest coefficients that fit as well."""

from dataclasses import dataclass, field

import numpy as np

from fastgd.data.block import Array
from fastgd.models.problem.design import Design
from fastgd.models.problem.families import GAUSSIAN
from fastgd.models.problem.layout import Layout
from fastgd.solvers.factorisation import EPSILON, whiten
from fastgd.solvers.lapack import interruptible, most_independent_rows

ROWS_JUDGED = 4096


@dataclass(frozen=True)
class NullSpace:
    """The changes of coefficients that change no prediction.

    Attributes:
        zero_columns: The coordinates that are zero in every row, as a constant column is once centred.
        basis: Coordinates x directions, for the rest.
        pivots: A coordinate for each direction. Without these and the zero columns, the rest are independent.
    """

    zero_columns: Array
    basis: Array
    pivots: Array = field(default_factory=lambda: np.empty(0, np.intp))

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
        amounts = interruptible(10 * raw.size * len(length), np.linalg.lstsq, raw / length, (coef * unit).T)[
            0
        ]
        return coef - (self.basis / length @ amounts).T


def uncertainty(layout: Layout, spread: Array, epsilon: float) -> Array:
    """Each coordinate's rounding error as stored, relative to its `spread`. Centring makes it larger."""
    offset = np.zeros(layout.n_coordinates)
    offset[: layout.intercept.start] = np.abs(layout.shift * layout.scale)[: layout.intercept.start]
    return epsilon * (1 + offset / np.where(spread > 0, spread, np.inf))


def find_null_space(design: Design, weight: float, epsilon: float, gram: Array | None = None) -> NullSpace:
    """From the Gram matrix of every row, which is computed unless given. `weight` is the rows' total."""
    design = design.with_family(GAUSSIAN)
    gram = design.gram() / weight if gram is None else gram
    basis, pivots = _null_directions(design, weight, gram, epsilon)
    if epsilon > EPSILON and not (is_null := _within_rounding(design, basis, epsilon)).all():
        # A few huge values set the columns' spread, and so hid what the other rows can tell apart.
        rest = gram.copy()
        rest[pivots[is_null]] = 0
        exact, more = _null_directions(design, weight, rest, EPSILON)
        basis, pivots = np.hstack([basis[:, is_null], exact]), np.append(pivots[is_null], more)
    return NullSpace(np.flatnonzero(gram.diagonal() == 0), basis, pivots)


def _null_directions(design: Design, weight: float, gram: Array, epsilon: float) -> tuple[Array, Array]:
    """In echelon form, where each direction involves few columns and its other entries are plainly noise."""
    spread, zero = np.sqrt(gram.diagonal()), np.zeros(design.shape)
    noise = uncertainty(design.layout, spread, epsilon)
    null = whiten(gram, lambda rows: design.multiply(zero, rows) / weight, noise).null * spread[:, None]
    if not null.size:
        return null, np.empty(0, np.intp)
    pivots = most_independent_rows(null)
    null = interruptible(null.size * len(pivots), np.linalg.solve, null[pivots].T, null.T).T
    null[np.abs(null) < np.clip(10 * noise[pivots], 1e-10, 1e-4)] = 0
    return null / np.where(spread > 0, spread, 1)[:, None], pivots


def _within_rounding(design: Design, directions: Array, epsilon: float) -> Array:
    """Whether each direction moves rows by no more than the rounding of their own stored values could."""
    layout, rows = design.layout, design.sample(ROWS_JUDGED, 0)
    used = np.union1d(np.flatnonzero(directions.any(axis=1)), np.arange(layout.n_dense)[layout.intercept])
    columns, part = rows.columns(used), layout.restricted(used)
    moved = columns @ directions[used]
    columns[:, : part.n_dense] += part.shift * part.scale
    rounding = columns**2 @ directions[used] ** 2 * (epsilon / 2) ** 2
    counts = rounding > 0
    if rows.block.weight is not None:
        counts &= rows.block.counted(rows.block.weight)[:, None] > 0
    shares = np.divide(moved**2, rounding, out=np.zeros(moved.shape), where=counts)
    # One rounding of each value gives a mean share of about a fifth. Sums in float32 round more often.
    return shares.sum(axis=0) <= 0.6 * counts.sum(axis=0)
