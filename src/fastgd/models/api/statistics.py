"""What a fitted model can say about its own uncertainty."""

from copy import replace
from typing import Any

import numpy as np

from fastgd._native.runtime import native_threads
from fastgd.data import Source
from fastgd.models.api.base import LinearModel
from fastgd.models.problem.design import Design
from fastgd.models.problem.settings import Settings
lazy from fastgd.models.inference.analysis import summarise
lazy from fastgd.models.inference.equations import EstimatingEquation
lazy from fastgd.models.inference.first_pass import REFIT
lazy from fastgd.models.inference.fitted import Arrangement, Fitted, Request, checked_level
lazy from fastgd.models.inference.intervals import Intervals
lazy from fastgd.models.inference.residuals import Residuals
lazy from fastgd.models.inference.summary import Summary


class StatisticsMixin(LinearModel):
    """The estimators' methods of inference."""

    _is_least_squares = False
    _usual_cov: str | None = None

    def summary(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        cov: str | None = None,
        clusters: Any = None,
        weights: str = "precision",
        level: float = 0.95,
    ) -> Summary:
        """Standard errors, tests and intervals for the coefficients, and the measures of fit.

        Args:
            X, y, sample_weight, offset: The data that the model was fitted to. Columns that `fit` was given
                by name need not be named again.
            cov: "classical", "quasi" (the same, with Pearson's dispersion for any family), the sandwich
                estimators "HC0", "HC1" and "HC3", or "cluster". By default "classical", or for sampling
                weights "HC1"; `QuantileRegressor` takes "HC0".
            clusters: For cov="cluster", each row's group, or the name of a column that holds it; for
                multi-way clustering, a tuple of those.
            weights: What `sample_weight` is: "precision" (the row is a mean of so many, as in R's `glm`),
                "frequency" (the row stands for so many copies) or "sampling" (one over its chance of being
                drawn).
            level: Of the confidence intervals.
        """
        self._require_fit()
        request = Request.of(cov or self._usual_cov, weights, level, clusters is not None)
        if not self.converged_:
            raise ValueError(f"The fit did not converge, so standard errors would not be valid; {REFIT}.")
        settings = self._fitted_settings()
        design = self._fitted_design(self._open(X, y, sample_weight, offset, clusters), settings)
        fitted = Fitted(
            type(self).__name__,
            design,
            settings,
            self._raw(),
            self._separated,
            self._is_least_squares,
            self._estimates_parameter,
            self._estimating_equation(design),
            vars(self).get("_effects"),
        )
        return summarise(fitted, request)

    def predict_interval(
        self, X: Any, summary: Summary, offset: Any = None, *, level: float | None = None
    ) -> Any:
        """The lower and upper end of a confidence interval for each row's mean, as two columns.

        For two classes the mean is the probability of `classes_[1]`. More give rows x classes x 2.

        Args:
            summary: This model's, whose covariance is used.
            level: By default, the summary's.
        """
        self._require_fit()
        if self._schema.absorbed:
            raise ValueError(
                "An interval for the mean needs the variance of the absorbed effects, which is not "
                "estimated. Make the factors ordinary terms, such as C(firm)."
            )
        return self._intervals(X, summary, offset, level)

    def _intervals(self, X: Any, summary: Summary, offset: Any = None, level: float | None = None) -> Any:
        """With absorbed effects they cover only each row's difference from the first."""
        schema, raw = self._schema, self._raw()
        arrangement = Arrangement(schema, bool(self.fit_intercept and schema.has_intercept))
        if not isinstance(summary, Summary) or not np.array_equal(summary.params, arrangement.params(raw)):
            raise ValueError("summary must be the result of this model's summary(), since its last fit.")
        quantile = summary.quantile(summary.level if level is None else checked_level(level))
        n_threads, n_outputs = native_threads(self.n_threads), self._family.n_outputs
        intervals = Intervals(
            self._family,
            arrangement,
            raw,
            summary.covariance,
            summary.unseen,
            quantile,
            n_threads,
            bool(schema.absorbed),
        )
        ends = self._map(intervals, X, offset)
        return ends if n_outputs == 1 else np.stack([ends[:, 0::2], ends[:, 1::2]], axis=2)

    def residuals(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None, *, kind: str = "deviance"
    ) -> Any:
        """Each row's residual, as in R.

        Args:
            kind: "deviance" or "pearson", whose squares add up to those statistics and so include the
                weights; or "response", which is y less its mean. For more than two classes, the last two
                have a column for each.
        """
        self._require_fit()
        source = self._open(X, y, sample_weight, offset)
        kernel = self._fitted_design(source, self._fitted_settings()).kernel._replace(class_weight=None)
        return source.map(Residuals(kernel, kernel.layout.from_raw(self._raw()), kind))

    @property
    def _estimates_parameter(self) -> bool:
        """Whether `fit` takes the family's parameter from the data."""
        return False

    def _estimating_equation(self, design: Design) -> EstimatingEquation | None:
        """What stands in for the likelihood, for an estimator that has none."""
        return None

    def _fitted_settings(self) -> Settings:
        settings = Settings.of(self)
        return (
            replace(settings, alpha=vars(self)["alpha_"], selection=None) if settings.selection else settings
        )

    def _fitted_design(self, source: Source, settings: Settings) -> Design:
        design = self._design(source, settings)
        if source.schema.n_targets is not None:
            raise ValueError("Statistics are for one target at a time; fit a model to a 1-D y for each.")
        if self._estimates_parameter:
            design = design.with_family(replace(design.family, parameter=self._family.parameter))
        if design.family != self._family:
            raise ValueError("The family has changed since the fit; call fit again.")
        return design
