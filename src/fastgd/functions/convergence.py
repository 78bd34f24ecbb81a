"""When a run of `minimize` should end."""

import math

import numpy as np

from ..solvers.driver import Status
from ..solvers.objective import Point, Vector
from ..solvers.vectors import dot, norm
from .objective import FLOAT32_EPS, UserObjective
from .probes import gradient_noise, scale_of, turns_within

RUNAWAY = 1e30  # growth by this factor, of the position or of the fall in value, has no end
PATIENCE = 30  # iterations that may pass without a lower value or gradient before a search counts as stalled


class Convergence:
    """The stopping test.

    A given `tol` bounds the gradient's norm, and that is all. By default a small gradient is not enough,
    because a function may simply be small: the minimum must also be near. Nor is it needed where rounding
    keeps the gradient of a large function from getting small.
    """

    def __init__(
        self, objective: UserObjective, start: Point, tol: float | None, *, searches: bool, curved: bool
    ) -> None:
        """`searches`: every step should make progress. `curved`: directions lead to the predicted minimum."""
        self._objective, self._tol, self._searches, self._curved = objective, tol, searches, curved
        self._small = 1e-3 if objective.eps == FLOAT32_EPS else 1e-6
        self._near = max(self._small, 1e-4)
        self._threshold = self._small if tol is None else tol
        self._start, self._abyss = start, -RUNAWAY * max(1.0, abs(start.value))
        self._least_value = self._least_norm = math.inf
        self.fruitless = 0  # iterations since the last record

    def __call__(self, point: Point, direction: Vector) -> Status | None:
        if point.value < self._abyss:
            return Status.UNBOUNDED
        size = norm(point.gradient)
        if size <= self._threshold:
            if self._tol or not point.gradient.any():
                return Status.CONVERGED
            if self._tol is None and self._is_near(point, direction, size):
                return Status.CONVERGED
            if np.abs(point.x).max() > RUNAWAY * float(scale_of(self._start.x).max()):
                return Status.UNBOUNDED
        if point.value < self._least_value or size < self._least_norm:
            self._least_value, self._least_norm = (
                min(point.value, self._least_value),
                min(size, self._least_norm),
            )
            self.fruitless = 0
            return None
        self.fruitless += 1
        if self._tol is None and self.fruitless in (2, 8, 32, 256) and self._is_noise(point):
            return Status.CONVERGED
        return Status.STALLED if self._searches and self.fruitless >= PATIENCE else None

    def accepts_stall(self, point: Point) -> bool:
        """Say whether a run that can go no further has found the minimum as well as rounding allows."""
        if self._tol is not None:
            return False
        if self._is_noise(point):
            return True
        negligible = self._small * np.maximum(1, abs(point.value) / scale_of(point.x))
        small = bool((np.abs(point.gradient) <= negligible).all())
        return small and turns_within(self._objective, point, self._near)

    def _is_near(self, point: Point, direction: Vector, size: float) -> bool:
        if self._curved:
            small, typical, scale = self._small, self._objective.typical, scale_of(point.x)
            gain, height = -dot(point.gradient, direction), abs(point.value)
            if (np.abs(direction) > self._near * scale).any():
                return False
            if height <= small**2 * typical:  # a minimum of zero, against which nothing is relatively small
                return gain <= small**3 * typical
            # L-BFGS underrates the gain along a valley that it has not yet explored; the gradient shows it.
            return gain <= small**2 * height and bool(
                (np.abs(point.gradient) * scale <= small * height).all()
            )
        self._threshold = size / 10  # look again only after real progress
        return turns_within(self._objective, point, self._near)

    def _is_noise(self, point: Point) -> bool:
        return bool((np.abs(point.gradient) <= 4 * gradient_noise(self._objective, point)).all())
