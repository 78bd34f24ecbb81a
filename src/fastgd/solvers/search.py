"""The step search along a direction. It tries the unit step first and evaluates no position twice."""

import math

from .._native._fastgd import wolfe_search
from .driver import Status
from .objective import Objective, Point, Vector

DECREASE = 1e-4  # a step must gain this share of what the slope promises
CURVATURE = 0.9  # and, for Wolfe's conditions, leave at most this share of the slope
NEAR_MINIMUM = 0.3  # in its place, where only such a step lands close enough to a wall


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
    return wolfe_search(objective.evaluate, point, direction, DECREASE, curvature, longest, Status)
