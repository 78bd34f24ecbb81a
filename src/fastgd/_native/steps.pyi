from collections.abc import Callable
from threading import RLock
from typing import Any

from numpy.typing import NDArray

class Stepper:
    _lock: RLock
    _schedule: Callable[[int], float] | None
    _rate: float
    _clip_norm: float
    _n_threads: int
    _step_count: int
    _counts: list[int]
    def _bind(
        self,
        container: type,
        dense: list[NDArray[Any]],
        states: list[list[NDArray[Any] | None]],
        staged: list[tuple[int, NDArray[Any], NDArray[Any]]],
    ) -> None: ...
    def _set_rule(self, rule: Any) -> None: ...
    def step(self, grads: Any) -> None: ...

class TensorStep:
    def __init__(self, tensor_type: type, capacity: int, earlier: TensorStep | None) -> None: ...
    def add(
        self,
        rule: Any,
        lr: float,
        state_bytes: int,
        params: list[Any],
        grads: list[Any],
        states: dict[Any, Any],
    ) -> list[int]: ...
    def run(self, clip_norm: float, n_threads: int) -> tuple[dict[int, int], bool]: ...
