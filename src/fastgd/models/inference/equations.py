"""The estimating equations of Huber and quantile regression, which stand in for a likelihood.

Each solves sum(score(residual) * x) = 0. Its `curvature` is the score's derivative, or an estimate of that of
its expectation. It `corrects` if the score is continuous, so that the equation holds exactly and Huber's
small-sample correction applies.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fastgd.data.block import Array

_NORMAL = NormalDist()

type EstimatingEquation = HuberEquation | QuantileEquation


@dataclass(frozen=True)
class HuberEquation:
    threshold: float
    corrects = True

    def score(self, residual: Array) -> Array:
        return np.clip(residual, -self.threshold, self.threshold)

    def curvature(self, residual: Array) -> Array:
        return (np.abs(residual) <= self.threshold).astype(np.float64)


@dataclass(frozen=True)
class QuantileEquation:
    """With Powell's estimate of the errors' density at zero: a normal kernel of the given `bandwidth`."""

    level: float
    bandwidth: float
    corrects = False

    @classmethod
    def of(cls, level: float, residuals: Array, n_rows: int) -> QuantileEquation:
        """Hall and Sheather's bandwidth, as in quantreg. The `residuals` may be a sample's."""
        z = _NORMAL.inv_cdf(level)
        reach = (1.5 * (_NORMAL.inv_cdf(0.975) * _NORMAL.pdf(z)) ** 2 / (2 * z * z + 1) / n_rows) ** (1 / 3)
        while reach >= min(level, 1 - level):
            reach /= 2
        spread = min(
            residuals.std(ddof=len(residuals) > 1), np.ptp(np.quantile(residuals, [0.25, 0.75])) / 1.34
        )
        if not spread > 1e-9 * np.abs(residuals).mean():
            raise ValueError(
                "Half of the residuals are equal, so they have no density, which the standard errors of a "
                "quantile need. If y is discrete, resample the rows instead."
            )
        return cls(level, float(spread) * (_NORMAL.inv_cdf(level + reach) - _NORMAL.inv_cdf(level - reach)))

    def score(self, residual: Array) -> Array:
        # Some rows are fitted exactly, and rounding must not decide their side.
        return self.level - (residual < -1e-7 * self.bandwidth)

    def curvature(self, residual: Array) -> Array:
        return np.exp(-((residual / self.bandwidth) ** 2) / 2) / (self.bandwidth * math.sqrt(2 * math.pi))
