"""Bounds on the variables: the step that minimises a quadratic model within them, and a search along it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._native._fastgd import Limits
from .driver import Status
from .objective import Objective, Point, Vector
from .search import wolfe
from .vectors import conform, dot, move, same, unit

type Mask = NDArray[np.bool_]

MAX_FACES = 10  # that one step tries; any of them gives a step that leads downhill


class Quadratic(NamedTuple):
    """A positive definite matrix that stands for the Hessian."""

    multiply: Callable[[Vector], Vector]
    solve: Callable[[Vector, Mask], Vector]  # with the given rows and columns alone; zero elsewhere


class Box(Limits):
    """The positions with `lower <= x <= upper`. A side without a bound is infinite."""

    def touches(self, x: Vector) -> Mask:
        """Say which variables are on a bound."""
        return (x <= self.lower) | (x >= self.upper)

    def holds(self, x: Vector, gradient: Vector) -> Mask:
        """Say which variables a bound keeps from going downhill."""
        return ((x <= self.lower) & (gradient >= 0)) | ((x >= self.upper) & (gradient <= 0))

    def step(self, point: Point, model: Quadratic) -> Vector:
        """Return a step inside the box that lowers g.d + d.B d / 2, by projected Newton steps on it."""
        steps = Box(self.lower - point.x, self.upper - point.x)
        step, slope, solved = np.zeros_like(point.x), point.gradient, None
        for _ in range(MAX_FACES):
            free = ~steps.holds(step, slope)
            if not free.any() or (solved is not None and np.array_equal(free, solved)):
                break
            newton = conform(-model.solve(slope, free), step)
            blocked = steps.holds(step, -newton) & (newton != 0)
            if blocked.any() and (free & ~blocked).any():
                others = conform(-model.solve(slope, free & ~blocked), step)
                newton = others if dot(slope, others) < 0 else newton
            newton[steps.holds(step, -newton)] = 0
            room = steps.room(step, newton)
            # A projection can lead uphill, but the way to the first bound cannot.
            for length in [*(t for t in (1, 1 / 4, 1 / 16) if t > room), min(room * (1 + 1e-6), 1)]:
                target = steps.clip(move(step, length, newton))
                change = conform(model.multiply(target - step), step)
                if dot(slope + change / 2, target - step) < 0:
                    break
            else:
                break
            step, slope, solved = target, slope + change, free if room >= 1 else None
        return step

    def search(self, objective: Objective, point: Point, direction: Vector) -> Point | Status:
        """Search along a step from `step`, and bend along the bounds if the value still falls steeply."""
        inside, longest = _Inside(objective, self, point.x), max(self.room(point.x, direction), 1.0)
        best = wolfe(inside, point, direction, longest=longest)
        steep = 0.9 * dot(point.gradient, direction)
        while isinstance(best, Point) and longest < 1e30:
            if not dot(best.gradient, direction) < steep:
                break
            if not dot(projected_gradient(best, self), direction) < steep:  # only into the bounds
                break
            longest *= 4
            x = self.clip(move(point.x, longest, direction))
            if same(x, best.x):
                break
            trial = objective.evaluate(x)
            if not (trial.value < best.value and np.isfinite(trial.gradient).all()):
                break
            best = trial
        return best


def projected_gradient(point: Point, box: Box | None) -> Vector:
    """Return the gradient without the entries that a bound holds. It vanishes at a minimum."""
    return point.gradient if box is None else box.project(point.x, point.gradient)


def steepest_step(point: Point, box: Box | None, rate: float = 0.0) -> Vector:
    """Return the negative gradient times `rate`, or at length one without a rate, cut off at the bounds."""
    gradient = projected_gradient(point, box)
    step = -rate * gradient if rate > 0 else -unit(gradient)
    if box is None:
        return step
    steps = Box(box.lower - point.x, box.upper - point.x)
    inside = steps.clip(step)
    if not rate > 0 and (is_cut := inside != step).any():  # the other variables make up the length
        spare = math.sqrt(max(1 - dot(inside * is_cut, inside), 0))
        inside = steps.clip(np.where(is_cut, inside, -spare * unit(gradient * ~is_cut)))
    return inside


class _Inside:
    """An objective for steps from `origin`, which rounding may leave just short of a bound or beyond it."""

    def __init__(self, objective: Objective, box: Box, origin: Vector) -> None:
        self._objective, self._box, self._origin = objective, box, origin

    def evaluate(self, x: Vector) -> Point:
        return self._objective.evaluate(self._box.snap(self._origin, x))
