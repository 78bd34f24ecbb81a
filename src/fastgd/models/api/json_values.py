"""The values of a stored model as strict JSON, and back.

What JSON lacks is an object with one key that starts with "$". Reading makes only the types listed here.
"""

import inspect
import math
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Any

import numpy as np
lazy from sklearn import model_selection

from fastgd import schedules

_NUMBERS = frozenset(np.dtype(code).name for code in "?bBhHiIqQefd")


def encode(value: Any) -> Any:
    """Raises a TypeError for what cannot be stored as data, such as a function."""
    match value:
        case np.generic():
            return encode(value.item())
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else {"$float": str(value)}
        case list():
            return [item if type(item) is str else encode(item) for item in value]
        case np.ndarray():
            return {"$array": _encode_array(value)}
        case Mapping() if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: encode(item) for key, item in value.items()}
        case Mapping():
            return {"$dict": [[encode(key), encode(item)] for key, item in value.items()]}
        case bytes():
            return {"$bytes": value.hex()}
        case date():
            return {"$datetime" if isinstance(value, datetime) else "$date": value.isoformat()}
        case Sequence() | set():
            return {"$tuple": list(map(encode, value))}
        case schedules.Schedule() if plain := schedules.to_plain(value):
            return {"$schedule": plain}
        case _ if type(value).__module__.partition(".")[0] == "pandas" and value.ndim == 1:
            return encode(value.to_dict() if hasattr(value, "to_dict") else value.tolist())
        case _ if hasattr(value, "split") and _splitter(type(value).__name__) is type(value):
            known = vars(value) | getattr(value, "cvargs", {})
            names = inspect.signature(type(value)).parameters
            return {"$splitter": [type(value).__name__, {name: encode(known[name]) for name in names}]}
    raise TypeError(type(value).__name__)


def decode(fields: dict[str, Any]) -> Any:
    """The `object_hook` of `json.loads`."""
    if len(fields) != 1 or not (tag := next(iter(fields))).startswith("$"):
        return fields
    content = fields[tag]
    match tag:
        case "$float":
            return float(content)
        case "$array":
            return _decode_array(**content)
        case "$dict":
            return dict(content)
        case "$bytes":
            return bytes.fromhex(content)
        case "$date" | "$datetime":
            return (date if tag == "$date" else datetime).fromisoformat(content)
        case "$tuple":
            return tuple(content)
        case "$schedule":
            return schedules.from_plain(content)
        case "$splitter" if kind := _splitter(content[0]):
            return kind(**content[1])
    raise ValueError(f"{tag} is no known kind of value")


def _encode_array(array: Any) -> dict[str, Any]:
    is_numbers = array.dtype.name in _NUMBERS
    if not is_numbers and array.dtype.kind not in "UO":
        raise TypeError(f"array of {array.dtype}")
    values = array.ravel().tolist()
    return {
        "dtype": array.dtype.name if is_numbers or array.dtype == object else "str",
        "shape": list(array.shape),
        "values": values if is_numbers and np.isfinite(array).all() else encode(values),
    }


def _decode_array(dtype: str, shape: list[int], values: list[Any]) -> Any:
    if dtype == "object":
        return np.fromiter(values, object, len(values)).reshape(shape)
    if dtype not in _NUMBERS and dtype != "str":
        raise ValueError(f"{dtype!r} is no known type of array")
    return np.array(values, dtype).reshape(shape)


def _splitter(name: str) -> type | None:
    """One of scikit-learn's splitters, whose constructors only keep their settings."""
    kind = vars(model_selection).get(name)
    return kind if isinstance(kind, type) and hasattr(kind, "get_n_splits") else None
