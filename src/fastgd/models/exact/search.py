"""How far to go along a Newton step."""

import math

from fastgd.data.block import Array
from fastgd.models.problem.objective import Evaluation, PenalisedLoss
from fastgd.solvers.search import CURVATURE, NEAR_MINIMUM, wolfe
from fastgd.solvers.vectors import dot

STRIDE = 4
STILL_STEEP = 1 / 3  # of the slope; down an exponential, Newton's step leaves 1/e of it
UNSEEN = 1e-9  # a change in the objective, as a share of it


class LineSearch:
    """Wolfe's search, which may then lengthen the step.

    A row far out in a tail has most of the curvature, and each Newton step moves its predictor by only one.
    A long step overshoots in the other directions, so a plain one always follows it; and two follow a
    failed try.
    """

    def __init__(self, loss: PenalisedLoss) -> None:
        self._loss = loss
        self._n_plain = 0  # steps still to be taken as they are

    def __call__(self, point: Evaluation, direction: Array) -> Evaluation | None:
        """None if no step lowers the objective."""
        loss, may_lengthen, self._n_plain = self._loss, self._n_plain <= 0, self._n_plain - 1
        has_walls = loss.design.family.has_restricted_predictor
        near = wolfe(loss, point, direction, NEAR_MINIMUM if has_walls else CURVATURE)
        if not isinstance(near, Evaluation):
            family = loss.design.family  # a smoothed loss only leads the way to another, so it may stop here
            has_kinks = family.link == "identity" and not (point.is_quadratic or family.smoothing)
            return self._past_kink(point, direction) if has_kinks else None
        if may_lengthen and dot(near.gradient, direction) < STILL_STEEP * dot(point.gradient, direction):
            far = loss.evaluate(point.x + STRIDE * (near.x - point.x))
            is_falling = far.value <= near.value + near.noise and dot(far.gradient, direction) <= 0
            is_better = is_falling or far.value < near.value - near.noise
            self._n_plain = 1 if is_better else 2
            return far if is_better else near
        return near

    def _past_kink(self, point: Evaluation, direction: Array) -> Evaluation | None:
        """A point that is no worse, just beyond the kink of a far-out row that blocks the step.

        The row has no curvature on this side. Once it has, Newton's step leads along the kink, not into it.
        """
        short, long, unseen = 1e-30, 1.0, UNSEEN * abs(point.value)
        while -dot(point.gradient, direction) > unseen and long > short * (1 + UNSEEN):
            trial = self._loss.evaluate(point.x + (length := math.sqrt(short * long)) * direction)
            if dot(trial.gradient, direction) <= 0:
                short = length
            elif trial.value <= point.value + unseen:
                return trial
            else:
                long = length
        return None
