"""Large factorisations that Ctrl-C can interrupt.

SciPy's wrappers hold the interpreter until LAPACK returns. These call the same library from another thread.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cython_lapack, lapack

from .objective import Vector

type Order = NDArray[np.int32]

QUICK = 1e9  # multiply-adds, which nobody waits for


def interruptible[T](work: float, function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that releases the interpreter. If interrupted, it runs on and its result is dropped."""
    if work < QUICK:
        return function(*arguments)
    pool = ThreadPoolExecutor(1, "fastgd-lapack")
    try:
        return pool.submit(function, *arguments).result()
    finally:
        pool.shutdown(wait=False)


def cholesky(matrix: Vector) -> Vector | None:
    """The factor in the lower triangle of an F-order matrix, which it overwrites; None if there is none."""
    n = len(matrix)
    if n**3 < QUICK:
        factor, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True, clean=False)
    else:
        factor, failed = matrix, _call("dpotrf", n**3, b"L", n, matrix, n)
    return None if failed else factor


def pivoted_cholesky(matrix: Vector, least_pivot: float) -> tuple[Vector, Order]:
    """L, with a column for each pivot taken, and the order in which L L' has the matrix's lines."""
    n, factor = len(matrix), np.array(matrix.T, order="F")
    order, rank = np.zeros(n, np.int32), np.zeros(1, np.int32)
    _call("dpstrf", n**3, b"L", n, factor, max(n, 1), order, rank, least_pivot, np.empty(2 * n))
    return np.tril(factor[:, : rank[0]]), order - 1


def triangular_inverse(lower: Vector) -> Vector:
    """Of the lower triangle."""
    n, inverse = len(lower), np.asfortranarray(np.tril(lower))
    if 0 < n**3 < QUICK:
        return lapack.dtrtri(inverse, lower=True, overwrite_c=True)[0]
    _call("dtrtri", n**3, b"L", b"N", n, inverse, max(n, 1))
    return inverse


def pivoted_qr(matrix: Vector) -> tuple[Vector, Vector, Order]:
    """Q, R and the order of the columns, for a tall F-order matrix, which it overwrites."""
    m, n = matrix.shape
    order, reflectors, scratch = _reflect(matrix)
    r = np.triu(matrix[:n])
    _call("dorgqr", m * n * n, m, n, n, matrix, m, reflectors, scratch, len(scratch))
    return matrix, r, order


def most_independent_rows(matrix: Vector) -> Order:
    """As many as the matrix has columns, chosen by pivoted QR."""
    return _reflect(np.array(matrix.T, order="F"))[0][: matrix.shape[1]]


def _reflect(matrix: Vector) -> tuple[Order, Vector, Vector]:
    m, n = matrix.shape
    order, reflectors, scratch = np.zeros(n, np.int32), np.empty(n), np.empty(66 * (n + 1))
    _call("dgeqp3", 10 * m * n * min(m, n), m, n, matrix, m, order, reflectors, scratch, len(scratch))
    return order - 1, reflectors, scratch


def _call(name: str, work: float, *arguments: Any) -> int:
    """Pass everything by reference, as Fortran wants it, and return LAPACK's `info`."""
    arrays = [np.asarray(value, np.int32 if isinstance(value, int) else None) for value in (*arguments, 0)]
    routine = _routine(name, len(arrays))
    interruptible(work, lambda: routine(*(array.ctypes.data for array in arrays)))
    return int(arrays[-1])


@cache
def _routine(name: str, n_arguments: int) -> Callable[..., None]:
    capsule, api = cython_lapack.__pyx_capi__[name], ctypes.pythonapi
    signature = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
    locate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = locate(("PyCapsule_GetPointer", api))(capsule, signature)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)
