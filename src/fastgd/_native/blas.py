"""BLAS's threads during a fit."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

SMALLEST_THREADED_MATRIX = 32

_lock = threading.Lock()
_limits: dict[object, Any] = {}  # for each fit that is running; they all share the first one's limit


@contextmanager
def serial_blas(n_rows: int, n_coefficients: int) -> Iterator[None]:
    """Keeps BLAS to one thread, until the last of any concurrent fits ends.

    Its workers spin long after each small factorisation, on the cores that the next pass needs, and its
    results depend on how many there are.
    """
    if n_coefficients < SMALLEST_THREADED_MATRIX and n_rows < 4096:
        yield
        return
    fit = object()
    with _lock:
        _limits[fit] = next(iter(_limits.values()), None) or _blas().limit(limits=1)
    try:
        yield
    finally:
        with _lock:
            if (limit := _limits.pop(fit, None)) and not _limits:
                limit.restore_original_limits()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _forget_other_threads() -> None:
    """A forked child has none of the fits that its parent was running."""
    if _limits:
        _limits.popitem()[1].restore_original_limits()
        _limits.clear()
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_forget_other_threads
    )
