"""The measures of fit that need only y: the log-likelihood's constants, and the null deviance."""

import math
from copy import replace
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import gammaln, logsumexp, xlogy

from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.models.exact.fit import fit_exact
from fastgd.models.problem import passes
from fastgd.models.problem.design import Design, Kernel
from fastgd.models.problem.families import Family
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.settings import Settings

SERIES_ROWS = 2048
INTERCEPT_ONLY = Layout(0, 0, True, np.array([-1.0]), np.ones(1))


@dataclass(frozen=True)
class Response:
    """Sums over y.

    Attributes:
        n_rows, n_proportions: The rows with weight, and those of them where a binomial y is neither 0 nor 1.
        repeats: The sum of the weights, without any class weights.
        totals: The weighted sum of y; for softmax, each class's weight.
        constant: What the log-likelihood needs beside the deviance and the dispersion.
        null_loss: The loss of a constant predictor, plus the offset.
    """

    n_rows: int
    n_proportions: int
    repeats: float
    totals: Array
    constant: float
    null_loss: float

    def __add__(self, other: Response) -> Response:
        return Response(*(value + getattr(other, name) for name, value in vars(self).items()))

    @property
    def n_obs(self) -> float:
        """A row of proportions is one observation of many trials; any other row is repeated by its weight."""
        return self.n_rows if self.n_proportions else self.repeats


def weighted_response(block: Block) -> tuple[Array, Array]:
    """y and the weights, of the rows that have any."""
    assert block.y is not None
    y = np.asarray(block.y, np.float64)
    if block.weight is None:
        return y, np.broadcast_to(1.0, len(y))
    counted = slice(None) if block.weight.all() else block.weight > 0
    return y[counted], np.asarray(block.weight[counted], np.float64)


def sum_response(kernel: Kernel, predictor: float, block: Block) -> Response:
    family, (y, weight) = kernel.family, weighted_response(block)
    repeats = weight if kernel.class_weight is None else weight / kernel.class_weight[y.astype(np.intp)]
    if family.n_outputs > 1:
        totals = np.bincount(y.astype(np.intp), weight, family.n_outputs)
        return Response(len(y), 0, float(repeats.sum()), totals, 0.0, 0.0)
    n_rows, totals, n_proportions = len(y), passes.weighted_totals(y, weight)[:1], 0
    if family.name == "binomial":
        mixed = (y > 0) & (y < 1)
        y, weight, n_proportions = y[mixed], weight[mixed], int(mixed.sum())
    constant, null_loss = _constant(family, y, weight), _loss_of_constant(kernel, predictor, block)
    return Response(n_rows, n_proportions, float(repeats.sum()), totals, constant, null_loss)


def _constant(family: Family, y: Array, weight: Array) -> float:
    """Without a dispersion, a perfect fit's log-likelihood. With one, the sum of log y if that is needed."""
    if family.name == "binomial":
        ways = gammaln(weight + 1) - gammaln(weight * y + 1) - gammaln(weight * (1 - y) + 1)
        return float(ways.sum() + weight @ (xlogy(y, y) + xlogy(1 - y, 1 - y)))
    if family.needs_positive_y:
        return float(weight @ np.log(y))
    if family.estimates_dispersion:
        return 0.0
    if y.max(initial=0) < len(y) and np.array_equal(counts := y.astype(np.intp), y):
        weight = np.bincount(counts, weight)  # the special functions cost more than a pass over X
        y = np.arange(len(weight), dtype=np.float64)
    terms = xlogy(y, y) - gammaln(y + 1)
    if family.loss == "poisson":
        return float(weight @ (terms - y))
    size = 1 / family.parameter
    terms += gammaln(y + size) - gammaln(size) - y * math.log(size) - (y + size) * np.log1p(y / size)
    return float(weight @ terms)


