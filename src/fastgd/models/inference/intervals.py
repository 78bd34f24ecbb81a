"""Confidence intervals for the mean of each row."""

from copy import replace
from dataclasses import dataclass

import numpy as np
from scipy import special

from fastgd.data import Block, raise_if_not_finite
from fastgd.data.block import Array
from fastgd.models.exact.null_loss import NO_COLUMNS
from fastgd.models.inference.covariance import Covariance
from fastgd.models.inference.fitted import Arrangement
from fastgd.models.inference.rows import Rows, ScaledRows, rows_at_once
from fastgd.models.problem.design import Kernel, pieces
from fastgd.models.problem.families import Family
from fastgd.models.problem.layout import Layout


@dataclass(frozen=True, eq=False)
class Intervals:
    """A picklable function of a block, which gives both ends for each row, or for each of its classes.

    An interval is symmetric on the scale of the link, and for softmax on that of the class's log-odds.

    Attributes:
        unseen: A mask of the coefficients whose variance is not known.
        quantile: The half-width, in standard errors.
        is_relative: Whether to cover only each row's difference from the first.
    """

    family: Family
    arrangement: Arrangement
    raw: Array
    covariance: Covariance
    unseen: Array
    quantile: float
    n_threads: int
    is_relative: bool = False

    def __call__(self, block: Block) -> Array:
        schema, n_outputs = self.arrangement.schema, self.family.n_outputs
        layout = Layout.plain(schema, block, self.arrangement.has_intercept)
        kernel, ends = Kernel(self.family, layout, self.n_threads), np.empty((block.n_rows, n_outputs, 2))
        predictor = kernel.map_rows(block, "predictor", layout.from_raw(self.raw))
        if not np.isfinite(predictor).all():
            raise_if_not_finite(block, schema)
        width = max(self.covariance.root.shape[1], n_outputs * layout.n_dense)
        size = block.n_rows if self.is_relative else rows_at_once(width)
        for run, piece in pieces(block, size, copied=True):
            for k in range(n_outputs):
                centre, slopes = self._on_link_scale(predictor[run], k)
                half = self.quantile * self._errors(kernel, piece, slopes)
                ends[run, k, 0], ends[run, k, 1] = centre - half, centre + half
        return self._means(ends.ravel()).reshape(block.n_rows, -1)

    def _on_link_scale(self, predictor: Array, k: int) -> tuple[Array, Array]:
        """The centre of the interval, and its derivatives in the compared classes' predictors."""
        if self.family.n_outputs == 1:
            return predictor[:, 0], np.ones(predictor.shape)
        others = np.where(np.arange(predictor.shape[1]) == k, -np.inf, predictor)
        slopes = -special.softmax(others, axis=1)
        slopes[:, k] = 1
        return predictor[:, k] - special.logsumexp(others, axis=1), slopes[:, self.arrangement.compared]

    def _errors(self, kernel: Kernel, block: Block, slopes: Array) -> Array:
        rows, places = (
            ScaledRows(kernel, block, slopes).whole(),
            self.arrangement.places(kernel.layout.columns),
        )
        rows = replace(rows, dense_at=places[rows.dense_at], sparse_at=places[rows.sparse_at])
        if self.is_relative:
            matrix = rows @ np.eye(len(places))
            rows = Rows(matrix - matrix[0], None, np.arange(len(places)), places[:0])
        errors = np.sqrt(np.maximum(self.covariance.variances_of(rows), 0))
        if self.unseen.any():
            errors[rows.squared() @ self.unseen.astype(np.float64) > 0] = np.nan
        return errors

    def _means(self, ends: Array) -> Array:
        if self.family.n_outputs > 1:
            return special.expit(ends)
        if self.family.link == "inverse":  # which falls, and has no mean beyond zero
            with np.errstate(divide="ignore"):
                return 1 / np.maximum(ends.reshape(-1, 2)[:, ::-1], 0)
        kernel = Kernel(self.family, NO_COLUMNS, self.n_threads)
        means = kernel.map_rows(Block(len(ends), offset=ends), "mean", np.empty((1, 0)))[:, 0]
        return np.where(np.isnan(ends), np.nan, means)
