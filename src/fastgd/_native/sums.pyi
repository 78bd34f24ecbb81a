import numpy as np
from numpy.typing import NDArray

from .passes import _Doubles

def add_by_group(sums: _Doubles, groups: NDArray[np.int32], factors: _Doubles | None, rows: _Doubles) -> None:
    """`sums[groups[i]] += factors[i] * rows[i]`, leaving out any group that `sums` has no line for."""
