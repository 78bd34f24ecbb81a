"""Derivatives by finite differences, with steps that suit each variable's scale."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..solvers.objective import Vector

Function = Callable[[Vector], Any]
MAX_ROUNDS = 6
MAX_STRETCH = 1e9


def one_sided(function: Function, x: Vector, steps: Vector, known: Any = None) -> tuple[Vector, Vector]:
    """Return the forward and backward difference quotients; `known` is the function's result at `x`."""
    known = function(x) if known is None else known
    start = x.astype(np.float64)

    def moved(i: int, to: float) -> Any:
        z = start.copy()
        z[i] = to
        return function(z)

    # SciPy's approx_fprime takes longer over each call than a cheap function does.
    def quotients(ends: Vector) -> Vector:
        values = np.array([moved(i, to) for i, to in enumerate(ends.tolist())], np.float64)
        return (values - known).T / (ends - start)

    ahead = (x + steps).astype(x.dtype).astype(np.float64)  # steps that the type of x can represent
    return quotients(ahead), quotients(start - (ahead - start))


def central(forward: Vector, backward: Vector) -> Vector:
    """Average the two quotients, or take the only one that stayed in the domain."""
    mean = (forward + backward) / 2
    return np.where(np.isfinite(mean), mean, np.where(np.isfinite(forward), forward, backward))


def derivative(function: Function, x: Vector, steps: Vector, known: Any = None) -> Vector:
    """Return the gradient of a scalar function, or the Jacobian of a vector one."""
    return central(*one_sided(function, x, steps, known))


class Differences:
    """Central differences of one function, remembering from point to point how long each step should be.

    The usual step, eps^(1/3) max(1, |x|), is kept unless the function's values show it to be far off, as it
    is for a coefficient of size 1e-8 or a location near 1e9.
    """

    def __init__(self, function: Function, size: int) -> None:
        self._function = function
        self._stretch = np.ones(size)

    def steps(self, x: Vector, eps: float) -> Vector:
        """Return the steps for a first derivative, for a function with relative rounding error `eps`."""
        return np.maximum(self._stretch * _usual_steps(x, eps), _shortest_steps(x))

    def gradient(self, x: Vector, value: float, eps: float, typical: float) -> Vector:
        """Return the gradient at `x`, where the function is `value`; `typical` is its size elsewhere."""
        usual, longest = _usual_steps(x, eps), MAX_STRETCH * _usual_steps(x, eps)
        for _ in range(MAX_ROUNDS):
            steps = self.steps(x, eps)
            forward, backward = one_sided(self._function, x, steps, value)
            gradient = central(forward, backward)
            slope, curvature = np.abs(gradient), np.abs(forward - backward) / steps

            # Lengthen a step that rounding would swamp: one far shorter than the distance over which the
            # slope or the curvature changes the value by its own size.
            size = max(abs(value), typical)
            reach = np.fmin(size / slope, np.sqrt(size / curvature))
            wanted = np.fmax(usual, np.minimum(eps ** (5 / 12) * reach, 1e3 * steps))

            # Shorten one over which the function bends, or (at the domain's edge) changes, too much.
            size = max(abs(value), 1.0)
            reach = np.where(np.isfinite(curvature), np.sqrt(size / curvature), size / slope)
            reach = np.where(reach > 0, reach, steps)
            wanted = np.where(usual > eps**0.2 * reach, eps**0.3 * reach, wanted)

            wanted = np.clip(wanted, np.maximum(1e-3 * np.minimum(steps, usual), _shortest_steps(x)), longest)
            off = (wanted > 10 * steps) | (wanted < steps / 10)
            if not off.any():
                break
            self._stretch[off] = (wanted / usual)[off]
            longest = np.where(
                wanted < steps / 10, wanted, longest
            )  # or a flat with walls would never settle
        return gradient


def _shortest_steps(x: Vector) -> Vector:
    return 16 * np.spacing(np.abs(x))


def _usual_steps(x: Vector, eps: float) -> Vector:
    return eps ** (1 / 3) * np.maximum(1.0, np.abs(x), dtype=np.float64)
