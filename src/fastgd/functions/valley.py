"""The floor of a valley: the function minimised along the local model's axes, its walls."""

import math
from functools import cached_property

import numpy as np

from ..solvers.driver import Status, descend
from ..solvers.lbfgs import LBFGS
from ..solvers.objective import Point, Vector
from .axes import Axis
from .objective import UserObjective

MAX_STEPS = 20


class Valley:
    """Brings a position that a straight line has carried up a wall back down to the floor."""

    def __init__(self, objective: UserObjective, walls: list[Axis]) -> None:
        self._objective = objective
        self._walls, self._origin = walls, objective.x0
        self._lengths = np.sqrt([axis.curvature for axis in walls])

    @cached_property
    def _basis(self) -> Vector:
        """The axes as rows, each of curvature 1."""
        return np.array([axis.line for axis in self._walls]) / self._lengths[:, None]

    def floor(self, x: Vector, level: float, margin: float) -> tuple[Vector, float]:
        """Descend from `x` until the value is within `margin` of `level`, or plainly stays above that."""
        self._origin = x

        def stop(point: Point, step: Vector) -> Status | None:
            rise = point.value - level
            is_settled = rise <= margin or point.gradient @ point.gradient < 1e-4 * rise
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
            lines = self._basis * self._lengths[:, None] / 2
            rises = [objective.value_or_nan(x + line) - objective.value_or_nan(x - line) for line in lines]
            slopes = np.array(rises) / self._lengths
        else:
            slopes = z * math.nan
        return objective.point(z, value, slopes)

    def _position(self, z: Vector) -> Vector:
        return self._objective.inside(self._origin + z @ self._basis)
