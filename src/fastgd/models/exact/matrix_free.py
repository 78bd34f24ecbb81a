"""Newton-CG and L-BFGS, for problems whose Hessian costs too much to factor at each step."""

import math
from abc import ABC, abstractmethod

from fastgd.data.block import Array
from fastgd.models.exact.curvature.iterative import Preconditioner
from fastgd.models.exact.curvature.levels import LinearMap
from fastgd.models.exact.search import LineSearch
from fastgd.models.exact.smooth import SmoothLoss
from fastgd.models.problem.objective import Evaluation
from fastgd.models.problem.passes import Request
from fastgd.solvers.conjugate_gradient import conjugate_gradient
from fastgd.solvers.lbfgs import LBFGS
from fastgd.solvers.vectors import dot

FIRST_BUDGET, LAST_BUDGET = 500, 8000  # products in one Newton step
FORGIVEN = 4  # short steps, which any fit may take far from the optimum
LEAST_TO_JUDGE = 8  # products or steps that show a pace


class NewtonCG:
    """Newton steps by conjugate gradients.

    The preconditioner is improved whenever the products spent, or plainly to come, cost as much as that
    would, so the total is never far above the better choice's.
    """

    name = "newton-cg"
    patience, max_iter = 3, 300

    def __init__(self, loss: SmoothLoss, preconditioner: Preconditioner) -> None:
        self._loss, self._preconditioner, self._search = loss, preconditioner, LineSearch(loss)
        self._spent, self._n_improvements, self._budget = 0.0, 0, FIRST_BUDGET
        self._size = self._largest_decrement = 0.0
        self._decrement_per_size, self._n_short = 1.0, 0
        loss.request = Request(diagonal=True, curvature=loss.design.can_keep_curvature)

    def decrement(self, point: Evaluation) -> float:
        """Foretold from the preconditioned gradient, so that the last point needs no solve."""
        self._precondition = self._preconditioner.at(point)
        self._size = dot(point.gradient, self._precondition(point.gradient))
        return self._size * self._decrement_per_size

    def inverse_at(self, point: Evaluation) -> None:
        return None

    def step(self, point: Evaluation, aim: float) -> Evaluation | None:
        preconditioner = self._preconditioner
        expected, price = self._size * self._decrement_per_size, preconditioner.price
        if self._spent >= price * (1 if preconditioner.is_stale(point) else 2**self._n_improvements):
            preconditioner.improve(point)
            self._spent, self._n_improvements = 0, self._n_improvements + 1
            self.decrement(point)
        # Solve more exactly as the quadratic model becomes more exact, but no more than the aim needs.
        progress = expected / max(self._largest_decrement, expected, 1e-300)
        forcing = 1e-3 if point.is_quadratic else max(0.02, progress**0.25)
        direction = self._solve(point, min(0.3, max(forcing, math.sqrt(aim / max(expected, 1e-300)) / 3)))
        decrement = -dot(point.gradient, direction)
        self._largest_decrement = max(self._largest_decrement, decrement)
        self._decrement_per_size = max(decrement / (self._size or 1), 1.0)
        reached = self._search(point, direction)
        if reached is not None and not point.is_quadratic:
            self._adapt_damping(direction, reached.x - point.x, decrement)
        return reached

    def distrust(self) -> None:
        if self._preconditioner.sharpen():
            self._spent = math.inf

    def _adapt_damping(self, proposed: Array, taken: Array, decrement: float) -> None:
        """Levenberg's rule. Rows without curvature are walls that cut short a long and dear step."""
        preconditioner, share = self._preconditioner, dot(taken, proposed) / (dot(proposed, proposed) or 1)
        self._n_short += share < 0.5
        if share < 0.5 and self._n_short > FORGIVEN:
            size = float(
                (proposed.reshape(self._loss.design.shape) ** 2 @ self._loss.stats.mean_square).sum()
            )
            preconditioner.levenberg = max(4 * preconditioner.levenberg, decrement / (10 * size or math.inf))
        elif share > 0.9:
            preconditioner.levenberg /= 4 * share

    def _solve(self, point: Evaluation, rtol: float) -> Array:
        loss, price, first = self._loss, self._preconditioner.price, self._loss.n_passes
        single, damping = self._preconditioner.float32_at(point), self._preconditioner.damping
        # This is one of at least two such solves, so half the price is what it may cost.
        may_buy = not self._n_improvements and price < min(self._budget, loss.allowance)
        budget = int(max(10, min(price / 2 if may_buy else self._budget, loss.allowance - first)))

        def product(vector: Array) -> Array:
            image = loss.multiply(point, vector, single)
            return image if damping is None else image + damping.ravel() * vector

        def is_too_slow(step: Array, residual: Array, left: float) -> bool:
            n_products = loss.n_passes - first
            if n_products >= LEAST_TO_JUDGE and left > rtol ** (n_products / budget):
                self._spent += price
            return self._spent >= price

        stop = is_too_slow if may_buy else None
        direction = conjugate_gradient(
            product, point.gradient, self._precondition, rtol=rtol, max_iter=budget, stop=stop
        )
        self._spent += loss.n_passes - first
        if loss.n_passes - first == self._budget:  # each restart forgets the weak directions found so far
            self._budget = min(2 * self._budget, LAST_BUDGET)
        return direction


