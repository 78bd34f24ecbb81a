"""The update rules as one would write them in NumPy, with the optimizers' arguments and no checks."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
State = defaultdict[str, Any]


@dataclass
class Optimizer:
    params: Any
    lr: float | Callable[[int], float] = 1e-3
    _: KW_ONLY
    maximize: bool = False
    clip_norm: float | None = None

    def __post_init__(self) -> None:
        self.step_count = 0
        self.state: defaultdict[Any, State] = defaultdict(lambda: defaultdict(float))  # all starts at zero

    def step(self, grads: Any) -> None:
        params = _by_key(self.params)
        grads = {key: g for key, g in _by_key(grads).items() if g is not None}
        if self.clip_norm is not None:
            norm = sum(float(np.sum(np.square(g, dtype=np.float64))) for g in grads.values()) ** 0.5
            grads = {key: g * min(1.0, self.clip_norm / (norm + 1e-6)) for key, g in grads.items()}
        lr = self.lr(self.step_count) if callable(self.lr) else self.lr
        self.step_count += 1
        for key, g in grads.items():
            self.state[key]["t"] += 1
            self.update(params[key], -g if self.maximize else g, self.state[key], lr)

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
            variance = np.maximum(variance - _average(state, "a", g, self.alpha) ** 2, 0)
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


def _by_key(arrays: Any) -> dict[Any, Any]:
    if isinstance(arrays, dict):
        return arrays
    return dict(enumerate(arrays)) if isinstance(arrays, list | tuple) else {0: arrays}
