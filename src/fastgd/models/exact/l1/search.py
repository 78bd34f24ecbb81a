"""The line search along a subproblem's step."""

import math

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.l1.hessians import Hessian
from fastgd.models.exact.l1.loss import Iterate, MeanLoss
from fastgd.models.exact.l1.subproblem import Subproblem
from fastgd.solvers.driver import Status
from fastgd.solvers.objective import Point
from fastgd.solvers.search import DECREASE, NEAR_MINIMUM, wolfe


class _Trial(Point):
    """The objective as a function of the step's length."""

    def __init__(self, length: float, value: float, slope: float, found: Iterate, noise: float) -> None:
        super().__init__(np.array([length]), value, np.array([slope]))
        self.found, self._noise = found, noise

    @property
    def noise(self) -> float:
        return self._noise


class LineSearch:
    """Takes the unit step if that lowers the objective, and a longer one while the slope stays steep."""

    def __init__(self, loss: MeanLoss, start: Iterate, sub: Subproblem, hessian: Hessian) -> None:
        self._loss, self._start, self._sub = loss, start, sub
        self._coordinates, self._spread, self._decrement = hessian.coordinates, hessian.spread, sub.decrement
        self._unit: _Trial | None = None
        self._first_penalty = sub.penalty(sub.coef)
        value = start.loss + self._first_penalty
        # Rounding in the predictor reaches the loss through residuals of about this size.
        residual, blur = math.sqrt(abs(value)), 1e-15 * float(np.abs(sub.coef).max(initial=0))
        if not loss.design.family.is_quadratic:  # a huge coefficient has saturated its rows
            residual, blur = min(1.0, 1e3 * value) + value, min(blur, 1e-5)
        self._noise = 1e-10 * abs(value) + residual * blur
        self._origin = _Trial(0.0, value, -self._decrement, start, self._noise)

    def run(self) -> tuple[Iterate, float] | None:
        """The next point and the length of the step to it, or None if there is no better one."""
        origin, decrement = self._origin, self._decrement
        if not decrement > 0:
            return None
        unit = self._unit = self.evaluate(np.ones(1))
        change, slope = unit.value - origin.value, unit.gradient[0]
        is_blurred = max(change, decrement) <= self._noise
        if change <= -DECREASE * decrement or (is_blurred and slope < 0.9 * decrement):
            if slope < -decrement / 3 and not self._loss.design.family.is_quadratic:
                return self._lengthened(unit.found)
            return unit.found, 1.0
        # Only a step near the line's minimum lands on a wall, such as a far-out row makes.
        found: Point | Status | None = wolfe(self, origin, np.ones(1), curvature=NEAR_MINIMUM)
        if not isinstance(found, _Trial) and decrement > self._noise:
            found = self._at_wall()
        return (found.found, float(found.x[0])) if isinstance(found, _Trial) else None

    def _at_wall(self) -> _Trial | None:
        """Bisects on the slope alone, for a wall so near that the gain up to it is lost in rounding."""
        short, long = 1e-30, 1.0
        for _ in range(64):
            trial = self.evaluate(np.array([length := math.sqrt(short * long)]))
            if not (math.isfinite(trial.value) and trial.gradient[0] <= 0):
                long = length
            elif trial.gradient[0] < -0.9 * self._decrement:
                short = length
            else:
                return trial if trial.value <= self._origin.value + self._noise else None
        return None

    def evaluate(self, x: Array, /) -> _Trial:
        """With the L1 term's chord from 0 to 1 in its place, which is above it and has no kink."""
        sub, length = self._sub, float(x[0])
        if length == 1 and self._unit is not None:
            return self._unit
        if length > 1:
            return _Trial(length, math.inf, math.nan, self._start, self._noise)
        found = self._after(length * sub.step)
        step = sub.step.reshape(sub.coef.shape)
        before = self._start.gradient.take(self._coordinates, axis=1)
        after = found.gradient.take(self._coordinates, axis=1)
        bend = float(np.vdot(step * sub.penalty.l2, step)) if sub.penalty.has_l2 else 0.0
        chord = -self._decrement - float(np.vdot(before, step))
        value = found.loss + self._first_penalty + length * (chord + length * bend / 2)
        with np.errstate(all="ignore"):
            slope = float(np.vdot(after - before, step)) + length * bend - self._decrement
        return _Trial(length, value if math.isfinite(slope) else math.inf, slope, found, self._noise)

    def _lengthened(self, best: Iterate) -> tuple[Iterate, float]:
        """A far-out row's loss falls like an exponential, down which Newton's steps are all of one size."""
        sub, length = self._sub, 1.0
        stops, step = sub.stops(sub.step, sub.step), sub.step
        while True:
            gradient = best.gradient.take(self._coordinates, axis=1) + sub.penalty.l2 * sub.destination(step)
            slopes = (gradient.ravel() + sub.l1 * np.sign(step - sub.kink)) * sub.step
            if not slopes[step != stops].sum() < -self._decrement / 3:
                return best, length
            step = np.where(np.abs(4 * length * sub.step) < np.abs(stops), 4 * length * sub.step, stops)
            found = self._after(step)
            if not (found.is_finite and self._value(found) < self._value(best)):
                return best, length
            best, length = found, 4 * length

    def _value(self, point: Iterate) -> float:
        return point.loss + self._sub.penalty(point.coef.take(self._coordinates, axis=1))

    def _after(self, step: Array) -> Iterate:
        part = self._sub.destination(step)
        return self._loss.at(self._spread(part if len(part) == 1 else self._sub.penalty.least_shifted(part)))
