"""The first pass over the data, what follows from it, and the checks that errors would mean something."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.data.source import in_memory
from fastgd.models.exact.absorbed.within import Within, within
from fastgd.models.exact.curvature.costs import LARGEST_HESSIAN
from fastgd.models.exact.null_loss import without_columns
from fastgd.models.inference.algebra import Additive
from fastgd.models.inference.estimate import Estimate
from fastgd.models.inference.fitted import Arrangement, Fitted, Request
from fastgd.models.inference.gram import Gram, Partition
from fastgd.models.inference.information import CollinearWithLevels, Information
from fastgd.models.inference.likelihoods import Response, sum_response
from fastgd.models.inference.residuals import pearson_residuals
from fastgd.models.problem import passes
from fastgd.models.problem.column_stats import column_stats, null_model, pilot_rows, with_weight
from fastgd.models.problem.design import Design
from fastgd.models.problem.families import GAUSSIAN
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.per_column import term_columns
from fastgd.solvers.factorisation import EPSILON

FARTHEST = 0.1  # from the optimum, in standard errors
LARGEST_BORDER = 1 << 26  # the levels of the largest factor, times all other coefficients

SAME_DATA = "Pass the X, y, sample_weight and offset that the model was fitted to"
REFIT = "refit with solver='auto' and the default tol and max_iter (warm_start=True starts from this fit)"


@dataclass(frozen=True)
class Totals(Additive):
    """All that the pass adds up.

    Attributes:
        pearson: The weighted sum of (y - mean)² / variance, or where that is not needed the deviance.
        n_certain: The rows that a log-binomial model gives a probability of one.
    """

    sums: passes.Sums
    hessian: Gram
    response: Response
    pearson: float
    n_certain: int


def _sum_block(estimate: Estimate, request: Request, null_predictor: float, block: Block) -> Totals:
    family, (sums, hessian) = estimate.kernel.family, estimate.derivatives(block)
    pearson, n_certain = 2 * sums.loss, 0
    if not (family.is_quadratic or estimate.equation) and (
        family.estimates_dispersion or request.cov == "quasi"
    ):
        pearson = float((pearson_residuals(family, block, estimate.means(block)) ** 2).sum())
    if family.loss == "binomial_log":
        n_certain = int((estimate.means(block) > 1 - 1e-9).sum())
    kernel = estimate.kernel._replace(family=GAUSSIAN) if estimate.equation else estimate.kernel
    response = sum_response(kernel, null_predictor, request.weights_repeat, block)
    return Totals(sums, hessian, response, pearson, n_certain)


def _sum_curvatures(estimate: Estimate, block: Block) -> Array:
    """The weighted sums of an M-estimator's curvatures and their squares, and the total weight."""
    assert estimate.equation
    curvature = np.asarray(estimate.equation.curvature(estimate.residuals(block)), np.float64)
    return np.append(*(passes.weighted_totals(curvature**k, block.weight) for k in (1, 2)))[[0, 2, 3]]


