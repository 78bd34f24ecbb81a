"""The loop that runs an exact solver until a point is certified."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

from fastgd.models.exact.bound import GapBound, Inverse
from fastgd.models.exact.certificate import TOLERANCE, Certificate
from fastgd.models.exact.curvature.costs import NEGLIGIBLE
from fastgd.models.exact.smooth import CLOSE, SmoothLoss
from fastgd.models.problem.objective import Evaluation
from fastgd.models.problem.passes import Request

EXACT = 1e-18  # the aim where passes are cheap, in place of CLOSE
SETTLED = 1e-9  # the aim there under separation
MOST_IDLE = 5  # times a solver's patience


class Solver(Protocol):
    """Attributes:
    patience: The steps over which a sound run halves its decrement or lowers the objective.
    """

    name: str
    patience: int

    def decrement(self, point: Evaluation) -> float:
        """An estimate of twice the gap. It only says when a certificate is worth trying."""

    def step(self, point: Evaluation, aim: float) -> Evaluation | None:
        """A better point than the one last given to `decrement`, which need be no better than `aim`."""

    def inverse_at(self, point: Evaluation) -> Inverse | None:
        """The inverse of the exact Hessian, if it is at hand."""

    def distrust(self) -> None:
        """Hear that the last decrement was far too small."""


class Outcome(NamedTuple):
    point: Evaluation
    certificate: Certificate


def descend(
    loss: SmoothLoss,
    solver: Solver,
    point: Evaluation,
    bound: GapBound,
    tol: float | None,
    max_iter: int,
    on_step: Callable[[float], None],
    *,
    has_successor: bool,
) -> Outcome:
    """Step until certified, stalled or out of steps. With a successor, also give up once that would pay."""
    is_cheap = tol is None and loss.costs.one_pass < NEGLIGIBLE
    history: list[tuple[float, float]] = []
    ceiling, n_idle = math.inf, 0

    def certify(*, at_any_price: bool = False) -> Outcome:
        exact = point if not point.request.single else loss.evaluate_on(loss.design, point.x, Request())
        return Outcome(exact, bound.at(exact, solver.inverse_at(exact), at_any_price=at_any_price))

    while True:
        decrement, unit = solver.decrement(point), loss.squared_standard_error(point)
        aim = (EXACT if is_cheap else CLOSE) * unit if tol is None else tol * point.value
        aim = min(max(aim, loss.blur(point.x) ** 2) if point.is_quadratic else aim, ceiling)
        history.append((point.value, decrement))
        earlier = history[max(len(history) - 1 - solver.patience, 0)]
        is_idle = len(history) > solver.patience and not (
            decrement < earlier[1] / 2 or point.value < earlier[0] - point.noise
        )
        n_idle += is_idle
        is_due = decrement <= aim or (is_idle and n_idle.bit_count() == 1)
        # Separation must be caught before rounding hides it, and it shows in a slow fall of the decrement.
        is_creeping = (
            is_cheap and len(history) > 1 and history[-2][1] / 100 < decrement < SETTLED * unit < ceiling
        )
        if tol != 0 and (is_due or is_creeping):
            certificate = (outcome := certify()).certificate
            if certificate.meets(tol) and (is_due or len(certificate.separated)):
                return outcome
            if has_successor and bound.is_exhausted:
                return outcome
            if is_due:
                excess = certificate.gap / (tol or TOLERANCE)
                aim = ceiling = min(aim, decrement) / min(4 * excess, 1e3)
                if excess > 1e3:
                    solver.distrust()
        if loss.n_passes > loss.allowance:
            return Outcome(point, Certificate(math.inf))
        is_spent = len(history) > max_iter
        reached = None if is_spent or n_idle > MOST_IDLE * solver.patience else solver.step(point, aim)
        if reached is None:
            return certify(at_any_price=not is_spent and tol != 0)
        point = reached
        on_step(point.value)
