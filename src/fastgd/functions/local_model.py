"""A quadratic model of the function around a point, measured along conjugate axes.

Each axis is made conjugate to those before it, and only then measured, over a length that suits it. So the
model depends neither on the units of the variables nor on how they are correlated: the floor of a narrow
valley is measured along the floor, and not as a small difference between its steep walls.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ..solvers.objective import Point, Vector
from ..solvers.vectors import arbitrary_vector
from .axes import Axis, measure_axis, slope_along
from .chords import axes_from_chords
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
        uses_chords: Whether some axes come from points that the run had already visited.
    """

    def __init__(self, objective: UserObjective, point: Point, *, is_complete: bool) -> None:
        self._objective, self._point, self.is_complete = objective, point, is_complete
        self.axes: list[Axis] = []
        self.flat_lines: list[Vector] = []
        self.is_borne_out = self.uses_chords = False
        self.free = objective.free(point)
        most = int(self.free.sum()) if is_complete else KRYLOV_AXES
        self._lines, self._changes = np.empty((2, most, point.x.size))
        self._slopes = np.empty(most)

    @property
    def basis(self) -> Vector:
        """The axes as rows, each at the length that gives it a curvature of 1."""
        return self._lines[: len(self.axes)]

    def forecast(self, point: Point) -> Forecast:
        """Return Newton's step from a point at or near the centre."""
        if point is self._point:
            slopes = self._slopes[: len(self.axes)]
        elif self._objective.has_gradient:
            slopes = self.basis @ point.gradient
        else:
            measured = [
                slope_along(self._objective, point, a.line) / math.sqrt(a.curvature) for a in self.axes
            ]
            slopes = np.array(measured)
        return Forecast(-slopes @ self.basis, float(slopes @ slopes) / 2)

    def blur(self, noise: float) -> Vector:
        """Return how far each variable can move before the value rises by `noise`."""
        return np.sqrt(2 * noise * (self.basis**2).sum(axis=0))

    def measure(self, start: Point, visited: Sequence[Point], height: float) -> None:
        """Find the axes, for a run from `start` through `visited`. A rise of `height` matters to it."""
        if self.is_complete and self._objective.has_hessian and self._adopt_hessian(height):
            return
        if not self.is_complete:
            for line in self._krylov_lines(start):
                self._add(line)
        elif not (self._objective.has_gradient and self._adopt_chords(visited)):
            for line in self._variables_left():
                self._add(line)

    def _adopt_chords(self, visited: Sequence[Point]) -> bool:
        """Take what axes the visited points give and measure the rest, unless any of those is in doubt.

        Chords are too coarse to serve as the walls of a narrow valley. There, all is measured afresh.
        """
        known = axes_from_chords(self._objective, self._point, self.free, visited)
        if not known:
            return False
        for chord in known:
            self._append(chord)
        for line in self._variables_left():
            if (axis := self._conjugate_axis(line, tries=2)[0]) is None or not axis.is_confirmed:
                self.axes.clear()
                return False
            self._append(axis)
        self.uses_chords = True
        return True

    def _variables_left(self) -> Iterator[Vector]:
        """Yield moves of single free variables that span what the axes so far do not."""
        free, n_axes = np.flatnonzero(self.free), len(self.axes)
        if 0 < n_axes < free.size:
            scaled = self.basis[:, free] / self._objective.sizes(self._point.x)[free]
            free = free[linalg.lapack.dgeqp3(scaled)[1] - 1]  # pivoting puts those that they cover first
        for i in sorted(free[n_axes:].tolist()):
            line = np.zeros(self.free.size)
            line[i] = 1
            yield line

    def _add(self, line: Vector) -> None:
        axis, line = self._conjugate_axis(line, tries=3)
        if axis is not None:
            self._append(axis)
        elif line.any():
            self.flat_lines.append(line)

    def _conjugate_axis(self, line: Vector, tries: int) -> tuple[Axis | None, Vector]:
        """Make `line` conjugate to the axes. Return the axis along it, if there is one, and the line."""
        lines, changes = self._lines[: len(self.axes)], self._changes[: len(self.axes)]
        line = line - (changes @ line) @ lines
        for _ in range(tries):
            found = measure_axis(self._objective, self._point, line)
            if found is None:
                break
            # What was left of the steeper axes may be all that curves here; the new measurement shows it.
            shares = lines @ found.change
            if not shares @ shares > found.curvature / 10:
                return found._replace(change=found.change * self.free), line
            line = found.line - shares @ lines
        return None, line

    def _append(self, axis: Axis) -> None:
        row, length = len(self.axes), math.sqrt(axis.curvature)
        self._lines[row], self._changes[row] = axis.line / length, axis.change / length
        self._slopes[row] = axis.slope / length
        self.axes.append(axis)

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
        for line, change in zip(lines, lines @ hessian, strict=True):
            self._append(Axis(line, change, float(point.gradient @ line), height, True))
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
            residual = (
                point.gradient * self.free - self._slopes[: len(self.axes)] @ self._changes[: len(self.axes)]
            )
            line = scalings[turn % 2] * residual
            yield line if line.any() else np.roll(arbitrary_vector(sizes), turn) * sizes * self.free
        # Variables whose slopes answer to no move may be on a plateau.
        response = sizes * np.abs(self._changes[: len(self.axes)]).sum(axis=0)
        idle = self.free & (response <= math.sqrt(eps) * response.max())
        if idle.any():
            back = (start.x - point.x) * idle
            self.flat_lines.append(back if back.any() else sizes * idle)
