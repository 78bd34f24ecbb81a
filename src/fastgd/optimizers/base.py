"""What the optimizers share: binding, the learning rate, and the way in and out of checkpoints."""

import copyreg
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from .. import schedules
from .._native._fastgd import Stepper
from .._native.runtime import native_threads
from .._settings import checked_number
from ..schedules import LearningRate
from . import checkpoints
from .formats import arithmetic_type, checked_state_dtype, numpy_type
from .parameters import Array, Parameters, Params
from .rows import Entries
from .rules import Rule


class Optimizer(Stepper):
    """An update rule bound to the user's arrays, which `step` changes in place."""

    # With slots, setting something that a step would not read, like `opt.betas`, is an error.
    __slots__ = ("__weakref__", "_parameters", "_rule", "_settings", "_state", "_state_dtype")

    _name: ClassVar[str]
    _make_rule: ClassVar[Callable[..., Rule]]

    def __init__(
        self,
        params: Params,
        lr: LearningRate,
        clip_norm: float | None,
        n_threads: int | None,
        state_dtype: Any = None,
        **settings: Any,
    ):
        rule = type(self)._make_rule(**settings)
        parameters, state_dtype = Parameters(params), checked_state_dtype(state_dtype)
        self.lr, self.clip_norm, self._n_threads = lr, clip_norm, native_threads(n_threads)
        dtypes = [
            numpy_type(state_dtype) if state_dtype else arithmetic_type(a.dtype) for a in parameters.arrays
        ]
        by_role = [
            [
                parameters.new_state(index, role, rule.initial_state[name], dtype) if name else None
                for role, name in enumerate(rule.state_names)
            ]
            for index, dtype in enumerate(dtypes)
        ]
        with self._lock:
            self._bind(parameters.container, parameters.dense, by_role, parameters.staged())
            self._parameters, self._state_dtype = parameters, state_dtype
            self._state = [
                {name: a for name, a in zip(rule.state_names, arrays, strict=True) if name and a is not None}
                for arrays in by_role
            ]
            self._adopt(rule, settings)

    @property
    def params(self) -> Any:
        """The arrays that are updated, in the structure that they came in."""
        return self._parameters.structured()

    @property
    def lr(self) -> LearningRate:
        """A number, or a function of `step_count`. It may be set between steps."""
        return self._rate if self._schedule is None else self._schedule

    @lr.setter
    def lr(self, lr: LearningRate) -> None:
        with self._lock:
            self._rate, self._schedule = (0.0, lr) if callable(lr) else (checked_number("lr", lr), None)

    @property
    def clip_norm(self) -> float | None:
        """The length to which longer gradients are scaled, all arrays counting as one vector; or None."""
        return self._clip_norm or None

    @clip_norm.setter
    def clip_norm(self, clip_norm: float | None) -> None:
        self._clip_norm = native_clip_norm(clip_norm)

    @property
    def step_count(self) -> int:
        """The number of steps so far, which is what a schedule is given."""
        return self._step_count

    def state_dict(self) -> dict[str, Any]:
        """A copy, as plain data and arrays, of what a run needs to resume, apart from the parameters."""
        with self._lock:
            entries = zip(self._parameters.arrays, self._counts, self._state, strict=True)
            return {
                "format_version": checkpoints.FORMAT_VERSION,
                "optimizer": self._name,
                "settings": {**self._settings, "state_dtype": self._state_dtype},
                "lr": schedules.to_plain(self.lr),
                "clip_norm": self.clip_norm,
                "step_count": self._step_count,
                "keys": list(self._parameters.keys),
                "state": [
                    {"step": count, "shape": param.shape, **{name: a.copy() for name, a in state.items()}}
                    for param, count, state in entries
                ],
            }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copies in a `state_dict`, with its settings and learning rate.

        One that is damaged, or is for another rule or other arrays, raises ValueError and changes nothing.
        """
        with self._lock:
            with checkpoints.refusing_damage():
                state_dict = checkpoints.in_current_format(state_dict, self._name)
                settings = dict(state_dict["settings"])
                state_dtype = checked_state_dtype(settings.pop("state_dtype"))
                rule = type(self)._make_rule(**settings)
                checkpoints.check_same_state(rule, self._rule)
                lr = checkpoints.checked_lr(state_dict["lr"], self.lr)
                clip_norm = native_clip_norm(state_dict["clip_norm"])
                step_count = checkpoints.checked_count("step_count", state_dict["step_count"])
                counts, states = checkpoints.checked_entries(
                    state_dict, self._parameters, rule, self._state, state_dtype
                )
            for own, stored in zip(self._state, states, strict=True):
                for name, array in own.items():
                    array[...] = stored[name]
            self.lr, self._clip_norm, self._step_count, self._counts = lr, clip_norm, step_count, counts
            self._adopt(rule, settings)

    def __reduce__(self) -> tuple[Any, ...]:
        stored = self.state_dict()
        extras = {
            "params": self.params,
            "own_schedule": self.lr if stored["lr"] is None else None,
            "n_threads": self._n_threads or None,
            "attributes": getattr(self, "__dict__", {}),  # of a user's subclass
        }
        return copyreg.__newobj__, (type(self),), stored | extras  # type: ignore[attr-defined]

    def __setstate__(self, stored: Mapping[str, Any]) -> None:
        stored = checkpoints.in_current_format(stored, self._name)
        lr = 0.0 if stored["own_schedule"] is None else stored["own_schedule"]
        Optimizer.__init__(self, stored["params"], lr, None, stored["n_threads"], **stored["settings"])
        Optimizer.load_state_dict(self, stored)
        for name, value in stored["attributes"].items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        shown = {"lr": self.lr, **self._settings, "clip_norm": self.clip_norm}
        if self._state_dtype:
            shown["state_dtype"] = self._state_dtype
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def _adopt(self, rule: Rule, settings: dict[str, Any]) -> None:
        self._set_rule(rule)
        self._rule, self._settings = rule, {name: _plain(value) for name, value in settings.items()}

    # The unusual paths of the native step.

    def _flatten(self, grads: Any) -> list[Any]:
        return self._parameters.flatten(grads)

    def _convert(self, index: int, grad: Any) -> Array | Entries:
        return self._parameters.convert(index, grad)

    def _changed_error(self, index: int) -> ValueError:
        return ValueError(
            f"the size, shape or type of {self._parameters.name(index)} was changed in place; "
            "make a new optimizer for it"
        )

    def _non_finite_error(self, refused: dict[int, int], partly_applied: bool) -> FloatingPointError:
        return non_finite_error({self._parameters.name(i): n for i, n in refused.items()}, partly_applied)


def native_clip_norm(clip_norm: float | None) -> float:
    """A user's ``clip_norm`` as the C core takes it, where 0 stands for no clipping."""
    return 0.0 if clip_norm is None else checked_number("clip_norm", clip_norm, positive=True)


def non_finite_error(refused: Mapping[str, int], partly_applied: bool) -> FloatingPointError:
    """The error for a step that refused this many elements of each named array."""
    names = ", ".join(list(refused)[:5]) + (f" and {len(refused) - 5} more" if len(refused) > 5 else "")
    applied = "Nothing was applied: all parameters and their state are unchanged."
    if partly_applied:
        applied = (
            f"Those elements ({sum(refused.values())} in all) and their state are unchanged; "
            "the step was applied to all the others."
        )
    return FloatingPointError(f"the gradient of {names} has NaN, infinite or overflowing entries. {applied}")


def _plain(setting: Any) -> Any:
    """A checked setting as Python's own flag, float or pair, whatever kind of number it came as."""
    if isinstance(setting, bool | np.bool_):
        return bool(setting)
    return tuple(map(float, setting)) if np.ndim(setting) else float(setting)