def log_likelihood(
    design: Design, response: Response, weight: float, deviance: float, dispersion: float
) -> float:
    """At the given dispersion, except that least squares uses its maximum-likelihood variance."""
    family = design.family
    if not family.estimates_dispersion:
        return response.constant - deviance / 2
    if family.is_quadratic:
        dispersion = deviance / weight
    if dispersion <= 0:
        return math.inf
    perfect = -weight / 2 * math.log(2 * math.pi * dispersion)
    if family.name == "gaussian":
        return perfect - deviance / (2 * dispersion)
    power = 2 if family.name == "gamma" else family.parameter
    if power == 3:  # the inverse Gaussian
        perfect -= 1.5 * response.constant
    elif power == 2 and dispersion < 1e-4:  # Stirling's series, since the exact form would cancel
        perfect -= response.constant + weight * dispersion / 12
    elif power == 2:
        shape = 1 / dispersion
        perfect = weight * (shape * math.log(shape) - shape - math.lgamma(shape)) - response.constant
    elif power < 2:
        perfect = design.reduce_blocks(partial(_perfect_compound_poisson, power, dispersion))
    else:
        return math.nan
    return perfect - deviance / (2 * dispersion)


def _perfect_compound_poisson(power: float, dispersion: float, block: Block) -> float:
    """Tweedie's log-density at mean = y, which is zero for y = 0."""
    y, weight = weighted_response(block)
    y, inverse = np.unique(y, return_inverse=True)
    y, weight = y[y > 0], np.bincount(inverse, weight)[y > 0]
    shape, total = (2 - power) / (power - 1), -float(weight @ np.log(y))
    for start in range(0, len(y), SERIES_ROWS):
        rows = slice(start, start + SERIES_ROWS)
        rate = y[rows, None] ** (2 - power) / (dispersion * (2 - power))
        total += float(weight[rows] @ _log_series(rate, shape))
    return total


def _log_series(rate: Array, shape: float) -> Array:
    """log(y * density) at its mean, for a sum of a Poisson number of gamma variables.

    SciPy's Wright function overflows here for powers near 1. The terms form a bell about a count of `rate`,
    so a wide one is summed from evenly spaced terms, at least two to a standard deviation.
    """
    step = np.maximum(np.floor(np.sqrt(rate / (1 + shape)) / 2), 1)
    max_abs = min(math.ceil(8 + 7 * math.sqrt(rate.max() / (1 + shape))), 32)
    count = np.maximum(np.round(rate) - max_abs * step, 1) + step * np.arange(2 * max_abs + 1)
    terms = (
        count * (np.log(rate) + shape * np.log(shape * rate)) - gammaln(count + 1) - gammaln(shape * count)
    )
    return logsumexp(terms + (np.log(step) - (1 + shape) * rate), axis=1)


def null_deviance(
    design: Design, settings: Settings, response: Response, weight: float, predictor: float, has_offset: bool
) -> float:
    """Of the best model without columns. `predictor` is the one that `response` was summed with."""
    layout, n_classes = design.layout, design.family.n_outputs
    if n_classes > 1:
        shares = response.totals / weight if layout.has_intercept else 1 / n_classes
        return -2 * float(xlogy(response.totals, shares).sum())
    if not layout.has_intercept:
        return 2 * response.null_loss
    if has_offset:
        null = design.with_layout(layout.restricted(np.array([layout.intercept.start])))
        exact = replace(
            settings, alpha=0.0, solver="auto", max_iter=None, tol=None, precondition=True, options={}
        )
        return 2 * weight * fit_exact(null, exact, None, Progress(False, 0, "pass", None)).loss_curve[-1]
    # The deviance about any constant is that about the mean, plus the mean's own about that constant.
    excess = _loss_of_constant(design.kernel, predictor, Block(1, y=response.totals / weight))
    return 2 * max(response.null_loss - weight * excess, 0.0)


def _loss_of_constant(kernel: Kernel, predictor: float, block: Block) -> float:
    problem = replace(kernel, layout=INTERCEPT_ONLY).bind(
        Block(block.n_rows, y=block.y, weight=block.weight, offset=block.offset)
    )
    return passes.differentiate(np.array([[predictor]]), passes.Request(brief=True), problem).loss
