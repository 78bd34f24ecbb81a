"""The vector arithmetic of a step search: cheap to call, and the same bits whatever BLAS is set to."""

import numpy as np

from .._native._fastgd import vector_dot as dot
from .._native._fastgd import vector_move as move
from .._native._fastgd import vector_norm as norm
from .objective import Vector

__all__ = ["arbitrary_vector", "conform", "dot", "move", "norm", "same", "unit"]


def conform(vector: Vector, like: Vector) -> Vector:
    """Return `vector` in the layout and type that the kernels need beside `like`, copied only if need be."""
    return np.ascontiguousarray(vector, like.dtype)


def arbitrary_vector(like: Vector) -> Vector:
    """Return entries of size 1/2 to 1 and either sign that share no symmetry with any problem.

    They are the same every time.
    """
    entries = _SHORT[: like.size] if like.size <= _SHORT.size else _arbitrary(like.size)
    return entries.astype(like.dtype)


def _arbitrary(size: int) -> Vector:
    entries = np.random.default_rng(0).uniform(-0.5, 0.5, size)
    return entries + np.copysign(0.5, entries)


_SHORT = _arbitrary(256)  # seeding a generator takes as long as a step of a small problem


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
