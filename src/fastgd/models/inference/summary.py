"""The result of `summary`, and its forms as text, HTML and a data frame."""

from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Any

import narwhals as nw
import numpy as np
from scipy import special

from fastgd.data.block import Array


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A fitted model's coefficients with their uncertainty, and its measures of fit.

    The intercept comes first, then the columns in the order of `coef_`. For softmax there is one such run for
    each class but the first, holding the differences from the first.

    Attributes:
        title: The kind of model.
        names, params: Of the coefficients.
        cov: Their covariance, which is NaN for those that the data do not determine.
        std_errors: Infinite for a coefficient that separates the outcomes, and NaN for a collinear one.
        cov_type: "classical", "HC0", "HC1" or "cluster".
        level: Of `conf_int`.
        df_test: The degrees of freedom of t tests, or None for z tests.
        n_obs: The sum of the weights; for binomial proportions, the number of rows.
        n_clusters: None without clusters.
        rank: The number of free coefficients; under an L2 penalty, their effective number.
        df_model: `rank` without the intercepts.
        deviance, null_deviance: Of this model, and of one with only the intercept and the offset.
        loglike: The log-likelihood, constants included.
        dispersion: Pearson's estimate for the gaussian, gamma and Tweedie families, and otherwise 1.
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
    cov: Array
    std_errors: Array
    cov_type: str
    level: float
    df_test: float | None
    n_obs: float
    n_clusters: int | None
    rank: float
    df_model: float
    deviance: float
    null_deviance: float
    loglike: float
    dispersion: float
    notes: list[str]

    @property
    def df_resid(self) -> float:
        """`n_obs - rank`."""
        return self.n_obs - self.rank

    @property
    def aic(self) -> float:
        """`2 * rank - 2 * loglike`. The dispersion is not counted as a parameter."""
        return 2 * self.rank - 2 * self.loglike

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
        tail = (1 - self.level) / 2
        quantile = special.ndtri(tail) if self.df_test is None else special.stdtrit(self.df_test, tail)
        return self.params[:, None] + self.std_errors[:, None] * [quantile, -quantile]

    def to_frame(self, backend: Any = "pandas") -> Any:
        """The coefficients: indexed by name for "pandas", with a `name` column for "polars" or "pyarrow"."""
        frame = nw.from_dict({"name": self.names, **self._columns()}, backend=backend)
        return nw.maybe_set_index(frame, "name").to_native()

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
        clusters = "" if self.n_clusters is None else f" ({self.n_clusters:,} clusters)"
        return [
            f"Observations: {self.n_obs:,.12g}   Residual df: {self.df_resid:,.10g}   "
            f"Covariance: {self.cov_type}{clusters}",
            f"Deviance: {self.deviance:.7g}   Null deviance: {self.null_deviance:.7g}   "
            f"Dispersion: {self.dispersion:.5g}",
            f"Log-likelihood: {self.loglike:.7g}   AIC: {self.aic:.7g}",
        ]

    def __repr__(self) -> str:
        cells = self._cells()
        name_width, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        table = [
            "  ".join([name.ljust(name_width), *map(str.rjust, rest, widths, strict=True)])
            for name, *rest in cells
        ]
        return "\n".join([self.title, *self._measures(), "", *table, *(f"\n{note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: list[str]) -> str:
            return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

        headings, *rows = self._cells()
        body = "".join(f"<tr>{tagged('th', row[:1])}{tagged('td', row[1:])}</tr>" for row in rows)
        measures = "<br>".join(escape(line).replace("   ", " &emsp; ") for line in self._measures())
        return (
            f"<div><p>{tagged('b', [self.title])}<br>{measures}</p>"
            f"<table><thead><tr>{tagged('th', headings)}</tr></thead><tbody>{body}</tbody></table>"
            f"{tagged('p', self.notes)}</div>"
        )
