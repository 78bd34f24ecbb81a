import numpy as np
from numpy.typing import NDArray

type _Doubles = NDArray[np.float64]

class CentralPath:
    """Each line's part in Newton's steps. `states` has a row of over, under, place and rest for each.

    If `is_tied`, the primal and the dual variables take steps of one length.

    Attributes:
        weight, pull: The step solves A' diag(weight) A step = A' pull, but for the program's own terms.
    """

    weight: _Doubles
    pull: _Doubles

    def __init__(
        self, states: _Doubles, target: _Doubles, low: _Doubles, width: _Doubles, is_tied: bool
    ) -> None: ...
    def aim_at_optimum(self, fitted: _Doubles) -> None:
        """Set `weight` and the predictor's `pull`, given A times the step so far."""
    def aim_at_path(self, products: _Doubles) -> None:
        """Set the corrector's `pull`, which aims at these products."""
    def follow(self, change: _Doubles) -> float:
        """Given A times Newton's step, find how far each line can go, and return the step's length."""
    def gap(self, moves: bool = False) -> float:
        """The products' weighted sum at the end of the step. If it `moves`, the `states` go there."""
