"""The measures of fit that need only y: the log-likelihood's constants, and the null deviance."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import gammaln, logsumexp, xlogy
lazy from scipy.interpolate import CubicSpline

from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.models.exact.null_loss import at_constant, least_mean_loss
from fastgd.models.inference.algebra import Additive
from fastgd.models.problem import passes
from fastgd.models.problem.densities import (
    factorial_excess,
    saturated_binomial,
    saturated_counts,
    tabulated,
    weighted_response,
)
from fastgd.models.problem.design import Design, Kernel
from fastgd.models.problem.families import Family

SERIES_ROWS = 2048


@dataclass(frozen=True)
class Response(Additive):
    """Sums over y and the weights.

    Attributes:
        n_obs: The rows with weight, each repeated by it if weights are frequencies.
        n_proportions: The rows in which a binomial y is neither 0 nor 1.
        squared_weight: The sum, over those observations, of the square of each one's weight.
        totals: The weighted sum of y, less the offset for least squares; for softmax, each class's weight.
        constant: What the log-likelihood needs beside the deviance and the dispersion.
        null_loss: The loss of a constant predictor, plus the offset.
    """

    n_obs: float
    n_proportions: int
    squared_weight: float
    totals: Array
    constant: float
    null_loss: float


def repeats_of(kernel: Kernel, y: Array | None, weight: Array) -> Array:
    """The weights without the factor of each row's class."""
    if kernel.class_weight is None or y is None:
        return weight
    return weight / np.where(kernel.class_weight > 0, kernel.class_weight, 1)[y.astype(np.intp)]


def sum_response(kernel: Kernel, predictor: float, weights_repeat: bool, block: Block) -> Response:
    family, (y, weight) = kernel.family, weighted_response(block)
    n_obs = squared_weight = float(len(y))
    if block.weight is not None:
        repeats = repeats_of(kernel, y, weight) if weights_repeat else np.ones(len(y))
        n_obs, squared_weight = float(repeats.sum()), float(weight @ (weight / repeats))
    if family.n_outputs > 1:
        totals = np.bincount(y.astype(np.intp), None if block.weight is None else weight, family.n_outputs)
        return Response(n_obs, 0, squared_weight, totals.astype(np.float64), 0.0, 0.0)
    totals, n_proportions = passes.weighted_totals(y, None if block.weight is None else weight)[:1], 0
    if family.is_quadratic and block.null_offset is not None:
        totals -= passes.weighted_totals(block.null_offset, block.weight)[0]
    if family.name == "binomial":
        mixed = (y > 0) & (y < 1)
        y, weight, n_proportions = y[mixed], weight[mixed], int(mixed.sum())
    constant = _constant(family, y, weight, weights_repeat or block.weight is None)
    null_loss = at_constant(kernel, predictor, block).loss
    return Response(n_obs, n_proportions, squared_weight, totals, constant, null_loss)


def _constant(family: Family, y: Array, weight: Array, weights_repeat: bool) -> float:
    """Without a dispersion, a perfect fit's log-likelihood. With one, the terms that are free of it."""
    if family.name == "binomial":
        return float(
            (weight * saturated_binomial(y, 1) if weights_repeat else saturated_binomial(y, weight)).sum()
        )
    if not family.estimates_dispersion:
        return saturated_counts(*tabulated(y, weight), family.parameter)
    power = _power(family)
    constant = 0.0 if weights_repeat or power not in (0, 3) else float(np.log(weight).sum()) / 2
    if power in (2, 3):
        constant -= power / 2 * float((weight * np.log(y) if weights_repeat else np.log(y)).sum())
    return constant


def _power(family: Family) -> float:
    return {"gaussian": 0, "gamma": 2}.get(family.name, family.parameter)


