"""An optimizer's update rule as a descent method: steps at a given rate, with no search."""

import math
from collections.abc import Callable

import numpy as np

from ..optimizers import Optimizer
from .box import Box, projected_gradient
from .driver import Status
from .objective import Objective, Point, Vector
from .vectors import dot, norm, same

BLOWN_UP = 1e12  # a rise of this many times the starting value is beyond recovery
MAX_HALVINGS = 60


class UpdateRule:
    """Take the steps of the optimizer that `build` binds to a copy of the starting position.

    A step that leaves the `box` is projected back onto it.
    """

    def __init__(self, build: Callable[[Vector], Optimizer], x: Vector, box: Box | None = None) -> None:
        self._x, self._box = x.copy(), box
        self._optimizer = build(self._x)
        self._ceiling = math.nan
        # One entry a step, for `diagnose`.
        self._gradient_norms: list[float] = []
        self._overshot: list[bool] = []
        self._last_shortened = -1
        self._moving = True

    def direction(self, point: Point) -> Vector:
        """Return the negative gradient, which the rule will scale."""
        return -point.gradient

    def advance(self, objective: Objective, point: Point, direction: Vector) -> Point | Status:
        """Take the rule's step, halved as often as it takes to stay in the domain."""
        if math.isnan(self._ceiling):
            self._ceiling = BLOWN_UP * max(1.0, abs(point.value))
        if point.value > self._ceiling:
            return Status.DIVERGED
        try:
            self._optimizer.step(point.gradient)
        except FloatingPointError:
            return Status.DIVERGED
        if self._box is not None:
            self._x[:] = self._box.clip(self._x)
        for _ in range(MAX_HALVINGS):
            trial = objective.evaluate(self._x.copy())
            if math.isfinite(trial.value) and math.isfinite(norm(trial.gradient)):
                slope = projected_gradient(trial, self._box)
                self._gradient_norms.append(norm(slope))
                self._overshot.append(dot(slope, point.gradient) < 0)
                self._moving = not same(trial.x, point.x)
                return trial
            self._last_shortened = len(self._overshot)
            self._x[:] = (self._x + point.x) / 2
            if same(self._x, point.x) or same(self._x, trial.x):
                break
        return Status.NON_FINITE if np.isfinite(self._x).all() else Status.DIVERGED

    def diagnose(self, losses: list[float], noise: float) -> Status:
        """Say from the trend of its last two quarters why a run used up its steps."""
        n_steps = len(self._overshot)
        span = max(1, n_steps // 4)
        if n_steps == 0:
            return Status.MAX_ITER
        if self._last_shortened >= n_steps - span:
            return Status.NON_FINITE
        if not self._moving:
            return Status.STALLED
        earlier, latest = max(losses[:-span]), max(losses[-span:])
        if latest > earlier + noise and losses[-1] > losses[0]:
            return Status.DIVERGED
        if n_steps == 1:
            return Status.MAX_ITER
        if min(losses[-span:]) > min(losses[:-span]) + noise:
            return Status.OSCILLATING
        norms = self._gradient_norms
        settling = max(norms[-span:]) < 0.5 * max(norms[-2 * span : -span])
        rises = np.mean(np.diff(losses[-2 * span - 1 :]) > noise)
        zigzags = rises > 0.2 or np.mean(self._overshot[-2 * span :]) > 0.5
        return Status.OSCILLATING if zigzags and not settling else Status.MAX_ITER
