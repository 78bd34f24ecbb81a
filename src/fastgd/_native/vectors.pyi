from typing import Any

import numpy as np
from numpy.typing import NDArray

type _Floats = NDArray[np.floating[Any]]

def vector_dot(a: _Floats, b: _Floats) -> float:
    """The inner product of two contiguous arrays of one type."""

def vector_move(x: _Floats, step: float, direction: _Floats) -> _Floats:
    """`x + step * direction`, as a new flat array."""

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

    def pairs(self) -> tuple[_Floats, _Floats, _Floats]:
        """Copies of every s and y, as rows from the oldest on, and each step's correction of curvature."""

    def squares(self) -> _Floats:
        """A view of two rows, the fading sums of s² / s.y and y² / s.y. Only `direction` fills them."""

    def direction(self, gradient: _Floats, out: _Floats) -> None:
        """Run both loops around the learnt initial matrix."""

    def first_loop(self, gradient: _Floats, out: _Floats) -> None:
        """Write the vector to which the initial matrix applies."""

    def second_loop(self, q: _Floats, scale: float) -> None:
        """Turn q into the direction; `scale * q` is the initial matrix times the first loop's result."""
