"""Step searches along a direction. They try the unit step first and evaluate no position twice."""

import math
from typing import NamedTuple

from .driver import Status
from .objective import Objective, Point, Vector
from .vectors import conform, dot, move, same

DECREASE = 1e-4  # a step must gain this share of what the slope promises
CURVATURE = 0.9  # and, for Wolfe's conditions, leave at most this share of the slope
NEAR_MINIMUM = 0.3  # in its place, where only such a step lands close enough to a wall
MAX_TRIALS = 100  # enough to find a wall by bisection
MAX_BLIND_TRIALS = 8  # within a bracket so short that rounding hides any change in value


class _Trial(NamedTuple):
    """The objective along the line. The value is infinite outside the domain."""

    step: float
    value: float
    slope: float
    point: Point


def backtrack(
    objective: Objective, point: Point, direction: Vector, slope: float | None = None
) -> Point | Status:
    """Shorten the unit step until it lowers the value enough (Armijo's condition).

    `slope` replaces `gradient . direction` where the value has a convex term that the gradient leaves
    out, as in a proximal step.
    """
    direction = conform(direction, point.x)
    smooth_slope = dot(point.gradient, direction)
    origin = _Trial(0.0, point.value, smooth_slope if slope is None else slope, point)
    if not -math.inf < origin.slope < 0:
        return _refusal(origin)
    step, trial = 1.0, origin
    for _ in range(MAX_TRIALS):
        x = move(point.x, step, direction)
        if same(x, point.x) or same(x, trial.point.x):
            break
        trial = _evaluate(objective, x, step, direction, origin.slope - smooth_slope)
        # Any step can be shortened until its harm hides in the rounding error, so a short one that does
        # not lower the value must at least flatten the slope.
        if _lowers(origin, trial) and (
            step == 1.0 or trial.value < origin.value or trial.slope >= CURVATURE * origin.slope
        ):
            return trial.point
        step = min(_between(origin, trial), 0.5 * step)
    return _refusal(trial)


def wolfe(
    objective: Objective,
    point: Point,
    direction: Vector,
    curvature: float = CURVATURE,
    *,
    longest: float = math.inf,
) -> Point | Status:
    """Find a step that meets the strong Wolfe conditions, or failing that one that lowers the value.

    With f(t) the value at `x + t * direction`, they are f(t) <= f(0) + DECREASE * t * f'(0) and
    |f'(t)| <= curvature * |f'(0)|. The step `longest`, which is at least 1, need only lead downhill.
    """
    direction = conform(direction, point.x)
    origin = _Trial(0.0, point.value, dot(point.gradient, direction), point)
    if not -math.inf < origin.slope < 0:
        return _refusal(origin)
    best = origin
    bound: _Trial | None = None  # once known, a minimum lies between `best` and `bound`
    step, n_blind = 1.0, 0
    for _ in range(MAX_TRIALS):
        x = move(point.x, step, direction)
        if same(x, best.point.x) or (bound is not None and same(x, bound.point.x)):
            if bound is not None or step == longest:
                break
            step = min(16 * step, longest)  # too short to change x
            continue
        trial, previous = _evaluate(objective, x, step, direction), best
        if not _lowers(origin, trial) or trial.value > best.value + point.noise:
            bound = trial
        elif abs(trial.slope) <= -curvature * origin.slope or (step == longest and trial.slope < 0):
            return trial.point
        else:
            if trial.slope * (trial.step - best.step) > 0:
                bound = best
            best = trial
        if bound is not None and _greatest_change(best, bound) <= point.noise:
            n_blind += 1
            if n_blind == MAX_BLIND_TRIALS:
                break
        if bound is None:
            step = min(_beyond(previous, best), longest)
        elif best is trial and bound is not previous:
            # The last guess fell short. Next to a steep wall every guess would, so stride out instead.
            step = sorted([_between(best, bound), _beyond(previous, best), (best.step + bound.step) / 2])[1]
        else:
            step = _between(best, bound)
    if best.value < origin.value - point.noise:
        endless = longest == math.inf if bound is None else bound.point.value == -math.inf
        return Status.UNBOUNDED if endless else best.point
    return _refusal(bound or origin)


def _evaluate(objective: Objective, x: Vector, step: float, direction: Vector, shift: float = 0.0) -> _Trial:
    point = objective.evaluate(x)
    if math.isfinite(point.value):
        slope = dot(point.gradient, direction) + shift
        if math.isfinite(slope):
            return _Trial(step, point.value, slope, point)
    return _Trial(step, math.inf, math.nan, point)


def _lowers(origin: _Trial, trial: _Trial) -> bool:
    """Test Armijo's condition; by the trapezoid rule on the slopes where rounding hides it in the values."""
    promised, change = trial.step * origin.slope, trial.value - origin.value
    if change <= DECREASE * promised:
        return True
    return max(change, -promised) <= origin.point.noise and trial.slope <= (2 * DECREASE - 1) * origin.slope


def _greatest_change(a: _Trial, b: _Trial) -> float:
    """The most that the value can change between two trials. A wall is worth finding even if it is close."""
    return math.inf if b.value == math.inf else abs(b.step - a.step) * max(abs(a.slope), abs(b.slope))


def _refusal(last: _Trial) -> Status:
    if last.point.value == -math.inf:
        return Status.UNBOUNDED
    return Status.STALLED if math.isfinite(last.slope) else Status.NON_FINITE


def _model_minimum(a: _Trial, b: _Trial) -> float:
    """Return the minimum of the cubic through two trials, as a share of the way from a to b, or NaN."""
    width = b.step - a.step
    first, last, rise = a.slope * width, b.slope * width, b.value - a.value
    if max(abs(rise), abs(first), abs(last)) <= a.point.noise:
        rise = (first + last) / 2  # the values say nothing: find the zero of the slope
    square, cube = 3 * rise - 2 * first - last, first + last - 2 * rise
    discriminant = square * square - 3 * cube * first
    denominator = square + math.sqrt(discriminant) if discriminant >= 0 else 0.0
    return -first / denominator if denominator > 0 else math.nan


def _between(best: _Trial, bound: _Trial) -> float:
    """Choose a step inside a bracket, far enough from both ends for the bracket to shrink."""
    width = bound.step - best.step
    if bound.value == math.inf:
        return best.step + (0.1 if best.step == 0 else 0.5) * width
    share = _model_minimum(best, bound)
    rise, fall = bound.value - best.value, -best.slope * width
    if rise > best.point.noise:
        # A cubic follows a steep wall badly and lands too near it; a parabola errs the other way.
        parabola = fall / (2 * (rise + fall))
        share = share if share < parabola else (share + parabola) / 2
    return best.step + width * (0.1 if math.isnan(share) else min(max(share, 1e-3), 0.9))


def _beyond(previous: _Trial, best: _Trial) -> float:
    """Choose a longer step while the slope is still steep."""
    share = _model_minimum(previous, best)
    return previous.step + (best.step - previous.step) * (min(max(share, 2.0), 100.0) if share > 1 else 5.0)
