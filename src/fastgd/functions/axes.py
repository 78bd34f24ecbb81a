"""The slope and curvature along one line, over a length at which the function is a parabola."""

import math
from typing import NamedTuple

import numpy as np

from ..solvers.objective import Point, Vector
from .objective import UserObjective

MAX_TRIES = 8
SHAPE = 0.1  # the share of the curvature by which it may change along an axis


def _stencil(*nodes: float) -> tuple[tuple[float, ...], Vector, Vector]:
    weights = np.linalg.inv(np.array(nodes)[:, None] ** np.arange(1, 5))
    return nodes, weights, np.hypot(np.linalg.norm(weights, axis=1), weights.sum(axis=1)) / 2


_BOTH_SIDES, _ONE_SIDE = _stencil(-1, -0.5, 0.5, 1), _stencil(0.25, 0.5, 0.75, 1)


class Axis(NamedTuple):
    """A move from a point, with the first two derivatives in that unit."""

    line: Vector
    change: Vector  # in the gradient: the Hessian times the line
    slope: float
    curvature: float  # positive
    is_confirmed: bool  # whether values show it, and not gradients alone


def measure_axis(objective: UserObjective, point: Point, line: Vector) -> Axis | None:
    """Return the axis along `line`, or None if the function is no upward parabola there at any length."""
    sizes = objective.sizes(point.x)
    if not 0 < (extent := float(np.abs(line / sizes).max())) < math.inf:
        return None
    if objective.has_gradient:
        return _from_gradients(objective, point, line / extent * objective.eps**0.3)
    return _from_values(objective, point, line / np.linalg.norm(line / objective.differences.steps))


def slope_along(objective: UserObjective, point: Point, line: Vector) -> float:
    """Return the slope that the values show along the line of an axis that was measured nearby."""
    length = _fitting_length(objective, point, line)
    return float(_quartic(objective, point, length * line)[0][0] / length) if length else math.nan


def _from_gradients(objective: UserObjective, point: Point, line: Vector) -> Axis | None:
    """The values confirm the curvature if the trapezoid rule holds; where they cannot, a second gradient."""
    factor = 0.0
    for _ in range(MAX_TRIES):
        line = line * (length := _fitting_length(objective, point, line))
        probe = objective.probe(point.x + line)
        step = np.subtract(probe.x, point.x, dtype=np.float64)
        change = np.subtract(probe.gradient, point.gradient, dtype=np.float64)
        slope, curvature = float(point.gradient @ step), float(step @ change)
        misfit = abs(probe.value - point.value - slope - curvature / 2)
        if max(misfit, objective.eps * abs(point.value)) < SHAPE / 4 * curvature:
            return Axis(step, change, slope, curvature, True)
        if misfit > max(abs(curvature), objective.noise(point.value)) and not objective.knows_noise:
            objective.measure_noise(point.x, point.value)  # no smooth shape misfits by so much
        is_hidden = misfit <= 2 * objective.noise(point.value) and not math.isnan(curvature)
        if curvature and (is_hidden or misfit > abs(curvature) / 2 or curvature < 0):
            half = objective.probe(point.x + step / 2).gradient - point.gradient
            if abs(2 * step @ half - curvature) < SHAPE / 4 * abs(curvature):
                return Axis(step, change, slope, curvature, False) if curvature > 0 else None
        if factor and (factor > 1) != is_hidden:  # the noise ends where the shape begins
            return None
        factor = 30 if is_hidden else 1 / 30
        if is_hidden and (abs(length) < 1 or np.abs(line / objective.sizes(point.x)).max() > 1e3):
            return None
        line = line * factor
    return None


def _from_values(objective: UserObjective, point: Point, line: Vector) -> Axis | None:
    """The quartic through five values must be mostly its square term, and that well above the noise."""
    noise, sizes, shortened = objective.noise(point.value), objective.sizes(point.x), False
    height = objective.differences.ratio * noise
    for _ in range(2 * MAX_TRIES):
        line = line * (length := _fitting_length(objective, point, line))
        (slope, square, cube, fourth), gains = _quartic(objective, point, line)
        errors = noise * gains
        shape = abs(cube) + abs(fourth) - errors[2] - errors[3]
        if not shape <= SHAPE * abs(square):
            line, shortened = line / (3 if shape < 10 * abs(square) else 30), True
            continue
        is_longest = shortened or abs(length) < 1 or np.abs(line / sizes).max() > 1e6
        wanted = max(height, 10 * errors[1])
        if abs(square) < wanted / 3 and not is_longest:
            line = line * (math.sqrt(wanted / abs(square)) if abs(square) > errors[1] else 30)
            continue
        if not square > 2 * errors[1]:
            return None
        change = _gradient_nearby(objective, point.x + line / 2) - point.gradient
        if abs(cube) > 1e-3 * square and objective.room(point.x, -line) >= 1:
            change = (change + point.gradient - _gradient_nearby(objective, point.x - line / 2)) / 2
        if not np.isfinite(change).all():
            return None
        return Axis(line, 2 * change.astype(np.float64), slope, 2 * square, not shortened)
    return None


def _fitting_length(objective: UserObjective, point: Point, line: Vector) -> float:
    """Return the multiple of `line`, from -1 to 1, that goes furthest within the bounds."""
    if (ahead := objective.room(point.x, line)) >= 1:
        return 1.0
    behind = min(objective.room(point.x, -line), 1.0)
    return ahead if ahead >= behind else -behind


def _quartic(objective: UserObjective, point: Point, line: Vector) -> tuple[Vector, Vector]:
    """Return the coefficients of t to t⁴ along the line, and the factor by which each magnifies noise."""
    nodes, weights, gains = _BOTH_SIDES if objective.room(point.x, -line) >= 1 else _ONE_SIDE
    rises = np.array(list(map(objective.section(point.x, line), nodes))) - point.value
    return weights @ rises, gains


def _gradient_nearby(objective: UserObjective, x: Vector) -> Vector:
    """So near the centre its curvatures still hold, and one-sided differences will do."""
    x = objective.inside(x)
    try:
        return objective.differences.one_sided(x, objective.value(x))
    except ArithmeticError, ValueError:
        return x * math.nan