class FirstPass:
    """Vectors are in scaled coordinates.

    Attributes:
        step, decrement: Newton's, for the summed objective.
        rank: The number of free coefficients, absorbed effects included.
        unprojected: With absorbed effects, the design whose columns they have not been taken from.
    """

    information: Information
    totals: Totals

    def __init__(self, fitted: Fitted, request: Request) -> None:
        self.fitted, self.request = fitted, request
        design = fitted.design.with_kernel(
            fitted.design.kernel._replace(expected=request.uses_expected_curvature)
        )
        self.absorbed: Within | None = None
        if design.source.schema.absorbed:
            if not design.in_memory:
                design = Design(in_memory(design.source), design.kernel)
            self.unprojected, weight = design, design.block.weight
            # The penalty is that of the fit, which saw every row, and the columns as given.
            total = design.n_rows if weight is None else float(weight.sum(dtype=np.float64))
            raw_penalty = Penalty.of(fitted.settings, design).times(total)
            self.absorbed = within(design, fitted.raw, fitted.effects_in_regressors, raw_penalty)
            design = self.absorbed.design
        self.stats = column_stats(design, pilot_rows(design), fitted.settings.alpha)
        self.design = design = self.stats.design
        self.arrangement = Arrangement(design.source.schema, design.layout.has_intercept)
        self.terms = term_columns(design.source.schema)
        unknowns = self.arrangement.unknowns(design.shape)
        coef = design.layout.from_raw(fitted.raw)
        self.estimate = Estimate(design.kernel, coef, unknowns, Partition(unknowns.size), fitted.equation)
        self._curvature_spread = self._measure_equation() if fitted.equation else 0.0
        if self.absorbed:
            scale, bounds = design.layout.scale, raw_penalty.bounds
            self._penalty = Penalty(
                raw_penalty.l2 * scale**2, None, None if bounds is None else bounds / scale
            )
        else:
            self._penalty = Penalty.of(fitted.settings, design)
        self._refuse_active_bounds()
        try:
            self._run(self._partition())
        except CollinearWithLevels:
            self._run(Partition(unknowns.size))

        self.n_obs = self.totals.response.n_obs
        self.rank = self.information.rank
        if self.absorbed:  # one level is redundant in each factor after the first, as fixest counts them
            self.rank += 1 + sum(count - 1 for count in self.absorbed.n_levels)
        self.df_resid = self.n_obs - self.rank
        if self.df_resid <= 0 and (self.has_dispersion or request.is_sandwich):
            raise ValueError(
                f"{self.n_obs:g} observations leave no degrees of freedom beside {self.rank:g} coefficients. "
                "Use more rows or fewer columns; if the weights count repeats, say weights='frequency'."
            )
        self._check_optimal()

    @property
    def has_dispersion(self) -> bool:
        return bool(
            self.design.family.estimates_dispersion or self.request.cov == "quasi" or self.fitted.equation
        )

    @cached_property
    def dispersion(self) -> float:
        if not self.has_dispersion:
            return 1.0
        if not (equation := self.fitted.equation):
            return self.totals.pearson / (self.df_resid * len(self.arrangement.compared) + self._softmax_df)
        correction = 1 + self.rank / (self.n_obs - 1) * self._curvature_spread * equation.corrects
        return self.totals.pearson / self.df_resid * correction**2 / self.estimate.mean_curvature

    @property
    def _softmax_df(self) -> float:
        """Each row has an outcome for every class but one, while the coefficients are counted once."""
        return self.rank * (len(self.arrangement.compared) - 1)

    @property
    def mean_deviance(self) -> float:
        """The size of a whitened score's square."""
        return 2 * max(self.totals.sums.loss, 0.0) / self.n_obs / self.estimate.mean_curvature

    @property
    def typical_score(self) -> float:
        """The scores' scatter as a multiple of the information, if the model's variance holds."""
        response = self.totals.response
        if self.design.family.is_categorical and not response.n_proportions:  # the mean fixes the variance
            return response.squared_weight / self.totals.sums.weight
        return self.totals.pearson / self.df_resid / self.estimate.mean_curvature

    @cached_property
    def rounding(self) -> float:
        """The deviance that would come of an error in the last place of every predictor."""
        layout, largest = self.design.layout, self.stats.max_abs.copy()
        dense = slice(layout.intercept.start)
        largest[dense] = largest[dense] / layout.scale[dense] + np.abs(layout.shift[dense])
        predictor = max(np.abs(self.fitted.raw.take(layout.columns, 1)).dot(largest).tolist())
        block = self.stats.sample.block
        if block.offset is not None:
            predictor += np.abs(block.counted(block.offset)).max()
        return (
            self._total_curvature * float(EPSILON * (predictor + (not self.design.family.is_quadratic))) ** 2
        )

    @cached_property
    def perfect_noise(self) -> float | None:
        """If the residuals are only rounding error and the solver's tolerance, a bound on their deviance."""
        y = self.stats.sample.block.y
        epsilon = max(
            self.stats.epsilon, float(np.finfo(y.dtype).eps) if y is not None and y.dtype.kind == "f" else 0
        )
        # Arithmetic in float64 errs by a few units in the last place, and storage in float32 by under one.
        stored, deviance = self.rounding * (epsilon / EPSILON) ** 2, 2 * self.totals.sums.loss
        if self.fitted.equation or deviance > max(256 * self.rounding, stored) + 2 * self.decrement:
            return None
        return self.decrement + (self.rounding if deviance <= 256 * self.rounding else stored)

    @property
    def is_perfect(self) -> bool:
        return self.perfect_noise is not None

    @cached_property
    def null_predictor(self) -> float | None:
        """About the intercept of the model without columns or effects, if that has one."""
        if self.absorbed:
            bare = without_columns(self.design)
            return float(null_model(with_weight(bare, pilot_rows(bare)))[0, 0])
        layout = self.design.layout
        return (
            float(self.stats.null[0, layout.intercept.start] * layout.scale[-1])
            if layout.has_intercept
            else None
        )

    @cached_property
    def _total_curvature(self) -> float:
        if self.design.family.is_quadratic or not self.design.size:
            return self.totals.sums.weight
        diagonal = self.information.diagonal.reshape(-1, self.design.layout.n_coordinates)
        return float((diagonal / self.stats.max_abs**2).max())

    def _measure_equation(self) -> float:
        """Sets the mean curvature, and returns the curvatures' variance relative to its square."""
        total, squares, weight = self.design.reduce_blocks(partial(_sum_curvatures, self.estimate))
        if not total > 0:
            raise ValueError(f"Too few residuals lie near zero to give standard errors. {SAME_DATA}.")
        self.estimate = self.estimate._replace(mean_curvature=float(total / weight))
        return float(squares * weight / total**2 - 1)

    def _refuse_active_bounds(self) -> None:
        if (bounds := self._penalty.bounds) is None:
            return
        is_held = ((self.estimate.coef <= bounds[0]) | (self.estimate.coef >= bounds[1])).any(axis=0)
        if is_held.any():
            name = self.design.source.schema.names()[self.design.layout.columns[is_held.argmax()]]
            raise ValueError(
                f"The coefficient of {name} is on its bound, where standard errors are not valid. Refit "
                "without that bound, or with the column's term as an offset."
            )

    def _partition(self) -> Partition:
        design = self.design
        if design.shape[0] > 1 or not (design.family.is_convex or design.kernel.expected):
            return self.estimate.partition  # a Gram matrix takes no negative curvature
        return Partition.at_largest_factor(design, self.stats.sample.block, self.terms)

    def _run(self, partition: Partition) -> None:
        n_core = partition.size - partition.n_levels
        if n_core > LARGEST_HESSIAN or n_core * partition.n_levels > LARGEST_BORDER:
            raise ValueError(
                f"The covariance of {partition.size:,} coefficients is too large. The limit is "
                f"{LARGEST_HESSIAN:,}, beside the levels of one factor that no other column is nearly "
                "collinear with. Absorb the large factors (absorb=), or use fewer columns or classes."
            )
        self.estimate = estimate = self.estimate._replace(partition=partition)
        sum_block = partial(_sum_block, estimate, self.request, self.null_predictor or 0.0)
        self.totals = self.design.reduce_blocks(sum_block)
        self._check_totals()
        sums = self.totals.sums
        l2 = self._penalty.l2 * (1 if self.absorbed else sums.weight)
        self.information = Information(self.stats, estimate, self.totals.hessian, sums.weight, l2)
        gradient = estimate.unknowns.restrict((sums.gradient + l2 * estimate.coef).ravel())
        self.step = self.information.solve(gradient)
        self.decrement = abs(float(gradient @ self.step)) + (self.absorbed.decrement if self.absorbed else 0)

    def _check_totals(self) -> None:
        totals = self.totals
        if not (math.isfinite(totals.sums.loss) and np.isfinite(totals.sums.gradient).all()):
            self.design.raise_if_not_finite()
            raise ValueError(f"The model's loss on these data is not finite. {SAME_DATA}.")
        if totals.n_certain:
            raise ValueError(
                f"The fitted probability is 1 in {totals.n_certain} rows, on the edge of the "
                "log link's range, where standard errors are not valid. Use link='logit', or for ratios "
                f"family='poisson' with cov='HC0'. If these are other data: {SAME_DATA}."
            )

    def _check_optimal(self) -> None:
        """Newton's decrement over the dispersion is the squared distance to go, in standard errors."""
        if (equation := self.fitted.equation) and not equation.corrects:
            self.decrement = 0.0  # scores that jump need not sum to zero at the optimum
        unit = self.dispersion
        if not self.has_dispersion and self.request.weights == "sampling":
            unit = self.totals.sums.weight / self.n_obs
        if self.decrement <= FARTHEST**2 * unit:
            return
        # A perfect fit has no dispersion, and is as far from its optimum as rounding the predictors puts it.
        slack = 256 * self.rounding + (
            0 if self.design.family.is_quadratic else 1e-18 * self._total_curvature
        )
        if self.decrement > FARTHEST**2 * unit + slack:
            distance = math.sqrt(self.decrement / unit) if unit else math.inf
            raise ValueError(
                f"The coefficients are {distance:.2g} standard errors from the optimum for these data, so "
                f"the errors would not be valid. {SAME_DATA}; if you did, {REFIT}."
            )
