"""Ridge fits with far more columns than rows, as small ones.

Under an L2 penalty the best coefficients lie in the span of the rows. An orthonormal basis of that span keeps
their norm, so the same fit in that basis has as many unknowns as there are rows.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from fastgd.data import Schema
from fastgd.data.block import Array
from fastgd.data.source import MemorySource
from fastgd.models.design import Design
from fastgd.models.layout import Layout
from fastgd.models.settings import Settings

MOST_ROWS = 200
LEAST_RCOND = 1e-6  # the rows' Gram matrix must leave ten digits


@dataclass(frozen=True)
class RowSpace:
    """The design in the basis inv(factor) @ rows, where `rows` are the data's less `origin`."""

    design: Design
    origin: Array
    rows: Array
    factor: Array

    def expand(self, raw: Array) -> Array:
        """From raw coefficients in the basis to those of the columns."""
        coef = lapack.dtrtrs(self.factor, raw[:, :-1].T, lower=True, trans=True)[0].T @ self.rows
        return np.column_stack([coef, raw[:, -1] - coef @ self.origin])


def row_space(design: Design, settings: Settings) -> RowSpace | None:
    """None where the reduction does not apply, would not pay, or would lose digits."""
    is_ridge = settings.alpha > 0 and not settings.has_l1 and settings.precondition
    is_short = design.in_memory and 2 < design.n_rows <= min(MOST_ROWS, design.layout.n_columns // 4)
    if not (is_ridge and is_short and design.block.codes is None and design.block.dense is not None):
        return None
    dense, skipped = design.block.dense, int(settings.fit_intercept)
    X = np.array(dense).T if isinstance(dense, tuple) else dense
    # An intercept absorbs any shift of the rows, and this one leaves the others independent.
    origin = X[0].astype(np.float64) if skipped else np.zeros(X.shape[1])
    with np.errstate(all="ignore"):
        rows = X[skipped:] - origin
        gram = rows @ rows.T
    if not np.isfinite(gram).all():
        return None
    factor, failed = lapack.dpotrf(gram, lower=True)
    if failed or lapack.dpocon(factor, lapack.dlange("1", gram), uplo="L")[0] < LEAST_RCOND:
        return None
    block, schema = (
        replace(design.block, dense=np.vstack([np.zeros((skipped, len(rows))), factor])),
        Schema(len(rows)),
    )
    kernel = design.kernel._replace(layout=Layout.plain(schema, block, settings.fit_intercept))
    return RowSpace(Design(MemorySource(schema, block), kernel, prepared=True), origin, rows, factor)
