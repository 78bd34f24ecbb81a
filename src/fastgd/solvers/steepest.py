"""Gradient descent that finds its own step."""

from .box import Box, steepest_step
from .driver import Status
from .objective import Objective, Point, Vector
from .search import wolfe
from .vectors import dot


class SteepestDescent:
    """Search along the negative gradient, starting from Barzilai and Borwein's rate s.y / y.y."""

    def __init__(self, box: Box | None = None) -> None:
        self._rate, self._box = 0.0, box
        self._search = wolfe if box is None else box.search

    def direction(self, point: Point) -> Vector:
        """Return the negative gradient at the current rate; the first has length one."""
        return steepest_step(point, self._box, self._rate)

    def advance(self, objective: Objective, point: Point, direction: Vector) -> Point | Status:
        """Search along `direction`, and learn the next rate from the step."""
        result = self._search(objective, point, direction)
        if isinstance(result, Point):
            change = (result.gradient - point.gradient) * (direction != 0)
            size = dot(change, change)
            self._rate = dot(result.x - point.x, change) / size if size else 0.0
        return result
