import numpy as np
from numpy.typing import NDArray

from .passes import _Doubles

def coordinate_descent(
    hessian: _Doubles, l1: _Doubles, x: _Doubles, slope: _Doubles, tolerance: float, max_sweeps: int
) -> bool: ...
def pivot(
    hessian: _Doubles,
    l1: _Doubles,
    x: _Doubles,
    slope: _Doubles,
    members: NDArray[np.intp],
    factor: _Doubles,
    jitter: float,
    tolerance: float,
    max_pivots: int,
) -> bool:
    """See csrc/linalg/pivots.h. `factor` is that of the first `members`."""

def equilibrate(matrix: _Doubles) -> tuple[_Doubles, _Doubles]:
    """`unit`, and `unit * matrix * unit` with ones on its diagonal, even where the matrix has zeros there."""
