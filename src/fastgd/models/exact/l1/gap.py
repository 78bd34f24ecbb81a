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

from fastgd._native._fastgd import penalised_gap
from fastgd.data.block import Array
from fastgd.models.problem.penalty import Penalty
from fastgd.solvers.factorisation import EPSILON

ROUNDING = 64 * EPSILON  # of a gradient, as a share of the sum of its terms' sizes


def gradient_noise(value: Array | float, curvature: Array) -> Array:
    """The rounding error of the gradient, given the objective and the Hessian's diagonal."""
    return ROUNDING * np.sqrt(2 * np.abs(value) * curvature)


def duality_gap(x: Array, loss: float, penalty: Penalty, v: Array, cost: float, noise: Array) -> float:
    """The arrays are outputs x coordinates, and `v` is exact only up to `noise`.

    A coordinate may be left out if it is zero and v does not pull it away.
    """
    x, v, noise = map(np.ascontiguousarray, (x, v, noise))
    return penalised_gap(x, v, noise, penalty.l1_weights, penalty.l2, penalty.bounds, loss, cost)
