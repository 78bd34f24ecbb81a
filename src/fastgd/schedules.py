"""Learning rates that change with the step count t, which is 0 for the first step.

Any function of t serves as an ``lr``. Those made here also take an integer array of counts, pickle, and
are stored in an optimizer's ``state_dict``.

>>> schedule = warmup(cosine(0.1, steps=90), steps=10)
>>> [round(schedule(t), 3) for t in (0, 9, 55, 100)]
[0.01, 0.1, 0.05, 0.0]
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from ._settings import checked_number

__all__ = ["Schedule", "cosine", "exponential", "inverse_time", "linear", "rates", "warmup"]

LearningRate = float | Callable[[int], float]


class Schedule:
    """A formula for the rate, with the function and arguments that made it."""

    def __init__(self, maker: Callable[..., Schedule], formula: Callable[[Any], Any], **arguments: Any):
        self._maker, self._formula, self._arguments = maker, formula, arguments

    @overload
    def __call__(self, t: int) -> float: ...
    @overload
    def __call__(self, t: NDArray[np.integer]) -> NDArray[np.float64]: ...
    def __call__(self, t: Any) -> Any:
        return self._formula(t)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._maker, tuple(self._arguments.values())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash(self.__reduce__())

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._arguments.items())
        return f"{self._maker.__name__}({arguments})"


def inverse_time(lr: float, decay: float = 1.0) -> Schedule:
    """``lr / (1 + decay * t)``: Robbins-Monro rates, whose sum diverges while their squares' does not."""
    lr, decay = checked_number("lr", lr), checked_number("decay", decay)
    return Schedule(inverse_time, lambda t: lr / (1 + decay * t), lr=lr, decay=decay)


def exponential(lr: float, gamma: float) -> Schedule:
    """``lr * gamma ** t``."""
    lr, gamma = checked_number("lr", lr), checked_number("gamma", gamma, positive=True, at_most=1)
    return Schedule(exponential, lambda t: lr * gamma**t, lr=lr, gamma=gamma)


def linear(lr: float, steps: float, end: float = 0.0) -> Schedule:
    """A straight line from ``lr`` at t = 0 to ``end`` at t = ``steps``, and ``end`` from then on."""
    lr, steps, end = checked_number("lr", lr), _checked_steps(steps), checked_number("end", end)

    def formula(t: Any) -> Any:
        return end + (lr - end) * (1 - _capped(t, steps) / steps)

    return Schedule(linear, formula, lr=lr, steps=steps, end=end)


def cosine(lr: float, steps: float, end: float = 0.0) -> Schedule:
    """``end + (lr - end) * (1 + cos(π t / steps)) / 2`` up to t = ``steps``, and ``end`` from then on."""
    lr, steps, end = checked_number("lr", lr), _checked_steps(steps), checked_number("end", end)

    def formula(t: Any) -> Any:
        cos = np.cos if isinstance(t, np.ndarray) else math.cos
        return end + (lr - end) * (1 + cos(math.pi * _capped(t, steps) / steps)) / 2

    return Schedule(cosine, formula, lr=lr, steps=steps, end=end)


def warmup(lr: LearningRate, steps: int) -> Schedule:
    """``steps`` steps that rise evenly to the first rate of ``lr``, a number or a schedule.

    The rate is ``lr(0) * (t + 1) / steps`` while t < ``steps``, and ``lr(t - steps)`` afterwards.
    """
    lr = lr if callable(lr) else checked_number("lr", lr)
    if _checked_steps(steps) % 1:
        raise ValueError(f"steps must be a whole number; got {steps!r}")
    steps = int(steps)

    def formula(t: Any) -> Any:
        since = t - _capped(t, steps)
        full = rates(lr, since) if isinstance(t, np.ndarray) else lr(since) if callable(lr) else lr
        return full * (_capped(t + 1, steps) / steps)

    return Schedule(warmup, formula, lr=lr, steps=steps)


def rates(lr: LearningRate, counts: NDArray[np.integer]) -> NDArray[np.float64]:
    """The checked rate at each step count, from a number, a schedule or any function of one count."""
    if isinstance(lr, Schedule):
        return lr(counts)
    if not callable(lr):
        return np.full(counts.shape, checked_number("lr", lr))
    values = [checked_number(f"the schedule's lr at step {t}", lr(t)) for t in counts.ravel().tolist()]
    return np.reshape(values, counts.shape)


def to_plain(lr: LearningRate) -> float | dict[str, Any] | None:
    """``lr`` as plain data for a checkpoint, or None if it involves a function of the user's own."""
    if not isinstance(lr, Schedule):
        return None if callable(lr) else lr
    start = to_plain(lr._arguments["lr"])
    return None if start is None else {"schedule": lr._maker.__name__, **lr._arguments, "lr": start}


def from_plain(stored: Any) -> LearningRate:
    """The inverse of `to_plain`."""
    if not isinstance(stored, Mapping):
        return checked_number("lr", stored)
    makers: dict[str, Callable[..., Schedule]] = {
        maker.__name__: maker for maker in (inverse_time, exponential, linear, cosine, warmup)
    }
    arguments = {**stored, "lr": from_plain(stored["lr"])}
    return makers[arguments.pop("schedule")](**arguments)


def _checked_steps(steps: float) -> float:
    return checked_number("steps", steps, positive=True)


def _capped(t: Any, cap: float) -> Any:
    """NumPy's functions would take longer on one count than a small step does."""
    return np.minimum(t, cap) if isinstance(t, np.ndarray) else min(t, cap)
