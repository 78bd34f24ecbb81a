"""The penalised mean loss over a design's coordinates, as the solvers see it."""

import math

import numpy as np
from scipy.linalg.blas import idamax

from fastgd.data.block import Array
from fastgd.models.problem.design import Design
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.passes import Request, Sums
from fastgd.solvers.objective import Point


class Penalty:
    """sum(l1 * |x| + l2 / 2 * x²), with a weight for each coordinate. `l1` is None without that term."""

    def __init__(self, l2: Array, l1: Array | None = None) -> None:
        self.l2 = l2
        self.l1 = l1
        self.has_l2 = bool(l2.any())

    @classmethod
    def on_raw_coefficients(cls, layout: Layout, alpha: float, l1_ratio: float) -> Penalty:
        def weights(strength: float, power: int) -> Array:
            values = np.full(layout.n_coordinates, strength)
            values[: layout.n_dense] *= layout.scale**power if strength else 0
            values[layout.intercept] = 0
            return values

        return cls(
            weights(alpha * (1 - l1_ratio), 2), weights(alpha * l1_ratio, 1) if alpha * l1_ratio else None
        )

    @property
    def is_absent(self) -> bool:
        return self.l1 is None and not self.has_l2

    def __call__(self, coef: Array) -> float:
        smooth = 0.5 * float(np.vdot(coef * self.l2, coef)) if self.has_l2 else 0.0
        return smooth if self.l1 is None else smooth + float((self.l1 * np.abs(coef)).sum())

    def least_shifted(self, coef: Array) -> Array:
        """Softmax ignores a shift of all classes alike, so make the shift that this L1 penalty likes best."""
        assert self.l1 is not None
        n, coordinates = len(coef), np.flatnonzero((self.l1 > 0) & coef.any(axis=0))
        part, l1, l2 = coef[:, coordinates], self.l1[coordinates], self.l2[coordinates]
        # The optimum is the median of the kinks and of the stationary points of the pieces between them.
        pull = np.arange(n, -n - 1, -2)[:, None] / n * l1 / np.maximum(l2, 1e-100 * l1)
        shifted = coef.copy()
        shifted[:, coordinates] -= np.median(np.vstack([part, pull + part.mean(axis=0) * (l2 > 0)]), axis=0)
        return shifted


def largest_change(step: Array, max_abs: Array) -> float:
    """The most that a step moves any predictor through one coordinate, given their largest sizes."""
    change = (step.reshape(-1, len(max_abs)) * max_abs).ravel()
    return abs(float(change[idamax(change)]))


class Evaluation(Point):
    """A point with what else its pass computed. The value includes the L1 term; the gradient does not."""

    __slots__ = ("is_quadratic", "request", "sums")

    def __init__(
        self, x: Array, value: float, gradient: Array, sums: Sums, request: Request, is_quadratic: bool
    ) -> None:
        super().__init__(x, value, gradient)
        self.sums = sums
        self.request = request
        self.is_quadratic = is_quadratic

    @property
    def noise(self) -> float:
        # Rounding in the predictor reaches the loss through residuals of about this size.
        residual = math.sqrt(abs(self.value)) if self.is_quadratic else 1 + abs(self.value)
        return 1e-9 * abs(self.value) + 1e-15 * residual * float(np.abs(self.x).max(initial=0))

    @property
    def fits_float32(self) -> bool:
        """Whether the Hessian here, of which the diagonal must be known, is well inside float32's range."""
        diagonal = self.sums.diagonal
        assert diagonal is not None
        return bool(1e-12 < self.sums.weight < 1e20 and 1e-12 < diagonal.max() < 1e20)

    @property
    def mean_loss(self) -> float:
        return self.sums.loss / self.sums.weight


class PenalisedLoss:
    """An objective whose every evaluation is one pass over the data.

    Attributes:
        request: What the next evaluations should compute along the way. The method in charge sets it.
    """

    def __init__(self, design: Design, penalty: Penalty, *, brief: bool = False) -> None:
        self.design = design
        self.penalty = penalty
        self.request = Request(brief=brief)

    def evaluate(self, x: Array, /) -> Evaluation:
        coef = x.reshape(self.design.shape)
        sums = self.design.differentiate(coef, self.request)
        value = sums.loss / sums.weight + self.penalty(coef)
        gradient = sums.gradient / sums.weight
        if self.penalty.has_l2 and gradient.size:
            gradient += self.penalty.l2 * coef
        return Evaluation(x, value, gradient.ravel(), sums, self.request, self.design.family.is_quadratic)

    def first_usable(self, starts: list[Array]) -> Evaluation:
        """The first start at which the objective is finite. This is where non-finite data come to light."""
        for start in starts:
            point = self.evaluate(start.ravel())
            if math.isfinite(point.value) and np.isfinite(point.gradient).all():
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

    def multiply(self, at: Evaluation, directions: Array, single: bool = False) -> Array:
        """The Hessian times a flat direction, or times each row of several."""
        flat = directions.reshape(-1, at.x.size)
        size = (float(np.abs(flat).max()) or 1.0) if single else 1.0
        products = self.design.multiply(at.x, flat / size if single else flat, at.sums.curvature, single)
        products *= size / at.sums.weight
        if self.penalty.has_l2:
            products += (flat.reshape(-1, self.design.shape[1]) * self.penalty.l2).reshape(flat.shape)
        return products.reshape(directions.shape)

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
