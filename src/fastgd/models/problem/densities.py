"""The log-likelihood of a perfect fit to counts. With half the deviance taken off, it is that of any fit."""

import math

import numpy as np
from scipy.special import gammaln, xlogy

from fastgd.data import Block
from fastgd.data.block import Array

STIRLING_FROM = 30  # the series below is then exact to 1e-16
_ONE = np.float64(1).tobytes()  # to broadcast, which is slow through NumPy's own function


def factorial_excess(x: Array | float) -> Array:
    """log(x!) - (x log x - x). It is about log(2 pi x) / 2, so it keeps the digits that log(x!) loses."""
    small = np.minimum(x, STIRLING_FROM)
    direct = gammaln(small + 1.0) - xlogy(small, small) + small
    if (is_small := small < STIRLING_FROM).all():
        return direct
    large = np.maximum(x, STIRLING_FROM)
    inverse = large**-2.0
    series = (1 / 12 - inverse * (1 / 360 - inverse * (1 / 1260 - inverse / 1680))) / large
    return np.where(is_small, direct, np.log(2 * math.pi * large) / 2 + series)


def weighted_response(block: Block) -> tuple[Array, Array]:
    """y and the weights, of the rows that have any."""
    assert block.y is not None
    y = np.asarray(block.counted(block.y), np.float64)
    if block.weight is None:
        return y, np.ndarray(len(y), buffer=_ONE, strides=(0,))
    weight = block.counted(block.weight)
    counted = slice(None) if weight.all() else weight > 0
    return y[counted], np.asarray(weight[counted], np.float64)


def tabulated(y: Array, weight: Array) -> tuple[Array, Array]:
    """Small counts once each, with their total weights: special functions cost more than a pass over X."""
    if y.max(initial=0) < len(y) and ((counts := y.astype(np.intp)) == y).all():
        weight = np.bincount(counts, weight)
        y = weight.nonzero()[0]
        return y.astype(np.float64), weight[y]
    return y, weight


def saturated_counts(y: Array, weight: Array, dispersion: float) -> float:
    """Under the negative binomial; a dispersion of 0 gives Poisson's."""
    terms = -factorial_excess(y)
    if dispersion:
        size = 1 / dispersion
        terms += factorial_excess(y + size) - factorial_excess(size) - np.log1p(y * dispersion)
    return float(weight @ terms)


def saturated_binomial(share: Array, trials: Array | float) -> Array:
    """For each row."""
    return (
        factorial_excess(trials) - factorial_excess(trials * share) - factorial_excess(trials * (1 - share))
    )
