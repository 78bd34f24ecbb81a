"""Steps under an L1 penalty where some columns all but cancel."""

from functools import partial

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.curvature.deflation import Twins
from fastgd.models.exact.lasso import ProximalNewton, WorkingSets, shifted
from fastgd.models.problem.objective import Evaluation, PenalisedLoss
from fastgd.models.problem.passes import Request
from fastgd.solvers.driver import Status
from fastgd.solvers.factorisation import EPSILON
from fastgd.solvers.objective import Objective, Point
from fastgd.solvers.proximal import lasso_by_coordinates, lasso_by_products


class WithTwins:
    """Carries another method's steps on along weak directions, which a Hessian's rounding hides from it.

    Attributes:
        is_rough: As for `WorkingSets`. One small step may also be only a twin's way to zero.
    """

    def __init__(self, method: ProximalNewton | WorkingSets, objective: PenalisedLoss, twins: Twins) -> None:
        self._method, self._objective, self._twins = method, objective, twins
        self._l1 = objective.flat_l1()
        self._was_large = self.is_rough = True

    def direction(self, point: Point) -> Array:
        assert isinstance(point, Evaluation)
        objective, sums = self._objective, point.sums

        step = self._method.direction(point)
        image, gain = self._tried(point, step)
        if not gain > 0:  # rounding in its Hessian has misled it
            step, image, gain = np.zeros_like(step), np.zeros_like(step), 0.0
        if sums.diagonal is None:
            sums = objective.design.differentiate(point.x, Request(diagonal=True))
        assert sums.diagonal is not None
        further = self._carried_on(point, step, image, sums.diagonal / sums.weight)
        if self._tried(point, further)[1] > gain:
            step = further
        self.is_rough = self._was_large or getattr(self._method, "is_rough", False)
        self._was_large = objective.decrement(point, step) > 1e-9 * point.value
        return shifted(objective, point, step)

    def _tried(self, point: Evaluation, step: Array) -> tuple[Array, float]:
        """The Hessian times a step, and what the step gains on the quadratic model."""
        image = self._objective.multiply(point, step)
        return image, self._objective.decrement(point, step) - step @ image / 2

    def _carried_on(self, point: Evaluation, step: Array, image: Array, diagonal: Array) -> Array:
        """The twins' own small problem settles their signs, and products with the rows give the sizes."""
        twins, product = self._twins, partial(self._objective.multiply, point)
        x, slope = (v.reshape(diagonal.shape) for v in (point.x + step, point.gradient + image))
        curvature, at = twins.curvature(diagonal), twins.coordinates
        for k, line in enumerate(x):
            hessian = curvature[k] * twins.root.T @ twins.root + np.diag(twins.l2)
            line[at] = lasso_by_coordinates(hessian, slope[k, at], self._l1[at], line[at], EPSILON)
        best = lasso_by_products(
            product,
            (diagonal + self._objective.penalty.l2).ravel(),
            point.gradient + product(x.ravel() - point.x),
            self._l1,
            x.ravel(),
            0.01,
            extra=lambda vector, free: twins.solve(vector, curvature, free),
        )
        return best - point.x

    def advance(self, objective: Objective, point: Point, direction: Array) -> Point | Status:
        return self._method.advance(objective, point, direction)
