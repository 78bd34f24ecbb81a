"""Gradient descent that finds its own step."""

from .driver import Status
from .objective import Objective, Point, Vector
from .search import wolfe
from .vectors import dot, unit


class SteepestDescent:
    """Search along the negative gradient, starting from Barzilai and Borwein's rate s.y / y.y."""

    def __init__(self) -> None:
        self._rate = 0.0

    def direction(self, point: Point) -> Vector:
        """Return the negative gradient at the current rate; the first has length one."""
        return -self._rate * point.gradient if self._rate > 0 else -unit(point.gradient)

    def advance(self, objective: Objective, point: Point, direction: Vector) -> Point | Status:
        """Search along `direction`, and learn the next rate from the step."""
        result = wolfe(objective, point, direction)
        if isinstance(result, Point):
            change = result.gradient - point.gradient
            size = dot(change, change)
            self._rate = dot(result.x - point.x, change) / size if size else 0.0
        return result
