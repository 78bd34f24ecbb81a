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


def root_from_rows(lines: Array, weights: Array | None) -> Array:
    """A square matrix whose columns have the lines' Gram matrix, with the digits that forming that loses."""
    root, step = np.zeros((len(lines),) * 2), max(CELLS_AT_ONCE // len(lines), 1024)
    for start in range(0, lines.shape[1], step):
        part = lines[:, start : start + step]
        weighted = part if weights is None else part * np.sqrt(weights[start : start + step])
        root = np.linalg.qr(np.vstack([root, weighted.T]), mode="r")
    return root


def root_from_gram(gram: Array) -> Array:
    unit = np.sqrt(gram.diagonal()) + np.finfo(float).tiny
    values, vectors = np.linalg.eigh(gram / unit / unit[:, None])
    root: Array = vectors.T * np.sqrt(np.maximum(values, 0))[:, None] * unit
    return root


def redundant_columns(root: Array, rounding: Array, penalty: Penalty) -> Array:
    """A mask of the unpenalised columns that add nothing to the effects and to unbounded ones before them.

    `root` is of the columns with the effects projected out, and `rounding` is the norm of each one's error.
    """
    redundant, rest, mix = np.zeros(len(rounding), bool), root.T.copy(), np.eye(len(rounding))
    for j in np.flatnonzero(penalty.unpenalised):
        if not (size := np.linalg.norm(rest[j])) > np.abs(mix[j]) @ rounding:
            redundant[j] = True
        elif penalty.bounds is None or np.isinf(penalty.bounds[:, j]).all():
            shares = rest[j + 1 :] @ (rest[j] / size) / size
            rest[j + 1 :] -= np.outer(shares, rest[j])
            mix[j + 1 :] -= np.outer(shares, mix[j])
    return redundant


class Slopes:
    """Minimises |residual - columns' step|² / 2 plus a penalty on coef + step.

    Attributes:
        free: The columns that may move.
        penalty: On the scale of the summed loss.
        error: How far the last step can be above that minimum.
    """

    def __init__(self, penalty: Penalty, settings: Settings | None = None) -> None:
        self.penalty, self._settings = penalty, settings
        self.free = np.ones(len(penalty.l2), bool)
        self.error = 0.0

    def step(self, coef: Array, root: Array) -> Array:
        """`root` stands for the columns and, last, the residual."""
        step, free = np.zeros(len(coef)), np.flatnonzero(self.free)
        if not len(free):
            return step
        ridge = np.sqrt(self.penalty.l2[free])
        rows = np.vstack([root[:, np.append(free, -1)], np.c_[np.diag(ridge), -ridge * coef[free]]])
        triangle = np.linalg.qr(rows, mode="r")[: len(free)]
        square, target = triangle[:, :-1], triangle[:, -1]
        if self.penalty.is_smooth:
            square[np.diag_indices(len(free))] += square.diagonal() == 0  # its rows have lost all curvature
            step[free] = linalg.solve_triangular(square, target, check_finite=False)
        else:
            step[free] = self._constrained(square.copy(), target + square @ coef[free], free) - coef[free]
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
