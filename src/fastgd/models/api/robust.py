"""The regressors that outliers in y cannot drag far."""

import math
from copy import replace
from dataclasses import field
from numbers import Real
from typing import Any

import numpy as np

from fastgd.data import Schema, Source
from fastgd.data.block import Array, take
from fastgd.models.api.base import Fit
from fastgd.models.api.estimators import _Regressor
from fastgd.models.api.parameters import with_parameters
from fastgd.models.api.scores import deviance_explained, pinball_explained
from fastgd.models.first_order.piecewise import running_median
from fastgd.models.first_order.stream import AnyStream, Stream
from fastgd.models.first_order.streaming import BATCH_SIZE, SAMPLE_ROWS
from fastgd.models.problem.column_stats import null_model, with_weight
from fastgd.models.problem.design import Design
from fastgd.models.problem.families import GAUSSIAN, Family
from fastgd.models.problem.piecewise import NORMAL_MEDIAN_SIZE, STREAM_SMOOTHING, Huber, Quantile
from fastgd.models.problem.residuals import counted_weights, residuals
from fastgd.models.problem.settings import Settings
lazy from fastgd.models.inference.equations import HuberEquation, QuantileEquation

BANDWIDTH_ROWS = 200_000


class _Robust(_Regressor):
    """In `partial_fit` the loss follows the median absolute residual, which the fitted family holds."""

    def residuals(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None, *, kind: str = "response"
    ) -> Any:
        """y less the prediction, for each row. Without a likelihood there is no other `kind`."""
        if kind != "response":
            raise ValueError(f"{type(self).__name__} has only kind='response' residuals; got {kind!r}.")
        return self._open(X, y, sample_weight, offset).map(self._predictor("predictor").residuals)

    def _median_size_in(self, family: Family) -> float:
        """0 if it is not known."""
        raise NotImplementedError

    def _with_median_size(self, family: Family, size: float) -> Family:
        raise NotImplementedError

    def _for_stream(self, design: Design) -> Design:
        is_fitted = self.__sklearn_is_fitted__()
        size = self._median_size_in(self._family) if is_fitted else 0.0
        if not size and (rows := design.sample(SAMPLE_ROWS, 0)).block.y is not None:
            goes_on = is_fitted and design.source.schema is self._schema
            with np.errstate(invalid="ignore"):
                sizes = self._sizes(rows) if goes_on else _null_sizes(rows)
            size = next(s for s in (np.median(sizes), sizes.mean(), abs(rows.block.y).max(), 1) if s > 0)
        return design.with_family(self._with_median_size(design.family, float(size)))

    def _keep(self, fit: Fit, stream: AnyStream | None) -> None:
        super()._keep(fit, stream)
        if isinstance(stream, Stream):
            design = fit.design
            rows = with_weight(design, design.sample(SAMPLE_ROWS, 0))
            share = min(1.0, 4 * design.n_rows / (stream.n_rows + stream.n_earlier_steps * BATCH_SIZE))
            earlier = self._median_size_in(design.family)
            size = running_median(earlier, self._sizes(rows), counted_weights(rows.block), share)
            self._family = self._with_median_size(self._family_for(self._schema), max(size, 1e-150))

    def _sizes(self, rows: Design) -> Array:
        """The absolute residuals of the model as it stands."""
        block = rows.block if rows.block.rows is None else take(rows.block, rows.block.rows)
        return np.abs(self._predictor("predictor", block.sparse).residuals(block))


def _null_sizes(rows: Design) -> Array:
    unweighted = rows.on(replace(rows.block, weight=None))
    return np.abs(residuals(rows.kernel, null_model(unweighted), rows.block))


