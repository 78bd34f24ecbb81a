"""Collinear columns and the smallest coefficients, where a Gram matrix of the columns would cost too much."""

from typing import NamedTuple

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.curvature.iterative import centred_diagonal, jacobi
from fastgd.models.exact.curvature.levels import PRICE, LevelInverse, LinearMap
from fastgd.models.exact.smooth import SmoothLoss
from fastgd.models.problem.families import GAUSSIAN
from fastgd.solvers.conjugate_gradient import conjugate_gradient

MOST_PRODUCTS = 8000
WEAK = 1e-3  # an eigenvalue of the columns' correlations
FAINT = 1e-4  # a ridge, as a share of one row's weight, that leaves few directions for the iterations
STRIPPED, SOLVED = 1e-4, 1e-10  # shares of a vector's size: of what is left of it, and of the residual


class Remainder(NamedTuple):
    """What the data cannot see of a vector.

    Attributes:
        null: That part, or None if it could not be isolated.
        weak: Whether each coordinate is in that part, or in one that the data can barely see.
    """

    null: Array | None
    weak: Array


class NullProjector:
    """Strips vectors over the unpenalised coordinates of all that the rows see, by conjugate gradients."""

    def __init__(self, loss: SmoothLoss) -> None:
        design, self.coordinates = loss.design.with_family(GAUSSIAN), loss.unpenalised
        if len(self.coordinates) < design.shape[1]:
            design = design.with_layout(design.layout.restricted(self.coordinates))
        self._design, self.moments = design, design.measure()
        self._levels = LevelInverse.of(design)
        self._spread = np.sqrt(self.moments.mean_square)
        self._inverse_spread = (self._spread > 0) / np.maximum(self._spread, 1e-300)

    def probe(self) -> tuple[Array, Array]:
        """The coordinates of the null directions, and of those and the weak ones, from one random vector."""
        moments, design = self.moments, self._design
        vector = np.random.default_rng(0).standard_normal(len(self._spread)) * self._inverse_spread
        precondition = jacobi(
            design.layout, moments.mean, moments.mean_square, moments.mean_square[None], np.zeros(len(vector))
        )
        null, weak = self._strip(vector, precondition, PRICE if self._levels else MOST_PRODUCTS)
        if null is None and (inverse := self._ridge_inverse(np.ones(len(vector)))):
            null, weak = self._strip(vector, inverse)
        if null is None:  # with fewer rows than coordinates, some are collinear for certain
            null = vector * (design.n_rows < np.count_nonzero(vector))
        is_null = np.abs(null) * self._spread > STRIPPED / 10
        return self.coordinates[is_null], self.coordinates[is_null | weak]

    def smallest(self, coef: Array) -> Array | None:
        """The coefficients of least raw norm. This preconditioner keeps to the span of the raw rows."""
        layout, coef = self._design.layout, coef.copy()
        inverse = (self._spread > 0) / layout.coordinate_scale**2
        metric = layout.coordinate_scale**2
        metric[layout.intercept] = 0
        raw_metric = self._ridge_inverse(metric) or centred_diagonal(
            layout, self.moments.mean[None].copy(), inverse[None]
        )
        for line in coef:
            if (null := self._strip(line[self.coordinates], raw_metric).null) is None:
                return None
            line[self.coordinates] -= null
        return coef

    def _ridge_inverse(self, metric: Array) -> LinearMap | None:
        """Of the Gram matrix plus a little of a diagonal `metric`, whose span of the rows it keeps to."""
        if self._levels is None:
            return None
        design, weight = self._design, self._design.block.weight
        weights = (np.ones(design.n_rows) if weight is None else weight.astype(float)) / self.moments.weight
        return self._levels.invert(weights, FAINT / design.n_rows * metric)

    def _strip(self, vector: Array, precondition: LinearMap, most: int = MOST_PRODUCTS) -> Remainder:
        start, weak = float(np.abs(vector * self._spread).max()), np.zeros(len(vector), bool)

        def is_done(step: Array, residual: Array, _: float) -> bool:
            left, size = np.abs(vector + step) * self._spread, np.linalg.norm(residual * self._inverse_spread)
            weak[left > max(size / WEAK, start * STRIPPED / 100)] = True
            return bool(left.max() <= STRIPPED * start or size <= SOLVED * start)

        step = conjugate_gradient(
            self._product, self._product(vector), precondition, rtol=0, max_iter=most, stop=is_done
        )
        null = vector + step
        if np.abs(scaled := null * self._spread).max() <= STRIPPED * start:
            return Remainder(np.zeros(len(vector)), weak)
        return Remainder(null if null @ self._product(null) <= 1e-16 * (scaled @ scaled) else None, weak)

    def _product(self, direction: Array) -> Array:
        return self._design.multiply(np.zeros(self._design.shape), direction[None])[0] / self.moments.weight
