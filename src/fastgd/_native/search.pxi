# The search for a step that meets Wolfe's conditions.

from libc.math cimport INFINITY, NAN, fabs, isfinite, isnan, sqrt

cdef enum:
    MAX_TRIALS = 100  # enough to find a wall by bisection
    MAX_BLIND_TRIALS = 8  # within a bracket so short that rounding hides any change in value


cdef class _Trial:
    """The objective along the line. The value is infinite outside the domain."""

    cdef double step, value, slope
    cdef object point
    cdef _Vector x


cdef _Trial trial_at(point, double step, _Vector direction):
    cdef _Trial trial = _Trial.__new__(_Trial)
    trial.step, trial.point, trial.x = step, point, hold_vector(point.x, direction)
    trial.value, trial.slope = point.value, NAN
    if isfinite(trial.value):
        trial.slope = direction.dot(hold_vector(point.gradient, direction))
    if not isfinite(trial.slope):
        trial.value, trial.slope = INFINITY, NAN
    return trial


def wolfe_search(evaluate, point, direction, double decrease, double curvature, double longest, statuses):
    cdef _Vector along = hold_vector(contiguous(direction, point.x.dtype)), position
    cdef _Trial origin = trial_at(point, 0, along), best = origin, trial, previous
    cdef _Trial bound = None  # once known, a minimum lies between `best` and `bound`
    if not origin.slope < 0:
        return refusal(origin, statuses)
    cdef double step = 1, noise = point.noise
    cdef int n_blind = 0
    for _ in range(MAX_TRIALS):
        position = origin.x.moved(step, along)
        if position.equals(best.x) or (bound is not None and position.equals(bound.x)):
            if bound is not None or step == longest:
                break
            step = min(16 * step, longest)  # too short to change x
            continue
        trial, previous = trial_at(evaluate(position.array), step, along), best
        if not trial_lowers(origin, trial, decrease, noise) or trial.value > best.value + noise:
            bound = trial
        elif fabs(trial.slope) <= -curvature * origin.slope or (step == longest and trial.slope < 0):
            return trial.point
        else:
            if trial.slope * (trial.step - best.step) > 0:
                bound = best
            best = trial
        if bound is not None and greatest_change(best, bound) <= noise:
            n_blind += 1
            if n_blind == MAX_BLIND_TRIALS:
                break
        if bound is None:
            step = min(step_beyond(previous, best), longest)
        elif best is trial and bound is not previous:
            # The last guess fell short. Next to a steep wall every guess would, so stride out instead.
            guesses = [step_between(best, bound), step_beyond(previous, best), (best.step + bound.step) / 2]
            step = sorted(guesses)[1]
        else:
            step = step_between(best, bound)
    if best.value < origin.value - noise:
        endless = longest == INFINITY if bound is None else bound.point.value == -INFINITY
        return statuses.UNBOUNDED if endless else best.point
    return refusal(origin if bound is None else bound, statuses)


cdef bint trial_lowers(_Trial origin, _Trial trial, double decrease, double noise) noexcept:
    """Tests Armijo's condition; by the trapezoid rule on the slopes where rounding hides it in the values."""
    cdef double promised = trial.step * origin.slope, change = trial.value - origin.value
    if change <= decrease * promised:
        return True
    return max(change, -promised) <= noise and trial.slope <= (2 * decrease - 1) * origin.slope


cdef double greatest_change(_Trial a, _Trial b) noexcept:
    """The most that the value can change between two trials. A wall is worth finding even if it is close."""
    return INFINITY if b.value == INFINITY else fabs(b.step - a.step) * max(fabs(a.slope), fabs(b.slope))


cdef refusal(_Trial last, statuses):
    if last.point.value == -INFINITY:
        return statuses.UNBOUNDED
    return statuses.STALLED if isfinite(last.slope) else statuses.NON_FINITE


cdef double cubic_minimum(_Trial a, _Trial b):
    """The minimum of the cubic through two trials, as a share of the way from a to b, or NaN."""
    cdef double width = b.step - a.step
    cdef double first = a.slope * width, last = b.slope * width, rise = b.value - a.value
    if max(fabs(rise), fabs(first), fabs(last)) <= <double>a.point.noise:
        rise = (first + last) / 2  # the values say nothing: find the zero of the slope
    cdef double square = 3 * rise - 2 * first - last, cube = first + last - 2 * rise
    cdef double denominator = square + sqrt(square * square - 3 * cube * first)
    return -first / denominator if denominator > 0 else NAN


cdef double step_between(_Trial best, _Trial bound):
    """Chooses a step inside a bracket, far enough from both ends for the bracket to shrink."""
    cdef double width = bound.step - best.step
    if bound.value == INFINITY:
        return best.step + (0.1 if best.step == 0 else 0.5) * width
    cdef double share = cubic_minimum(best, bound), parabola
    cdef double rise = bound.value - best.value, fall = -best.slope * width
    if rise > <double>best.point.noise:
        # A cubic follows a steep wall badly and lands too near it; a parabola errs the other way.
        parabola = fall / (2 * (rise + fall))
        share = share if share < parabola else (share + parabola) / 2
    return best.step + width * (0.1 if isnan(share) else min(max(share, 1e-3), 0.9))


cdef double step_beyond(_Trial previous, _Trial best):
    """Chooses a longer step while the slope is still steep."""
    cdef double share = cubic_minimum(previous, best)
    return previous.step + (best.step - previous.step) * (min(max(share, 2.0), 100.0) if share > 1 else 5.0)
