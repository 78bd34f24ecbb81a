from typing import Any

import numpy as np
from numpy.typing import NDArray

from .passes import Problem

def ftrl_steps(
    bound: Problem,
    stream: Any,
    undo: Any,
    intercepts: NDArray[np.float64],
    l2: float,
    l1: float,
    seed: int | None,
) -> tuple[float, float]: ...
def ftrl_coefficients(stream: Any, columns: NDArray[np.int64], coef: NDArray[np.float64]) -> None: ...
