"""The loop that runs a solver until a point is certified."""

import math
from typing import NamedTuple

from fastgd.models.exact.bound import GapBound
from fastgd.models.exact.certificate import TOLERANCE, Certificate
from fastgd.models.exact.curvature.costs import NEGLIGIBLE
from fastgd.models.exact.curvature.dense import DenseInverse
from fastgd.models.exact.plan import Plan
from fastgd.models.exact.smooth import CLOSE, SmoothLoss
from fastgd.models.problem.objective import Evaluation
from fastgd.models.problem.passes import Request
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.settings import Settings

# Decrements, in squared standard errors.
EXACT = 1e-18  # the aim where passes are cheap, in place of CLOSE
SETTLED = 1e-9  # the aim there under separation, which rounding would hide further on
FEW_PASSES = 20
MOST_IDLE = 5  # times a solver's patience


class Outcome(NamedTuple):
    """Where a run ended, with the inverse of the exact Hessian there if the solver had it."""

    point: Evaluation
    certificate: Certificate
    inverse: DenseInverse | None = None


class Descent:
    """One fit's steps, by one solver or by several in turn.

    Attributes:
        losses: The objective after each step.
        methods: The solvers that have run.
        max_iter: The limit that the last of them had.
    """

    def __init__(self, loss: SmoothLoss, settings: Settings, progress: Progress) -> None:
        self._loss, self._settings, self._progress = loss, settings, progress
        self.losses: list[float] = []
        self.methods: list[str] = []
        self.max_iter = 0

    def record(self, value: float) -> None:
        self.losses.append(value)
        self._progress.advance(value)

    def run(self, plan: Plan, start: Evaluation) -> Outcome:
        settings, outcome = self._settings, self._descend(plan, start)
        is_over = settings.tol == 0 or len(self.losses) == settings.max_iter
        if is_over or plan.successor is None or outcome.certificate.meets(settings.tol):
            return outcome
        plan = plan.successor()  # whose solver says what an evaluation must bring
        return self.run(plan, self._loss.evaluate(outcome.point.x))

    def _descend(self, plan: Plan, point: Evaluation) -> Outcome:
        """Step until certified, stalled or out of steps; or until another method would do better."""
        loss, solver, tol = self._loss, plan.solver, self._settings.tol
        self.methods.append(solver.name)
        self.max_iter = self._settings.max_iter or len(self.losses) + solver.max_iter
        loss.allowance = plan.allowance
        bound, pace = GapBound(loss, tol, is_affordable=plan.has_bound), _Pace(solver.patience)
        ceiling = math.inf  # on the aim, lowered by each certificate that fails

        def certify(*, at_any_price: bool = False) -> Outcome:
            exact = loss.evaluate_on(loss.design, point.x, Request()) if point.request.single else point
            inverse = solver.inverse_at(exact)
            return Outcome(exact, bound.at(exact, inverse, decrement, at_any_price=at_any_price), inverse)

        while True:
            decrement, unit = solver.decrement(point), loss.squared_standard_error(point)
            pace.observe(point, decrement)
            aim = min(self._aim(point, unit, decrement), ceiling)
            is_due = decrement <= aim or pace.has_paused
            may_be_separated = self._is_cheap and pace.is_linear and decrement < SETTLED * unit < ceiling
            if tol != 0 and (is_due or may_be_separated):
                certificate = (outcome := certify()).certificate
                if certificate.meets(tol) and (is_due or len(certificate.separated)):
                    return outcome
                if bound.is_exhausted and plan.successor is not None:
                    return outcome
                if is_due:
                    excess = certificate.gap / (tol or TOLERANCE)
                    aim = ceiling = min(aim, decrement) / min(4 * excess, 1e3)
                    if excess > 1e3:
                        solver.distrust()
            if loss.n_passes > loss.allowance:
                return Outcome(point, Certificate(math.inf))
            is_spent = len(self.losses) >= self.max_iter
            if is_spent or pace.has_stalled or (reached := solver.step(point, aim)) is None:
                return certify(at_any_price=not is_spent and tol != 0)
            point = reached
            self.record(point.value)

    @property
    def _is_cheap(self) -> bool:
        """Whether the fit is so small that more digits than `CLOSE` gives are as good as free."""
        work = max(self._loss.n_passes, FEW_PASSES) * self._loss.costs.one_pass
        return self._settings.tol is None and work < FEW_PASSES * NEGLIGIBLE

    def _aim(self, point: Evaluation, squared_standard_error: float, decrement: float) -> float:
        """The decrement at which a certificate is first tried."""
        if (tol := self._settings.tol) is not None:
            aim = tol * point.value
        else:
            aim = (EXACT if self._is_cheap else CLOSE) * squared_standard_error
        may_be_rounding = point.is_quadratic and aim < decrement and self.losses
        return max(aim, self._loss.blur(point.x) ** 2) if may_be_rounding else aim


class _Pace:
    """Watches for a run that has stopped gaining, as every run does at rounding error."""

    def __init__(self, patience: int) -> None:
        self._patience, self._n_idle = patience, 0
        self._history: list[tuple[float, float]] = []
        self.has_paused = self.has_stalled = self.is_linear = False

    def observe(self, point: Evaluation, decrement: float) -> None:
        history, is_idle = self._history, False
        if len(history) >= self._patience:
            earlier_value, earlier_decrement = history[-self._patience]
            is_idle = not (decrement < earlier_decrement / 2 or point.value < earlier_value - point.noise)
        self._n_idle += is_idle
        self.has_paused = is_idle and self._n_idle.bit_count() == 1  # ever more rarely
        self.has_stalled = self._n_idle > MOST_IDLE * self._patience
        self.is_linear = bool(history) and decrement > history[-1][1] / 100
        history.append((point.value, decrement))
