"""The update rules by the names that `minimize` and the estimators know them by."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..schedules import LearningRate
from .base import Optimizer
from .classes import SGD, Adagrad, Adam, AdamW, RMSprop
from .parameters import Params
from .rules import Rule

# Each name's class, and the settings in which it differs from that class's defaults.
METHODS: dict[str, tuple[Callable[..., Optimizer], dict[str, Any]]] = {
    "sgd": (SGD, {}),
    "momentum": (SGD, {"momentum": 0.9}),
    "nesterov": (SGD, {"momentum": 0.9, "nesterov": True}),
    "adagrad": (Adagrad, {}),
    "rmsprop": (RMSprop, {}),
    "adam": (Adam, {}),
    "adamw": (AdamW, {}),
}


@dataclass(frozen=True)
class Method:
    """An optimizer class with checked keyword arguments, and the rule that they amount to."""

    optimizer: Callable[..., Optimizer]
    settings: dict[str, Any]
    rule: Rule
    default_lr: float

    def build(
        self, params: Params, lr: LearningRate | None = None, n_threads: int | None = None
    ) -> Optimizer:
        return self.optimizer(
            params, self.default_lr if lr is None else lr, n_threads=n_threads, **self.settings
        )


def resolve_method(name: str, options: Mapping[str, Any] | None = None, *, clipping: bool = False) -> Method:
    """The method called ``name``, with a user's ``options`` for it.

    ``clipping`` admits the option ``clip_norm``, which `Method.build` honours but `Method.rule` lacks.
    """
    if name not in METHODS:
        raise ValueError(f"unknown update rule {name!r}; choose from {', '.join(METHODS)}")
    optimizer, presets = METHODS[name]
    withheld = {"params", "lr", "n_threads", "maximize", "state_dtype"} | (
        set() if clipping else {"clip_norm"}
    )
    arguments = inspect.signature(optimizer).parameters
    known = [argument for argument in arguments if argument not in withheld]
    if unknown := [option for option in options or {} if option not in known]:
        raise ValueError(f"{name} has no option {unknown[0]!r}; its options are {', '.join(known)}")
    settings = {**presets, **(options or {})}
    return Method(optimizer, settings, optimizer(np.empty(0), **settings)._rule, arguments["lr"].default)
