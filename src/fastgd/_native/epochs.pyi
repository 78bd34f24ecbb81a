from typing import Any

import numpy as np
from numpy.typing import NDArray

from .passes import Problem

def run_epoch(bound: Problem, trainer: Any, rates: NDArray[np.float64], seed: int | None) -> float: ...
def take_idle_steps(
    rule: Any,
    rates: NDArray[np.float64],
    steps_before: int,
    l2: float,
    l1: float,
    scale: NDArray[np.float64],
    state: list[NDArray[np.float64] | None],
    coef: NDArray[np.float64],
    raw: NDArray[np.float64],
    n_threads: int,
) -> float: ...
def rank_columns(
    columns: NDArray[np.int32],
    kept: NDArray[np.int64],
    n_columns: int,
    places: NDArray[np.int32],
    distinct: NDArray[np.int64],
) -> int: ...
