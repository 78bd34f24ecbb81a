"""The floor of a valley: the function minimised along the local model's axes, its walls."""

import math
from functools import cached_property

import numpy as np

from ..solvers.driver import Status, descend
from ..solvers.lbfgs import LBFGS
from ..solvers.objective import Point, Vector
from .objective import UserObjective

MAX_STEPS = 20


class Valley:
    """Brings a position that a straight line has carried up a wall back down to the floor."""

    def __init__(self, objective: UserObjective, walls: list[tuple[Vector, float]]) -> None:
        """Each wall is a move of curvature 1, and the length over which that was measured."""
        self._objective, self._walls, self._origin = objective, walls, objective.x0
        self._lengths = np.array([length for _, length in walls])

    @cached_property
    def _basis(self) -> Vector:
        return np.array([line for line, _ in self._walls])

    def floor(self, x: Vector, level: float, margin: float) -> tuple[Vector, float]:
        """Descend from `x` until the value is `margin` below `level`, or plainly stays above that."""
        self._origin = x

        def stop(point: Point, step: Vector) -> Status | None:
            rise = point.value - level
            is_settled = rise < -margin or point.gradient @ point.gradient <= max(1e-4 * rise, margin / 10)
            return Status.CONVERGED if is_settled else None

        start = self.evaluate(np.zeros(len(self._basis)))
        end = descend(
            self, LBFGS(MAX_STEPS, lambda v: v, rescale=False), start, max_iter=MAX_STEPS, stop=stop
        )
        return self._position(end.point.x), end.point.value

    def evaluate(self, z: Vector) -> Point:
        """Return the point that lies `z` along the axes."""
        objective, x = self._objective, self._position(z)
        if objective.has_gradient:
            point = objective.probe(x)
            value, slopes = point.value, self._basis @ point.gradient
        elif math.isfinite(value := objective.value_or_nan(x)):
            # Over a whole axis, a wall's skew would hide the floor by more than the noise does.
            steps = np.minimum(self._lengths / 2, 2 * np.sqrt(self._lengths * objective.noise(value) ** 0.5))
            lines = self._basis * steps[:, None]
            rises = [objective.value_or_nan(x + line) - objective.value_or_nan(x - line) for line in lines]
            slopes = np.array(rises) / (2 * steps)
        else:
            slopes = z * math.nan
        return objective.point(z, value, slopes)

    def _position(self, z: Vector) -> Vector:
        return self._objective.inside(self._origin + z @ self._basis)
