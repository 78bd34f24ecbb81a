"""Newton-CG and L-BFGS for wide problems, which never need a dense Hessian."""

import math

from fastgd.data.block import Array
from fastgd.models.objective import Evaluation, PenalisedLoss
from fastgd.models.passes import Request
from fastgd.models.preconditioners import FactoredEstimate, Preconditioner, jacobi
from fastgd.models.survey import Survey
from fastgd.solvers.conjugate_gradient import conjugate_gradient
from fastgd.solvers.driver import Status
from fastgd.solvers.lbfgs import LBFGS
from fastgd.solvers.objective import Objective, Point
from fastgd.solvers.search import backtrack

MOST_PRODUCTS = 500  # in one Newton step


def diagonal_at(point: Evaluation, objective: PenalisedLoss, survey: Survey) -> Preconditioner:
    assert point.sums.diagonal is not None
    diagonal = point.sums.diagonal / point.sums.weight
    return jacobi(objective.design.layout, survey.mean, survey.mean_square, diagonal, objective.penalty.l2)


class NewtonCG:
    """Newton steps by conjugate gradients.

    The Hessian's diagonal is the first preconditioner. Whenever the products spent have cost as much as a
    factored estimate would, one is made, so the total is never far above that of the better choice.
    """

    def __init__(self, objective: PenalisedLoss, survey: Survey, estimate: FactoredEstimate) -> None:
        self._objective, self._survey, self._estimate = objective, survey, estimate
        self._factored: Preconditioner | None = None
        self._spent = 0
        self._first_decrement = 0.0
        self._forcing = 0.3
        objective.request = Request(diagonal=True, curvature=objective.design.in_memory)

    def direction(self, point: Point) -> Array:
        assert isinstance(point, Evaluation)
        if self._spent >= self._estimate.price:
            self._factored, self._spent = self._estimate.at(point), 0

        def product(vector: Array) -> Array:
            self._spent += 1
            return self._objective.multiply(point, vector)

        precondition = self._factored or diagonal_at(point, self._objective, self._survey)
        budget = int(min(MOST_PRODUCTS, max(10, self._estimate.price)))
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


class DiagonalLBFGS(LBFGS):
    """L-BFGS from the Hessian's diagonal, which is measured again at ever longer intervals."""

    def __init__(self, objective: PenalisedLoss, survey: Survey, memory: int) -> None:
        super().__init__(memory, precondition=lambda vector: vector)
        self._objective, self._survey = objective, survey
        self._n_steps = 0
        objective.request = Request(diagonal=True)

    def direction(self, point: Point) -> Array:
        assert isinstance(point, Evaluation)
        if point.sums.diagonal is not None:
            self.precondition = diagonal_at(point, self._objective, self._survey)
        self._n_steps += 1
        self._objective.request = Request(diagonal=self._n_steps.bit_count() == 1 or self._n_steps % 16 == 0)
        return super().direction(point)
