"""The vector arithmetic of a step search."""

import numpy as np

from fastgd.solvers.objective import Vector


def dot(a: Vector, b: Vector) -> float:
    """Return the inner product."""
    with np.errstate(all="ignore"):
        return float(a @ b)


def move(x: Vector, step: float, direction: Vector) -> Vector:
    """Return `x + step * direction` as a new array."""
    return x + step * direction


def same(a: Vector, b: Vector) -> bool:
    """Say whether two vectors are equal; the first entry nearly always settles it."""
    return a.size == 0 or (a[0] == b[0] and np.array_equal(a, b))
