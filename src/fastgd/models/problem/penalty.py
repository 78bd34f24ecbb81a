"""The penalty on the coefficients."""

from functools import cached_property

import numpy as np

from fastgd._native._fastgd import vector_dot
from fastgd.data.block import Array
from fastgd.models.problem.design import Design
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.per_column import column_bounds, column_factors
from fastgd.models.problem.settings import Settings

CONSTANT = 1e-14  # a variance below this share of the mean square is rounding error


class Penalty:
    """sum(l1 * |x| + l2 / 2 * x²), with a weight for each coordinate, over x within `bounds`.

    Attributes:
        l1: None without that term.
        bounds: The lower and the upper line, or None.
    """

    def __init__(self, l2: Array, l1: Array | None = None, bounds: Array | None = None) -> None:
        self.l2 = l2
        self.l1 = l1
        self.bounds = bounds
        self.has_l2 = bool(l2.any())

    @classmethod
    def of(cls, settings: Settings, design: Design) -> Penalty:
        """The penalty that the settings ask for, in the design's coordinates. `standardize` costs a pass."""
        layout, schema = design.layout, design.source.schema
        penalty = cls.on_raw_coefficients(layout, settings.alpha, settings.l1_ratio)
        if not settings.varies_by_column:
            return penalty
        factor = np.append(column_factors(settings.penalty_factor, schema), 0)[layout.columns]
        spread = _deviations(design) if settings.standardize and settings.alpha else 1.0
        bounds = None
        if settings.bounds is not None:
            raw = np.column_stack([column_bounds(settings.bounds, schema), (-np.inf, np.inf)])
            bounds = raw.take(layout.columns, axis=1) / layout.coordinate_scale
        l1 = None if penalty.l1 is None else penalty.l1 * spread * factor
        return cls(penalty.l2 * spread * spread * factor, l1, bounds)

    @classmethod
    def on_raw_coefficients(cls, layout: Layout, alpha: float, l1_ratio: float) -> Penalty:
        """The same for every column."""
        if not alpha:
            return cls(np.zeros(layout.n_coordinates))

        def weights(strength: float, power: int) -> Array:
            values = np.full(layout.n_coordinates, strength)
            values[: layout.n_dense] *= layout.scale**power if strength else 0
            values[layout.intercept] = 0
            return values

        return cls(
            weights(alpha * (1 - l1_ratio), 2), weights(alpha * l1_ratio, 1) if alpha * l1_ratio else None
        )

    def times(self, factor: float | Array) -> Penalty:
        """Factors of the shape (models, 1, 1) give weights for a stack of models."""
        return Penalty(self.l2 * factor, None if self.l1 is None else self.l1 * factor, self.bounds)

    def restricted(self, coordinates: Array) -> Penalty:
        return Penalty(
            self.l2[coordinates],
            None if self.l1 is None else self.l1[coordinates],
            None if self.bounds is None else self.bounds.take(coordinates, axis=1),
        )

    @property
    def is_absent(self) -> bool:
        return self.is_smooth and not self.has_l2

    @property
    def is_smooth(self) -> bool:
        return self.l1 is None and self.bounds is None

    @cached_property
    def l1_weights(self) -> Array:
        """`l1`, or zeros."""
        return np.zeros(self.l2.shape) if self.l1 is None else self.l1

    @cached_property
    def unpenalised(self) -> Array:
        """Whether each coordinate has neither weight."""
        return (self.l1_weights == 0) & (self.l2 == 0)

    def __call__(self, coef: Array) -> float:
        flat = coef.ravel()  # summed without BLAS, which would wake its threads
        smooth = 0.5 * vector_dot((coef * self.l2).ravel(), flat) if self.has_l2 else 0.0
        return smooth if self.l1 is None else smooth + float((np.abs(coef) * self.l1).sum())

    def clip(self, coef: Array) -> Array:
        return coef if self.bounds is None else np.clip(coef, *self.bounds)

    def pull(self, gradient: Array) -> Array:
        """How steeply the loss falls as each coordinate leaves zero in a direction that its bounds allow."""
        if self.bounds is None:
            pull = np.abs(gradient)
        else:
            pull = np.maximum(gradient * (self.bounds[0] < 0), -gradient * (self.bounds[1] > 0))
        return pull[..., 0, :] if pull.shape[-2] == 1 else pull.max(axis=-2)

    def least_shifted(self, coef: Array) -> Array:
        """Softmax ignores a shift of all classes alike, so make the shift that this penalty likes best."""
        n, coordinates = len(coef), np.flatnonzero(coef.any(axis=0))
        part, l1, l2 = coef[:, coordinates], self.l1_weights[coordinates], self.l2[coordinates]
        # The optimum is the median of the kinks and of the stationary points of the pieces between them.
        pull = np.arange(n, -n - 1, -2)[:, None] / n * l1 / np.maximum(l2, 1e-100 * l1 + (l1 == 0))
        mean = part.mean(axis=0)
        shift = np.where(l1 > 0, np.median(np.vstack([part, pull + mean * (l2 > 0)]), axis=0), mean)
        if self.bounds is not None:
            lower, upper = self.bounds[:, coordinates]
            shift = np.clip(shift, part.max(axis=0) - upper, part.min(axis=0) - lower)
        shifted = coef.copy()
        shifted[:, coordinates] -= shift
        return self.clip(shifted)


def _deviations(design: Design) -> Array:
    """The weighted standard deviation of each coordinate's raw column, or 1 if that is constant."""
    moments = design.measure()
    if not np.isfinite(moments.sum_of_squares).all():
        design.raise_if_not_finite()
        design.raise_if_too_large(moments.sum_of_squares)
    variance = moments.mean_square - moments.mean**2
    varies = (variance > CONSTANT * moments.mean_square) & (moments.highest > moments.lowest)
    return np.where(varies, np.sqrt(np.abs(variance)) / design.layout.coordinate_scale, 1.0)
