"""Axes that cost no evaluation, because the run has already passed through points that measure them."""

from collections.abc import Sequence

import numpy as np

from ..solvers.box import Mask
from ..solvers.objective import Point
from .axes import Axis
from .objective import UserObjective

NEAR = 1e-2  # the longest chord, in sizes of the variables
DOUBT = 0.1  # the share of an axis's curvature that may be error
LEAST_SHARE = 1e-3  # of its chords' curvature, that an axis must keep


def axes_from_chords(
    objective: UserObjective, point: Point, free: Mask, visited: Sequence[Point]
) -> list[Axis]:
    """Return conjugate axes made of the chords from `point` to the points that were `visited`, nearest first.

    On a parabola the trapezoid rule is exact along each chord, and any two chords agree on their mixed
    curvature. How far they miss that estimates their errors. An axis is a combination of chords, and is kept
    only if its curvature stands well above the errors of its parts. The floor of a narrow valley seldom
    does, and is left to be measured.
    """
    if not visited:
        return []
    lines = np.subtract([other.x for other in visited], point.x, dtype=np.float64)
    changes = np.subtract([other.gradient for other in visited], point.gradient, dtype=np.float64)
    rises = np.array([other.value - point.value for other in visited])
    curvatures = np.vecdot(lines, changes)
    errors = 6 * np.abs(rises - lines @ point.gradient - curvatures / 2) + point.noise
    is_near = (np.abs(lines) <= NEAR * objective.sizes(point.x) * free).all(axis=1)
    usable = is_near & (errors < DOUBT * curvatures)
    lines, changes, curvatures = lines[usable], changes[usable] * free, curvatures[usable]
    mixed, errors = lines @ changes.T, np.sqrt(errors[usable])
    doubts = np.abs(mixed - mixed.T) + errors * errors[:, None]
    mixed = (mixed + mixed.T) / 2
    axes, combinations, most = [], np.eye(len(lines)), np.count_nonzero(free)
    for weights in combinations:
        pulls, magnitudes = mixed @ weights, np.abs(weights)
        curvature = float(weights @ pulls)
        if curvature > max(magnitudes @ doubts @ magnitudes / DOUBT, LEAST_SHARE * (weights**2 @ curvatures)):
            line = weights @ lines
            axes.append(Axis(line, weights @ changes, float(line @ point.gradient), curvature, True))
            if len(axes) == most:
                break
            combinations -= (combinations @ pulls / curvature)[:, None] * weights
    return axes
