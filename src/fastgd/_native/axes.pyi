from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

type _Floats = NDArray[np.floating[Any]]

class Axes:
    """Conjugate moves of the `free` variables, each of curvature 1, with the changes in the gradient.

    The first `count` rows of `lines` and `changes` are in use.
    """

    count: int
    lines: _Floats
    changes: _Floats

    def __init__(self, capacity: int, free: NDArray[np.bool_]) -> None: ...
    def conjugate(self, line: _Floats) -> _Floats:
        """What is left of `line` without its parts along the axes."""

    def variables_left(self, sizes: _Floats) -> list[int]:
        """Free variables whose moves span what the axes do not."""

    def append(self, line: _Floats, change: _Floats, curvature: float) -> bool:
        """Add an axis, unless `change` shows that over a tenth of its curvature is that of the others."""

    def adopt_chords(self, point: Any, visited: Collection[Any], reach: _Floats) -> list[float]:
        """Make axes of the chords to the `visited` points within `reach`; return their lengths.

        On a parabola the trapezoid rule is exact along each chord, and any two chords agree on their mixed
        curvature. How far they miss that estimates their errors. An axis is a combination of chords, and is
        kept only if its curvature stands well above the errors of its parts. The floor of a narrow valley
        seldom does, and is left to be measured.
        """

def chord(point: Any, other: Any) -> tuple[_Floats, _Floats, float, float]:
    """The move between two points and the change in the gradient, in float64; the slope and curvature."""

def relative_extent(line: _Floats, x: _Floats, least_sizes: _Floats) -> float:
    """The largest entry of `|line| / max(|x|, least_sizes)`."""
