"""Whether a first-order fit has converged, judged against an exact one."""

import math
from copy import replace

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.certificate import TOLERANCE, Certificate, conclude
from fastgd.models.exact.fit import fit_exact
from fastgd.models.first_order import conditioning
from fastgd.models.first_order.setup import Setup
from fastgd.models.problem.collinearity import find_null_space
from fastgd.models.problem.design import Design
from fastgd.models.problem.objective import Evaluation
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.settings import Settings, Solution


class Referee:
    """Makes one exact fit, from the first point that looks finished, for its lower bound on the optimum.

    First-order steps only creep towards infinite coefficients, and stand still where columns all but
    cancel. In those cases the exact fit is the result, unless the steps are not preconditioned.
    """

    def __init__(
        self, design: Design, settings: Settings, setup: Setup, tol: float, null_value: float
    ) -> None:
        self._design, self._settings, self._setup, self._tol = design, settings, setup, tol
        self._least_scale = 1e-9 * null_value  # a perfect fit never comes within a share of its zero loss
        self._exact: Solution | None = None
        self._takes_over = False

    def goal(self, point: Evaluation) -> float:
        """The gap that `tol` allows."""
        return self._tol * max(point.value, self._least_scale)

    def ends(self, point: Evaluation, estimate: float, *, is_slow: bool) -> bool:
        """Whether the run should stop at a point whose gap, by the solver's own `estimate`, is so large."""
        settings, looks_finished = self._settings, estimate <= self.goal(point)
        may_separate = settings.precondition and not settings.alpha and self._design.family.can_separate
        if self._exact is None and (looks_finished or (is_slow and may_separate)):
            tol = min(max(self._tol / 100, 1e-15), TOLERANCE / 10)
            exact = replace(settings, solver="auto", max_iter=None, tol=tol, options={}, precondition=True)
            start = self._setup.objective.design.layout.to_raw(point.x)
            self._exact = fit_exact(self._design, exact, start, Progress(False, 0, "", None))
        if self._exact is None:
            return False
        certificate = self._certificate(point.value)
        is_stuck = looks_finished and certificate.gap > 10 * self._tol
        self._takes_over = settings.precondition and (is_stuck or len(self._exact.separated) > 0)
        return self._takes_over or certificate.meets(self._tol)

    def solution(self, coef: Array, value: float, losses: list[float], trouble: str) -> Solution:
        """`value` is the objective at `coef`, or infinity if that is not known."""
        solver, exact = self._settings.solver, self._exact
        if self._takes_over:
            assert exact is not None
            losses = [*losses[:-1], exact.loss_curve[-1]]
            return replace(exact, loss_curve=losses, method=f"{solver}+{exact.method}")
        objective, certificate = self._setup.objective, self._certificate(value)
        smallest, collinear = self._smallest(coef)
        # Columns that cancel only to their rounding error cannot be traded freely.
        if smallest is not coef and objective.evaluate(smallest.ravel()).value <= value + TOLERANCE / 2 * max(
            value, self._least_scale
        ):
            coef = smallest
        raw = objective.design.layout.to_raw(coef)
        return replace(conclude(raw, losses, solver, certificate, self._tol, trouble), collinear=collinear)

    def _certificate(self, value: float) -> Certificate:
        exact = self._exact
        if exact is None:
            return Certificate(math.inf, is_bound=False)
        is_bound = not math.isnan(exact.gap)
        lower = exact.loss_curve[-1] / (1 + (exact.gap if is_bound else 0 if exact.converged else math.inf))
        return Certificate.of(max(value - lower, 0), max(lower, self._least_scale), is_bound)

    def _smallest(self, coef: Array) -> tuple[Array, Array]:
        """The coefficients of least norm, and the collinear columns, where the set-up has shown them."""
        setup, moments = self._setup, self._setup.moments
        design, layout = setup.objective.design, setup.conditioner.layout
        if not (self._settings.precondition and setup.objective.penalty.is_absent):
            return coef, np.empty(0, np.intp)
        if setup.conditioner.weakest < conditioning.SINGULAR and design.shape[1] <= conditioning.MOST_MIXED:
            null_space = find_null_space(design, moments.weight, setup.epsilon)
            return null_space.smallest(coef, layout), layout.columns[null_space.coordinates]
        is_constant = (moments.highest == moments.lowest)[: layout.intercept.start] & layout.has_intercept
        return coef, layout.columns[np.flatnonzero(is_constant)]
