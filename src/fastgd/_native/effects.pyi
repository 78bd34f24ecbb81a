from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

type _Array = NDArray[Any]  # contiguous

BUNDLE: int

def gather(values: NDArray[Any], order: _Array, n_threads: int) -> _Array:
    """`values[order]`, for valid int64 indices."""

class GroupedRows:
    def __init__(
        self, starts: _Array, codes: _Array, n_levels: int, weights: _Array | None, n_threads: int
    ) -> None: ...
    def demean(
        self,
        columns: _Array | None,
        effects: _Array,
        inverse: _Array,
        pull: _Array | None = None,
        sums: _Array | None = None,
        means: _Array | None = None,
        residuals: _Array | None = None,
    ) -> _Array: ...
    def level_weights(self) -> tuple[_Array, _Array]: ...

def reweight(
    loss: str,
    parameter: float,
    expected: bool,
    n_threads: int,
    y: _Array,
    prior: _Array | None,
    predictor: _Array,
    step: _Array,
    length: float,
    out: Sequence[_Array],
) -> float: ...
def add_lines(base: _Array, multiples: _Array, lines: _Array, out: _Array, n_threads: int) -> _Array:
    """`base + multiples @ lines`, in `out`, which may be `base`."""

def scatter_two_ways(
    first: _Array,
    n_first: int,
    second: _Array,
    n_second: int,
    counted: _Array | None,
    factors: _Array,
    coordinates: _Array,
    root: _Array,
    n_threads: int,
) -> tuple[_Array, list[int]]:
    """By each way and by both: the Gram matrix of the clusters' whitened scores, and their number."""

class SparseFactor:
    def __init__(
        self, matrix: Any, diagonal: _Array, least: _Array, most_updates: int, most_fill: int
    ) -> None: ...
    @property
    def is_complete(self) -> bool: ...
    def solve(self, table: _Array) -> _Array: ...
