"""How near the minimum is near enough, and when a run should stop to find out whether it is there."""

import math

import numpy as np

from ..solvers.box import projected_gradient
from ..solvers.driver import Status
from ..solvers.objective import Point, Vector
from ..solvers.vectors import dot, norm
from .local_model import Forecast, LocalModel
from .objective import UserObjective

RUNAWAY = 1e30  # growth by this factor, of the position or of the fall in value, has no end
PATIENCE = 30  # iterations without a lower value or gradient, after which a search counts as stalled
SETTLED = 1e-4  # the longest step that may remain, in sizes of the variables
WITHIN_NOISE = 4.0  # a gain of no more than this many times the noise cannot be told from none


class Precision:
    """The default goal: the gain and the step that remain are negligible, or the noise hides them.

    A gain is measured against the fall so far, which no constant added to the function changes, and also
    against the value, since a poor start makes any gain look small.
    """

    def __init__(self, objective: UserObjective, start: Point) -> None:
        self._objective, self._start = objective, start
        self._gain, self._step = (1e-14, 1e-7) if objective.x0.dtype == np.float64 else (1e-8, 1e-4)

    def fall(self, point: Point) -> float:
        """Return how far the run has lowered the value; by the first slope where the noise hides that."""
        start = self._start
        if abs(fall := start.value - point.value) > point.noise or not self._objective.has_gradient:
            return max(fall, 0.0)
        return min(abs(dot(start.gradient, point.x - start.x)) / 2, point.noise)

    def negligible_gain(self, point: Point, gain: float, slack: float = 1.0) -> float:
        """Return the largest gain that is not worth having, for a run that expects `gain` more."""
        fall, size = self.fall(point), abs(point.value)
        vanishes = size <= min(
            math.sqrt(slack) * self._gain * fall, 1e6 * gain
        )  # nothing is small beside zero
        return slack * self._gain * (fall if vanishes else min(fall, size))

    def is_reached(self, point: Point, forecast: Forecast, slack: float = 1.0) -> bool:
        """Say whether both the step and its gain are negligible, give or take a factor of `slack` in gain."""
        return self._is_small(point, forecast, slack, min(math.sqrt(slack), 100) * self._step)

    def is_enough(self, point: Point, forecast: Forecast) -> bool:
        """Say whether a measured forecast leaves no gain worth having, and the variables settled.

        This is less than `is_reached` asks, which would take long where the minimum is as flat as x⁴.
        """
        return self._is_small(point, forecast, 1.0, SETTLED)

    def _is_small(self, point: Point, forecast: Forecast, slack: float, step: float) -> bool:
        if not forecast.gain <= self.negligible_gain(point, forecast.gain, slack):
            return False
        return self._objective.extent(point.x, forecast.step) <= step

    def is_within_noise(self, point: Point, forecast: Forecast) -> bool:
        """Say whether the gain is lost in the noise of the value, or the step in the rounding of x."""
        if forecast.gain <= WITHIN_NOISE * self._objective.noise(point.value):
            return True
        return bool((np.abs(forecast.step) <= 4 * np.spacing(np.abs(point.x))).all())

    def has_fallen(self, point: Point) -> bool:
        """Say whether the run has lowered the value by far more than its noise."""
        return 1e3 * self._objective.noise(point.value) <= self._start.value - point.value

    def is_resolved(self, point: Point, forecast: Forecast, model: LocalModel) -> bool:
        """Say whether the noise is low enough for a point that is within it to count as the minimum."""
        noise = self._objective.noise(point.value)
        if self.has_fallen(point):
            return self._objective.extent(point.x, forecast.step) <= 0.1
        doubt = np.abs(forecast.step) if self._objective.has_gradient else model.blur(noise)
        return bool((doubt <= 1e-2 * np.maximum(np.abs(point.x), 1)).all())


class Convergence:
    """The test after each step, which is cheap. Without `tol`, CONVERGED only asks for a closer look.

    A given `tol` bounds the gradient's norm. STALLED means that the run has stopped setting records.
    """

    def __init__(
        self,
        objective: UserObjective,
        start: Point,
        tol: float | None,
        precision: Precision,
        *,
        searches: bool,
        curved: bool,
    ) -> None:
        """`searches`: every step should make progress. `curved`: directions lead to the predicted minimum."""
        self._objective, self._tol, self._precision = objective, tol, precision
        self._searches, self._curved = searches, curved
        self._start, self._steepest = start, 0.0
        first_fall = float(np.abs(start.gradient) @ objective.sizes(start.x)) or 1.0
        self._lowest = -RUNAWAY * max(abs(start.value), first_fall)
        self._farthest = RUNAWAY * max(1.0, float(np.abs(start.x).max()))
        self._least_value = self._least_norm = math.inf
        self._fruitless = 0  # iterations since the last record
        self._patience = (4 if curved else 8) if tol is None else PATIENCE if searches else math.inf
        self._last_look: tuple[Point, float, float] | None = None  # with its gain and its gradient's norm
        self.slack = 1.0  # how much earlier to look, for a run that the look itself can finish

    def __call__(self, point: Point, direction: Vector) -> Status | None:
        if (value := point.value) < self._lowest:
            return Status.UNBOUNDED
        size = norm(slopes := projected_gradient(point, self._objective.box))
        if self._tol is None:
            if not norm(point.x) < self._farthest and float(np.abs(point.x).max()) > self._farthest:
                return Status.UNBOUNDED if value < self._start.value else Status.DIVERGED
            if self._looks_near(point, direction, size):
                return Status.CONVERGED
        elif size <= self._tol and (self._tol or not slopes.any()):
            return Status.CONVERGED
        if value < self._least_value or size < self._least_norm:
            self._least_value = min(value, self._least_value)
            self._least_norm = min(size, self._least_norm)
            self._fruitless = 0
            return None
        self._fruitless += 1
        return Status.STALLED if self._fruitless >= self._patience else None

    def resume(self, point: Point, gain: float) -> None:
        """Note that a closer look at `point` found `gain` left, so as not to ask again too soon."""
        self._last_look = point, gain, norm(projected_gradient(point, self._objective.box))
        if self._fruitless >= self._patience:
            self._patience *= 2
        self._fruitless = 0

    def _looks_near(self, point: Point, direction: Vector, size: float) -> bool:
        precision, self._steepest = self._precision, max(self._steepest, size)
        if self._last_look is not None and self._last_look[0] is point:
            return False
        if size == 0:
            return True
        if self._curved:
            gain = -dot(point.gradient, direction) / 2
        else:
            gain = precision.fall(point) * (size / self._steepest) ** 2
        if self._last_look is not None:
            then, left, size_then = self._last_look
            if then.value - point.value <= 10 * left + point.noise:  # or that look is out of date
                if not self._curved and size_then:
                    gain = left * (size / size_then) ** 2
                if gain > left / (1000 if self._curved else 30):
                    return False
        if not self._objective.has_gradient and gain <= point.noise and point is not self._start:
            return True
        if self._curved:
            return precision.is_reached(point, Forecast(direction, gain), self.slack)
        return 0 < gain <= precision.negligible_gain(point, gain)
