"""The types that parameters and their state may be stored in."""

from typing import Any

import numpy as np
lazy import ml_dtypes

PARAMETER_TYPES = ("float32", "float64", "bfloat16")
STATE_TYPES = ("float32", "bfloat16")


def checked_state_dtype(state_dtype: Any) -> str | None:
    """The name of a user's ``state_dtype``, given as a name or as a type of NumPy's or torch's."""
    if state_dtype is None:
        return None
    name = getattr(state_dtype, "__name__", str(state_dtype)).removeprefix("torch.")
    if name not in STATE_TYPES:
        raise ValueError(f"state_dtype must be None, 'float32' or 'bfloat16'; got {state_dtype!r}")
    return name


def numpy_type(name: str) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def arithmetic_type(param: np.dtype[Any]) -> np.dtype[Any]:
    """What a step computes in, and what the state is kept in by default."""
    return np.dtype(np.float64 if param.itemsize == 8 else np.float32)
