"""Wald tests of linear restrictions on the coefficients."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special
lazy from formulaic.errors import FormulaicError
lazy from formulaic.utils.constraints import LinearConstraints

from fastgd.data.block import Array, Csr
from fastgd.models.inference.algebra import eigenpairs
from fastgd.models.inference.tables import as_frame, as_html, as_text
from fastgd.solvers.factorisation import Cholesky

REDUNDANT = 1e-10  # an eigenvalue of the restrictions' correlations


@dataclass(frozen=True)
class WaldTest:
    """A test that some restrictions all hold. The statistic is NaN if the covariance cannot support one.

    Attributes:
        statistic: χ², or, where there is a `df_denominator`, F.
        df: The number of independent restrictions.
    """

    statistic: float
    df: int
    df_denominator: float | None

    @classmethod
    def of(cls, excess: Array, covariance: Array, df_denominator: float | None) -> WaldTest:
        """That the mean of `excess` is zero."""
        squares, df = _mahalanobis(excess, covariance)
        return cls(squares if df_denominator is None or not df else squares / df, df, df_denominator)

    @property
    def p_value(self) -> float:
        if self.df_denominator is None:
            return float(special.chdtrc(self.df, self.statistic))
        return float(special.fdtrc(self.df, self.df_denominator, self.statistic))

    def __repr__(self) -> str:
        law = (
            f"chi2({self.df})" if self.df_denominator is None else f"F({self.df}, {self.df_denominator:.10g})"
        )
        return f"{law} = {self.statistic:.5g}, p = {self.p_value:.3g}"


class TermTests(dict[str, WaldTest]):
    """For each term, the test that all its coefficients are zero."""

    def to_frame(self, backend: Any = "pandas") -> Any:
        """Indexed by term for "pandas"; with a `term` column for "polars" or "pyarrow"."""
        columns = {
            name: [getattr(test, name) for test in self.values()] for name in ("statistic", "df", "p_value")
        }
        return as_frame({"term": list(self), **columns}, backend)

    def _cells(self) -> list[list[str]]:
        law = "F" if any(test.df_denominator is not None for test in self.values()) else "chi2"
        rows = ([name, f"{t.statistic:.5g}", str(t.df), f"{t.p_value:.3g}"] for name, t in self.items())
        return [["", law, "df", "p_value"], *rows]

    def __repr__(self) -> str:
        return as_text(self._cells())

    def _repr_html_(self) -> str:
        return as_html(self._cells())


def _mahalanobis(excess: Array, covariance: Array) -> tuple[float, int]:
    if not (len(excess) and (covariance.diagonal() > 0).all()):
        return math.nan, len(excess)
    if (factor := Cholesky(covariance)).rcond > REDUNDANT:
        return float(excess @ factor.solve(excess)), len(excess)
    errors = np.sqrt(covariance.diagonal())
    values, vectors = eigenpairs(covariance / errors / errors[:, None])
    kept, parts = values > REDUNDANT * values[-1], (excess / errors) @ vectors
    # A restriction that follows from the others has neither variance nor excess of its own. One with only the
    # excess means too few clusters, or restrictions that contradict each other.
    if np.abs(parts[~kept]).max(initial=0) > 1e-5 * np.abs(parts).max():
        return math.nan, len(excess)
    return float((parts[kept] ** 2 / values[kept]).sum()), int(kept.sum())


def read_restrictions(
    given: Any, value: Any, names: list[str], terms: Mapping[str, Array]
) -> tuple[Csr, Array]:
    """R and r of the hypothesis R @ params = r. See `Summary.wald`."""
    items = [given] if isinstance(given, str | Mapping) else given
    if isinstance(items, Sequence) and len(items) and all(isinstance(item, str | Mapping) for item in items):
        places = {name: place for place, name in enumerate(names)}
        parts, values = zip(*(_read_one(item, places, terms) for item in items), strict=True)
        matrix, target = sparse.vstack(parts, format="csr"), np.concatenate(values)
    else:
        matrix = sparse.csr_array(np.atleast_2d(np.asarray(given, np.float64)))
        target = np.zeros(matrix.shape[0])
    if matrix.shape[1] != len(names):
        raise ValueError(
            f"Each restriction needs a number for each of the {len(names)} coefficients, in the order of "
            f"names; got {matrix.shape[1]}."
        )
    if np.shape(value) not in ((), target.shape):
        raise ValueError(f"value must be one number, or one for each of the {len(target)} restrictions.")
    matrix.eliminate_zeros()
    target = target + value
    if not (np.diff(matrix.indptr).all() and np.isfinite(matrix.data).all() and np.isfinite(target).all()):
        raise ValueError("Each restriction must involve a coefficient, and hold only finite numbers.")
    return matrix, target


def _read_one(
    item: str | Mapping[str, float], places: dict[str, int], terms: Mapping[str, Array]
) -> tuple[Csr, Array]:
    try:
        if isinstance(item, Mapping):
            row = np.zeros((1, len(places)))
            row[0, [places[name] for name in item]] = list(item.values())
            return sparse.csr_array(row), np.zeros(1)
        if item in terms or item in places:
            chosen = terms[item] if item in terms else [places[item]]
            return sparse.eye_array(len(places), format="csr")[chosen], np.zeros(len(chosen))
        parsed = LinearConstraints.from_spec(item, variable_names=list(places))
    except KeyError as error:
        raise ValueError(
            f"There is no coefficient or term named {error.args[0]!r}; see the summary's names. Within an "
            "equation, put backticks around a name that is not a plain word."
        ) from None
    except (FormulaicError, RuntimeError) as error:
        raise ValueError(f"Cannot read {item!r} as linear equations in the coefficients: {error}") from None
    return sparse.csr_array(parsed.constraint_matrix), np.asarray(parsed.constraint_values, np.float64)
