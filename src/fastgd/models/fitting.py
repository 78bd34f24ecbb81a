"""Hands a design to the solver that was asked for."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from copy import replace
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from fastgd.data.block import Array
from fastgd.models.design import Design
from fastgd.models.exact import fit_exact
from fastgd.models.gradient_descent import fit_gradient_descent
from fastgd.models.mini_batch import fit_mini_batch
from fastgd.models.narrowing import narrowed
from fastgd.models.progress import Progress
from fastgd.models.settings import MINI_BATCH_SOLVERS, Settings, Solution

SMALLEST_THREADED_MATRIX = 32
LEAST_NARROWED = 4096  # columns


def fit_design(design: Design, settings: Settings, warm: Array | None, verbose: bool | str) -> Solution:
    in_epochs = settings.solver in MINI_BATCH_SOLVERS
    fit = fit_mini_batch if in_epochs else fit_gradient_descent if settings.solver == "gd" else fit_exact
    progress = Progress(verbose, design.n_rows, "epoch" if in_epochs else "pass", settings.max_iter)
    with progress, serial_blas(design):
        if warm is not None or not settings.alpha or not _is_mostly_empty(design):
            return fit(design, settings, warm, progress)
        # A penalty holds the coefficient of an empty column at zero.
        part, columns = narrowed(design)
        solution, raw = (
            fit(part, settings, None, progress),
            np.zeros((design.shape[0], design.layout.n_columns + 1)),
        )
        raw[:, np.append(columns, -1)] = solution.raw
        return replace(solution, raw=raw)


def _is_mostly_empty(design: Design) -> bool:
    matrix = design.block.sparse if design.in_memory else None
    return matrix is not None and matrix.shape[1] > max(matrix.nnz / 2, LEAST_NARROWED)


_lock = threading.Lock()
_limits: list[Any] = []


@contextmanager
def serial_blas(design: Design) -> Iterator[None]:
    """Keeps BLAS to one thread, until the last of any concurrent fits ends.

    Its workers spin long after each small factorisation, on the cores that the next pass needs, and its
    results depend on how many there are.
    """
    if design.shape[0] * design.shape[1] < SMALLEST_THREADED_MATRIX and design.n_rows < 4096:
        yield
        return
    with _lock:
        _limits.append(_limits[0] if _limits else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            limit = _limits.pop()
            if not _limits:
                limit.restore_original_limits()


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
