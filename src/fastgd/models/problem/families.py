"""The families and links, and what the solvers need to know of each. The losses are in csrc/loss/losses.h."""

import math
from collections.abc import Callable
from copy import replace
from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist

import numpy as np

from fastgd.data.block import Array, Block

# For each family, its links (the default first) and the native loss that each pair is.
_LOSSES = {
    "gaussian": {"identity": "gaussian", "log": "gaussian_log"},
    "binomial": {link: f"binomial_{link}" for link in ("logit", "probit", "cloglog", "log")},
    "poisson": {"log": "poisson"},
    "gamma": {"log": "gamma_log", "inverse": "gamma_inverse"},
    "tweedie": {"log": "tweedie"},
    "negative_binomial": {"log": "negative_binomial"},
    "multinomial": {"softmax": "softmax"},
}
_TWEEDIE_SPECIAL_CASES = {0.0: "gaussian", 1.0: "poisson", 2.0: "gamma"}
_DEFAULT_POWER = 1.5
_FIRST_DISPERSION = 1.0  # where the search for the negative binomial's starts

_LINKS: dict[str, Callable[[float], float]] = {
    "identity": lambda mean: mean,
    "log": math.log,
    "inverse": lambda mean: 1 / mean,
    "logit": lambda mean: math.log(mean / (1 - mean)),
    "probit": NormalDist().inv_cdf,
    "cloglog": lambda mean: math.log(-math.log1p(-mean)),
}
_GREATEST_CURVATURE = {"gaussian": 1.0, "binomial_logit": 0.25, "binomial_probit": 1.0, "softmax": 0.5}


@dataclass(frozen=True)
class Family:
    """A distribution with a link.

    Attributes:
        parameter: Tweedie's power, or the negative binomial's dispersion.
        n_outputs: The number of linear predictors, such as softmax's classes.
        smoothing: The width over which the quantile loss's kink, or the log-binomial's wall, is rounded off.
    """

    name: str
    link: str
    parameter: float = 0.0
    n_outputs: int = 1
    smoothing: float = 0.0

    @property
    def loss(self) -> str:
        if self.name == "negative_binomial" and not self.parameter:
            return "poisson"
        return _LOSSES[self.name][self.link]

    @property
    def is_quadratic(self) -> bool:
        return self.link == "identity"

    @property
    def is_plain(self) -> bool:
        """Whether the solvers of smooth losses can take it as it is, with no loop around them."""
        return True

    @property
    def typical_curvature(self) -> float | None:
        """For `partial_fit`, where a batch cannot measure the mean curvature."""
        return None

    @property
    def greatest_slope(self) -> float:
        return math.inf

    @property
    def predictor_unit(self) -> float:
        """A change of the predictor that is neither slight nor absurd."""
        return 1.0

    def without_outliers(self, value: float) -> float:
        """An objective's size, less what rows can add to it without pulling any harder."""
        return value

    def rough_dispersion(self, mean_loss: float) -> float:
        """About the variance of a row's slope over its mean curvature, where the data decide that."""
        return 2 * abs(mean_loss)

    def typical_slope(self, mean_loss: float) -> float:
        return 1.0

    def loosened(self, share: float) -> Family:
        """With any piece that has a curvature extended, so that the slope passes its limit by that share."""
        return self

    @property
    def is_convex(self) -> bool:
        """Whether the loss is convex in the predictor, so that a local minimum is the global one."""
        return not (self.loss == "gaussian_log" or (self.name == "tweedie" and self.parameter > 2))

    @property
    def is_canonical(self) -> bool:
        """Whether the curvature is free of y, so that the observed information is the expected."""
        return self.loss in ("gaussian", "binomial_logit", "poisson", "gamma_inverse", "softmax")

    @property
    def is_categorical(self) -> bool:
        return self.name in ("binomial", "multinomial")

    @property
    def estimates_dispersion(self) -> bool:
        return self.name in ("gaussian", "gamma", "tweedie")

    @property
    def has_restricted_predictor(self) -> bool:
        """Whether a predictor of zero is outside the model."""
        return self.loss in ("gamma_inverse", "binomial_log")

    @property
    def needs_positive_y(self) -> bool:
        return self.name == "gamma" or (self.name == "tweedie" and self.parameter > 2)

    @property
    def can_separate(self) -> bool:
        """Whether some y is fitted best by an infinite predictor."""
        return not (self.is_quadratic or self.needs_positive_y)

    @property
    def greatest_curvature(self) -> float | None:
        """A bound on the loss's second derivative in the predictor, where there is one."""
        return _GREATEST_CURVATURE.get(self.loss)

    def variance(self, mean: Array) -> Array:
        """Of y, at a dispersion of 1. For softmax it is each class's divisor in Pearson's statistic."""
        if self.name == "binomial":
            return mean * (1 - mean)
        if self.name == "negative_binomial":
            return mean * (1 + self.parameter * mean)
        return mean ** {"poisson": 1, "multinomial": 1, "gamma": 2, "tweedie": self.parameter}.get(
            self.name, 0
        )

    def predictor_of(self, mean: float, n_rows: int) -> float:
        """The link of a sample's mean, kept half a row away from the ends of its range."""
        if self.name == "binomial":
            mean = min(max(mean, 0.5 / (n_rows + 1)), 1 - 0.5 / (n_rows + 1))
        elif not self.is_quadratic and mean <= 0:
            mean = 0.5 / n_rows
        return _LINKS[self.link](mean)

    def checked(self, block: Block) -> Block:
        """The block as the loss can take it. Raises a ValueError if the model cannot produce some y."""
        if block.y is None or self.name == "multinomial":
            return block
        y, weight, offset = block.y, block.weight, block.offset
        if offset is not None and offset.min() == -math.inf:
            unexposed = offset == -math.inf
            _refuse(
                block,
                unexposed & (y != 0) if self.can_separate else unexposed,
                "whose offset is -inf, which stands for no exposure and needs a y of 0 and a link like log",
            )
            weight = ~unexposed if weight is None else weight * ~unexposed
            block = replace(block, weight=weight, offset=np.where(unexposed, 0, offset))
        if self.name not in ("binomial", "poisson", "gamma", "tweedie", "negative_binomial"):
            return block
        too_low = y.min() <= 0 if self.needs_positive_y else y.min() < 0
        if not too_low and (self.name != "binomial" or y.max() <= 1):
            return block
        wrong, rule = self._out_of_range(y)
        _refuse(block, wrong, f"but the {self.name} family needs y {rule}")
        return replace(block, y=np.where(wrong, 1, y))  # only rows without weight are left to replace

    def _out_of_range(self, y: Array) -> tuple[Array, str]:
        if self.name == "binomial":
            advice = "give counts as proportions, with the trials as sample_weight"
            return (y < 0) | (y > 1), f"from 0 to 1 ({advice})"
        if self.needs_positive_y:
            return y <= 0, "that is positive (for zeros, use family='tweedie' with a power between 1 and 2)"
        return y < 0, "that is not negative"


