"""Newton-CG and L-BFGS for wide problems, which never need a dense Hessian."""

import math

from fastgd.data.block import Array
from fastgd.models.exact.curvature.iterative import Preconditioners
from fastgd.models.problem.objective import Evaluation, PenalisedLoss
from fastgd.models.problem.passes import Request
from fastgd.solvers.conjugate_gradient import conjugate_gradient
from fastgd.solvers.driver import Status
from fastgd.solvers.lbfgs import LBFGS
from fastgd.solvers.objective import Objective, Point
from fastgd.solvers.search import wolfe

FIRST_BUDGET, LAST_BUDGET = 500, 8000  # products in one Newton step


class NewtonCG:
    """Newton steps by conjugate gradients.

    The Hessian's diagonal is the first preconditioner. Whenever the products spent, or plainly to come, cost
    as much as a factored estimate would, one is made, so the total is never far above the better choice's.
    """

    def __init__(self, objective: PenalisedLoss, preconditioners: Preconditioners) -> None:
        self._objective, self.preconditioners = objective, preconditioners
        self._cost = 0
        self._n_improvements = 0
        self._first_decrement = 0.0
        self._forcing = 0.3
        self._budget = FIRST_BUDGET
        objective.request = Request(diagonal=True, curvature=objective.design.can_keep_curvature)

    def direction(self, point: Point) -> Array:
        assert isinstance(point, Evaluation)
        price = self.preconditioners.price
        if self._cost >= price * (1 if self.preconditioners.is_stale(point) else 2**self._n_improvements):
            self.preconditioners.improve(point)
            self._cost, self._n_improvements = 0, self._n_improvements + 1
        single = self.preconditioners.prefers_float32 and point.fits_float32

        def product(vector: Array) -> Array:
            self._cost += 1
            return self._objective.multiply(point, vector, single)

        precondition = self.preconditioners.at(point)
        if self.preconditioners.is_exact_at(point):
            self._cost += 1
            return -precondition(point.gradient)
        # This is one of at least two such solves, so half the price is what it may cost.
        may_buy = not self._n_improvements and price < self._budget
        budget, before = int(max(10, price / 2)) if may_buy else self._budget, self._cost

        def give_up() -> None:
            self._cost += math.ceil(price)

        direction = conjugate_gradient(
            product,
            point.gradient,
            precondition,
            rtol=self._forcing,
            max_iter=budget,
            give_up=give_up if may_buy else None,
        )
        # Each restart forgets the weak directions found so far.
        if not may_buy and self._cost - before == budget:
            self._budget = min(2 * self._budget, LAST_BUDGET)
        # Solve more exactly as the quadratic model becomes more exact.
        decrement = self._objective.decrement(point, direction)
        self._first_decrement = max(self._first_decrement, decrement, 1e-300)
        progress = math.sqrt(max(decrement, 0) / self._first_decrement)
        self._forcing = (
            1e-3 if self._objective.design.family.is_quadratic else min(0.3, max(0.02, progress**0.5))
        )
        return direction

    def advance(self, objective: Objective, point: Point, direction: Array) -> Point | Status:
        # A step that stops short of a saturated row's wall would meet it again and again.
        return wolfe(objective, point, direction)


class WideLBFGS(LBFGS):
    """L-BFGS from the Hessian's diagonal, and from a factored estimate once the pace shows that it pays."""

    def __init__(self, objective: PenalisedLoss, preconditioners: Preconditioners, memory: int) -> None:
        super().__init__(memory, precondition=lambda vector: vector)
        self._objective, self.preconditioners = objective, preconditioners
        self._decrements: list[float] = []
        self._improve_at, self._has_improved = preconditioners.price, False
        objective.request = Request(diagonal=True)

    def direction(self, point: Point) -> Array:
        assert isinstance(point, Evaluation)
        preconditioners, n_steps = self.preconditioners, len(self._decrements)
        if point.sums.diagonal is not None:
            is_due = n_steps >= self._improve_at
            if is_due or (not self._has_improved and self._steps_left(point) > preconditioners.rough_price):
                preconditioners.improve(point, roughly=not is_due)
                self._improve_at, self._has_improved = max(4 * n_steps, preconditioners.price), True
            self.precondition = preconditioners.at(point)
        n_steps += 1
        self._objective.request = Request(diagonal=n_steps.bit_count() == 1 or n_steps % 16 == 0)
        direction = super().direction(point)
        self._decrements.append(self._objective.decrement(point, direction))
        return direction

    def _steps_left(self, point: Point) -> float:
        """To eleven digits of the value, at the pace of the last steps; 0 before that is known."""
        if (span := len(self._decrements) // 2) < 4:
            return 0.0
        earlier, latest = (sum(self._decrements[at - 2 : at or None]) for at in (-span, 0))
        if not 0 < latest < earlier:
            return math.inf if latest > 0 else 0.0
        return span * math.log(max(1e11 * latest / max(point.value, latest), 1)) / math.log(earlier / latest)
