"""The penalised mean loss over a design's coordinates, as the solvers see it."""

import math

import numpy as np
from scipy.linalg.blas import idamax

from fastgd.data.block import Array
from fastgd.models.problem.design import Design
from fastgd.models.problem.passes import Request, Sums
from fastgd.models.problem.penalty import Penalty
from fastgd.solvers.objective import Point

FLOAT32_NOISE = 1e-5  # of a value from a pass in float32


def largest_change(step: Array, max_abs: Array) -> float:
    """The most that a step moves any predictor through one coordinate, given their largest sizes."""
    change = (step.reshape(-1, len(max_abs)) * max_abs).ravel()
    return abs(float(change[idamax(change)]))


def fits_float32(total_weight: float, total_curvature: float) -> bool:
    """Whether such sums are well inside float32's range."""
    return 1e-12 < total_weight < 1e20 and 1e-12 < total_curvature < 1e20


class Evaluation(Point):
    """A point with what else its pass computed. The value includes the L1 term; the gradient does not."""

    __slots__ = ("is_quadratic", "request", "sums", "unit")

    def __init__(
        self, x: Array, value: float, gradient: Array, sums: Sums, request: Request, is_quadratic: bool
    ) -> None:
        super().__init__(x, value, gradient)
        self.sums = sums
        self.request = request
        self.is_quadratic = is_quadratic
        self.unit = 1.0  # the size of a row's slope in an ordinary fit

    @property
    def noise(self) -> float:
        # Rounding in the predictor reaches the loss through residuals of about this size.
        size, blur = abs(self.value), 1e-15 * float(np.abs(self.x).max(initial=0))
        residual = math.sqrt(size) if self.is_quadratic else self.unit + size
        if not self.is_quadratic:  # a huge coefficient has saturated its rows
            blur = min(blur, 1e-5)
        return (FLOAT32_NOISE if self.request.single else 1e-9) * size + residual * blur

    @property
    def fits_float32(self) -> bool:
        """Whether the Hessian here, of which the diagonal must be known, is well inside float32's range."""
        diagonal = self.sums.diagonal
        assert diagonal is not None
        return fits_float32(self.sums.weight, float(diagonal.max()))

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.value) and bool(np.isfinite(self.gradient).all())

    @property
    def mean_loss(self) -> float:
        return self.sums.loss / self.sums.weight


class PenalisedLoss:
    """An objective whose every evaluation is one pass over the data.

    Attributes:
        request: What the next evaluations should compute along the way. The method in charge sets it.
        n_passes: Evaluations and products so far.
    """

    def __init__(self, design: Design, penalty: Penalty, *, brief: bool = False) -> None:
        self.design = design
        self.penalty = penalty
        self.request = Request(brief=brief)
        self.n_passes = 0

    def evaluate(self, x: Array, /) -> Evaluation:
        return self.evaluate_on(self.design, x, self.request)

    def evaluate_on(self, design: Design, x: Array, request: Request) -> Evaluation:
        coef = x.reshape(design.shape)
        sums = design.differentiate(coef, request)
        self.n_passes += 1
        value = sums.loss / sums.weight + self.penalty(coef)
        gradient = sums.gradient / sums.weight
        if self.penalty.has_l2 and gradient.size:
            gradient += self.penalty.l2 * coef
        point = Evaluation(x, value, gradient.ravel(), sums, request, design.family.is_quadratic)
        point.unit = design.family.typical_slope(point.mean_loss)
        return point

    def first_usable(self, starts: list[Array]) -> Evaluation:
        """The first start at which the objective is finite. This is where non-finite data come to light."""
        for start in starts:
            point = self.evaluate(start.ravel())
            hessian = 0.0 if point.sums.hessian is None else point.sums.hessian
            if self.request.single and not (point.is_finite and np.isfinite(hessian).all()):
                self.request = self.request._replace(single=False)
                point = self.evaluate(start.ravel())
            if point.is_finite:
                if point.sums.hessian is not None:
                    self.design.raise_if_too_large(point.sums.hessian[0].diagonal())
                elif point.sums.diagonal is not None:
                    self.design.raise_if_too_large(point.sums.diagonal)
                return point
            self.design.raise_if_not_finite()
        raise ValueError(
            f"The {self.design.family.name} loss is not finite at the start of the fit. "
            "Rescale y and the offset, or, if the link restricts the predictor, fit an intercept."
        )

    def multiply(
        self, at: Evaluation, direction: Array, single: bool = False, rows: Design | None = None
    ) -> Array:
        """The Hessian times a direction; or its part from some `rows` and the penalty."""
        size = (float(np.abs(direction).max()) or 1.0) if single else 1.0
        design, curvature = (self.design, at.sums.curvature) if rows is None else (rows, None)
        product = design.multiply(at.x, (direction / size if single else direction)[None], curvature, single)[
            0
        ]
        product *= size / at.sums.weight
        self.n_passes += design.n_rows == self.design.n_rows
        if self.penalty.has_l2:
            product += (direction.reshape(design.shape) * self.penalty.l2).ravel()
        return product

    def flat_l1(self) -> Array:
        """The L1 weight of each entry of a point. The penalty must have that term."""
        assert self.penalty.l1 is not None
        return np.tile(self.penalty.l1, self.design.shape[0])

    def decrement(self, at: Point, direction: Array) -> float:
        """What a step gains to first order: for a Newton step, twice the distance to the optimal value."""
        gain = -float(at.gradient.dot(direction))
        if self.penalty.l1 is not None:
            change = (np.abs(at.x + direction) - np.abs(at.x)).reshape(self.design.shape)
            gain -= float((change @ self.penalty.l1).sum())
        return gain
