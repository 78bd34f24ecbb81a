"""Newton-CG and L-BFGS for wide problems, which never need a dense Hessian."""

import math

from fastgd.data.block import Array
from fastgd.models.objective import Evaluation, PenalisedLoss
from fastgd.models.passes import Request
from fastgd.models.preconditioners import Preconditioners
from fastgd.solvers.conjugate_gradient import conjugate_gradient
from fastgd.solvers.driver import Status
from fastgd.solvers.lbfgs import LBFGS
from fastgd.solvers.objective import Objective, Point
from fastgd.solvers.search import backtrack

MOST_PRODUCTS = 500  # in one Newton step


class NewtonCG:
    """Newton steps by conjugate gradients.

    The Hessian's diagonal is the first preconditioner. Whenever the products spent have cost as much as a
    factored estimate would, one is made, so the total is never far above that of the better choice.
    """

    def __init__(self, objective: PenalisedLoss, preconditioners: Preconditioners) -> None:
        self._objective, self._preconditioners = objective, preconditioners
        self._spent = 0
        self._n_improvements = 0
        self._first_decrement = 0.0
        self._forcing = 0.3
        objective.request = Request(diagonal=True, curvature=objective.design.in_memory)

    def direction(self, point: Point) -> Array:
        assert isinstance(point, Evaluation)
        price = self._preconditioners.price
        if self._spent >= price * (1 if self._preconditioners.is_stale(point) else 2**self._n_improvements):
            self._preconditioners.improve(point)
            self._spent, self._n_improvements = 0, self._n_improvements + 1
        single = self._preconditioners.prefers_float32 and point.fits_float32

        def product(vector: Array) -> Array:
            self._spent += 1
            return self._objective.multiply(point, vector, single)

        precondition = self._preconditioners.at(point)
        budget = MOST_PRODUCTS if self._n_improvements else int(min(MOST_PRODUCTS, max(10, price)))
        direction = conjugate_gradient(
            product, point.gradient, precondition, rtol=self._forcing, max_iter=budget
        )
        # Solve more exactly as the quadratic model becomes more exact.
        decrement = self._objective.decrement(point, direction)
        self._first_decrement = max(self._first_decrement, decrement, 1e-300)
        progress = math.sqrt(max(decrement, 0) / self._first_decrement)
        self._forcing = (
            1e-3 if self._objective.design.family.is_quadratic else min(0.3, max(0.02, progress**0.5))
        )
        return direction

    def advance(self, objective: Objective, point: Point, direction: Array) -> Point | Status:
        return backtrack(objective, point, direction)


class WideLBFGS(LBFGS):
    """L-BFGS from a preconditioner that is renewed at ever longer intervals."""

    def __init__(self, objective: PenalisedLoss, preconditioners: Preconditioners, memory: int) -> None:
        super().__init__(memory, precondition=lambda vector: vector)
        self._objective, self._preconditioners = objective, preconditioners
        self._n_steps, self._improve_at = 0, preconditioners.price
        objective.request = Request(diagonal=True)

    def direction(self, point: Point) -> Array:
        assert isinstance(point, Evaluation)
        if point.sums.diagonal is not None:
            if self._n_steps >= self._improve_at:
                self._preconditioners.improve(point)
                self._improve_at = 4 * self._n_steps
            self.precondition = self._preconditioners.at(point)
        self._n_steps += 1
        self._objective.request = Request(diagonal=self._n_steps.bit_count() == 1 or self._n_steps % 16 == 0)
        return super().direction(point)
