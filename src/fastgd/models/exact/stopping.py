"""When an exact solver has finished."""

import math

import numpy as np

from fastgd.data.block import Array
from fastgd.models.problem.objective import Evaluation, PenalisedLoss, largest_change
from fastgd.models.problem.separation import movement
from fastgd.solvers.driver import Method, Status
from fastgd.solvers.factorisation import EPSILON
from fastgd.solvers.objective import Point

# Distances to the optimum, in squared standard errors. No coefficient's own distance can be larger.
CLOSE = 1e-6
EXACT = 1e-18  # the aim where passes are cheap
LARGE_STEP = 0.01  # in a predictor


class Stopping:
    """Stops when the step about to be taken will leave the coefficients close enough to the optimum.

    The decrement of a Newton step is the squared distance to the optimum in the Hessian's norm, and so,
    times n over the dispersion, in squared standard errors. The step leaves a share of it, which is
    predicted from what earlier steps left.

    Attributes:
        separated: Whether the last step proposed was found to lead to infinity.
        is_close: Whether the last point was within `CLOSE`, whatever was asked.
    """

    def __init__(
        self,
        objective: PenalisedLoss,
        method: Method,
        max_abs: Array,
        goal: float,
        tol: float | None,
        window: int = 1,
    ) -> None:
        """`tol`, a gap relative to the value, replaces `goal`. L-BFGS needs a `window` of several steps."""
        self._objective, self._method, self._max_abs = objective, method, max_abs
        self._goal, self._tol, self._window = goal, tol, window
        self._decrements: list[float] = []
        self._may_separate = objective.penalty.is_absent and objective.design.family.can_separate
        self._moved = 0.0
        self.separated = self.is_close = False

    def __call__(self, point: Point, direction: Array) -> Status | None:
        assert isinstance(point, Evaluation)
        decrement = self._objective.decrement(point, direction)
        if decrement < -point.noise:  # a step that leads uphill says nothing of the distance left
            self.is_close = False
            return None
        decrement = max(decrement, 0.0)
        self._decrements.append(decrement)
        left, ratio = self._left_after_step()
        unit, is_rough = self._squared_standard_error(point), getattr(self._method, "is_rough", False)
        near = decrement <= 1e3 * CLOSE * unit or getattr(self._method, "contraction", None) is not None
        near &= not is_rough
        self.is_close = (near and left <= CLOSE * unit) or decrement <= self._rounding(point)
        if self._tol is None:
            # Once rounding stops the decrement from falling, close has to do.
            done = self.is_close and (
                left <= self._goal * unit or ratio >= 0.9 or decrement <= self._rounding(point)
            )
        else:
            done = self._tol > 0 and max(left, decrement) / 2 <= self._tol * point.value
            done &= self.is_close or not is_rough
        may_end = self._tol != 0 and (done or self.is_close)
        if self._may_separate and may_end and largest_change(direction, self._max_abs) > LARGE_STEP / 10:
            before, moved = self._moved, movement(self._objective.design, point.x, direction)
            self._moved = moved.of_any
            if moved.of_any > LARGE_STEP and moved.of_unsaturated < moved.of_any / 2:
                # An outlier also moves alone, until the others pull back; so they must stay very still.
                stillness = 1e-10 if decrement > 1e-12 * unit else 1e-3
                persists = before / 2 < moved.of_any < 2 * before
                self.separated = (
                    self.is_close and persists and moved.of_unsaturated < stillness * moved.of_any
                )
                done = self.separated or decrement <= EXACT * unit
        return Status.CONVERGED if done else None

    def _left_after_step(self) -> tuple[float, float]:
        """The predicted next decrement, and the ratio of this one to the last."""
        history, window = self._decrements, self._window
        if len(history) < 2 * window and window > 1:
            return (math.inf if history[-1] else 0.0), 0.0
        recent, earlier = sum(history[-window:]), sum(history[-2 * window : -window])
        ratio = recent / earlier if earlier else 0.0
        if window > 1:  # the decrements still to come, if they go on falling at this rate
            return (10 * recent * max(ratio / (1 - ratio), 0.1) if ratio < 1 else math.inf), 0.0
        known = getattr(self._method, "contraction", None)
        return recent * min(1.0 if known is None else known, 3 * ratio or 1.0), ratio

    def _squared_standard_error(self, point: Evaluation) -> float:
        design = self._objective.design
        dispersion = 2 * abs(point.mean_loss) if design.family.estimates_dispersion else 1.0
        if (known := getattr(self._method, "contraction", None)) is not None and known < 1:
            dispersion = max(dispersion - self._decrements[-1], 0.0)  # as it will be after the step
        if not (design.family.estimates_dispersion or self._objective.penalty.is_absent):
            # A faint penalty on rows that can be fitted perfectly leaves an optimum near zero.
            dispersion = min(dispersion, 10 * abs(point.value))
        return dispersion / min(max(design.n_rows, point.sums.weight), 1e3 * design.n_rows)

    def _rounding(self, point: Evaluation) -> float:
        """The decrement that rounding in the predictors alone would cause."""
        if not self._objective.design.family.is_quadratic:
            return 1e-29
        return (
            2 * EPSILON * float(np.abs(point.x * self._max_abs).sum())
        ) ** 2 / self._objective.design.n_rows
