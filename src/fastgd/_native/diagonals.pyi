import numpy as np
from numpy.typing import NDArray

from .passes import _Doubles

def jacobi_terms(
    diagonal: _Doubles, extra: _Doubles, mean: _Doubles, mean_square: _Doubles, intercept: int
) -> _Doubles:
    """The inverse of `extra` plus the part of the diagonal that centring leaves; and the centres.

    Each has a line for each output, as `diagonal` has and `extra` may. `intercept` is -1 without one.
    """

def centred_steps(
    vector: _Doubles,
    inverse: _Doubles,
    centre: _Doubles,
    intercept: int,
    head: NDArray[np.int64],
    of_head: _Doubles,
) -> _Doubles:
    """`inverse * vector` where the columns are centred, with the `head`'s steps as given.

    Several outputs are softmax's, whose steps are then centred over the classes.
    """
