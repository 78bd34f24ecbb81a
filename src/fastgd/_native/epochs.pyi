from typing import Any

import numpy as np
from numpy.typing import NDArray

from .passes import Problem

def run_epoch(bound: Problem, trainer: Any, rates: NDArray[np.float64], seed: int | None) -> float: ...
