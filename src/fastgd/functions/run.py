"""One run of `minimize`: descend, take a closer look, and go on until that confirms the reason to stop."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..solvers.box import Mask
from ..solvers.driver import Method, Status, descend
from ..solvers.lbfgs import LBFGS
from ..solvers.newton import Newton
from ..solvers.objective import Point, Vector
from ..solvers.update_rule import UpdateRule
from ..solvers.vectors import conform, same
from .convergence import Convergence, Precision
from .curvature import DenseCurvature, concave_direction, diagonal_scaling
from .inspection import inspect_ground
from .local_model import Forecast, LocalModel
from .methods import Curvature
from .objective import UserObjective
from .partial_model import PartialModel
from .probes import falls_unexpectedly, gradient_disagrees
from .trace import MOST_REMEMBERED, Trace

ALWAYS_COMPLETE = 20  # variables, up to which the local model has an axis for each
EARLY = 1e6  # a model's own steps finish a run, so L-BFGS hands over at this many times the gain
POLISH = (
    1e-8  # the share of the goal that they go on to where the least value is zero, and so shows every digit
)
ONE_SIDED_RUN = 5  # gradients of L-BFGS by one-sided differences, after each by central ones
MAX_RESTARTS = 30  # of a run that stalls
ESCAPES = [sign * length for length in (1e-1, 1e-2, 1e-3, 1e-5, 1e-7) for sign in (1, -1)]


class Run:
    """The state of a run, from the first evaluation on."""

    def __init__(
        self,
        objective: UserObjective,
        method: Method,
        curvature: Curvature,
        tol: float | None,
        max_iter: int,
        callback: Callable[..., Any] | None,
        keep_path: bool,
        wants_hessian: bool,
    ) -> None:
        """`wants_hessian`: the caller will need all of the curvature at the last point."""
        self._objective, self._method, self._curvature = objective, method, curvature
        self._tol, self._max_iter, self._wants_hessian = tol, max_iter, wants_hessian
        self._n_merged = 0  # axes, which count against max_iter apart from the steps
        self._start = objective.evaluate(objective.x0)
        self.trace = Trace(objective, self._start, callback, keep_path)
        self.model: LocalModel | None = None  # the latest
        self.searches = not isinstance(method, UpdateRule)
        self._precision = Precision(objective, self._start)
        curved = isinstance(method, LBFGS | Newton)
        self._convergence = Convergence(
            objective, self._start, tol, self._precision, searches=self.searches, curved=curved
        )
        if isinstance(method, LBFGS) and tol is None:
            objective.one_sided_run = ONE_SIDED_RUN
        if isinstance(method, LBFGS) and not wants_hessian:
            self._convergence.slack = EARLY if objective.x0.dtype == np.float64 else 10

    def finish(self) -> Status:
        """Descend to the end, and say why that is the end."""
        trace, restarts = self.trace, 0
        while True:
            status = descend(
                self._objective,
                self._method,
                trace.point,
                max_iter=self._max_iter - trace.n_iter,
                stop=lambda point, step: Status.STOPPED if trace.stopped else self._convergence(point, step),
                on_step=trace.record,
            ).status
            if status is Status.STOPPED or not np.isfinite(trace.point.gradient).all():
                return status
            restarts += status is not Status.CONVERGED
            verdict: Status | None = status
            if self._tol is not None:
                verdict = self._check_tolerance(status)
            elif self._deserves_a_look(status) and restarts <= MAX_RESTARTS:
                verdict = self._look(status)
            if verdict is not None:
                return Status.STOPPED if trace.stopped else self._explain(verdict)
            self._teach()

    @property
    def _may_move(self) -> bool:
        """An update rule takes its own steps and no others."""
        return self.searches and self.trace.n_iter < self._max_iter and not self.trace.stopped

    def _deserves_a_look(self, status: Status) -> bool:
        if status is Status.MAX_ITER:
            return not (self.searches and self.trace.is_falling) and self.trace.n_iter > 0
        return status in (Status.CONVERGED, Status.STALLED) or (status is Status.NON_FINITE and self.searches)

    def _look(self, status: Status) -> Status | None:
        """Measure the function around the latest point. Return the run's status, or None to go on."""
        objective, precision, trace = self._objective, self._precision, self.trace
        is_stuck = status is not Status.CONVERGED
        if is_stuck:
            trace.measure_again()
        quick = self._quick_model()
        trace.earlier.clear()  # another look needs new steps, or finer measurements
        if quick is None and not (is_stuck or objective.has_gradient):
            trace.measure_again()
        knows_noise = is_stuck or (quick is None and not objective.has_gradient)
        self.model = model = quick or self._model()
        forecast, moved, is_current = self._follow(model)
        point, is_blocked = trace.point, self.searches and not moved
        is_enough = is_current and precision.is_enough(point, forecast)
        if not knows_noise and (
            bool(model.flat_lines) if is_enough else is_blocked or not objective.has_gradient
        ):
            trace.measure_again()
            point = trace.point
        is_hidden = is_current and not is_enough and precision.is_within_noise(point, forecast)
        if is_enough or is_hidden or is_blocked:
            ground = inspect_ground(objective, point, model, forecast, precision)
            if ground.lower is not None:
                return self._escape(ground.lower, status)
            if ground.is_plateau and (is_enough or is_hidden):
                return Status.PLATEAU
            # A given gradient still shows the way where the values no longer do.
            if is_hidden and (is_stuck or is_blocked or not objective.has_gradient):
                is_enough = precision.is_resolved(point, forecast, model)
            if is_enough and ground.is_clear:
                lower = (
                    None if model.is_complete else self._off_saddle(min(10 * point.x.size, self._max_iter))
                )
                return Status.CONVERGED if lower is None else self._escape(lower, status)
        if is_blocked and model is quick:  # too coarse a model to give up on
            return self._look(status)
        if status is Status.MAX_ITER or is_blocked:
            return self._failure(status)
        self._convergence.resume(point, forecast.gain)
        return None

    def _failure(self, status: Status) -> Status:
        if self._n_merged > self._max_iter:
            return Status.MAX_ITER
        if status is Status.CONVERGED:
            return Status.MAX_ITER if self.trace.n_iter == self._max_iter else Status.STALLED
        return status

    def _affords_every_axis(self, free: Mask) -> bool:
        affordable = math.inf if self._objective.has_hessian or self._wants_hessian else self.trace.n_iter
        return int(np.count_nonzero(free)) <= max(
            ALWAYS_COMPLETE, min(affordable, MOST_REMEMBERED // free.size)
        )

    def _quick_model(self) -> LocalModel | None:
        """Return a complete model from fewer evaluations, if the function is plain enough for one."""
        objective, point = self._objective, self.trace.point
        if objective.has_hessian or not self._affords_every_axis(free := objective.free(point)):
            return None
        model = LocalModel(objective, point, free, int(np.count_nonzero(free)))
        if objective.has_gradient:
            return model if model.adopt_chords(self.trace.earlier) else None
        return model if self.model is None and model.adopt_differences(self._height()) else None

    def _model(self) -> LocalModel:
        """Measure a complete model if that costs little beside the run, and otherwise a partial one."""
        objective, point = self._objective, self.trace.point
        n_free = int(np.count_nonzero(free := objective.free(point)))
        if self._affords_every_axis(free):
            model = LocalModel(objective, point, free, n_free)
            if not (objective.has_hessian and model.adopt_given_hessian(self._height())):
                model.measure()
            return model
        capacity = min(max(MOST_REMEMBERED // free.size, 6), n_free + 1)
        partial = PartialModel(objective, point, free, capacity, self._preconditioner(free))
        partial.follow_gradient(self._start, self._negligible_after, self._max_iter - self._n_merged)
        self._n_merged += partial.n_merged
        return partial

    def _negligible_after(self, gain: float) -> float:
        """Return the gain that will not be worth having once the value has fallen by `gain` more."""
        point = self.trace.point
        end = self._objective.point(point.x, point.value - gain, point.gradient)
        return self._precision.negligible_gain(end, math.inf)

    def _height(self) -> float:
        """Return a rise that matters to the run, and stands clear of the noise."""
        point, negligible_gain = self.trace.point, self._precision.negligible_gain
        rounding = self._objective.eps * float(np.abs(point.gradient) @ np.abs(point.x))
        height = 100 * max(point.noise, rounding, negligible_gain(point, 0.0))
        return height or 1e-6 * negligible_gain(point, math.inf)

    def _preconditioner(self, free: Mask) -> Callable[[Vector], Vector]:
        """Return the best inverse Hessian that the method has at hand."""
        method, point = self._method, self.trace.point
        if not isinstance(method, LBFGS):
            return self._curvature.preconditioner(point)
        if method.precondition is not None:
            return method.precondition
        squares = method.squares()
        return diagonal_scaling(*(np.ones((2, 1)) if squares is None else squares * free))

    def _teach(self) -> None:
        """Hand the model's axes to L-BFGS. Those of a complete model replace its history."""
        model, x = self.model, self.trace.point.x
        if model is not None and isinstance(self._method, LBFGS):
            # A bound may block the walk along a flat line, and then only the history knows that way.
            if model.is_complete and not (model.flat_lines and self._objective.box is not None):
                self._method.reset()
            for line, change, length in zip(model.basis, model.changes, model.lengths, strict=True):
                self._method.learn(conform(length * line, x), conform(length * change, x))

    def _follow(self, model: LocalModel) -> tuple[Forecast, bool, bool]:
        """Take the model's steps while they work as forecast.

        Return what is left, whether any step made progress, and whether the model still describes the point.
        """
        trace, precision = self.trace, self._precision
        forecast, moved = model.forecast(trace.point), False
        while self._may_move and forecast.gain > 0:
            before = trace.point
            is_near_zero = model.is_complete and abs(before.value) < 1e6 * forecast.gain
            if precision.is_reached(before, forecast, POLISH if is_near_zero else 1.0):
                break
            if (point := self._downhill(forecast)) is None:
                break
            trace.record(point)
            fall = before.value - point.value
            is_hidden = precision.is_within_noise(before, forecast) and fall <= 4 * before.noise
            if is_hidden and not self._objective.has_gradient and precision.is_enough(before, forecast):
                break  # another forecast would be dear, and show nothing
            left = model.forecast(point)
            moved |= fall > before.noise or left.gain < forecast.gain / 2
            same_face = self._objective.box is None or np.array_equal(self._objective.free(point), model.free)
            as_forecast = abs(fall - forecast.gain) <= forecast.gain / 10 + before.noise
            if not (same_face and as_forecast and not model.flat_lines and left.gain < forecast.gain / 30):
                return forecast, moved, precision.is_enough(before, forecast) or (same_face and is_hidden)
            forecast, model.is_borne_out = left, True
        return forecast, moved, True

    def _downhill(self, forecast: Forecast) -> Point | None:
        """Return the end of the step, shortened until the value falls or its noise hides the gain."""
        objective, point = self._objective, self.trace.point
        for length in (4.0**-n for n in range(8)):
            x = objective.inside(point.x + length * forecast.step)
            if same(x, point.x):
                break
            trial = objective.probe(x)
            allowed = point.noise if forecast.gain <= point.noise else -1e-4 * length * forecast.gain
            if trial.value <= point.value + allowed and np.isfinite(trial.gradient).all():
                return trial
            if length * forecast.gain <= point.noise:
                break
        return None

    def _check_tolerance(self, status: Status) -> Status | None:
        """Make sure that a gradient within `tol` is right, and belongs to no saddle point or inflection."""
        objective, trace = self._objective, self.trace
        if status is not Status.CONVERGED:
            return status
        if gradient_disagrees(objective, trace.point):
            return Status.BAD_GRADIENT
        lower = self._lower_along(trace.point.x - trace.previous.x, [1e-3])
        lower = self._off_saddle(200 if objective.has_product else 10) if lower is None else lower
        return status if lower is None else self._escape(lower, status)

    def _off_saddle(self, most_products: int) -> Vector | None:
        """Return a lower position along negative curvature, which is sought where descent may miss it.

        Newton's method is drawn to saddle points. Other methods find one only from a symmetric start, and
        then some variable never moves or two stay equal in size.
        """
        point = self.trace.point
        x = point.x[free := self._objective.free(point)]
        is_symmetric = (x == self._start.x[free]).any() or np.unique(np.abs(x)).size < x.size
        if not (x.size and (is_symmetric or isinstance(self._method, Newton))):
            return None
        if isinstance(curvature := self._curvature, DenseCurvature) and curvature.is_finite(point):
            suspect = curvature.suspect_direction(point)
        else:
            suspect = concave_direction(self._objective, point, self._preconditioner(free), most_products)
        return None if suspect is None else self._lower_along(suspect, ESCAPES)

    def _lower_along(self, line: Vector, lengths: list[float]) -> Vector | None:
        objective, point = self._objective, self.trace.point
        extent = objective.extent(point.x, line)
        if not 0 < extent < math.inf:
            return None
        positions = (objective.inside(point.x + length / extent * line) for length in lengths)
        return next((x for x in positions if falls_unexpectedly(objective, point, x)), None)

    def _escape(self, lower: Vector, status: Status) -> Status | None:
        """Go on from a lower position that the method did not find by itself, if the method allows."""
        objective, point = self._objective, self.trace.point
        if gradient_disagrees(objective, point):
            return Status.BAD_GRADIENT
        if self._may_move:
            escape = objective.probe(lower)
            if not np.isfinite(escape.gradient).all():
                return Status.UNBOUNDED if escape.value == -math.inf else Status.NON_FINITE
            self.trace.record(escape)
            self._convergence.resume(point, 0.0)
            return None
        if status is not Status.MAX_ITER and falls_unexpectedly(objective, point, lower):
            return Status.SADDLE
        if self.trace.n_iter == self._max_iter:
            return Status.MAX_ITER
        self._convergence.resume(point, point.value - objective.value_or_nan(lower))
        return None

    def _explain(self, status: Status) -> Status:
        """Replace a reason for failing by the cause behind it."""
        point = self.trace.point
        if status in (Status.CONVERGED, Status.BAD_GRADIENT):
            return status
        if status is Status.MAX_ITER:
            if isinstance(self._method, UpdateRule):
                status = self._method.diagnose(self.trace.losses, point.noise)
            elif self.trace.is_falling:
                return status
        # Where a run has blown up, rounding hides a wrong gradient that was plain at the start.
        witnesses = [point] if point is self._start else [point, self._start]
        if any(gradient_disagrees(self._objective, witness) for witness in witnesses):
            return Status.BAD_GRADIENT
        return status
