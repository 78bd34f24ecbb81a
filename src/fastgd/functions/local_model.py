"""A quadratic model of the function around a point, measured along conjugate axes.

Each axis is made conjugate to those before it, and only then measured, over a length that suits it. So the
model depends neither on the units of the variables nor on how they are correlated: the floor of a narrow
valley is measured along the floor, and not as a small difference between its steep walls.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ..solvers.objective import Point, Vector
from ..solvers.vectors import arbitrary_vector
from .axes import Axis, measure_axis, slope_along
from .objective import UserObjective

KRYLOV_AXES = 10  # where the variables are too many for an axis each


class Forecast(NamedTuple):
    """The way to the model's minimum, and how much lower that lies."""

    step: Vector
    gain: float


class LocalModel:
    """The axes along which the function curves upwards, and the lines along which it was not seen to.

    Attributes:
        is_complete: Whether the axes and flat lines span every variable that no bound holds.
        is_borne_out: Whether its steps have closed in on the minimum as only those of a true parabola do.
    """

    def __init__(self, objective: UserObjective, point: Point, *, is_complete: bool) -> None:
        self._objective, self._point, self.is_complete = objective, point, is_complete
        self.axes: list[Axis] = []
        self.flat_lines: list[Vector] = []
        self.is_borne_out = False
        self.free = objective.free(point)

    def forecast(self, point: Point) -> Forecast:
        """Return Newton's step from a point at or near the centre."""
        step, gain = np.zeros(point.x.size), 0.0
        for axis in self.axes:
            slope = axis.slope if point is self._point else slope_along(self._objective, point, axis.line)
            step -= slope / axis.curvature * axis.line
            gain += slope / axis.curvature * slope / 2
        return Forecast(step, gain)

    def unit_axes(self) -> Vector | None:
        """Return the axes as columns, each at the length that gives it a curvature of 1."""
        return np.array([a.line / math.sqrt(a.curvature) for a in self.axes]).T if self.axes else None

    def blur(self, noise: float) -> Vector:
        """Return how far each variable can move before the value rises by `noise`."""
        return np.sqrt(sum(2 * noise / axis.curvature * axis.line**2 for axis in self.axes))

    def measure(self, start: Point, height: float) -> None:
        """Find the axes, for a run that began at `start`. A rise of `height` matters to the caller."""
        if self.is_complete and self._objective.has_hessian and self._adopt_hessian(height):
            return
        if self.is_complete:
            for i in np.flatnonzero(self.free):
                self._add(np.eye(1, self.free.size, i)[0])
        else:
            for line in self._krylov_lines(start):
                self._add(line)

    def _add(self, line: Vector) -> None:
        for axis in self.axes:
            line = line - axis.change @ line / axis.curvature * axis.line
        for _ in range(3):
            found = measure_axis(self._objective, self._point, line)
            if found is None:
                break
            # What was left of the steeper axes may be all that curves here; the new measurement shows it.
            shares = [axis.line @ found.change / axis.curvature for axis in self.axes]
            borrowed = sum(share**2 * axis.curvature for share, axis in zip(shares, self.axes, strict=True))
            if not borrowed > found.curvature / 10:
                self.axes.append(found._replace(change=found.change * self.free))
                return
            line = found.line - sum(share * axis.line for share, axis in zip(shares, self.axes, strict=True))
        if line.any():
            self.flat_lines.append(line)

    def _adopt_hessian(self, height: float) -> bool:
        """Take the axes from the user's Hessian, if one probe along all of them bears it out."""
        objective, point, free = self._objective, self._point, self.free
        hessian = objective.hessian(point)
        try:
            factor = linalg.cholesky(hessian[np.ix_(free, free)], lower=True)
        except linalg.LinAlgError, ValueError:
            return False
        lines = np.zeros((len(factor), free.size))
        lines[:, free] = math.sqrt(height) * linalg.solve_triangular(factor, np.eye(len(factor)), lower=True)
        probe = objective.probe(point.x + arbitrary_vector(factor.diagonal()) @ lines)
        step = probe.x - point.x
        rise = step @ hessian @ step / 2
        if not abs(probe.value - point.value - point.gradient @ step - rise) < rise / 10:
            return False
        self.axes = [Axis(line, hessian @ line, point.gradient @ line, height, True) for line in lines]
        return True

    def _krylov_lines(self, start: Point) -> Iterator[Vector]:
        """Yield what is left of the gradient after each axis, as conjugate gradients would.

        Two scalings take turns, and neither depends on units: the variables' sizes, and how far each moved
        for the change in its slope. The second favours variables that the run has hardly begun on.
        """
        point, sizes = self._point, self._objective.sizes(self._point.x).astype(np.float64)
        eps = self._objective.eps
        moved = np.maximum(np.abs(point.x - start.x), eps * np.abs(point.x), dtype=np.float64)
        secants = moved / np.maximum(np.abs(point.gradient - start.gradient), eps * np.abs(point.gradient))
        scalings = sizes * sizes, np.where(np.isfinite(secants), secants, 0)
        for turn in range(KRYLOV_AXES):
            residual = point.gradient * self.free - sum(a.slope / a.curvature * a.change for a in self.axes)
            line = scalings[turn % 2] * residual
            yield line if line.any() else np.roll(arbitrary_vector(sizes), turn) * sizes * self.free
        # Variables whose slopes answer to no move may be on a plateau.
        response = sizes * sum(np.abs(axis.change) / math.sqrt(axis.curvature) for axis in self.axes)
        idle = self.free & (response <= math.sqrt(eps) * response.max())
        if idle.any():
            back = (start.x - point.x) * idle
            self.flat_lines.append(back if back.any() else sizes * idle)
