"""The result of `summary`, and its forms as text, HTML and a data frame."""

import math
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
from scipy import special

from fastgd.data.block import Array
from fastgd.models.exact.curvature.costs import LARGEST_BESIDE_LARGER_DATA, LARGEST_HESSIAN
from fastgd.models.inference.covariance import Covariance
from fastgd.models.inference.hypotheses import TermTests, WaldTest, read_restrictions
from fastgd.models.inference.tables import as_frame, as_html, as_text, tagged


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Summary:
    """A fitted model's coefficients with their uncertainty, and its measures of fit.

    The intercept comes first, then the columns in the order of `coef_`. For softmax there is one such run for
    each class but the reference, holding the differences from it.

    Attributes:
        title: The kind of model.
        names, params: Of the coefficients.
        std_errors: Infinite for a coefficient that separates the outcomes. NaN for a collinear one, and for
            one whose variance the sandwich cannot measure.
        cov_type: The `cov` that was used.
        weights: Their kind, or None without any.
        level: Of `conf_int`.
        df_test: The degrees of freedom of t tests, or None for z tests.
        n_obs: The number of rows with weight; for frequencies, the sum of the weights.
        cluster_counts: The number of clusters in each way of clustering.
        rank: The number of free coefficients and absorbed effects; under an L2 penalty, the effective number.
        df_model: `rank` without the intercepts.
        deviance, null_deviance: Of this model, and of one with only the intercept and the offset.
        within_deviance: For least squares with absorbed effects, that of the effects and the offset alone.
        loglike: The log-likelihood, constants included. NaN where the model has none.
        dispersion: Pearson's estimate for the gaussian, gamma and Tweedie families and "quasi"; else 1.
        notes: What a reader of the table should know.

    Example:
        >>> from fastgd import LinearRegression
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
        >>> LinearRegression().fit(X, y).summary(X, y).std_errors.round(3)
        array([0.794, 0.424])
    """

    title: str
    names: list[str]
    params: Array
    std_errors: Array
    cov_type: str
    weights: str | None
    level: float
    df_test: float | None
    n_obs: float
    cluster_counts: tuple[int, ...]
    rank: float
    df_model: float
    deviance: float
    null_deviance: float
    within_deviance: float | None = None
    loglike: float
    dispersion: float
    notes: list[str]

    # What the methods below, and `predict_interval`, work from.
    covariance: Covariance
    unseen: Array
    term_places: dict[str, Array]
    n_nuisance: int
    is_least_squares: bool
    is_penalised: bool

    @property
    def n_clusters(self) -> int | None:
        """The fewest in any way of clustering, or None without clusters."""
        return min(self.cluster_counts, default=None)

    @property
    def df_resid(self) -> float:
        """`n_obs - rank`."""
        return self.n_obs - self.rank

    @property
    def aic(self) -> float:
        """`2 * rank - 2 * loglike`, and 2 more where the negative binomial's dispersion was estimated."""
        return 2 * (self.rank + self.n_nuisance) - 2 * self.loglike

    @property
    def r_squared(self) -> float:
        """The share of the null deviance that the model explains; for least squares, R²."""
        return _explained(self.deviance, self.null_deviance)

    @property
    def adjusted_r_squared(self) -> float:
        """The same, with each deviance divided by its degrees of freedom."""
        return _explained(self.deviance * (self.df_resid + self.df_model), self.null_deviance * self.df_resid)

    @property
    def within_r_squared(self) -> float | None:
        """For least squares with absorbed effects, the share explained of what they leave."""
        return None if self.within_deviance is None else _explained(self.deviance, self.within_deviance)

    @cached_property
    def f_test(self) -> WaldTest:
        """That every coefficient but the intercepts is zero. It is F under t tests, and otherwise χ²."""
        is_plain = self.is_least_squares and self.cov_type == "classical" and not self.is_penalised
        if is_plain and self.within_deviance is None and self.df_model and self.r_squared < 1 - 1e-12:
            explained = max(self.null_deviance - self.deviance, 0.0)
            return WaldTest(explained / self.df_model / self.dispersion, round(self.df_model), self.df_test)
        return self._all_zero(np.concatenate([np.empty(0, np.intp), *self.term_places.values()]))

    @cached_property
    def cov(self) -> Array:
        """The coefficients' covariance, which is NaN for those without a finite standard error."""
        if len(self.params) > LARGEST_BESIDE_LARGER_DATA:
            raise ValueError(
                f"The covariance of {len(self.params):,} coefficients is too large to form; use std_errors, "
                "wald or predict_interval, which do not need it."
            )
        matrix, unknown = self.covariance.among(np.arange(len(self.params))), ~np.isfinite(self.std_errors)
        matrix[unknown] = matrix[:, unknown] = np.nan
        return matrix

    @cached_property
    def statistics(self) -> Array:
        """Each coefficient over its standard error: t or z. NaN where that error is not finite."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(np.isfinite(self.std_errors), self.params / self.std_errors, np.nan)

    @cached_property
    def p_values(self) -> Array:
        """Of the two-sided tests that each coefficient is zero."""
        below = -np.abs(self.statistics)
        return 2 * (special.ndtr(below) if self.df_test is None else special.stdtr(self.df_test, below))

    @cached_property
    def conf_int(self) -> Array:
        """A row for each coefficient, with the lower and upper ends of its interval."""
        return self.params[:, None] + self.std_errors[:, None] * self.quantile(self.level) * [-1, 1]

    def quantile(self, level: float) -> float:
        """The half-width of an interval, in standard errors."""
        tail = (1 - level) / 2
        return -float(special.ndtri(tail) if self.df_test is None else special.stdtrit(self.df_test, tail))

    def terms(self) -> TermTests:
        """For each column or term of the formula, the joint test that all its coefficients are zero.

        Coefficients without a finite standard error are left out of the test, and of its `df`.
        """
        return TermTests({name: self._all_zero(places) for name, places in self.term_places.items()})

    def wald(self, restrictions: Any, value: Any = 0.0) -> WaldTest:
        """Test that linear combinations of the coefficients all equal `value`.

        Args:
            restrictions: A matrix with a row for each combination, or one or a list of these: the name of a
                coefficient or term; a dict from names to multipliers; equations such as "a - 2 * b = 1".
            value: One number, or one for each combination.

        Example:
            >>> from fastgd import LinearRegression
            >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
            >>> LinearRegression().fit(X, y).summary(X, y).wald("x0 = 2")
            F(1, 2) = 0.22222, p = 0.684
        """
        matrix, target = read_restrictions(restrictions, value, self.names, self.term_places)
        if not np.isfinite(self.std_errors[matrix.indices]).all() or len(target) > LARGEST_HESSIAN:
            return WaldTest(math.nan, len(target), self.df_test)
        return WaldTest.of(matrix @ self.params - target, self.covariance.of(matrix), self.df_test)

    def to_frame(self, backend: Any = "pandas", *, exponentiate: bool = False) -> Any:
        """The coefficients: indexed by name for "pandas", with a `name` column for "polars" or "pyarrow".

        Args:
            exponentiate: Whether `coef`, `lower` and `upper` are odds or rate ratios. The standard error and
                the test stay those of the logarithm.
        """
        columns = self._columns()
        if exponentiate:
            with np.errstate(over="ignore"):
                columns |= {name: np.exp(columns[name]) for name in ("coef", "lower", "upper")}
        return as_frame({"name": self.names, **columns}, backend)

    def _all_zero(self, places: Array) -> WaldTest:
        places = places[np.isfinite(self.std_errors[places])]
        if len(places) > LARGEST_HESSIAN or len(places) > (self.n_clusters or math.inf):
            return WaldTest(math.nan, len(places), self.df_test)
        return WaldTest.of(self.params[places], self.covariance.among(places), self.df_test)

    def _columns(self) -> dict[str, Array]:
        return {
            "coef": self.params,
            "std_error": self.std_errors,
            "z" if self.df_test is None else "t": self.statistics,
            "p_value": self.p_values,
            "lower": self.conf_int[:, 0],
            "upper": self.conf_int[:, 1],
        }

    def _cells(self) -> list[list[str]]:
        """The table as text, headings first."""
        columns, tail = self._columns(), 50 * (1 - self.level)
        headings = ["", *list(columns)[:-2], f"{tail:g}%", f"{100 - tail:g}%"]
        formats = (".6g", ".4g", ".2f", ".3g", ".4g", ".4g")
        rows = zip(self.names, *columns.values(), strict=True)
        return [headings, *([name, *map(format, values, formats, strict=True)] for name, *values in rows)]

    def _measures(self) -> list[str]:
        clusters = " x ".join(f"{count:,}" for count in self.cluster_counts)
        lines = [
            f"Observations: {self.n_obs:,.12g}   Residual df: {self.df_resid:,.10g}   "
            f"Covariance: {self.cov_type}{clusters and f' ({clusters} clusters)'}"
            + (f"   Weights: {self.weights}" if self.weights else "")
        ]
        if not math.isnan(self.deviance):
            lines.append(
                f"Deviance: {self.deviance:.7g}   Null deviance: {self.null_deviance:.7g}   "
                f"Dispersion: {self.dispersion:.5g}"
            )
        if not math.isnan(self.loglike):
            lines.append(f"Log-likelihood: {self.loglike:.7g}   AIC: {self.aic:.7g}")
        if self.is_least_squares:
            within = "" if self.within_r_squared is None else f"   Within R2: {self.within_r_squared:.5f}"
            test = f"   {self.f_test}" if self.f_test.df else ""
            lines.append(
                f"R2: {self.r_squared:.5f}   Adjusted R2: {self.adjusted_r_squared:.5f}{within}{test}"
            )
        return lines

    def __repr__(self) -> str:
        notes = (f"\n{note}" for note in self.notes)
        return "\n".join([self.title, *self._measures(), "", as_text(self._cells()), *notes])

    def _repr_html_(self) -> str:
        measures = "<br>".join(escape(line).replace("   ", " &emsp; ") for line in self._measures())
        return (
            f"<div><p>{tagged('b', [self.title])}<br>{measures}</p>{as_html(self._cells())}"
            f"{tagged('p', self.notes)}</div>"
        )


def _explained(deviance: float, null: float) -> float:
    return 1 - deviance / null if null > 0 else math.nan
