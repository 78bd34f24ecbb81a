"""The losses that are made of linear and quadratic pieces. Their formulas are in csrc/loss/losses.h."""

import math
from copy import replace
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgd.data.block import Array
from fastgd.models.problem.families import Family
from fastgd.models.problem.residuals import weighted_quantile

NORMAL_MEDIAN_SIZE = 0.6745  # of a standard normal variable, rounded as in R's `rlm`
STREAM_SMOOTHING = 0.1  # of the quantile loss in `partial_fit`, as a share of the median absolute residual


@dataclass(frozen=True)
class Piecewise(Family):
    """A convex loss that is no likelihood. It takes any y, and a finite predictor always fits best."""

    @property
    def loss(self) -> str:
        return self.name

    @property
    def is_quadratic(self) -> bool:
        return False

    @property
    def can_separate(self) -> bool:
        return False

    def predictor_of(self, mean: float, n_rows: int) -> float:
        return mean

    def best_constants(self, y: Array, weight: Array | None, offset: Array | float) -> Array:
        """For each output, about the best predictor that is the same in every row."""
        raise NotImplementedError


@dataclass(frozen=True)
class Huber(Piecewise):
    """Half the squared residual up to the threshold `parameter`, and linear beyond.

    Attributes:
        epsilon: If not 0, the threshold is yet to be set to this many times the residuals' scale.
    """

    name: str = "huber"
    link: str = "identity"
    epsilon: float = 0.0

    @property
    def is_plain(self) -> bool:
        return not self.epsilon

    @property
    def estimates_dispersion(self) -> bool:
        return True

    @property
    def greatest_curvature(self) -> float:
        return 1.0

    @property
    def greatest_slope(self) -> float:
        return self.parameter

    @property
    def predictor_unit(self) -> float:
        return self.parameter

    def typical_slope(self, mean_loss: float) -> float:
        return math.sqrt(abs(self.rough_dispersion(mean_loss)))

    def at_median_size(self, size: float) -> Huber:
        """With the threshold that this median absolute residual calls for, unless it is fixed."""
        return Huber(parameter=self.epsilon * size / NORMAL_MEDIAN_SIZE) if self.epsilon else self

    def without_outliers(self, value: float) -> float:
        return min(value, self.parameter**2)

    def rough_dispersion(self, mean_loss: float) -> float:
        return self.without_outliers(2 * mean_loss)

    def loosened(self, share: float) -> Family:
        return replace(self, parameter=self.parameter * (1 + share))

    def best_constants(self, y: Array, weight: Array | None, offset: Array | float) -> Array:
        return np.array([weighted_quantile(y - offset, weight, 0.5)])


@dataclass(frozen=True)
class Quantile(Piecewise):
    """The pinball loss of the quantile `parameter`. Only `smoothing` gives it a curvature."""

    name: str = "quantile"
    link: str = "identity"

    @property
    def typical_curvature(self) -> float:
        """A batch may have no row near the kink, so this is the density of normal errors there."""
        return 0.55 * math.sqrt(self.parameter * (1 - self.parameter)) * STREAM_SMOOTHING / self.smoothing

    @property
    def is_plain(self) -> bool:
        return self.smoothing > 0

    @property
    def estimates_dispersion(self) -> bool:
        return True

    @property
    def greatest_slope(self) -> float:
        return 1.0

    @property
    def predictor_unit(self) -> float:
        return self.smoothing

    def loosened(self, share: float) -> Family:
        return replace(self, smoothing=self.smoothing * (1 + share * min(self.parameter, 1 - self.parameter)))

    def best_constants(self, y: Array, weight: Array | None, offset: Array | float) -> Array:
        return np.array([weighted_quantile(y - offset, weight, self.parameter)])


@dataclass(frozen=True)
class SquaredHinge(Piecewise):
    """max(0, 1 - margin)². Output k sets the class `parameter + k` against the rest."""

    name: str = "squared_hinge"
    link: str = "identity"

    @property
    def is_plain(self) -> bool:
        return self.n_outputs == 1

    @property
    def is_categorical(self) -> bool:
        return True

    @property
    def greatest_curvature(self) -> float:
        return 2.0

    def typical_slope(self, mean_loss: float) -> float:
        return 2 * math.sqrt(abs(mean_loss))

    def best_constants(self, y: Array, weight: Array | None, offset: Array | float) -> Array:
        first = int(self.parameter)
        totals = np.bincount(y.astype(np.intp), weight, first + self.n_outputs)
        return 2 * totals[first : first + self.n_outputs] / totals.sum() - 1 - np.mean(offset)


@dataclass(frozen=True)
class Targets(Piecewise):
    """Least squares with a column of y for each output."""

    name: str = "targets"
    link: str = "identity"

    @property
    def loss(self) -> str:
        return "gaussian"

    @property
    def is_quadratic(self) -> bool:
        return True

    @property
    def is_plain(self) -> bool:
        return False

    def best_constants(self, y: Array, weight: Array | None, offset: Array | float) -> Array:
        return np.average(y - np.reshape(offset, (-1, 1)), axis=0, weights=weight)


def stored_family(fields: dict[str, Any]) -> Family:
    """The way back from `dataclasses.asdict`."""
    kinds: dict[str, type[Family]] = {kind.name: kind for kind in (Huber, Quantile, SquaredHinge, Targets)}
    return kinds.get(fields["name"], Family)(**fields)
