"""Collinear columns and the smallest coefficients, where a Gram matrix of the columns would cost too much."""

from dataclasses import dataclass

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.curvature.costs import LARGEST_HESSIAN
from fastgd.models.exact.curvature.iterative import Preconditioner, centred_diagonal, jacobi
from fastgd.models.exact.curvature.woodbury import DualInverse, is_short
from fastgd.models.problem.collinearity import find_null_space
from fastgd.models.problem.column_stats import ColumnStats
from fastgd.models.problem.design import Design
from fastgd.models.problem.families import GAUSSIAN
from fastgd.models.problem.passes import Moments
from fastgd.solvers.conjugate_gradient import conjugate_gradient

PRODUCTS = (500, 500, 1000, 2000, 4000)  # in each round


def resolve_wide(stats: ColumnStats, moments: Moments, coef: Array) -> tuple[Array, Array, bool]:
    """The coefficients of least norm, the collinear coordinates, and whether that least norm was reached.

    Conjugate gradients strip a random vector of all that the data can see; what is left is null.
    """
    design, layout = stats.design.with_family(GAUSSIAN), stats.design.layout
    spread = np.sqrt(moments.mean_square)
    stripper = _Stripper(design, moments.weight, spread)
    precondition = jacobi(layout, moments.mean, moments.mean_square, moments.mean_square[None], 0.0)
    probe = (
        np.random.default_rng(0).standard_normal(layout.n_coordinates)
        * (spread > 0)
        / np.maximum(spread, 1e-300)
    )
    unseen = stripper.unseen_part(probe, precondition)
    if unseen is None:  # with fewer rows than coordinates, some coordinates are collinear for certain
        unseen = probe * (design.n_rows < np.count_nonzero(spread))
    involved, coef = np.abs(unseen) * spread > 1e-5, coef * (spread > 0)

    is_least = True
    if 0 < involved.sum() <= min(LARGEST_HESSIAN // 4, design.n_rows):
        involved[layout.intercept] = True
        coordinates = np.flatnonzero(involved)
        part = design.with_layout(layout.restricted(coordinates))
        null_space = find_null_space(part, moments.weight, stats.epsilon)
        coef[:, coordinates] = null_space.smallest(coef[:, coordinates], part.layout)
        involved[np.delete(coordinates, null_space.coordinates)] = False
    elif involved.any():
        is_least = _make_least(coef, stripper, stats, moments)
    return coef, np.flatnonzero(involved | (spread == 0)), is_least


def _make_least(coef: Array, stripper: _Stripper, stats: ColumnStats, moments: Moments) -> bool:
    """In place. Under either preconditioner, conjugate gradients move only in the span of the raw rows."""
    layout, may_factor = stats.design.layout, is_short(stats)
    inverse = (stripper.spread > 0) / layout.coordinate_scale**2
    raw_metric, dual = centred_diagonal(layout, moments.mean[None], inverse[None]), None
    for line in coef:
        unseen = None if dual else stripper.unseen_part(line, raw_metric, 3 if may_factor else None)
        if unseen is None and may_factor:
            dual = dual or _vanishing_ridge(stats, moments)
            unseen = stripper.unseen_part(dual.unseen_part(line), dual.solve)
        if unseen is None:
            return False
        line -= unseen
    return True


def _vanishing_ridge(stats: ColumnStats, moments: Moments) -> DualInverse:
    rows, metric = stats.sample.with_family(GAUSSIAN), stats.design.layout.coordinate_scale**2
    l2 = metric * (1e-20 * np.median((moments.mean_square / metric)[moments.mean_square > 0]))
    l2[rows.layout.intercept] = 0
    dual, weight = DualInverse(rows, l2, moments.mean_square), rows.block.weight
    dual.factor((np.ones(rows.n_rows) if weight is None else weight)[None] / moments.weight)
    return dual


@dataclass(frozen=True)
class _Stripper:
    design: Design
    weight: float
    spread: Array

    def unseen_part(
        self, vector: Array, precondition: Preconditioner, rounds: int | None = None
    ) -> Array | None:
        """What remains of `vector` in the null space, or None if that could not be isolated."""
        start = np.abs(vector * self.spread).max()
        for budget in (*PRODUCTS[:rounds], 0):
            if np.abs(scaled := vector * self.spread).max() <= 1e-4 * start:
                return np.zeros_like(vector)
            image = self._product(vector)
            if vector @ image <= 1e-20 * (scaled @ scaled):
                return vector
            vector = vector + conjugate_gradient(
                self._product, image, precondition, rtol=1e-4, max_iter=budget
            )
        return None

    def _product(self, direction: Array) -> Array:
        return self.design.multiply(np.zeros(self.design.shape), direction[None])[0] / self.weight
