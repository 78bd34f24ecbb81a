"""Limited-memory BFGS within bounds."""

from collections.abc import Callable

import numpy as np

from .box import Box, steepest_step
from .driver import Status
from .lbfgs import LBFGS
from .objective import Objective, Point, Vector


class BoundedLBFGS(LBFGS):
    """Take the step of L-BFGS where no bound is in its way, and otherwise minimise its model in the box."""

    def __init__(
        self, box: Box, memory: int, precondition: Callable[[Vector], Vector] | None, n_threads: int | None
    ) -> None:
        super().__init__(memory, precondition, n_threads=n_threads)
        self._box = box

    def direction(self, point: Point) -> Vector:
        """Return a step that stays in the box."""
        box, step = self._box, super().direction(point)
        if self._n_pairs:
            history = self._history_for(point.x)
            if self.precondition is not None:
                history.direction(point.gradient, np.empty_like(step))  # to learn the diagonal
            if history.keep_within(point.x, box.lower, box.upper, point.gradient, step):
                return step
        elif box.room(point.x, step) >= 1:
            return step
        return steepest_step(point, box)

    def _search(self, objective: Objective, point: Point, direction: Vector) -> Point | Status:
        return self._box.search(objective, point, direction)
