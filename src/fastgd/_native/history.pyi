from typing import Any

import numpy as np
from numpy.typing import NDArray

from .passes import Problem

def read_history(history: Any, values: Any, n_threads: int) -> None: ...
def write_history(history: Any, values: Any) -> None: ...
def next_ticks(history: Any, rates: NDArray[np.float64], ticks: NDArray[np.float64]) -> None: ...
def narrow_batch(
    bound: Problem,
    history: Any,
    n_stored_dense: int,
    promoted: NDArray[np.int64],
    weight: NDArray[np.float64] | None,
    dense: NDArray[Any],
    entries: Any,
    columns: NDArray[np.int64],
    moments: NDArray[np.float64],
) -> int: ...
def rescale_columns(
    history: Any,
    values: Any,
    sums: NDArray[np.float64],
    squares: NDArray[np.float64],
    max_abs: NDArray[np.float64],
    weight: float,
    n_rows: int,
    ridge: float,
    least_share: float,
    leap: float,
) -> tuple[float, float, float, bool]: ...
