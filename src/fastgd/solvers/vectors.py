"""The vector arithmetic of a step search: cheap to call, and the same bits whatever BLAS is set to."""

import math

import numpy as np

from .._native._fastgd import vector_dot as dot
from .._native._fastgd import vector_move as move
from .objective import Vector

__all__ = ["conform", "dot", "move", "norm", "same", "unit"]


def conform(vector: Vector, like: Vector) -> Vector:
    """Return `vector` in the layout and type that the kernels need beside `like`, copied only if need be."""
    return np.ascontiguousarray(vector, like.dtype)


def norm(vector: Vector) -> float:
    """Return the Euclidean length."""
    return math.sqrt(dot(vector, vector))


def unit(vector: Vector) -> Vector:
    """Return `vector` scaled to length one without overflow or underflow; zero stays zero."""
    largest = np.abs(vector).max()
    if largest == 0:
        return vector
    scaled = vector / largest
    scaled /= norm(scaled)
    return scaled


def same(a: Vector, b: Vector) -> bool:
    """Say whether two vectors are equal; the first entry nearly always settles it."""
    return a.size == 0 or (a[0] == b[0] and np.array_equal(a, b))
