"""Hands a design to the solver that was asked for."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from fastgd.data.block import Array
from fastgd.models.design import Design
from fastgd.models.exact import fit_exact
from fastgd.models.gradient_descent import fit_gradient_descent
from fastgd.models.mini_batch import fit_mini_batch
from fastgd.models.progress import Progress
from fastgd.models.settings import MINI_BATCH_SOLVERS, Settings, Solution

SMALLEST_THREADED_MATRIX = 32


def fit_design(design: Design, settings: Settings, warm: Array | None, verbose: bool | str) -> Solution:
    in_epochs = settings.solver in MINI_BATCH_SOLVERS
    fit = fit_mini_batch if in_epochs else fit_gradient_descent if settings.solver == "gd" else fit_exact
    progress = Progress(verbose, design.n_rows, "epoch" if in_epochs else "pass", settings.max_iter)
    with progress, serial_blas(design):
        return fit(design, settings, warm, progress)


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
