"""The step of proximal Newton: the minimum of a quadratic model plus an L1 term."""

from collections.abc import Callable

import numpy as np

from fastgd._native._fastgd import coordinate_descent
from fastgd.solvers.conjugate_gradient import conjugate_gradient
from fastgd.solvers.factorisation import damped_cholesky
from fastgd.solvers.objective import Vector


def shrink(x: Vector, amount: Vector) -> Vector:
    """The proximal map of `amount * |x|`, which gives exact zeros."""
    return x - np.clip(x, -amount, amount)


def steepest_slope(x: Vector, gradient: Vector, l1: Vector) -> Vector:
    """The subgradient of least norm, which is zero just at the optimum."""
    return np.where(x == 0, shrink(gradient, l1), gradient + l1 * np.sign(x))


def lasso_by_coordinates(hessian: Vector, gradient: Vector, l1: Vector, start: Vector) -> Vector:
    """Minimise gradient.d + d'Hd / 2 + l1.|start + d|, and return start + d.

    Coordinate descent finds the signs quickly but crawls along correlated columns, so whenever it has not
    settled, a linear solve jumps to the best point with those signs.
    """
    x, slope = start.copy(), gradient.copy()
    first_gain = float((steepest_slope(x, slope, l1) ** 2 / np.maximum(hessian.diagonal(), 1e-300)).sum())
    tolerance = max(1e-22 * first_gain, 1e-26 * float(hessian.diagonal().dot(x * x)))  # or rounding
    for _ in range(50):
        sweeps = 30 + int(np.count_nonzero(x)) // 4
        if coordinate_descent(hessian, l1, x, slope, tolerance, sweeps):
            break
        for _ in range(10):
            free = np.flatnonzero((x != 0) | (l1 == 0))
            if not len(free):
                break
            part = hessian[np.ix_(free, free)]
            step = -damped_cholesky(part, 1e-13).solve(slope[free] + l1[free] * np.sign(x[free]))
            crossing = (x[free] * (x[free] + step) < 0) & (l1[free] > 0)
            shares = np.where(crossing, -x[free] / np.where(crossing, step, 1), 1)
            moved = np.where(crossing & (shares == shares.min()), 0, x[free] + shares.min() * step)
            slope += (moved - x[free]) @ hessian[free]
            x[free] = moved
            if not crossing.any():
                break
        if not steepest_slope(x, slope, l1)[x == 0].any() and not crossing.any():
            break
    return x


def lasso_by_products(
    product: Callable[[Vector], Vector],
    diagonal: Vector,
    gradient: Vector,
    l1: Vector,
    start: Vector,
    rtol: float,
) -> Vector:
    """The same from Hessian-vector products alone, until the steepest slope has shrunk by `rtol`.

    Each round guesses the signs, runs conjugate gradients on the coordinates that are free under them, and
    sets to zero those that would cross it.
    """
    x, slope = start, gradient
    inverse = (diagonal > 0) / np.maximum(diagonal, 1e-150)
    goal = None
    for _ in range(20):
        steepest = steepest_slope(x, slope, l1)
        size = float(steepest**2 @ inverse)
        goal = rtol**2 * size if goal is None else goal
        if size <= goal:
            break
        signs = np.where(x == 0, -np.sign(steepest), np.sign(x)) * (l1 > 0)
        scaling = inverse * ((signs != 0) | (l1 == 0))
        step = conjugate_gradient(
            product, steepest, scaling.__mul__, rtol=max(0.2, (goal / size) ** 0.5), max_iter=30
        )
        for _ in range(30):
            moved = np.where((x + step) * signs < 0, 0, x + step)
            image = product(moved - x)
            if (moved - x) @ (slope + image / 2) + l1 @ (np.abs(moved) - np.abs(x)) < 0:
                break
            step = step / 3
        else:
            break
        x, slope = moved, slope + image
    return x
