"""The checks that a ``state_dict`` passes before any of it is loaded."""

import contextlib
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .. import schedules
from .parameters import Array, Parameters
from .rules import Rule

FORMAT_VERSION = 2


@contextlib.contextmanager
def refusing_damage() -> Iterator[None]:
    """Turns whatever reading a damaged checkpoint raises into one kind of error."""
    try:
        yield
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot load this state_dict: {cause}. The optimizer is unchanged.") from error


def in_current_format(stored: Mapping[str, Any], optimizer: str) -> Mapping[str, Any]:
    if not isinstance(stored, Mapping):
        raise TypeError(f"it is a {type(stored).__name__}, not a dict")
    if (version := stored["format_version"]) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"it has format version {version!r}, and this fastgd reads up to {FORMAT_VERSION}")
    if stored["optimizer"] != optimizer:
        raise ValueError(f"it was saved by {stored['optimizer']}, not {optimizer}")
    if version == 1:  # whose state always had its parameter's type
        return {**stored, "format_version": 2, "settings": {**stored["settings"], "state_dtype": None}}
    return stored


def check_same_state(stored: Rule, own: Rule) -> None:
    if stored.state_names != own.state_names:
        raise ValueError(
            f"its settings keep the state {list(stored.initial_state)}, but this optimizer's keep "
            f"{list(own.initial_state)}; make the optimizer with the settings that were saved"
        )


def checked_lr(stored: Any, own: schedules.LearningRate) -> schedules.LearningRate:
    if stored is not None:
        return schedules.from_plain(stored)
    if not callable(own):
        raise ValueError("its lr was a function, which is not stored; give this optimizer that lr first")
    return own


def checked_count(name: str, value: Any) -> int:
    if not 0 <= (count := operator.index(value)) < 2**62:
        raise ValueError(f"{name} is {count}")
    return count


def checked_entries(
    stored: Mapping[str, Any],
    parameters: Parameters,
    rule: Rule,
    own: list[dict[str, Array]],
    state_dtype: str | None,
) -> tuple[list[int], list[dict[str, Array]]]:
    """The step count and the state arrays for each parameter, matched by key. They must be like its `own`."""
    if not len(stored["keys"]) == len(stored["state"]) == len(parameters.keys):
        raise ValueError(f"it holds {len(stored['state'])} arrays, but params has {len(parameters.keys)}")
    entries = dict(zip(stored["keys"], stored["state"], strict=True))
    counts, states = [], []
    for index, (key, param) in enumerate(zip(parameters.keys, parameters.arrays, strict=True)):
        entry, owner = entries[key], parameters.name(index)
        if tuple(entry["shape"]) != param.shape:
            raise ValueError(f"it is for shape {entry['shape']}, but {owner} has shape {param.shape}")
        counts.append(checked_count(f"the step of {owner}", entry["step"]))
        states.append({name: np.asarray(entry[name]) for name in rule.initial_state})
        for name, array in states[-1].items():
            if array.dtype.name != (dtype := own[index][name].dtype).name:
                raise ValueError(
                    f"{name} is {array.dtype}, but this optimizer keeps {dtype} for {owner}; make it with "
                    f"state_dtype={state_dtype!r}, and parameters of the type that was saved"
                )
            check_state_array(rule, name, array, owner, param.shape)
    return counts, states


def check_state_array(rule: Rule, name: str, array: Array, owner: str, shape: tuple[int, ...]) -> None:
    """Refuses what no run could have left, and would put NaN into the parameters."""
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but {owner} has shape {shape}")
    with np.errstate(invalid="ignore"):  # bfloat16 warns of a NaN
        lowest, highest = array.min(initial=0), array.max(initial=0)
    holds_squares = name in (rule.state_names[1], "max_exp_avg_sq")
    may_overflow = rule.kind == "adagrad"  # a sum that only grows, and harmlessly stops its element
    if not np.isfinite(lowest) or not (np.isfinite(highest) or may_overflow):
        raise ValueError(f"{name} of {owner} has NaN or infinite entries")
    if holds_squares and lowest < 0:
        raise ValueError(f"{name} of {owner} has negative entries")
