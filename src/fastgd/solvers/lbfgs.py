"""Limited-memory BFGS."""

import math
import operator
from collections.abc import Callable

import numpy as np

from .._native._fastgd import History
from .._native.runtime import native_threads
from .driver import Status
from .objective import Objective, Point, Vector
from .search import wolfe
from .vectors import conform, dot, unit


class LBFGS:
    """Step along -H gradient, where H is an initial matrix updated by the last `memory` steps.

    `precondition(v)` is P v for an approximate inverse Hessian P, which may change between iterations. The
    initial matrix is P, times s.y / y.P y of the newest step s and gradient change y if `rescale`.

    With `rescale` and no `precondition`, the method learns more from its steps: P is the identity until they
    show that the variables differ in scale, and then a diagonal matrix; and the values correct each step's
    curvature to that at its end.
    """

    def __init__(
        self,
        memory: int = 10,
        precondition: Callable[[Vector], Vector] | None = None,
        *,
        rescale: bool = True,
        n_threads: int | None = None,
    ) -> None:
        if not 1 <= operator.index(memory) <= 10_000:
            raise ValueError(f"memory must be between 1 and 10,000; got {memory}")
        self.precondition = precondition
        self._memory, self._rescale, self._n_threads = memory, rescale, native_threads(n_threads)
        self._history: History | None = None
        self._n_pairs = 0
        self._search: Callable[[Objective, Point, Vector], Point | Status] = wolfe
        self._last_step: tuple[Point, Point] | None = None

    def reset(self) -> None:
        """Forget the steps taken so far."""
        self._last_step, self._n_pairs = None, 0
        if self._history is not None:
            self._history.clear()

    def learn(self, step: Vector, change: Vector) -> None:
        """Add a pair that was measured elsewhere: a step, and the change in the gradient that it causes."""
        history, zero = self._history_for(step), np.zeros_like(step)
        self._n_pairs = history.observe(step, change, zero, zero, 0.0, math.inf)
        if self._n_pairs:
            history.direction(change)  # which also adds the pair to the learnt diagonal

    def squares(self) -> Vector | None:
        """Return the two sums from which the diagonal is learnt, if there are any yet."""
        return None if self._history is None else self._history.squares()

    def direction(self, point: Point) -> Vector:
        """Return the quasi-Newton step."""
        history = self._history or self._history_for(point.x)
        # A point that `advance` did not produce may belong to another objective, so it forms no pair.
        last = self._last_step[0] if self._last_step and self._last_step[1] is point else point
        noise = last.noise if self.precondition is None and self._rescale else math.inf
        fall, self._last_step = last.value - point.value, None
        self._n_pairs = history.observe(point.x, point.gradient, last.x, last.gradient, fall, noise)
        return self._step(point, history) if self._n_pairs else self._first_step(point)

    def _first_step(self, point: Point) -> Vector:
        is_learnt = self.precondition is None and self._rescale
        return -(unit(point.gradient) if is_learnt else self._apply(point.gradient))

    def _step(self, point: Point, history: History) -> Vector:
        if self.precondition is None and self._rescale:
            return history.direction(point.gradient)
        direction = history.first_loop(point.gradient)
        direction[:] = self._apply(direction)
        scale = 1.0
        if self._rescale:
            change, curvature = history.newest()
            scale = curvature / (dot(change, self._apply(change)) or curvature)
        return history.second_loop(direction, scale)

    def advance(self, objective: Objective, point: Point, direction: Vector) -> Point | Status:
        """Search along `direction`, and if that fails, along the one that an empty history gives."""
        result = self._search(objective, point, direction)
        if isinstance(result, Status) and result is not Status.UNBOUNDED and self._n_pairs:
            self.reset()
            result = self._search(objective, point, self.direction(point))
        if isinstance(result, Point):
            self._last_step = point, result
        return result

    def _history_for(self, x: Vector) -> History:
        if self._history is None:
            self._history = History(x, self._memory, self._n_threads)
        return self._history

    def _apply(self, vector: Vector) -> Vector:
        return vector if self.precondition is None else conform(self.precondition(vector), vector)
