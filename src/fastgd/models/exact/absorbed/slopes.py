"""The small problem that is left for the slopes once the effects are projected out."""

from copy import replace

import numpy as np
from scipy import linalg

from fastgd.data import Block, Schema
from fastgd.data.block import Array
from fastgd.data.source import MemorySource
from fastgd.models.exact.l1.fit import fit_l1
from fastgd.models.problem.design import Design, Kernel
from fastgd.models.problem.families import GAUSSIAN
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.settings import Settings

ABSORBED = 1e-12  # of a column's squares about its mean; if no more is left, that is the projection's error
ILL_CONDITIONED = 1e-6  # an eigenvalue of a Gram matrix with a unit diagonal, which leaves ten digits
CELLS_AT_ONCE = 1 << 15
FEW_LINES = 8  # for which BLAS is quicker at dot products than at multiplying matrices


def gram_matrix(lines: Array, weights: Array | None) -> Array:
    gram, step = np.zeros((len(lines),) * 2), max(CELLS_AT_ONCE // len(lines), 1024)
    for start in range(0, lines.shape[1], step):
        part = lines[:, start : start + step]
        weighted = part if weights is None else part * weights[start : start + step]
        gram += np.vecdot(weighted[:, None], part) if len(lines) <= FEW_LINES else weighted @ part.T
    return gram


def sums_of_squares(lines: Array, weights: Array | None) -> Array:
    with np.errstate(over="ignore"):
        return np.array(
            [line @ line if weights is None else gram_matrix(line[None], weights)[0, 0] for line in lines]
        )


def redundant_columns(gram: Array, squares: Array, among: Array) -> Array:
    """A mask of the columns `among` which each adds nothing to the effects and to those before it.

    `gram` is of the columns with the effects projected out, and `squares` is its diagonal before that.
    """
    redundant, rest = np.zeros(len(squares), bool), gram.copy()
    for j in np.flatnonzero(among):
        if rest[j, j] > ABSORBED * squares[j] > 0:
            rest[j + 1 :, j + 1 :] -= np.outer(rest[j + 1 :, j], rest[j, j + 1 :] / rest[j, j])
        else:
            redundant[j] = True
    return redundant


class Slopes:
    """Minimises |residual - columns' step|² / 2 plus a penalty on coef + step, from the columns' Gram matrix.

    Attributes:
        free: The columns that may move.
        penalty: On the scale of the summed loss.
        error: How far the last step can be above that minimum.
    """

    def __init__(self, penalty: Penalty, settings: Settings | None = None) -> None:
        self.penalty, self._settings = penalty, settings
        self.free = np.ones(len(penalty.l2), bool)
        self.error = 0.0

    def step(self, coef: Array, lines: Array, weights: Array | None, gram: Array) -> Array:
        """The last of the `lines` is the residual, and `gram` is of them all."""
        step, free = np.zeros(len(coef)), np.flatnonzero(self.free)
        if not len(free):
            return step
        l2, pull = self.penalty.l2[free], gram[free, -1]
        matrix = gram[np.ix_(free, free)] + np.diag(l2)
        unit = np.sqrt(matrix.diagonal())
        unit[unit == 0] = 1
        values, vectors = linalg.eigh(matrix / np.outer(unit, unit), check_finite=False)
        values = np.maximum(values, 1e-15)
        whiten = vectors.T / np.sqrt(values)[:, None] / unit
        target = whiten @ (pull - l2 * coef[free])
        if not self.penalty.is_smooth:
            root = vectors.T * np.sqrt(values)[:, None] * unit
            step[free] = self._constrained(root, target + root @ coef[free], free) - coef[free]
            return step
        step[free] = target @ whiten
        # The rows themselves give back the digits that their Gram matrix lost.
        for _ in range(3 if values[0] < ILL_CONDITIONED else 0):
            residual = lines[-1] - step @ lines[:-1]
            pull = (lines[:-1] @ (residual if weights is None else residual * weights))[free]
            step[free] += whiten @ (pull - l2 * (coef + step)[free]) @ whiten
        return step

    def _constrained(self, rows: Array, y: Array, free: Array) -> Array:
        """The lasso or bounded fit of a square problem that has the same Gram matrix."""
        assert self._settings is not None
        penalty, n = self.penalty.restricted(free), len(free)
        schema, block = Schema(n), Block(n, rows, y=y)
        design = Design(MemorySource(schema, block), Kernel(GAUSSIAN, Layout.plain(schema, block, False), 1))
        settings = replace(
            self._settings,
            alpha=1 / n,
            l1_ratio=1.0,
            standardize=False,
            penalty_factor=penalty.l1_weights,
            bounds=None if penalty.bounds is None else penalty.bounds.T,
            fit_intercept=False,
            max_iter=None,
            tol=1e-12,
        )
        solution = fit_l1(design, settings, None, Progress(False, n, "pass", None))
        if solution.gap >= 0:
            self.error = solution.gap * solution.loss_curve[-1] * n
        else:
            self.error = 0.0 if solution.converged else np.inf
        return solution.raw[0, :-1]
