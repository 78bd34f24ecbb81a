"""A local model for many variables, with axes only where the gradient leads.

Conjugate gradients choose them, until what is left of the gradient is too small to matter at any curvature:
a convex function falls by no more than its slope promises. A weak direction keeps its part of the gradient
until it has an axis, so it cannot hide.
"""

import math
from collections.abc import Callable

import numpy as np

from ..solvers.box import Mask
from ..solvers.objective import Point, Vector
from ..solvers.vectors import arbitrary_vector, conform, dot, move
from .local_model import Forecast, LocalModel
from .objective import UserObjective

LENIENCE = 100  # the bound supposes no curvature at all, so it counts as this many times less than a gain


class PartialModel(LocalModel):
    """Its forecasts include what the directions without an axis may hold.

    Attributes:
        n_merged: How many axes were merged with others to make room.
    """

    def __init__(
        self,
        objective: UserObjective,
        point: Point,
        free: Mask,
        capacity: int,
        precondition: Callable[[Vector], Vector],
    ) -> None:
        super().__init__(objective, point, free, capacity)
        self._precondition, self._sizes = precondition, objective.sizes(point.x).astype(np.float64)
        self.is_complete, self.n_merged = False, 0
        self._unseen = 0.0  # the gain that may lie along no axis, unless it is negligible
        self._softness = 0.0  # about the inverse of the least curvature, after preconditioning

    def forecast(self, point: Point) -> Forecast:
        """Return Newton's step from a point at or near the centre."""
        step, gain = super().forecast(point)
        if point is not self.centre and not self.flat_lines:
            rest = point.gradient * self.free - (self.basis @ point.gradient) @ self.changes
            gain += self._softness * dot(rest, self._scaled(rest)) / 2
        return Forecast(step, gain + self._unseen)

    def follow_gradient(self, start: Point, negligible: Callable[[float], float], most_merged: int) -> None:
        """Add axes until they may miss no more than `negligible(their gain)`, for a run from `start`."""
        objective, n_free = self._objective, np.count_nonzero(self.free)
        rest: Vector = (self.centre.gradient * self.free).astype(np.float64)
        least = max(objective.eps * self._bound(rest), self._bound(self._gradient_noise()))
        gain, goal = 0.0, negligible(0.0)
        while (unseen := self._bound(rest)) > max(goal, least) and self.n_merged <= most_merged:
            if self.axes.count == n_free:
                self.is_complete, self._softness = True, 0.0
                return
            self._make_room()
            if not self._add(line := self._scaled(rest)):
                break  # the way down is a flat line, and a walk will show where it leads
            row = self.axes.count - 1
            slope = dot(rest, self.axes.lines[row])
            if objective.has_gradient:
                self._slopes[row] = slope
            self._softness += slope * slope / (dot(rest, line) or math.inf)
            rest = move(rest, -slope, self.axes.changes[row])
            gain += slope * slope / 2
            goal = negligible(gain)
        self._unseen = unseen if self.n_merged > most_merged else 0.0
        if self.axes.count < n_free:
            self._look_for_idle_variables(start)

    def _look_for_idle_variables(self, start: Point) -> None:
        """Variables whose slopes answer to no move, not even to one of them all, may be on a plateau."""
        self._make_room()
        self._add(arbitrary_vector(self._sizes) * self._sizes * self.free)
        response = self._sizes * np.abs(self.changes).sum(axis=0)
        idle = self.free & (response <= math.sqrt(self._objective.eps) * response.max())
        if idle.any():
            back = (start.x - self.centre.x) * idle
            self.flat_lines.append(back if back.any() else self._sizes * idle)

    def _gradient_noise(self) -> Vector:
        """Return the rounding errors of a given gradient, which would lead the search into any null space."""
        objective, point = self._objective, self.centre
        if not objective.has_gradient:  # the values along each axis are more precise than the differences
            return np.zeros(point.x.size)
        line = objective.any_line(point.x, math.sqrt(objective.eps) / 4 * self._sizes) * self.free
        near = objective.probe(point.x + line / 2)
        far = objective.probe(near.x + (near.x - point.x))
        return np.nan_to_num((far.gradient - near.gradient) - (near.gradient - point.gradient)) * self.free

    def _bound(self, gradient: Vector) -> float:
        """Return the gain that a gradient promises if each variable moves by its own size."""
        return dot(conform(np.abs(gradient), self._sizes), self._sizes) / LENIENCE

    def _scaled(self, gradient: Vector) -> Vector:
        return conform(self._precondition(gradient) * self.free, gradient)

    def _make_room(self) -> None:
        """If there is none, merge all axes but the last into the one that makes the same step."""
        last, slopes = self.axes.count - 1, self._slopes
        if last + 1 < len(slopes):
            return
        slope = math.hypot(*slopes[:last])
        weights = slopes[:last] / slope if slope else np.eye(1, last)[0]
        for rows in self.axes.lines, self.axes.changes:
            rows[0], rows[1] = weights @ rows[:last], rows[last]
        slopes[:2] = slope, slopes[last]
        self.lengths = [min(self.lengths[:last]), self.lengths[last]]
        self.weak = sorted({int(row == last) for row in self.weak})
        self.axes.count = 2
        self.n_merged += last - 1
