"""The proximal map of an L1 penalty."""

import numpy as np

from fastgd.solvers.objective import Vector


def shrink(x: Vector, amount: Vector) -> Vector:
    """That of `amount * |x|`, which gives exact zeros."""
    return x - np.clip(x, -amount, amount)
