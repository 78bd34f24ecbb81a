from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

type _Doubles = NDArray[np.floating[Any]]  # contiguous float64
type _RowResult = Literal[
    "predictor", "mean", "probabilities", "log_probabilities", "label", "terms", "coordinates"
]

class Problem:
    def __init__(
        self,
        block: Any,
        layout: Any,
        loss: str,
        parameter: float,
        n_outputs: int,
        expected: bool,
        n_threads: int,
        cutoff: float = 0,
        smoothing: float = 0,
    ) -> None: ...
    @property
    def n_rows(self) -> int: ...
    def differentiate(
        self,
        coef: _Doubles,
        total_curvature: _Doubles | None,
        gradient: _Doubles | None,
        diagonal: _Doubles | None,
        curvature: _Doubles | None,
        hessian: _Doubles | None,
        pairs: NDArray[np.int32] | None,
        importance: _Doubles | None,
        single: bool,
        known_curvature: _Doubles | None = None,
    ) -> tuple[float, float]: ...
    def multiply(
        self, coef: _Doubles, curvature: _Doubles | None, direction: _Doubles, product: _Doubles, single: bool
    ) -> None: ...
    def measure(self, by_coordinate: _Doubles) -> float: ...
    def row_width(self, result: _RowResult) -> int: ...
    def map_rows(
        self,
        coef: _Doubles | None,
        intercepts: _Doubles | None,
        result: _RowResult,
        out: _Doubles,
        labels: NDArray[Any] | None = None,
    ) -> bool: ...
