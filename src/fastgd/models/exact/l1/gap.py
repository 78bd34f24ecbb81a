"""The duality gap: a bound on how far the objective at x is above its minimum.

Give each row the dual variable slope + c * (z . d), where c is its curvature in some Hessian M = Z' C Z, and d
is any step. If no row's curvature between x and x + d / rho is below rho * c, then for every y

    loss(y) >= loss(x) - d' M d / (2 rho) + v . (y - x),    with v = gradient + M d.

No loss is negative, so this still holds with its right side times any s from 0 to 1. Adding the penalty and
minimising over y, one coordinate at a time, bounds the optimum from below.

With d = 0 this is the usual gap from rescaled residuals, which needs a gradient as accurate as the gap
wanted. With the step that solves the subproblem, v meets the optimality conditions whatever the gradient, and
the gap is about the Newton decrement. M may be from an earlier point, or from some of the rows.
"""

from copy import replace
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.models.exact.l1.hessians import Anchor
from fastgd.models.exact.l1.loss import Iterate
from fastgd.models.problem.design import Kernel
from fastgd.models.problem.passes import Request, differentiate
from fastgd.models.problem.penalty import Penalty

LEAST_RHO = 0.25
CURVATURES_AT_ONCE = 1 << 20
CURVATURE = Request(brief=True, curvature=True)


def duality_gap(
    at: Iterate, penalty: Penalty, v: Array, cost: float, coordinates: Array, noise: Array
) -> float:
    """The gap, given `v` and the `cost` d' M d / (2 rho).

    `coordinates` hold all that are not zero. Their entries of v are taken to be exact only up to `noise`.
    """
    lines = np.zeros(v.shape)
    lines[:, coordinates] = noise.reshape(len(v), -1)
    if len(coordinates) < v.shape[1]:  # the others add nothing, unless they would leave zero
        matters = penalty.pull(v) > penalty.l1_weights
        matters[coordinates] = True
        coordinates = np.flatnonzero(matters)
        penalty, v, lines = penalty.restricted(coordinates), v[:, coordinates], lines[:, coordinates]
    x, l1, l2 = at.coef[:, coordinates], penalty.l1_weights, penalty.l2
    lower, upper = (-np.inf, np.inf) if penalty.bounds is None else penalty.bounds
    least = np.where(x >= upper, -np.inf, np.where(x >= 0, -l1, l1) - l2 * x)
    most = np.where(x <= lower, np.inf, np.where(x > 0, -l1, l1) - l2 * x)
    v = np.minimum(np.maximum(np.minimum(np.maximum(v, least), most), v - lines), v + lines)

    # Without an L2 term or a bound, a coordinate's minimum is finite only while s |v| <= l1.
    size, limit = np.abs(v), l1 + l2 * np.abs(x)
    bound = np.where(v > 0, lower, upper)
    allowed = np.divide(limit, size, out=np.ones(v.shape), where=(size > limit) & np.isinf(bound))

    def gap_for(s: float) -> float:
        excess = np.maximum(s * size - l1, 0)
        endless = np.where(np.isinf(bound) | (excess == 0), 0.0, np.inf)
        y = penalty.clip(np.copysign(np.divide(excess, l2, out=endless, where=l2 > 0), -v))
        by_coordinate = l1 * (np.abs(x) - np.abs(y)) + (x - y) * (s * v + l2 * (x + y) / 2)
        return (1 - s) * at.loss + s * cost + float(by_coordinate.sum())

    needed = float(allowed.min(initial=1, where=l2 == 0))
    enough = float(allowed.min(initial=needed, where=l1 > 0))
    gap = gap_for(needed)
    return max(min(gap, gap_for(enough)) if enough < needed else gap, 0.0)


def curvature_ratio(anchor: Anchor, at: Iterate, step: Array) -> float:
    """The rho of the module's bound for a `step` d, or 0 if it is below LEAST_RHO."""
    rows = anchor.rows
    if rows.family.is_quadratic:
        return 1.0
    ends = [at.coef + step / LEAST_RHO]
    if anchor.curvature is None:
        ratio = rows.reduce_blocks(partial(_in_block, rows.kernel, anchor.coef, [*ends, at.coef])).value
    else:
        counts = None if rows.block.weight is None else rows.block.counted(rows.block.weight) > 0
        if at.curvature is not None and at.curvature.shape == anchor.curvature.shape:
            ratio = _least_ratio(at.curvature, anchor.curvature, counts)
        else:
            ratio, ends = 1.0, ends + [at.coef] * (anchor.coef is not at.coef)
        for end in ends:
            sums = rows.differentiate(end, CURVATURE)
            ratio = min(
                ratio, _least_ratio(sums.curvature, anchor.curvature, counts) * np.isfinite(sums.loss)
            )
    return ratio if ratio >= LEAST_RHO else 0.0


@dataclass(frozen=True)
class _Least:
    value: float

    def __add__(self, other: _Least) -> _Least:
        return _Least(min(self.value, other.value))


def _in_block(kernel: Kernel, anchor: Array, ends: list[Array], block: Block) -> _Least:
    rows = block.counted(np.arange(block.n_rows))
    rows = rows if block.weight is None else rows[block.weight[rows] > 0]
    ratio, size = 1.0, max(CURVATURES_AT_ONCE // len(anchor), 256)
    for first in range(0, len(rows), size):
        problem = kernel.bind(replace(block, rows=rows[first : first + size]))
        before = differentiate(anchor, CURVATURE, problem).curvature
        for end in ends:
            sums = differentiate(end, CURVATURE, problem)
            ratio = min(ratio, _least_ratio(sums.curvature, before, None) * np.isfinite(sums.loss))
    return _Least(ratio)


def _least_ratio(now: Array | None, before: Array | None, counts: Array | None) -> float:
    """For softmax these are probabilities, whose least ratio bounds that of the Hessians too."""
    assert now is not None and before is not None
    if now is before:
        return 1.0
    with np.errstate(all="ignore"):
        ratios = now / before  # NaN where both are zero, which fmin passes over
    return float(np.fmin.reduce(ratios if counts is None else ratios[:, counts], axis=None, initial=1.0))
