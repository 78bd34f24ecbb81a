"""Newton's method, damped by a step search."""

from collections.abc import Callable

from .driver import Status
from .objective import Objective, Point, Vector
from .search import wolfe


class Newton:
    """Step along `solve(point)`, which is -H⁻¹ gradient for some positive definite H."""

    def __init__(
        self,
        solve: Callable[[Point], Vector],
        search: Callable[[Objective, Point, Vector], Point | Status] = wolfe,
    ) -> None:
        self._solve = solve
        self._search = search

    def direction(self, point: Point) -> Vector:
        """Return the Newton step."""
        return self._solve(point)

    def advance(self, objective: Objective, point: Point, direction: Vector) -> Point | Status:
        """Take the whole step if it lowers the value, and search along it otherwise."""
        return self._search(objective, point, direction)
