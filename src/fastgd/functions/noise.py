"""The noise in a function's values, measured as their scatter about a parabola along a short line."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

type Section = Callable[[float], float]  # the function along a line through the point in question

EPS = float(np.finfo(np.float64).eps)
SHORTER = 100.0  # each line than the last
MAX_LINES = 20

# Uneven, so that rounding errors cannot fall into step with them.
_NODES = np.array([0, 0.1372, 0.3119, 0.4703, 0.6871, 0.8293, 1])
_POWERS = np.vander(_NODES, 3)
_RESIDUALS = np.eye(len(_NODES)) - _POWERS @ np.linalg.pinv(_POWERS)


class Scatter(NamedTuple):
    """What the values along one line show. All are NaN if it leaves the domain."""

    noise: float  # about two standard deviations
    spread: float
    rounding: float  # the least noise that values of this size can have


def scatter(section: Section, value: float, length: float) -> Scatter:
    """Sample a line of the given length, at whose start the function is `value`."""
    rises = np.array([0, *(section(length * node) - value for node in _NODES[1:].tolist())])
    if not np.isfinite(rises).all():
        return Scatter(math.nan, math.nan, math.nan)
    spread = float(rises.max() - rises.min())
    return Scatter(math.hypot(*(_RESIDUALS @ rises)), spread, EPS * (abs(value) + spread))


def measure_noise(section: Section, value: float, fall: float) -> float:
    """Return the noise near a point; a length of 1 changes the variables by about their own size.

    On a long line the scatter comes from the function's shape, and shrinks with the line. Noise is the level
    at which it stops shrinking. That level must be small beside the function, or beside the `fall` seen so
    far; otherwise it is a feature that is narrower than the line.
    """
    length = 1 / SHORTER
    while (longer := scatter(section, value, length)).spread == 0 and length < 1e6:
        length *= SHORTER
    small = float(np.fmax(1e-2 * np.fmax(longer.spread, fall), 1e-5 * abs(value)))
    for _ in range(MAX_LINES):
        if longer.noise <= 4 * longer.rounding:
            break
        length /= SHORTER
        shorter = scatter(section, value, length)
        if longer.noise <= small and shorter.noise >= longer.noise / 10:
            return max(longer.noise, shorter.noise)
        if shorter.spread == 0:  # the values move in steps, and this line lies within one
            return longer.noise if longer.noise <= small or length < EPS else 0.0
        longer = shorter
    return 0.0 if math.isnan(longer.noise) else longer.noise