def log_likelihood(
    design: Design, response: Response, deviance: float, dispersion: float, are_precisions: bool
) -> float:
    """At the given dispersion, except that least squares uses its maximum-likelihood variance.

    If the weights `are_precisions`, a row's own dispersion is that over its weight.
    """
    family, power = design.family, _power(design.family)
    if not family.estimates_dispersion:
        return response.constant - deviance / 2
    if family.is_quadratic:
        dispersion = deviance / response.n_obs
    if dispersion <= 0:
        return math.inf
    if power in (0, 3):
        perfect = -response.n_obs / 2 * math.log(2 * math.pi * dispersion)
    elif power == 2 and not are_precisions:
        perfect = response.n_obs * float(_perfect_gamma(np.array(1 / dispersion)))
    elif power == 2:
        perfect = design.reduce_blocks(partial(_perfect_weighted_gamma, dispersion))
    elif power < 2:
        perfect = design.reduce_blocks(partial(_perfect_compound_poisson, power, dispersion, are_precisions))
    else:
        return math.nan
    return response.constant + perfect - deviance / (2 * dispersion)


def _perfect_gamma(shape: Array) -> Array:
    """log(y * density) at mean = y."""
    return np.log(shape) - factorial_excess(shape)


def _perfect_weighted_gamma(dispersion: float, block: Block) -> float:
    weight = weighted_response(block)[1]
    weight, count = tabulated(weight, np.ones(len(weight)))
    return float(count @ _perfect_gamma(weight / dispersion))


def _perfect_compound_poisson(power: float, dispersion: float, are_precisions: bool, block: Block) -> float:
    """Tweedie's log-density at mean = y, which is zero for y = 0."""
    y, weight = weighted_response(block)
    y, weight = y[y > 0], weight[y > 0]
    precision, repeats = (weight, np.ones(len(y))) if are_precisions else (1, weight)
    shape, total = (2 - power) / (power - 1), -float(repeats @ np.log(y))
    rate, inverse = np.unique(precision * y ** (2 - power) / (dispersion * (2 - power)), return_inverse=True)
    return total + float(np.bincount(inverse, repeats) @ _log_densities(rate, shape)) if len(y) else 0.0


def _log_densities(rate: Array, shape: float) -> Array:
    """`_log_series` for sorted rates. Many are read off a spline, if half its knots are enough."""
    if len(rate) > 4 * SERIES_ROWS:
        logs = np.log(rate)
        knots = np.linspace(logs[0] - 1e-3, logs[-1] + 1e-3, 2 * SERIES_ROWS + 1)
        values = _log_densities(np.exp(knots), shape)
        if np.abs(CubicSpline(knots[::2], values[::2])(knots) - values).max() < 1e-8:
            return CubicSpline(knots, values)(logs)
    starts = range(0, len(rate), SERIES_ROWS)
    return np.concatenate([_log_series(rate[start : start + SERIES_ROWS, None], shape) for start in starts])


def _log_series(rate: Array, shape: float) -> Array:
    """log(y * density) at its mean, for a sum of a Poisson number of gamma variables.

    SciPy's Wright function overflows here for powers near 1. The terms form a bell about a count of `rate`,
    so a wide one is summed from evenly spaced terms, at least two to a standard deviation.
    """
    step = np.maximum(np.floor(np.sqrt(rate / (1 + shape)) / 2), 1)
    reach = min(math.ceil(8 + 7 * math.sqrt(rate.max() / (1 + shape))), 32)
    count = np.maximum(np.round(rate) - reach * step, 1) + step * np.arange(2 * reach + 1)
    terms = (
        count * (np.log(rate) + shape * np.log(shape * rate)) - gammaln(count + 1) - gammaln(shape * count)
    )
    return logsumexp(terms + (np.log(step) - (1 + shape) * rate), axis=1)


def null_deviance(
    design: Design, response: Response, weight: float, predictor: float | None, has_offset: bool
) -> float:
    """Of the best model without columns.

    `predictor` is the one that `response` was summed with, or None for a model without an intercept.
    """
    family = design.family
    if family.n_outputs > 1:
        shares = 1 / family.n_outputs if predictor is None else response.totals / weight
        return -2 * float(xlogy(response.totals, shares).sum())
    if predictor is None:
        return 2 * response.null_loss
    if has_offset and not family.is_quadratic:
        return 2 * weight * least_mean_loss(design)
    # The deviance about any constant is that about the mean, plus the mean's own about that constant.
    mean = response.totals / weight
    if predictor == family.predictor_of(mean.item(), 2**40):  # as when it came from all the rows
        return 2 * max(response.null_loss, 0.0)
    excess = at_constant(design.kernel, predictor, Block(1, y=mean)).loss
    return 2 * max(response.null_loss - weight * excess, 0.0)
