"""A quadratic model of the function around a point, measured along conjugate axes.

Each axis is made conjugate to those before it, and only then measured, over a length that suits it. So the
model depends neither on the units of the variables nor on how they are correlated: the floor of a narrow
valley is measured along the floor, and not as a small difference between its steep walls.
"""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from .._native._fastgd import Axes
from ..solvers.box import Mask
from ..solvers.objective import Point, Vector
from ..solvers.vectors import arbitrary_vector
from .axes import Axis, measure_axis, mixed_curvature, slope_along
from .objective import UserObjective

NEAR = 0.1  # the longest chord that may stand in for an axis, in sizes of the variables

PRECISE, FAIR = 1e-3, 1e-2  # errors of second differences that suit standard errors, and Newton's steps


class Forecast(NamedTuple):
    """The way to the model's minimum, and how much lower that lies."""

    step: Vector
    gain: float


class LocalModel:
    """The axes along which the function curves upwards, and the lines along which it was not seen to.

    Attributes:
        lengths: How far along each axis it was measured.
        weak: The axes whose curvature the values do not confirm.
        error: A loose bound on the relative error of axes from second differences; infinite for others.
        is_complete: Whether the axes and flat lines span every variable that no bound holds.
        is_borne_out: Whether its steps have closed in on the minimum as only those of a true parabola do.
    """

    def __init__(self, objective: UserObjective, point: Point, free: Mask, capacity: int) -> None:
        self._objective, self.centre, self.free = objective, point, free
        self.axes, self._slopes = Axes(capacity, free), np.empty(capacity)
        self.lengths: list[float] = []
        self.weak: list[int] = []
        self.flat_lines: list[Vector] = []
        self.error = math.inf
        self.is_complete, self.is_borne_out = True, False

    @property
    def basis(self) -> Vector:
        """The axes as rows, each at the length that gives it a curvature of 1."""
        return self.axes.lines[: self.axes.count]

    @property
    def changes(self) -> Vector:
        """The Hessian times each row of `basis`."""
        return self.axes.changes[: self.axes.count]

    def forecast(self, point: Point) -> Forecast:
        """Return Newton's step from a point at or near the centre."""
        basis = self.basis
        if point is self.centre:
            slopes = self._slopes[: len(basis)]
        elif self._objective.has_gradient or self.error < math.inf:
            slopes = basis.dot(point.gradient)
        else:
            measured = zip(basis, self.lengths, strict=True)
            slopes = np.array([slope_along(self._objective, point, t * line) / t for line, t in measured])
        return Forecast(-slopes.dot(basis), float(slopes.dot(slopes)) / 2)

    def blur(self, noise: float) -> Vector:
        """Return how far each variable can move before the value rises by `noise`."""
        return np.sqrt(2 * noise * (self.basis**2).sum(axis=0))

    def measure(self) -> None:
        """Measure an axis for each free variable."""
        for line in self._variables_left():
            self._add(line)

    def adopt_chords(self, visited: Collection[Point]) -> bool:
        """Take what axes the visited points give and measure the rest, unless any of those is in doubt.

        Chords are too coarse to serve as the walls of a narrow valley. There, all must be measured afresh.
        """
        point = self.centre
        self.lengths = self.axes.adopt_chords(point, visited, NEAR * self._objective.sizes(point.x))
        if not self.lengths:
            return False
        self._slopes[: self.axes.count] = self.basis.dot(point.gradient)
        return all(self._add(line, tries=2) and not self.weak for line in self._variables_left())

    def adopt_given_hessian(self, height: float) -> bool:
        """Take the axes from the user's Hessian, if one probe along all of them bears it out."""
        objective, point = self._objective, self.centre
        hessian = objective.hessian(point)
        if (lines := self._uncorrelated(hessian)) is None:
            return False
        probe = objective.probe(point.x + math.sqrt(height) * arbitrary_vector(lines[:, 0]) @ lines)
        step = probe.x - point.x
        rise = step @ hessian @ step / 2
        if not abs(probe.value - point.value - point.gradient @ step - rise) < rise / 10:
            return False
        self._adopt(lines, hessian, point.gradient, height)
        return True

    def adopt_differences(self, height: float) -> bool:
        """Take the axes from second differences, unless the variables' correlation magnifies their error.

        The gradient's differences, which are far shorter, show that error along each variable. Where they
        agree, the function is smooth and the noise is as it was measured.
        """
        objective, point, free = self._objective, self.centre, self.free
        differences = objective.differences
        hessian = differences.hessian(objective.value_or_nan, point.x, point.value, free)
        if (lines := self._uncorrelated(hessian)) is None:
            return False
        diagonal = hessian.diagonal()[free]
        inflation = ((lines * lines).sum(axis=0)[free] * diagonal).max()

        def error() -> float:
            gaps = np.abs(differences.curvature[free] / diagonal - 1)
            return float(inflation * gaps.max(initial=1 / differences.ratio))

        gradient, self.error = point.gradient, error()
        if inflation / differences.ratio < FAIR and not self.error < PRECISE:  # they may be from far back
            gradient = objective.measured_gradient(point.x, point.value)
            self.error = error()
        self._adopt(lines, hessian, gradient, height)
        return self.error < FAIR

    def _uncorrelated(self, hessian: Vector) -> Vector | None:
        """Return the axes of a Hessian, if it is positive definite in the free variables."""
        block = hessian[self.free][:, self.free]
        if not (block.size and np.isfinite(block).all()):
            return None
        factor, has_failed = lapack.dpotrf(block, lower=True)
        if has_failed:
            return None
        lines = np.zeros((len(block), self.free.size))
        lines[:, self.free] = lapack.dtrtri(factor, lower=True)[0]
        return lines

    def _adopt(self, lines: Vector, hessian: Vector, gradient: Vector, height: float) -> None:
        self.axes.count, self.lengths = len(lines), [math.sqrt(height)] * len(lines)
        self.basis[:], self.changes[:] = lines, lines @ hessian
        self._slopes = lines @ gradient

    def _variables_left(self) -> Iterator[Vector]:
        """Yield moves of single free variables that span what the axes so far do not."""
        for i in self.axes.variables_left(self._objective.sizes(self.centre.x)):
            line = np.zeros(self.free.size)
            line[i] = 1
            yield line

    def _add(self, line: Vector, tries: int = 3) -> bool:
        """Make `line` conjugate to the axes and add it: as an axis if that succeeds, or else as flat."""
        line = self.axes.conjugate(line)
        for _ in range(tries):
            if (axis := measure_axis(self._objective, self.centre, line)) is None:
                break
            if self._append(axis):
                return True
            # What was left of the steeper axes may be all that curves here; the new measurement shows it.
            shares = self.basis @ axis.change
            if not self._objective.has_gradient:
                measured = self._shares(axis.line)
                if self._append(axis._replace(change=axis.change + (measured - shares) @ self.changes)):
                    return True
                shares = measured
            line = axis.line - shares @ self.basis
        if line.any():
            self.flat_lines.append(line)
        return False

    def _shares(self, line: Vector) -> Vector:
        """Measure the parts of a line along the axes, which a gradient's differences blur in a valley."""
        others = zip(self.basis, self.lengths, strict=True)
        return np.array([mixed_curvature(self._objective, self.centre, line, t * b) / t for b, t in others])

    def _append(self, axis: Axis) -> bool:
        if not self.axes.append(axis.line, axis.change, axis.curvature):
            return False
        row, length = len(self.lengths), math.sqrt(axis.curvature)
        self._slopes[row] = axis.slope / length
        self.lengths.append(length)
        if not axis.is_confirmed:
            self.weak.append(row)
        return True
