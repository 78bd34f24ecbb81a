"""The points that a run has accepted, as its result and its callback show them."""

import inspect
from collections import deque
from collections.abc import Callable
from typing import Any

from scipy.optimize import OptimizeResult

from ..solvers.objective import Point
from .objective import UserObjective

MOST_REMEMBERED = 100_000  # entries in the positions of the earlier points


class Trace:
    """The latest points, every value, and every position if asked.

    Attributes:
        earlier: The points before the latest, newest first: about two for each variable.
        stopped: Whether the callback has raised StopIteration.
    """

    def __init__(
        self, objective: UserObjective, start: Point, callback: Callable[..., Any] | None, keep_path: bool
    ) -> None:
        self._objective, self._callback = objective, callback
        self._wants_result = callback is not None and _takes_result(callback)
        self.point = self.previous = start
        size = start.x.size
        self.earlier: deque[Point] = deque(maxlen=min(2 * size + 2, MOST_REMEMBERED // size))
        self.losses = [start.value]
        self.path = [start.x] if keep_path else None
        self.stopped = False

    @property
    def n_iter(self) -> int:
        """The number of steps taken."""
        return len(self.losses) - 1

    @property
    def is_falling(self) -> bool:
        """Whether the last step lowered the value by more than its noise."""
        return self.point.value < self.previous.value - self.point.noise

    def record(self, point: Point) -> None:
        """Accept the end of a step."""
        self.previous, self.point = self.point, point
        self.earlier.appendleft(self.previous)
        self.losses.append(point.value)
        if self.path is not None:
            self.path.append(point.x)
        self._objective.fall = max(self.losses[0] - point.value, 0.0)
        self._objective.follow_noise(point)
        if self._callback is None:
            return
        x = self._objective.handed(point.x)
        try:
            if self._wants_result:
                jac = self._objective.handed(point.gradient)
                state = OptimizeResult(x=x, fun=point.value, jac=jac, nit=self.n_iter)
                self._callback(intermediate_result=state)
            else:
                self._callback(x)
        except StopIteration:
            self.stopped = True

    def measure_again(self) -> None:
        """Measure the noise at the latest point, and with it any differences."""
        self.point = self._objective.remeasured(self.point)


def _takes_result(callback: Callable[..., Any]) -> bool:
    """Tell SciPy's two kinds of callback apart, as it does, by the parameter's name."""
    try:
        return set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # some built-in functions have no signature
        return False
