"""How far to go along a Newton step."""

from fastgd.data.block import Array
from fastgd.models.problem.objective import Evaluation, PenalisedLoss
from fastgd.solvers.search import CURVATURE, NEAR_MINIMUM, wolfe
from fastgd.solvers.vectors import dot

STRIDE = 4
STILL_STEEP = 1 / 3  # of the slope; down an exponential, Newton's step leaves 1/e of it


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
            return None
        if may_lengthen and dot(near.gradient, direction) < STILL_STEEP * dot(point.gradient, direction):
            far = loss.evaluate(point.x + STRIDE * (near.x - point.x))
            is_falling = far.value <= near.value + near.noise and dot(far.gradient, direction) <= 0
            is_better = is_falling or far.value < near.value - near.noise
            self._n_plain = 1 if is_better else 2
            return far if is_better else near
        return near
