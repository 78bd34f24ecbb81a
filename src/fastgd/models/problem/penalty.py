"""The penalty on the coefficients."""

import numpy as np

from fastgd.data.block import Array
from fastgd.models.problem.layout import Layout


class Penalty:
    """sum(l1 * |x| + l2 / 2 * x²), with a weight for each coordinate. `l1` is None without that term."""

    def __init__(self, l2: Array, l1: Array | None = None) -> None:
        self.l2 = l2
        self.l1 = l1
        self.has_l2 = bool(l2.any())

    @classmethod
    def on_raw_coefficients(cls, layout: Layout, alpha: float, l1_ratio: float) -> Penalty:
        def weights(strength: float, power: int) -> Array:
            values = np.full(layout.n_coordinates, strength)
            values[: layout.n_dense] *= layout.scale**power if strength else 0
            values[layout.intercept] = 0
            return values

        return cls(
            weights(alpha * (1 - l1_ratio), 2), weights(alpha * l1_ratio, 1) if alpha * l1_ratio else None
        )

    @property
    def is_absent(self) -> bool:
        return self.l1 is None and not self.has_l2

    def __call__(self, coef: Array) -> float:
        smooth = 0.5 * float(np.vdot(coef * self.l2, coef)) if self.has_l2 else 0.0
        return smooth if self.l1 is None else smooth + float((self.l1 * np.abs(coef)).sum())

    def least_shifted(self, coef: Array) -> Array:
        """Softmax ignores a shift of all classes alike, so make the shift that this L1 penalty likes best."""
        assert self.l1 is not None
        n, coordinates = len(coef), np.flatnonzero((self.l1 > 0) & coef.any(axis=0))
        part, l1, l2 = coef[:, coordinates], self.l1[coordinates], self.l2[coordinates]
        # The optimum is the median of the kinks and of the stationary points of the pieces between them.
        pull = np.arange(n, -n - 1, -2)[:, None] / n * l1 / np.maximum(l2, 1e-100 * l1)
        shifted = coef.copy()
        shifted[:, coordinates] -= np.median(np.vstack([part, pull + part.mean(axis=0) * (l2 > 0)]), axis=0)
        return shifted
