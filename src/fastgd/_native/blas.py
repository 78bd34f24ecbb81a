"""BLAS's threads during a fit."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

SMALLEST_THREADED_MATRIX = 32

_lock = threading.Lock()
_limits: list[Any] = []


@contextmanager
def serial_blas(n_rows: int, n_coefficients: int) -> Iterator[None]:
    """Keeps BLAS to one thread, until the last of any concurrent fits ends.

    Its workers spin long after each small factorisation, on the cores that the next pass needs, and its
    results depend on how many there are.
    """
    if n_coefficients < SMALLEST_THREADED_MATRIX and n_rows < 4096:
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
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
