from typing import Any

import numpy as np
from numpy.typing import NDArray

type _Floats = NDArray[np.floating[Any]]

def vector_dot(a: _Floats, b: _Floats) -> float:
    """The inner product of two contiguous arrays of one type."""

def vector_move(x: _Floats, step: float, direction: _Floats) -> _Floats:
    """`x + step * direction`, as a new flat array."""

def vector_norm(a: _Floats) -> float:
    """The Euclidean length."""

class Limits:
    """The positions with `lower <= x <= upper`. A side without a bound is infinite."""

    lower: _Floats
    upper: _Floats

    def __init__(self, lower: _Floats, upper: _Floats) -> None: ...
    def clip(self, x: _Floats) -> _Floats:
        """The nearest position inside, in the type of the bounds."""

    def room(self, x: _Floats, direction: _Floats) -> float:
        """The largest multiple of `direction` that can be added to `x`."""

    def holds_any(self, x: _Floats, gradient: _Floats) -> bool:
        """Whether a bound keeps some variable from going downhill."""

    def project(self, x: _Floats, gradient: _Floats) -> _Floats:
        """The gradient, with zeros where a bound keeps the variable from going downhill."""

    def snap(self, x: _Floats, end: _Floats) -> _Floats:
        """`end`, moved onto each bound that the step from `x` has passed or missed only by rounding."""

class History:
    """The last `memory` steps and gradient changes of L-BFGS, for vectors like `x`."""

    def __init__(self, x: _Floats, memory: int, n_threads: int) -> None: ...
    def clear(self) -> None: ...
    def observe(
        self,
        x: _Floats,
        gradient: _Floats,
        last_x: _Floats,
        last_gradient: _Floats,
        fall: float,
        noise: float,
    ) -> int:
        """Add a pair if its curvature is positive, prepare for this gradient, and count the pairs held."""

    def newest(self) -> tuple[_Floats, float]:
        """The newest pair's y, as a view, and its s . y."""

    def squares(self) -> _Floats | None:
        """The fading sums of s² / s.y and of y² / s.y, as two rows; None while they are empty."""

    def keep_within(self, x: _Floats, limits: Limits, gradient: _Floats) -> _Floats | None:
        """A step that lowers the model within the bounds, if one is found. Follows `observe`."""

    def direction(self, gradient: _Floats) -> _Floats:
        """Run both loops around the learnt initial matrix."""

    def first_loop(self, gradient: _Floats) -> _Floats:
        """The vector to which the initial matrix applies."""

    def second_loop(self, q: _Floats, scale: float) -> _Floats:
        """Turn q into the direction; `scale * q` is the initial matrix times the first loop's result."""
