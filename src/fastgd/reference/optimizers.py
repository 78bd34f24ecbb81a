"""The update rules as one would write them in NumPy, with the optimizers' arguments and no checks."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..optimizers import Rows
from ..optimizers.formats import arithmetic_type, numpy_type
from .rounding import dither, stored_as

Array = NDArray[Any]
State = defaultdict[str, Any]


@dataclass
class Optimizer:
    params: Any
    lr: float | Callable[[int], float] = 1e-3
    _: KW_ONLY
    maximize: bool = False
    clip_norm: float | None = None
    state_dtype: str | None = None

    def __post_init__(self) -> None:
        self.step_count = 0
        self.counts: Counter[Any] = Counter()
        self.state: defaultdict[Any, dict[str, Array]] = defaultdict(dict)

    def step(self, grads: Any) -> None:
        params = _by_key(self.params)
        parts = {key: _summed(g, params[key]) for key, g in _by_key(grads).items() if g is not None}
        if self.clip_norm is not None:
            norm = sum(float(np.sum(np.square(g, dtype=np.float64))) for _, g in parts.values()) ** 0.5
            factor = min(1.0, self.clip_norm / (norm + 1e-6))
            parts = {key: (rows, g * factor) for key, (rows, g) in parts.items()}
        lr = self.lr(self.step_count) if callable(self.lr) else self.lr
        self.step_count += 1
        for key, (rows, g) in parts.items():
            self.counts[key] += 1
            self._step_rows(
                params[key], rows, -g if self.maximize else g, self.state[key], self.counts[key], lr
            )

    def _step_rows(
        self, param: Array, rows: Any, g: Array, stored: dict[str, Array], t: int, lr: float
    ) -> None:
        """Loads some rows in the type of the arithmetic, updates them, and stores them."""
        p = param[rows].astype(arithmetic_type(param.dtype), copy=False)
        state: State = defaultdict(float, t=t)  # all starts at zero
        state.update({name: array[rows].astype(p.dtype, copy=False) for name, array in stored.items()})
        self.update(p, g, state, lr)
        del state["t"]

        of_state = dither(2 * t, param.shape, rows) if self.state_dtype == "bfloat16" else None
        of_param = dither(2 * t + 1, param.shape, rows) if param.itemsize == 2 else None
        param[rows] = stored_as(param.dtype, p, of_param)  # free where p is a view
        for name, values in state.items():
            if name not in stored:
                stored[name] = np.full(
                    param.shape, self.first_state(), numpy_type(self.state_dtype or p.dtype.name)
                )
            stored[name][rows] = stored_as(stored[name].dtype, np.asarray(values), of_state)

    def first_state(self) -> float:
        return 0.0

    def update(self, p: Array, g: Array, state: State, lr: float) -> None:
        raise NotImplementedError


@dataclass
class SGD(Optimizer):
    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False

    def update(self, p: Array, g: Array, state: State, lr: float) -> None:
        if self.weight_decay:
            g = g + self.weight_decay * p
        if self.momentum:
            state["b"] *= self.momentum
            state["b"] += (1 - self.dampening) * g if self.dampening and state["t"] > 1 else g
            g = g + self.momentum * state["b"] if self.nesterov else state["b"]
        p -= lr * g


@dataclass
class Adagrad(Optimizer):
    lr: float | Callable[[int], float] = 1e-2
    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10

    def first_state(self) -> float:
        return self.initial_accumulator_value

    def update(self, p: Array, g: Array, state: State, lr: float) -> None:
        if self.weight_decay:
            g = g + self.weight_decay * p
        state.setdefault("s", self.initial_accumulator_value)
        state["s"] += g * g
        p -= lr / (1 + (state["t"] - 1) * self.lr_decay) * g / (np.sqrt(state["s"]) + self.eps)


@dataclass
class RMSprop(Optimizer):
    lr: float | Callable[[int], float] = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum: float = 0.0
    centered: bool = False

    def update(self, p: Array, g: Array, state: State, lr: float) -> None:
        if self.weight_decay:
            g = g + self.weight_decay * p
        variance = _average(state, "v", g * g, self.alpha)
        if self.centered:
            noise = min(1, 2**-7 / (1 - self.alpha**2) ** 0.5) if self.state_dtype == "bfloat16" else 0
            variance = np.maximum(variance - _average(state, "a", g, self.alpha) ** 2, noise * variance)
        direction = g / (np.sqrt(variance) + self.eps)
        if self.momentum:
            direction = state["b"] = self.momentum * state["b"] + direction
        p -= lr * direction


@dataclass
class Adam(Optimizer):
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False

    def update(self, p: Array, g: Array, state: State, lr: float) -> None:
        if self.weight_decay:
            g = self.decay(p, g, lr)
        (beta1, beta2), t = self.betas, state["t"]
        m = _average(state, "m", g, beta1)
        v = _average(state, "v", g * g, beta2)
        if self.amsgrad:
            v = state["largest_v"] = np.maximum(state["largest_v"], v)
        p -= lr / (1 - beta1**t) * m / (np.sqrt(v / (1 - beta2**t)) + self.eps)

    def decay(self, p: Array, g: Array, lr: float) -> Array:
        return g + self.weight_decay * p


@dataclass
class AdamW(Adam):
    weight_decay: float = 1e-2

    def decay(self, p: Array, g: Array, lr: float) -> Array:
        p *= 1 - lr * self.weight_decay
        return g


def _average(state: State, name: str, value: Array, keep: float) -> Array:
    state[name] *= keep
    state[name] += (1 - keep) * value
    return state[name]


def _summed(grad: Any, param: Array) -> tuple[Any, Array]:
    """The distinct rows that a gradient moves, and its values for them."""
    dtype = arithmetic_type(param.dtype)
    if not isinstance(grad, Rows):
        return ..., np.asarray(grad, dtype)
    rows, places = np.unique(np.asarray(grad.index, np.int64).ravel(), return_inverse=True)
    sums = np.zeros((len(rows), *param.shape[1:]), dtype)
    np.add.at(sums, places, np.asarray(grad.values, dtype).reshape(len(places), *param.shape[1:]))
    return rows, sums


def _by_key(arrays: Any) -> dict[Any, Any]:
    if isinstance(arrays, dict):
        return arrays
    return dict(enumerate(arrays)) if isinstance(arrays, list | tuple) else {0: arrays}
