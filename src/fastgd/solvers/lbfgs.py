"""Limited-memory BFGS."""

from collections import deque
from collections.abc import Callable

from fastgd.solvers.driver import Status
from fastgd.solvers.objective import Objective, Point, Vector
from fastgd.solvers.search import wolfe
from fastgd.solvers.vectors import dot


class LBFGS:
    """Step along -H gradient, where H is an initial matrix updated by the last `memory` steps."""

    def __init__(
        self,
        memory: int = 10,
        precondition: Callable[[Vector], Vector] | None = None,
        *,
        rescale: bool = True,
    ) -> None:
        self.precondition = precondition
        self._rescale = rescale
        self._pairs: deque[tuple[Vector, Vector, float]] = deque(maxlen=memory)

    def reset(self) -> None:
        """Forget the steps taken so far."""
        self._pairs.clear()

    def direction(self, point: Point) -> Vector:
        """Return the quasi-Newton step."""
        precondition = self.precondition or (lambda v: v)
        q, alphas = -point.gradient, []
        if not self._pairs and self.precondition is None:
            return q / (dot(q, q) ** 0.5 or 1.0)
        for s, y, sy in reversed(self._pairs):
            alphas.append(dot(s, q) / sy)
            q = q - alphas[-1] * y
        q = precondition(q)
        if self._pairs and self._rescale:
            _, y, sy = self._pairs[-1]
            q = q * (sy / dot(y, precondition(y)))
        for s, y, sy in self._pairs:
            q = q + (alphas.pop() - dot(y, q) / sy) * s
        return q

    def advance(self, objective: Objective, point: Point, direction: Vector) -> Point | Status:
        """Search along `direction` for a point that meets the strong Wolfe conditions."""
        result = wolfe(objective, point, direction)
        if isinstance(result, Point):
            s, y = result.x - point.x, result.gradient - point.gradient
            if (sy := dot(s, y)) > 0:
                self._pairs.append((s, y, sy))
        return result
