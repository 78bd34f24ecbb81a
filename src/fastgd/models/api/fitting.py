"""Hands a design to the solver that was asked for."""

from copy import replace
from functools import partial

import numpy as np

from fastgd._native.blas import serial_blas
from fastgd.data.block import Array
from fastgd.models.exact.absorbed.fit import fit_absorbed
from fastgd.models.exact.fit import fit_exact
from fastgd.models.exact.huber_scale import fit_huber
from fastgd.models.exact.independent import fit_independent
from fastgd.models.exact.quantile.fit import fit_quantile
from fastgd.models.first_order.gradient_descent import fit_gradient_descent
from fastgd.models.first_order.mini_batch import fit_mini_batch
from fastgd.models.first_order.piecewise import descend_on_quantile
from fastgd.models.problem.design import Design
from fastgd.models.problem.narrowing import narrowed
from fastgd.models.problem.piecewise import Huber, Quantile
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.settings import MINI_BATCH_SOLVERS, Settings, Solution

LEAST_NARROWED = 4096  # columns


def fit_design(design: Design, settings: Settings, warm: Array | None, verbose: bool | str) -> Solution:
    if not design.family.is_plain:
        with serial_blas(design.n_rows, design.shape[1]):
            return _fit_in_stages(design, settings, warm, verbose)
    in_epochs = settings.solver in MINI_BATCH_SOLVERS
    fit = fit_mini_batch if in_epochs else fit_gradient_descent if settings.solver == "gd" else fit_exact
    fit = fit_absorbed if design.source.schema.absorbed else fit
    progress = Progress(verbose, design.n_rows, "epoch" if in_epochs else "pass", settings.max_iter)
    with progress, serial_blas(design.n_rows, design.size):
        # A warm start need not be zero in the empty columns, and only an exact solver would make it so.
        part, columns = used_part(design, settings) if warm is None or fit is fit_exact else (design, None)
        if columns is None:
            return fit(design, settings, warm, progress)
        solution = fit(part, settings, None if warm is None else warm[:, columns], progress)
        raw = np.zeros((design.shape[0], design.layout.n_columns + 1))
        raw[:, columns] = solution.raw
        return replace(solution, raw=raw)


def _fit_in_stages(design: Design, settings: Settings, warm: Array | None, verbose: bool | str) -> Solution:
    """The fits that are made of several fits of a plain loss."""
    refit = partial(fit_design, verbose=verbose)
    if isinstance(design.family, Huber):
        return fit_huber(design, settings, warm, refit)
    if not isinstance(design.family, Quantile):
        return fit_independent(design, settings, warm, refit)
    if settings.solver in ("gd", *MINI_BATCH_SOLVERS):
        return descend_on_quantile(design, settings, warm, refit)
    with Progress(verbose, design.n_rows, "step", settings.max_iter) as progress:
        return fit_quantile(design, settings, warm, progress, partial(fit_design, verbose=False))


def used_part(design: Design, settings: Settings) -> tuple[Design, Array | None]:
    """If most columns are empty and the penalty holds them at zero: the others, and their raw positions."""
    matrix = design.block.sparse if design.in_memory else None
    is_mostly_empty = matrix is not None and matrix.shape[1] > max(matrix.nnz / 2, LEAST_NARROWED)
    if not (is_mostly_empty and settings.alpha) or settings.varies_by_column or design.source.schema.absorbed:
        return design, None
    part, columns = narrowed(design)
    return part, np.append(columns, -1)
