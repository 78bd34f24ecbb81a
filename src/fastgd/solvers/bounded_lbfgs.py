"""Limited-memory BFGS within bounds."""

from collections.abc import Callable

from .._native._fastgd import History
from .box import Box, steepest_step
from .lbfgs import LBFGS
from .objective import Point, Vector


class BoundedLBFGS(LBFGS):
    """Take the step of L-BFGS where no bound is in its way, and otherwise minimise its model in the box."""

    def __init__(
        self, box: Box, memory: int, precondition: Callable[[Vector], Vector] | None, n_threads: int | None
    ) -> None:
        super().__init__(memory, precondition, n_threads=n_threads)
        self._box, self._search = box, box.search

    def _first_step(self, point: Point) -> Vector:
        step = super()._first_step(point)
        return step if self._box.room(point.x, step) >= 1 else steepest_step(point, self._box)

    def _step(self, point: Point, history: History) -> Vector:
        box, x, gradient = self._box, point.x, point.gradient
        if not box.holds_any(x, gradient) and box.room(x, step := super()._step(point, history)) >= 1:
            if self.precondition is not None:
                history.direction(gradient)  # to learn the diagonal
            return step
        within = history.keep_within(x, box, gradient)
        return steepest_step(point, box) if within is None else within
