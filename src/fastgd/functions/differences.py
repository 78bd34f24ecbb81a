"""Derivatives by finite differences, with steps that suit the function's noise and each variable's scale."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..solvers.box import Box, Mask
from ..solvers.objective import Vector
from .noise import EPS

type Function = Callable[[Vector], Any]

MAX_ROUNDS = 8
MAX_CHANGE = 1e3  # of a step in one round
MAX_STRETCH = 1e9  # of a step, over its variable's size


class Parabolas(NamedTuple):
    """The derivatives along each variable, which is the last axis."""

    slope: Vector
    curvature: Vector


def _places(x: Vector, steps: Vector, box: Box | None) -> tuple[Vector, Vector]:
    """Return a step to either side of each variable, or beside a bound, one and two steps away from it."""
    start = x.astype(np.float64)
    first = (x + steps).astype(x.dtype)
    second = (start - (first - start)).astype(x.dtype)
    if box is not None:
        above, below = box.upper - start, start - box.lower
        inwards = np.where(above > below, np.minimum(steps, above / 2), -np.minimum(steps, below / 2))
        fits = (first <= box.upper) & (second >= box.lower)
        first = np.where(fits, first, box.clip((x + inwards).astype(x.dtype)))
        second = np.where(fits, second, box.clip((x + 2 * inwards).astype(x.dtype)))
    return first, second


def _moved(
    function: Function, start: Vector, ends: Vector, known: Any, which: NDArray[np.intp]
) -> tuple[Vector, Vector]:
    """Return the offset and the result of moving each variable in turn to its end."""
    # SciPy's approx_fprime takes longer over each call than a cheap function does.
    z, results = start.copy(), []
    for i, here, there in zip(which.tolist(), start[which].tolist(), ends[which].tolist(), strict=True):
        z[i] = there
        results.append(known if there == here else function(z))
        z[i] = here
    return (ends - start)[which], np.array(results, np.float64)


def second_differences(function: Function, x: Vector, known: float, steps: Vector, box: Box | None) -> Vector:
    """Return the Hessian from n² + n values; `known` is the function's at `x`."""
    start = x.astype(np.float64)

    def quotients(ends: Vector) -> tuple[Vector, Vector, Vector]:
        offsets, rises = ends - start, np.zeros((x.size, x.size))
        for i, j in itertools.combinations_with_replacement(np.flatnonzero(offsets).tolist(), 2):
            z = start.copy()
            z[i], z[j] = ends[i], ends[j]
            rises[i, j] = rises[j, i] = function(z) - known
        alone = rises.diagonal()
        return offsets, alone / offsets, (rises - alone - alone[:, None]) / offsets / offsets[:, None]

    (a, over_a, mixed_a), (b, over_b, mixed_b) = map(quotients, _places(x, steps, box))
    hessian = (mixed_a + mixed_b) / 2
    np.fill_diagonal(hessian, 2 * (over_a - over_b) / (a - b))
    fixed = (a == 0) | (a == b)
    hessian[fixed] = hessian[:, fixed] = 0
    return hessian


def parabolas(
    function: Function,
    x: Vector,
    steps: Vector,
    box: Box | None,
    known: Any = None,
    which: NDArray[np.intp] | None = None,
) -> Parabolas:
    """Move each variable, or those in `which`, to two more places; `known` is the function's result at `x`.

    If one place is outside the domain, the slope comes from the other.
    """
    known = function(x) if known is None else known
    which = np.arange(x.size) if which is None else which
    start, (first, second) = x.astype(np.float64), _places(x, steps, box)

    def quotients(ends: Vector) -> tuple[Vector, Vector]:
        offsets, values = _moved(function, start, ends, known, which)
        return offsets, (values - known).T / offsets

    (a, over_a), (b, over_b) = quotients(first), quotients(second)
    half_curvature = (over_a - over_b) / (a - b)
    slope = over_a - a * half_curvature
    if not np.isfinite(slope).all():
        slope = np.where(np.isfinite(slope), slope, np.where(np.isfinite(over_a), over_a, over_b))
        fixed = (a == 0) & (b == 0)
        slope[..., fixed] = half_curvature[..., fixed] = 0
    return Parabolas(slope, 2 * half_curvature)


class Differences:
    """The gradient of one function, remembering from point to point how long each step should be.

    A step is right when the second difference over it is `ratio` times the noise. With the ratio at the cube
    root of signal over noise, the errors from noise and from the function's shape are about equal. Neither
    the units of x nor a constant added to the function enter into that.
    """

    def __init__(self, function: Function, sizes: Vector, box: Box | None) -> None:
        self._function, self._sizes, self._box = function, sizes.astype(np.float64), box
        self.steps = float(np.finfo(sizes.dtype).eps) ** (1 / 3) * self._sizes
        self.ratio = 1e3
        self.curvature: Vector = np.zeros(sizes.size)  # along each variable, as `gradient` last measured it
        self._measured_steps = self.steps

    def one_sided(self, x: Vector, value: float) -> Vector:
        """Return the gradient from half as many calls, by allowing for the curvature as last measured."""
        start, ends = x.astype(np.float64), _places(x, self._measured_steps, self._box)[0]
        offsets, values = _moved(self._function, start, ends, value, np.arange(x.size))
        slopes = (values - value) / offsets - offsets * self.curvature / 2
        return slopes if self._box is None else np.where(self._box.lower == self._box.upper, 0, slopes)

    def hessian(self, function: Function, x: Vector, value: float, free: Mask | bool = True) -> Vector:
        """Return the Hessian of the `free` variables, over the longer steps that second differences need."""
        return second_differences(function, x, value, self.steps * self.ratio**0.25 * free, self._box)

    def gradient(self, x: Vector, value: float, noise: float, fall: float) -> Vector:
        """Return the gradient at `x`, where the function is `value`, having fallen by `fall` on the way."""
        noise = max(noise, EPS * abs(value), 1e-300)
        shortest, longest = 16 * np.spacing(np.abs(x)), MAX_STRETCH * np.maximum(self._sizes, np.abs(x))
        if self._box is not None:
            longest = np.minimum(longest, (self._box.upper - self._box.lower) / 2)
        steps = np.maximum(self.steps, shortest)
        gradient, curvature = parabolas(self._function, x, steps, self._box, value)
        for remaining in reversed(range(MAX_ROUNDS)):
            first, second = np.abs(gradient) * steps, np.maximum(np.abs(curvature) * steps * steps, noise)
            signal = np.fmax.reduce(first * (first / second), initial=fall)
            self.ratio = ratio = max(min(signal, max(abs(value), 1e9 * noise)) / noise, 3e4) ** (1 / 3)
            change = np.where(second > 4 * noise, np.sqrt(ratio * noise / second), MAX_CHANGE)
            # On a steep slope, a wide range of steps is as good as the best.
            change = np.minimum(change, np.maximum(1, ratio * ratio * noise / first))
            change = np.maximum(change, np.minimum(1, first / (ratio * ratio * second)))
            change = np.fmax(change, 1 / MAX_CHANGE)  # also where the step left the domain
            self.steps = np.maximum(np.minimum(change * steps, longest), shortest)
            too_long = self.steps < steps / 30
            off = np.flatnonzero(too_long | (self.steps > 10 * steps))
            if not (off.size and remaining):
                break
            longest = np.where(too_long, self.steps, longest)  # or a flat between walls would never settle
            steps[off] = self.steps[off]
            gradient[off], curvature[off] = parabolas(self._function, x, steps, self._box, value, off)
        self.curvature, self._measured_steps = curvature, steps
        return gradient
