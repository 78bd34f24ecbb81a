"""What a solver knows of the problem: a way to evaluate it at a point."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

type Vector = NDArray[np.floating[Any]]


class Point:
    """A position with the objective's value and gradient there.

    Both arrays are flat, contiguous and of one type, float32 or float64, and nobody changes them
    afterwards. Solvers hand back the very objects that `evaluate` returned, so a subclass can carry more.
    """

    __slots__ = ("gradient", "value", "x")

    def __init__(self, x: Vector, value: float, gradient: Vector) -> None:
        self.x = x
        self.value = value
        self.gradient = gradient

    @property
    def noise(self) -> float:
        """A bound on the rounding error of `value`; the default allows for float32 arithmetic."""
        return 1e-6 * abs(self.value)


class Objective(Protocol):
    """A function to minimise."""

    def evaluate(self, x: Vector, /) -> Point:
        """Return the point at `x`, with an infinite or NaN value outside the domain."""