def _refuse(block: Block, wrong: Array, reason: str) -> None:
    """Name the first of the `wrong` rows that has weight, if any has."""
    assert block.y is not None
    if block.weight is not None:
        wrong = wrong & (block.weight > 0)
    if wrong.any():
        row = wrong.argmax()
        raise ValueError(f"y is {block.y[row]} in {block.place.row(row)}, {reason}.")


GAUSSIAN = Family("gaussian", "identity")


def class_family(n_classes: int) -> Family:
    return Family("binomial", "logit") if n_classes == 2 else Family("multinomial", "softmax", 0.0, n_classes)


def named_family(name: str, link: str | None, power: float | None, dispersion: float | None) -> Family:
    """The family that GLM's parameters describe."""
    offered = [family for family in _LOSSES if family != "multinomial"]
    if name not in offered:
        raise ValueError(f"family must be one of {', '.join(offered)}; got {name!r}.")
    if power is not None and name != "tweedie":
        raise ValueError(f"The {name} family has no power; leave it out, or use family='tweedie'.")
    if dispersion is not None and name != "negative_binomial":
        raise ValueError(
            f"The {name} family takes no dispersion; leave it out, or use family='negative_binomial'. "
            "For errors scaled by an estimated dispersion, use summary(cov='quasi')."
        )
    parameter = 0.0
    if name == "tweedie":
        power = _DEFAULT_POWER if power is None else power
        if not (isinstance(power, Real) and (power == 0 or 1 <= power < math.inf)):
            raise ValueError(f"power must be 0, or at least 1; got {power!r}.")
        name = _TWEEDIE_SPECIAL_CASES.get(float(power), name)
        parameter = float(power)
    elif name == "negative_binomial":
        dispersion = _FIRST_DISPERSION if dispersion is None else dispersion
        if not (isinstance(dispersion, Real) and 0 < dispersion < math.inf):
            raise ValueError(
                f"dispersion must be positive (for 0, use family='poisson'); got {dispersion!r}."
            )
        parameter = float(dispersion)
    links = list(_LOSSES[name])
    if link not in (None, "auto", *links):
        raise ValueError(f"link must be one of {', '.join(links)} for the {name} family; got {link!r}.")
    return Family(name, link if link in links else links[0], parameter)
