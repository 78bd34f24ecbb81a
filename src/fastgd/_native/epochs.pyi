from typing import Any

import numpy as np
from numpy.typing import NDArray

from .passes import Problem

def run_epoch(bound: Problem, trainer: Any, rates: NDArray[np.float64], seed: int | None) -> float: ...
def rank_columns(
    columns: NDArray[np.int32],
    kept: NDArray[np.int64],
    n_columns: int,
    places: NDArray[np.int32],
    distinct: NDArray[np.int64],
) -> int: ...
