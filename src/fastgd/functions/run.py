"""One run of `minimize`: descend, then make sure of the reason for stopping."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from ..solvers.driver import Method, Outcome, Status, descend
from ..solvers.lbfgs import LBFGS
from ..solvers.newton import Newton
from ..solvers.objective import Point, Vector
from ..solvers.update_rule import UpdateRule
from .convergence import Convergence
from .methods import Curvature
from .objective import UserObjective
from .probes import gradient_disagrees, lower_position

ESCAPES = [sign * length for length in (1e-1, 1e-2, 1e-3, 1e-5, 1e-7) for sign in (1, -1)]


class Run:
    """The state of a run, from the first evaluation on."""

    def __init__(
        self,
        objective: UserObjective,
        method: Method,
        curvature: Curvature,
        tol: float | None,
        callback: Callable[..., Any] | None,
        keep_path: bool,
    ) -> None:
        self._objective, self._method, self._curvature = objective, method, curvature
        self._callback, self._stopped = callback, False
        self._wants_result = callback is not None and _takes_result(callback)
        self.point = self._previous = self._start = objective.evaluate(objective.x0)
        self.losses = [self.point.value]
        self.path = [self.point.x] if keep_path else None
        self.searches = not isinstance(method, UpdateRule)
        curved = isinstance(method, LBFGS | Newton)
        self._convergence = Convergence(objective, self.point, tol, searches=self.searches, curved=curved)

    @property
    def n_iter(self) -> int:
        """The number of steps taken."""
        return len(self.losses) - 1

    def finish(self, max_iter: int) -> Status:
        """Descend to the end. Methods that search for their steps go on from a saddle point."""
        while True:
            outcome = descend(
                self._objective,
                self._method,
                self.point,
                max_iter=max_iter - self.n_iter,
                stop=self._stop,
                on_step=self._record,
            )
            status = self._explain(outcome)
            if status is not Status.CONVERGED or (lower := self._way_down()) is None:
                return status
            if not self.searches or self.n_iter == max_iter:
                return Status.SADDLE
            escape = self._objective.evaluate(lower)
            if not np.isfinite(escape.gradient).all():
                return Status.SADDLE
            self._record(escape)

    def _stop(self, point: Point, direction: Vector) -> Status | None:
        return Status.STOPPED if self._stopped else self._convergence(point, direction)

    def _record(self, point: Point) -> None:
        self._previous, self.point = self.point, point
        self.losses.append(point.value)
        if self.path is not None:
            self.path.append(point.x)
        if self._callback is None:
            return
        x = self._objective.handed(point.x)
        try:
            if self._wants_result:
                jac = self._objective.handed(point.gradient)
                state = OptimizeResult(x=x, fun=point.value, jac=jac, nit=self.n_iter)
                self._callback(intermediate_result=state)
            else:
                self._callback(x)
        except StopIteration:
            self._stopped = True

    def _explain(self, outcome: Outcome) -> Status:
        """Replace the driver's reason for stopping by the cause behind it."""
        status, point = outcome.status, outcome.point
        if status is Status.STOPPED or not np.isfinite(point.gradient).all():
            return status
        if status is Status.MAX_ITER:
            if isinstance(self._method, UpdateRule):
                status = self._method.diagnose(self.losses, point.noise)
            elif point.value < self._previous.value - point.noise:
                return status
        elif status is Status.STALLED and self._convergence.accepts_stall(point):
            status = Status.CONVERGED
        # Where a run has blown up, rounding hides a wrong gradient that was plain at the start.
        witnesses = [point] if status is Status.CONVERGED or point is self._start else [point, self._start]
        if any(gradient_disagrees(self._objective, witness) for witness in witnesses):
            return Status.BAD_GRADIENT
        return status

    def _way_down(self) -> Vector | None:
        """Return a lower position near a stationary point, if it is no minimum."""
        point = self.point
        # At an inflection the curvature is positive all the way in, and the descent goes on beyond.
        lower = lower_position(self._objective, point, point.x - self._previous.x, [1e-3])
        if lower is None and (isinstance(self._method, Newton) or self._kept_a_symmetry()):
            suspect = self._curvature.suspect_direction(point)
            if suspect is not None:
                lower = lower_position(self._objective, point, suspect, ESCAPES)
        return lower

    def _kept_a_symmetry(self) -> bool:
        """Say whether a variable never moved or two are equal in size, as when descent finds a saddle."""
        x = self.point.x
        return bool((x == self._start.x).any()) or np.unique(np.abs(x)).size < x.size


def _takes_result(callback: Callable[..., Any]) -> bool:
    """Tell SciPy's two kinds of callback apart, as it does, by the parameter's name."""
    try:
        return set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # some built-in functions have no signature
        return False
