"""The step of proximal Newton: the minimum of a quadratic model plus an L1 term."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from fastgd._native._fastgd import coordinate_descent, pivot
from fastgd.solvers.conjugate_gradient import conjugate_gradient
from fastgd.solvers.objective import Vector

JITTER = 1e-12
MOST_ROUNDS = 20
ROUND = 30  # products


def shrink(x: Vector, amount: Vector) -> Vector:
    """The proximal map of `amount * |x|`, which gives exact zeros."""
    return x - np.clip(x, -amount, amount)


def steepest_slope(x: Vector, gradient: Vector, l1: Vector) -> Vector:
    """The subgradient of least norm, which is zero just at the optimum."""
    return np.where(x == 0, shrink(gradient, l1), gradient + l1 * np.sign(x))


def lasso_by_coordinates(
    hessian: Vector, gradient: Vector, l1: Vector, start: Vector, precision: float = 1e-13
) -> Vector:
    """Minimise gradient.d + d'Hd / 2 + l1.|start + d|, and return start + d.

    Coordinate descent finds most signs quickly but crawls along correlated columns, so if it has not settled,
    an active-set method finishes. Moves below the share `precision` of `start` count as rounding.
    """
    x, slope = start.copy(), gradient.copy()
    first_gain = float((steepest_slope(x, slope, l1) ** 2 / np.maximum(hessian.diagonal(), 1e-300)).sum())
    tolerance = max(1e-22 * first_gain, precision**2 * float(hessian.diagonal().dot(x * x)))
    for _ in range(MOST_ROUNDS):
        if coordinate_descent(hessian, l1, x, slope, tolerance, 30 + int(np.count_nonzero(x)) // 8):
            break
        members = np.flatnonzero((x != 0) & (hessian.diagonal() > 0))
        part = hessian[np.ix_(members, members)]
        part.flat[:: len(part) + 1] *= 1 + JITTER
        factor, failed = lapack.dpotrf(part.T, lower=True, overwrite_a=True, clean=False)
        if failed:  # the kernel then admits them one by one
            members, factor = members[:0], factor[:0, :0]
        if pivot(hessian, l1, x, slope, members, factor.T, JITTER, tolerance, 2 * len(x) + 100):
            break
    return x


def lasso_by_products(
    product: Callable[[Vector], Vector],
    diagonal: Vector,
    gradient: Vector,
    l1: Vector,
    start: Vector,
    rtol: float,
    max_rounds: int = MOST_ROUNDS,
    extra: Callable[[Vector, Vector], Vector] | None = None,
) -> Vector:
    """The same from Hessian-vector products alone, until the steepest slope has shrunk by `rtol`.

    Each round guesses the signs, runs conjugate gradients on the coordinates that are free under them, and
    sets to zero those that would cross it. Where the Hessian is nearly singular that spoils the step, and
    proximal descent with momentum takes over. `extra(v, free)` is added to the diagonal preconditioner.
    """
    x, slope = start, gradient
    inverse = (diagonal > 0) / np.maximum(diagonal, 1e-150)
    goal = None

    def tried(moved: Vector) -> tuple[Vector, float]:
        image = product(moved - x)
        return image, -float((moved - x) @ (slope + image / 2) + l1 @ (np.abs(moved) - np.abs(x)))

    for rounds_left in range(max_rounds, 0, -1):
        steepest = steepest_slope(x, slope, l1)
        signs = np.where(x == 0, -np.sign(steepest), np.sign(x)) * (l1 > 0)
        precondition = (inverse * ((signs != 0) | (l1 == 0))).__mul__
        if extra is not None:
            precondition = _plus(precondition, extra, (x != 0) | (l1 == 0))
        size = float(steepest @ precondition(steepest))
        goal = rtol**2 * size if goal is None else goal
        if size <= goal:
            break
        step = conjugate_gradient(
            product, steepest, precondition, rtol=max(0.2, (goal / size) ** 0.5), max_iter=ROUND
        )
        image, gain = tried(moved := np.where((x + step) * signs < 0, 0, x + step))
        is_spoilt = not gain > -0.3 * (step @ steepest)
        if is_spoilt and extra is not None:  # whose moves cancel each other, unless one alone stops at zero
            image, gain = tried(moved := _best_along(x, step * ((x != 0) | (l1 == 0)), slope, l1, product))
            is_spoilt = not gain > 0
        if is_spoilt:
            return _with_momentum(product, diagonal, slope, l1, x, goal, ROUND * rounds_left)
        x, slope = moved, slope + image
    return x


def _with_momentum(
    product: Callable[[Vector], Vector],
    diagonal: Vector,
    slope: Vector,
    l1: Vector,
    x: Vector,
    goal: float,
    n_steps: int,
) -> Vector:
    """Nesterov's method, restarted whenever it turns uphill. `top` is the largest curvature met so far."""
    inverse = (diagonal > 0) / np.maximum(diagonal, 1e-150)
    ahead, slope_ahead, top, age = x, slope, 2.0, 0
    for _ in range(n_steps):
        moved = shrink(ahead - inverse * slope_ahead / top, inverse * l1 / top)
        change = moved - ahead
        image, length = product(change), float(change @ (diagonal * change))
        if (curvature := float(change @ image)) > top * length > 0:
            top = 1.2 * curvature / length
            continue
        age = 0 if change @ (diagonal * (moved - x)) < 0 else age + 1
        share, moved_slope = age / (age + 3), slope_ahead + image
        ahead, slope_ahead = moved + share * (moved - x), moved_slope + share * (moved_slope - slope)
        x, slope = moved, moved_slope
        if top * top * length <= goal / 10:
            break
    return x


def _best_along(
    x: Vector, step: Vector, slope: Vector, l1: Vector, product: Callable[[Vector], Vector]
) -> Vector:
    """The model's minimum on a ray. Its slope there rises steadily, and leaps wherever a sign changes."""
    crossing = np.flatnonzero(x * step < 0)
    crossing = crossing[np.argsort(-x[crossing] / step[crossing])]
    kinks = np.append(0, -x[crossing] / step[crossing])
    leaps = np.append(step @ (slope + l1 * np.sign(x)), 2 * l1[crossing] * np.abs(step[crossing]))
    stationary = -np.cumsum(leaps) / max(step @ product(step), 1e-150)
    piece = int(np.argmax(stationary <= np.append(kinks[1:], np.inf)))
    moved = x + max(stationary[piece], kinks[piece]) * step
    if piece and stationary[piece] <= kinks[piece]:
        moved[crossing[piece - 1]] = 0
    return moved


def _plus(
    plain: Callable[[Vector], Vector], extra: Callable[[Vector, Vector], Vector], free: Vector
) -> Callable[[Vector], Vector]:
    return lambda vector: plain(vector) + extra(vector, free)
