"""The objective of an exact fit without kinks or bounds, with all that its solvers and its bound share."""

import math
from functools import cached_property

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.curvature.costs import Costs
from fastgd.models.exact.curvature.levels import LevelInverse
from fastgd.models.problem.collinearity import NullSpace, find_null_space
from fastgd.models.problem.column_stats import ColumnStats
from fastgd.models.problem.design import Design
from fastgd.models.problem.objective import Evaluation, PenalisedLoss
from fastgd.models.problem.passes import Request
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.unknowns import Unknowns
from fastgd.solvers.factorisation import EPSILON

CLOSE = 1e-6  # a decrement, in squared standard errors: each coefficient is then within 0.001 of its own


class SmoothLoss(PenalisedLoss):
    """The penalised mean loss over all the rows that `stats` describes, or over a `design` of some.

    Attributes:
        held: Whether each coordinate stays where it is, because others can do all that it does.
        null_space: Of the coordinates `searched`, once a Hessian has looked singular.
        allowance: The passes after which another method would have been cheaper.
    """

    def __init__(self, stats: ColumnStats, penalty: Penalty, design: Design | None = None) -> None:
        super().__init__(design or stats.design, penalty)
        self.stats = stats
        self.costs = Costs(self.design, stats.entries_per_row)
        shape, intercept = self.design.shape, self.design.layout.intercept
        commonest = int(stats.null[:, intercept].sum(axis=1).argmax()) if shape[0] > 1 else None
        self.unknowns = Unknowns(shape, commonest)
        self.held = np.zeros(shape[1], bool)
        self.searched = np.empty(0, np.intp)
        self.null_space: NullSpace | None = None
        self.allowance = math.inf

    def evaluate_on(self, design: Design, x: Array, request: Request) -> Evaluation:
        """Slopes at their limit can cancel exactly, with no curvature to tame what rounding leaves."""
        point = super().evaluate_on(design, x, request)
        if (limit := design.family.greatest_slope) == math.inf:
            if point.value < 0.1 and not point.is_quadratic:  # perhaps only because y is in small units
                point.unit = min(point.unit, 10 * self.null.value)
        elif point.gradient.size:
            point.gradient[np.abs(point.gradient) < EPSILON * limit * self.stats.max_abs] = 0
        return point

    @cached_property
    def levels(self) -> LevelInverse | None:
        return LevelInverse.of(self.design)

    @cached_property
    def unpenalised(self) -> Array:
        return np.flatnonzero(self.penalty.l2 == 0)

    @cached_property
    def null(self) -> Evaluation:
        """The model that uses no column, on the sample."""
        return super().evaluate_on(self.stats.sample, self.stats.null.ravel(), Request(brief=True))

    def with_intercept(self, coordinates: Array) -> Array:
        layout = self.design.layout
        return np.union1d(coordinates, np.arange(layout.intercept.start, layout.n_dense))

    def hold_collinear(self, among: Array, weight: float, gram: Array | None = None) -> bool:
        """Look once for a null space among some coordinates, and say whether that has just held any."""
        if self.null_space is not None or len(among) <= self.design.layout.has_intercept:
            return False
        self.searched, design = among, self.design
        if len(among) < design.shape[1]:
            design, gram = design.with_layout(design.layout.restricted(among)), None
        self.null_space = null = find_null_space(design, weight, self.stats.epsilon, gram)
        self.held[among[null.zero_columns]] = self.held[among[null.pivots]] = True
        return bool(self.held.any())

    def squared_standard_error(self, point: Evaluation) -> float:
        """The decrement at a point one standard error from the optimum."""
        design = self.design
        if design.family.estimates_dispersion:
            dispersion = design.family.rough_dispersion(point.mean_loss)
        else:  # a faint penalty on rows that can be fitted perfectly leaves an optimum near zero
            dispersion = point.unit if self.penalty.is_absent else min(1.0, 10 * abs(point.value))
        return dispersion / min(max(design.n_rows, point.sums.weight), 1e3 * design.n_rows)

    def blur(self, coef: Array) -> float:
        """The rounding error of a typical row's predictor."""
        sizes = np.abs(coef.reshape(self.design.shape)) @ self._typical_sizes
        return EPSILON * (float(sizes.max()) + self._typical_offset)

    def survives_float32(self, point: Evaluation) -> bool:
        """Residuals that are differences of far larger numbers would be lost in it."""
        blur = self.blur(point.x) * np.finfo(np.float32).eps / EPSILON
        return self.design.family.link != "identity" or bool(blur**2 < 1e-10 * point.value)

    def rounding(self, coef: Array) -> float:
        """The loss that rounding in the predictors gives a perfect fit. Huge coefficients are no excuse."""
        null = self.null
        assert null.sums.total_curvature is not None
        curvature = float(null.sums.total_curvature.max()) / null.sums.weight
        excused = 1e-14 * abs(null.value) + curvature * self.blur(null.x) ** 2
        return min(curvature * (self.blur(coef) + self.blur(null.x)) ** 2, excused)

    def damping(self, point: Evaluation, diagonal: Array) -> Array | None:
        """What to add to the Hessian's diagonal, so that no coefficient's own step is absurdly long.

        A coefficient whose rows are all saturated has a slope but next to no curvature. Without this, the
        search would shorten every coefficient's step for its sake. Near the optimum it is always None.
        """
        if point.is_quadratic:
            return None
        gradient = point.gradient.reshape(diagonal.shape)
        if not np.count_nonzero(np.abs(gradient) > diagonal * self._long_step):
            return None
        x = point.x.reshape(diagonal.shape)
        longest = self._long_step + np.abs(x) * np.where(x * gradient > 0, 0.5, 100)
        extra = np.maximum(np.abs(gradient) / longest - diagonal, 0) * ~self.held
        return extra if extra.any() else None

    @cached_property
    def _long_step(self) -> Array:
        # 30 takes a probability from a half to rounding error.
        return 30 * self.design.family.predictor_unit / self.stats.max_abs

    @cached_property
    def _typical_sizes(self) -> Array:
        return np.sqrt(self.stats.mean_square)

    @cached_property
    def _typical_offset(self) -> float:
        block = self.stats.sample.block
        return 0.0 if block.offset is None else float(np.abs(block.counted(block.offset)).mean())
