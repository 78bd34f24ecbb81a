"""What a fitted model can say about its own uncertainty."""

from copy import replace
from typing import Any

from fastgd.models.api.base import LinearModel
from fastgd.models.problem.settings import Settings
lazy from fastgd.models.inference.analysis import summarise
lazy from fastgd.models.inference.summary import Summary


class StatisticsMixin(LinearModel):
    """The estimators' methods of inference."""

    def summary(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        cov: str = "classical",
        clusters: Any = None,
        level: float = 0.95,
    ) -> Summary:
        """Standard errors, tests and intervals for the coefficients, and the measures of fit.

        Args:
            X, y, sample_weight, offset: The data that the model was fitted to. Weights count as repeats of
                a row, or as trials where a binomial y holds proportions.
            cov: "classical", the sandwich estimators "HC0" and "HC1", or "cluster".
            clusters: For cov="cluster", each row's group, or the name of a column that holds it.
            level: Of the confidence intervals.
        """
        self._require_fit()
        source, settings = self._open(X, y, sample_weight, offset, clusters), Settings.of(self)
        design = self._design(source, settings)
        if self._estimates_parameter:
            design = design.with_family(replace(design.family, parameter=self._family.parameter))
        return summarise(self, design, settings, cov, level)

    @property
    def _estimates_parameter(self) -> bool:
        """Whether `fit` takes the family's parameter from the data."""
        return False