@with_parameters
class HuberRegressor(_Robust):
    """Regression whose loss is the squared error for small residuals and the absolute error for large ones.

    A residual r costs r² / 2 while |r| <= t, and t * (|r| - t / 2) beyond, where t = epsilon * scale.

    Args:
        epsilon: The threshold, in units of the scale. The default loses 5% of least squares' efficiency on
            normal errors.
        scale: None to estimate it with the coefficients, as R's `rlm` does: the median of the absolute
            residuals, over 0.6745.

    The other parameters and the attributes are `LinearRegression`'s, with `scale_` as well.

    Example:
        >>> X, y = [[0], [1], [2], [3], [4], [5]], [0.1, 1.9, 4.1, 900, 8.1, 9.9]
        >>> HuberRegressor().fit(X, y).coef_.round(1)
        array([2.])
    """

    __module__ = "fastgd"

    epsilon: float = 1.345
    scale: float | None = None

    @property
    def scale_(self) -> float:
        """The scale of the residuals that set the threshold."""
        self._require_fit()
        return self._family.parameter / self.epsilon

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """R²."""
        predictor = replace(self._predictor("predictor", X), family=GAUSSIAN)
        return deviance_explained(predictor, self._open(X, y, sample_weight, offset))

    def _family_for(self, schema: Schema) -> Family:
        epsilon = _between("epsilon", self.epsilon, math.inf)
        if self.scale is None:
            return Huber(epsilon=epsilon)
        return Huber(parameter=epsilon * _between("scale", self.scale, math.inf))

    def _keep(self, fit: Fit, stream: AnyStream | None) -> None:
        if not fit.design.family.is_plain:
            fit = replace(fit, design=fit.design.with_family(Huber(parameter=fit.solution.parameter)))
        super()._keep(fit, stream)

    def _median_size_in(self, family: Family) -> float:
        return family.parameter * NORMAL_MEDIAN_SIZE / self.epsilon

    def _with_median_size(self, family: Family, size: float) -> Family:
        assert isinstance(family, Huber)
        return family.at_median_size(size)

    def _estimating_equation(self, design: Design) -> HuberEquation:
        return HuberEquation(design.family.parameter)

    def _fitted_design(self, source: Source, settings: Settings) -> Design:
        return self._design(source, settings).with_family(self._family)


@with_parameters
class QuantileRegressor(_Robust):
    """Regression for a quantile of y, by the pinball loss.

    A residual r = y - prediction costs quantile * r if it is positive, and (quantile - 1) * r if not.

    Args:
        quantile: Between 0 and 1; the default is the median.

    The other parameters and the attributes are `LinearRegression`'s.

    Example:
        >>> X, y = [[0], [0], [0], [1], [1], [1]], [1, 2, 90, 4, 5, 6]
        >>> QuantileRegressor().fit(X, y).predict([[0], [1]]).round(6)
        array([2., 5.])
    """

    __module__ = "fastgd"

    _usual_cov = "HC0"  # a model of one quantile seldom has errors of one spread

    quantile: float = field(default=0.5, kw_only=False)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of the pinball loss that the model explains, beside the best constant."""
        return pinball_explained(self._predictor("predictor", X), self._open(X, y, sample_weight, offset))

    def _family_for(self, schema: Schema) -> Family:
        return Quantile(parameter=_between("quantile", self.quantile, 1))

    def _median_size_in(self, family: Family) -> float:
        return family.smoothing / STREAM_SMOOTHING

    def _with_median_size(self, family: Family, size: float) -> Family:
        return replace(family, smoothing=STREAM_SMOOTHING * size)

    def _estimating_equation(self, design: Design) -> QuantileEquation:
        rows = with_weight(design, design.sample(BANDWIDTH_ROWS, 0))
        found = residuals(rows.kernel, rows.layout.from_raw(self._raw()), rows.block)
        if (weight := counted_weights(rows.block)) is not None:
            found = found[weight > 0]
        n_rows = design.n_rows * len(found) // rows.n_rows
        return QuantileEquation.of(design.family.parameter, found, n_rows)


def _between(name: str, value: Any, limit: float) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < limit):
        rule = "a positive number" if limit == math.inf else f"a number strictly between 0 and {limit}"
        raise ValueError(f"{name} must be {rule}; got {value!r}.")
    return float(value)