class QuasiNewton(ABC):
    """L-BFGS from an initial matrix that a subclass supplies."""

    name = "lbfgs"
    patience, max_iter = 20, 10_000

    def __init__(self, loss: SmoothLoss, memory: int) -> None:
        self._loss = loss
        self._lbfgs = LBFGS(memory, precondition=lambda vector: vector)
        self._decrements: list[float] = []

    @abstractmethod
    def _new_preconditioner(self, point: Evaluation) -> LinearMap | None:
        """None keeps the last one."""

    @abstractmethod
    def _next_request(self, point: Evaluation, aim: float) -> Request: ...

    def decrement(self, point: Evaluation) -> float:
        """Of the last two steps together, since one alone can be far too small."""
        self._lbfgs.precondition = self._new_preconditioner(point) or self._lbfgs.precondition
        self._direction = self._lbfgs.direction(point)
        self._decrements.append(-dot(point.gradient, self._direction))
        return sum(self._decrements[-2:])

    def inverse_at(self, point: Evaluation) -> None:
        return None

    def step(self, point: Evaluation, aim: float) -> Evaluation | None:
        self._loss.request = self._next_request(point, aim)
        reached = self._lbfgs.advance(self._loss, point, self._direction)
        return reached if isinstance(reached, Evaluation) else None


class PreconditionedLBFGS(QuasiNewton):
    """L-BFGS from the Hessian's diagonal, and from a factored estimate once the pace shows that it pays."""

    def __init__(self, loss: SmoothLoss, preconditioner: Preconditioner, memory: int) -> None:
        super().__init__(loss, memory)
        self._preconditioner = preconditioner
        self._improve_at, self._has_improved = preconditioner.price, False
        loss.request = Request(diagonal=True)

    def _new_preconditioner(self, point: Evaluation) -> LinearMap | None:
        if point.sums.diagonal is None:
            return None
        preconditioner, n_steps = self._preconditioner, len(self._decrements)
        is_due = n_steps >= self._improve_at
        if is_due or (not self._has_improved and self._steps_left(point) > preconditioner.rough_price):
            preconditioner.improve(point, roughly=not is_due)
            self._improve_at, self._has_improved = max(4 * n_steps, preconditioner.price), True
        return preconditioner.at(point)

    def _next_request(self, point: Evaluation, aim: float) -> Request:
        n_steps = len(self._decrements)
        return Request(diagonal=n_steps.bit_count() == 1 or n_steps % 16 == 0 or not self._improve_at)

    def distrust(self) -> None:
        if self._preconditioner.sharpen():
            self._improve_at = 0

    def _steps_left(self, point: Evaluation) -> float:
        """To eleven digits of the value, at the pace of the last steps; 0 before that is known."""
        if len(self._decrements) < LEAST_TO_JUDGE:
            return 0.0
        span = len(self._decrements) // 2
        earlier, latest = (sum(self._decrements[at - 2 : at or None]) for at in (-span, 0))
        if not 0 < latest < earlier:
            return math.inf if latest > 0 else 0.0
        return span * math.log(max(1e11 * latest / max(point.value, latest), 1)) / math.log(earlier / latest)
