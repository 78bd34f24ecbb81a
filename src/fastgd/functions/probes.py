"""Evaluations near a point that test whether it is what a solver takes it for."""

import math

import numpy as np

from ..solvers.objective import Point, Vector
from ..solvers.vectors import dot, unit
from .curvature import arbitrary_vector
from .objective import UserObjective


def scale_of(x: Vector) -> Vector:
    """Return the size against which a change in each variable is measured."""
    return np.maximum(1, np.abs(x))


def gradient_disagrees(objective: UserObjective, point: Point) -> bool:
    """Say whether the values around `point` contradict its gradient, along an arbitrary line.

    The claimed slope must lie outside the forward and backward quotients, which allows for kinks, and
    three step lengths must agree, which allows for noise.
    """
    if not objective.has_gradient:
        return False
    line = arbitrary_vector(point.x) * scale_of(point.x)
    claimed, errors = dot(point.gradient, line), []
    for length in (1.0, 0.3, 3.0):
        step = length * objective.eps ** (1 / 3)
        forward = (value_or_nan(objective, point.x + step * line) - point.value) / step
        backward = (point.value - value_or_nan(objective, point.x - step * line)) / step
        if forward == backward == 0:  # the values are too coarse to tell
            return False
        errors.append((forward + backward) / 2 - claimed)
        if not abs(errors[-1]) > abs(forward - backward) / 2 + 0.01 * abs(claimed) + point.noise / step:
            return False
    return max(errors) - min(errors) < 0.1 * abs(errors[0])


def lower_position(
    objective: UserObjective, point: Point, line: Vector, lengths: list[float]
) -> Vector | None:
    """Return a position on a line through `point` that lies far lower than the gradient can explain.

    Near a minimum there is none. Lengths are relative to the size of the variables that the line changes.
    """
    longest = np.abs(line / scale_of(point.x)).max()
    if not 0 < longest < math.inf:
        return None
    line = line / longest
    slope = dot(point.gradient, line)
    for length in lengths:
        x = point.x + length * line
        if value_or_nan(objective, x) < point.value - 2 * abs(slope * length) - point.noise:
            return x
    return None


def turns_within(objective: UserObjective, point: Point, distance: float) -> bool:
    """Say whether the slope down the gradient turns upwards within a relative `distance`."""
    downhill = -unit(point.gradient)
    step = distance / float(np.abs(downhill / scale_of(point.x)).max())
    return dot(_gradient_or_nan(objective, point.x + step * downhill), downhill) >= 0


def gradient_noise(objective: UserObjective, point: Point) -> Vector:
    """Estimate each entry's rounding error from how it responds to changes in the last digits of x."""
    nudge = 8 * objective.eps * point.x
    signs = np.sign(arbitrary_vector(point.x))
    nearby = [_gradient_or_nan(objective, point.x + change) for change in (nudge, nudge * signs)]
    noise = np.abs(np.array(nearby) - point.gradient).max(axis=0)
    if not objective.has_gradient:
        noise = noise + objective.eps * abs(point.value) / objective.differences.steps(point.x, objective.eps)
    return noise


# A probe may leave the domain where the run never did, and `math` reports that by raising.


def value_or_nan(objective: UserObjective, x: Vector) -> float:
    try:
        return objective.value(x)
    except ArithmeticError, ValueError:
        return math.nan


def _gradient_or_nan(objective: UserObjective, x: Vector) -> Vector:
    try:
        return objective.gradient(x)
    except ArithmeticError, ValueError:
        return np.full_like(x, np.nan)
