"""The duality gap: a bound on how far the objective at x is above its minimum.

Shift each row's slope by c * (z . d), where c is its curvature in some Hessian M = Z' C Z, and d is any step.
By Fenchel's inequality, for every y,

    loss(y) >= loss(x) - cost + v . (y - x),    with v = gradient + M d,

where the cost is the sum of the rows' Fenchel gaps, about d' M d / 2. No loss is negative, so this still
holds with its right side times any s from 0 to 1. Adding the penalty and minimising over y, one coordinate at
a time, bounds the optimum from below.

With d = 0 this is the usual gap from rescaled residuals, which needs a gradient as accurate as the gap
wanted. With the step that solves the subproblem, v meets the optimality conditions whatever the gradient, and
the gap is about the Newton decrement. M may be from an earlier point, or from some of the rows.
"""

import numpy as np

from fastgd.data.block import Array
from fastgd.models.problem.penalty import Penalty

EPSILON = 2.0**-52
ROUNDING = 64 * EPSILON  # of a gradient, as a share of the sum of its terms' sizes
_EACH_MODEL = (-2, -1)


def gradient_noise(value: Array | float, curvature: Array) -> Array:
    """The rounding error of the gradient, given the objective and the Hessian's diagonal."""
    return ROUNDING * np.sqrt(2 * np.abs(value) * curvature)


def duality_gap(
    x: Array, loss: Array | float, penalty: Penalty, v: Array, cost: Array | float, noise: Array
) -> Array:
    """For outputs x coordinates, or for each model in a stack of those. `v` is exact only up to `noise`.

    A coordinate may be left out if it is zero and v does not pull it away.
    """
    l1, l2 = penalty.l1_weights, penalty.l2
    lower, upper = (-np.inf, np.inf) if penalty.bounds is None else penalty.bounds
    least = np.where(x >= upper, -np.inf, np.where(x >= 0, -l1, l1) - l2 * x)
    most = np.where(x <= lower, np.inf, np.where(x > 0, -l1, l1) - l2 * x)
    v = np.minimum(np.maximum(np.minimum(np.maximum(v, least), most), v - noise), v + noise)

    # Without an L2 term or a bound, a coordinate's minimum is finite only while s |v| <= l1.
    size, limit = np.abs(v), l1 + l2 * np.abs(x)
    is_open = np.isinf(np.where(v > 0, lower, upper))
    allowed = np.divide(limit, size, out=np.ones(v.shape), where=(size > limit) & is_open)

    def gap_for(s: Array) -> Array:
        each = s[..., None, None]
        excess = np.maximum(each * size - l1, 0)
        endless = np.where(is_open | (excess == 0), 0.0, np.inf)
        y = penalty.clip(np.copysign(np.divide(excess, l2, out=endless, where=l2 > 0), -v))
        by_coordinate = l1 * (np.abs(x) - np.abs(y)) + (x - y) * (each * v + l2 * (x + y) / 2)
        return (1 - s) * loss + s * cost + by_coordinate.sum(axis=_EACH_MODEL)

    needed = allowed.min(axis=_EACH_MODEL, initial=1, where=l2 == 0)
    enough = np.minimum(allowed.min(axis=_EACH_MODEL, initial=1, where=l1 > 0), needed)
    with np.errstate(invalid="ignore"):
        gap = np.minimum(gap_for(needed), gap_for(enough)) if (enough < needed).any() else gap_for(needed)
    return np.where(np.isnan(gap), np.inf, np.maximum(gap, 0))
