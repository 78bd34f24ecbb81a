import numpy as np
from numpy.typing import NDArray

from .passes import _Doubles

def add_by_group(sums: _Doubles, groups: NDArray[np.int32], factors: _Doubles | None, rows: _Doubles) -> None:
    """`sums[groups[i]] += factors[i] * rows[i]`, leaving out any group that `sums` has no line for."""

def number_pairs(
    first: NDArray[np.int32], n_first: int, second: NDArray[np.int32], n_second: int
) -> tuple[NDArray[np.int32], int]:
    """A code for each row's pair of groups, and the number of distinct pairs."""

def is_nested(
    codes: NDArray[np.int32],
    factor: int,
    n_levels: int,
    clusters: NDArray[np.int32],
    counted: NDArray[np.bool] | None,
) -> bool:
    """Whether the `counted` rows of each level, in one column of `codes`, all have the same cluster."""
