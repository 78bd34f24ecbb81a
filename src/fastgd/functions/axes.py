"""The slope and curvature along one line, over a length at which the function is a parabola."""

import math
from typing import NamedTuple

import numpy as np

from .._native._fastgd import chord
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
    if not 0 < (extent := objective.extent(point.x, line)) < math.inf:
        return None
    if objective.has_gradient:
        return _from_gradients(objective, point, line * (objective.eps**0.3 / extent))
    return _from_values(objective, point, line / np.linalg.norm(line / objective.differences.steps))


def slope_along(objective: UserObjective, point: Point, line: Vector) -> float:
    """Return the slope that the values show along the line of an axis that was measured nearby."""
    length = _fitting_length(objective, point, line)
    return float(_quartic(objective, point, length * line)[0][0] / length) if length else math.nan


def mixed_curvature(objective: UserObjective, point: Point, first: Vector, second: Vector) -> float:
    """Return the second derivative that the values show along the lines of two axes."""
    together, apart = (objective.section(point.x, line) for line in (first + second, first - second))
    return 4 * (together(0.25) + together(-0.25) - apart(0.25) - apart(-0.25))


def _from_gradients(objective: UserObjective, point: Point, line: Vector) -> Axis | None:
    """The values confirm the curvature if they can; where noise prevents that, a second gradient."""
    factor = 0.0
    for _ in range(MAX_TRIES):
        axis, misfit = _probe(objective, point, line)
        if axis.is_confirmed:
            return axis
        curvature = axis.curvature
        if misfit > max(abs(curvature), objective.noise(point.value)) and not objective.knows_noise:
            objective.measure_noise(point.x, point.value)  # no smooth shape misfits by so much
        is_hidden = misfit <= 2 * objective.noise(point.value) and not math.isnan(curvature)
        if is_hidden and curvature > 0 and (longer := _clear_of_noise(objective, point, axis)):
            return longer
        if curvature and (is_hidden or misfit > abs(curvature) / 2 or curvature < 0):
            half = _probe(objective, point, axis.line / 2)[0]
            if abs(4 * half.curvature - curvature) < SHAPE / 4 * abs(curvature):
                return axis if curvature > 0 else None
        if factor and (factor > 1) != is_hidden:  # the noise ends where the shape begins
            return None
        factor = 30 if is_hidden else 1 / 30
        if is_hidden and not objective.extent(point.x, line) / 2 < objective.extent(point.x, axis.line) < 1e3:
            return None
        line = line * factor
    return None


def _probe(objective: UserObjective, point: Point, line: Vector) -> tuple[Axis, float]:
    """Return the axis that the gradients show, and by how much the values miss the trapezoid rule."""
    start = point
    if objective.room(point.x, line) < 1:
        line = _within_bounds(objective, point, line)
        if objective.room(point.x, line) < 1:  # bounds block both ways, so the chord starts nearby
            start = objective.probe(objective.inside(point.x + line) - line)
    end = objective.probe(start.x + line)
    step, change, slope, curvature = chord(start, end)
    misfit = abs(end.value - start.value - slope - curvature / 2)
    if start is not point:
        slope = float(point.gradient @ step)
    is_confirmed = max(misfit, objective.eps * abs(point.value)) < SHAPE / 4 * curvature
    return Axis(step, change, slope, curvature, is_confirmed), misfit


def _within_bounds(objective: UserObjective, point: Point, line: Vector) -> Vector:
    """Return the line turned away from the nearest bound, and no wider than the box."""
    assert objective.box is not None
    width = min(objective.room(objective.box.lower, np.abs(line)), 1.0)
    return line * math.copysign(width, _fitting_length(objective, point, line))


def _clear_of_noise(objective: UserObjective, point: Point, axis: Axis) -> Axis | None:
    """Return the axis at a length where the values confirm it, if they do within the variables' sizes."""
    line = axis.line * math.sqrt(100 * objective.noise(point.value) / axis.curvature)
    extent = objective.extent(point.x, line)
    if not 2 * objective.extent(point.x, axis.line) < extent < 10:
        return None
    longer = _probe(objective, point, line / max(extent, 1))[0]
    return longer if longer.is_confirmed else None


def _from_values(objective: UserObjective, point: Point, line: Vector) -> Axis | None:
    """The quartic through five values must be mostly its square term, and that well above the noise."""
    noise, shortened = objective.noise(point.value), False
    height = objective.differences.ratio * noise
    for _ in range(2 * MAX_TRIES):
        line = line * (length := _fitting_length(objective, point, line))
        (slope, square, cube, fourth), gains = _quartic(objective, point, line)
        errors = noise * gains
        is_longest = shortened or abs(length) < 1 or objective.extent(point.x, line) > 1e6
        wanted = max(height, 10 * errors[1])
        is_short = abs(square) < wanted / 3 and not is_longest
        # Chance must not pass for shape while a longer line could tell them apart.
        shape = abs(cube) + abs(fourth) - (4 if is_short else 1) * (errors[2] + errors[3])
        if not shape <= SHAPE * abs(square):
            line, shortened = line / (3 if shape < 10 * abs(square) else 30), True
            continue
        if is_short:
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
