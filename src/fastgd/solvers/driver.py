"""The one loop that runs every method."""

import math
from collections.abc import Callable
from enum import Enum
from typing import NamedTuple, Protocol

import numpy as np

from .objective import Objective, Point, Vector


class Status(Enum):
    """Why a run ended. The values are the `status` codes of `minimize`."""

    CONVERGED = 0
    MAX_ITER = 1
    STALLED = 2
    NON_FINITE = 3
    UNBOUNDED = 4
    DIVERGED = 5
    OSCILLATING = 6
    BAD_GRADIENT = 7
    SADDLE = 8
    PLATEAU = 9
    STOPPED = 99  # SciPy's code for a callback's StopIteration

    @property
    def message(self) -> str:
        """What happened, as a sentence. The caller, who knows the settings, adds the remedy."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "Converged.",
    Status.MAX_ITER: "Reached max_iter with the objective still falling.",
    Status.STALLED: "Stalled: no step lowers the objective any further.",
    Status.NON_FINITE: "Met a non-finite value (NaN or infinity) in the objective or its derivatives.",
    Status.UNBOUNDED: "The objective keeps falling without a minimum; it may be unbounded below.",
    Status.DIVERGED: "The run diverged.",
    Status.OSCILLATING: "The run is oscillating instead of settling.",
    Status.BAD_GRADIENT: "The gradient disagrees with the function.",
    Status.SADDLE: "The gradient vanishes at a saddle point or maximum, not at a minimum.",
    Status.PLATEAU: "The run ended on a plateau, where the objective is too flat to show a minimum.",
    Status.STOPPED: "The callback raised StopIteration.",
}


class Method(Protocol):
    """A way to choose a direction and to move along it."""

    def direction(self, point: Point, /) -> Vector:
        """Return the step proposed at `point`."""

    def advance(self, objective: Objective, point: Point, direction: Vector, /) -> Point | Status:
        """Return the next accepted point, or the reason why there is none."""


class Outcome(NamedTuple):
    """The end of a run."""

    status: Status
    point: Point  # the last accepted one
    direction: Vector  # proposed at `point`; zero if the run ended before asking
    n_iter: int
    loss_curve: list[float]  # the start's value, then one per iteration


def descend(
    objective: Objective,
    method: Method,
    start: Point,
    *,
    max_iter: int,
    stop: Callable[[Point, Vector], Status | None],
    on_step: Callable[[Point], None] | None = None,
) -> Outcome:
    """Take steps from `start` until `stop` returns a status, a step fails or `max_iter` are taken.

    `stop` sees every accepted point, the first and last included, with the direction proposed there.
    `on_step` sees every accepted point after `start`.
    """
    point, losses = start, [start.value]
    if not (math.isfinite(start.value) and np.isfinite(start.gradient).all()):
        return Outcome(Status.NON_FINITE, start, np.zeros_like(start.x), 0, losses)
    while True:
        direction = method.direction(point)
        result: Point | Status | None = stop(point, direction)
        if result is None:
            result = (
                Status.MAX_ITER if len(losses) > max_iter else method.advance(objective, point, direction)
            )
        if isinstance(result, Status):
            return Outcome(result, point, direction, len(losses) - 1, losses)
        point = result
        losses.append(point.value)
        if on_step is not None:
            on_step(point)
