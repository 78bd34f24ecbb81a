"""Limited-memory BFGS within bounds."""

from collections.abc import Callable

import numpy as np

from .box import Box, Mask, Quadratic, steepest_step
from .driver import Status
from .lbfgs import LBFGS
from .objective import Objective, Point, Vector

UNEVEN = 2.0  # a diagonal replaces the identity once it fits the pairs this many times better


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
        if box.room(point.x, step) >= 1 and not box.touches(point.x).any():
            return step
        if self._n_pairs:
            history = self._history_for(point.x)
            steps, changes, bends = history.pairs()
            changes = changes * bends[:, None]
            if self.precondition is not None:
                history.direction(point.gradient, step)  # to bring the sums of squares up to date
            diagonal = _initial_diagonal(*history.squares(), steps[-1], changes[-1])
            hessian = _CompactHessian(steps.astype(np.float64), changes, diagonal)
            try:
                return box.step(point, Quadratic(hessian.multiply, hessian.solve))
            except np.linalg.LinAlgError:
                self.reset()
        return steepest_step(point, box)

    def _search(self, objective: Objective, point: Point, direction: Vector) -> Point | Status:
        return self._box.search(objective, point, direction)


def _initial_diagonal(step_squares: Vector, change_squares: Vector, step: Vector, change: Vector) -> Vector:
    """Return the initial inverse Hessian as L-BFGS learns it, but from the variables that move alone."""
    moving = step != 0
    steps, changes = step_squares[moving].astype(np.float64), change_squares[moving].astype(np.float64)
    diagonal = np.ones(step.size)
    if np.sqrt(steps.sum() * changes.sum()) > UNEVEN * np.sqrt(steps * changes).sum():
        root = np.sqrt(step_squares / change_squares, dtype=np.float64)
        diagonal = np.where((root > 0) & np.isfinite(root), root, np.sqrt(steps.sum() / changes.sum()))
    return diagonal * (step @ change) / (diagonal * change * change)[moving].sum()


class _CompactHessian:
    """The Hessian of L-BFGS in Byrd, Nocedal and Schnabel's compact form, I - W' K⁻¹ W.

    That holds for variables scaled so that the initial matrix is the identity.
    """

    def __init__(self, steps: Vector, changes: Vector, diagonal: Vector) -> None:
        self._root = np.sqrt(diagonal)
        weights = np.einsum("ij,ij->i", steps, changes)[:, None] ** -0.5  # so that each s.y is 1
        steps, changes = weights * steps / self._root, weights * changes * self._root
        later = np.tril(steps @ changes.T, -1)
        self._rows = np.vstack([steps, changes])
        self._middle = np.block([[steps @ steps.T, later], [later.T, -np.eye(len(steps))]])

    def multiply(self, vector: Vector) -> Vector:
        vector = vector / self._root
        return (vector - np.linalg.solve(self._middle, self._rows @ vector) @ self._rows) / self._root

    def solve(self, vector: Vector, free: Mask) -> Vector:
        rows, part = self._rows.compress(free, axis=1), (vector * self._root)[free]
        result = np.zeros(vector.size)
        result[free] = part + np.linalg.solve(self._middle - rows @ rows.T, rows @ part) @ rows
        return result * self._root
