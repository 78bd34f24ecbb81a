"""A fitted formula as plain data: lists, dicts with text keys, numbers, text and numeric arrays.

The names of the dataclasses' fields are the stored format. Reading it runs none of the formula's code.
"""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from fastgd.data.formula.cells import Cells, Levels
from fastgd.data.formula.expressions import Expression
from fastgd.data.formula.parsing import Parts
from fastgd.data.formula.reading import Reader
from fastgd.data.formula.terms import Coding, Term

_RECORDS = frozendict({kind.__name__: kind for kind in (Cells, Coding, Expression, Parts, Reader, Term)})


def to_plain(value: Any) -> Any:
    match value:
        case Levels():
            return {"kind": "levels", "items": value.to_state()}
        case np.ndarray() | np.generic() if value.dtype.kind not in "biuf":
            return {"kind": "array", "items": value.astype(str).tolist(), "dtype": value.dtype.str}
        case np.generic():
            return value.item()
        case dict():
            return {"kind": "dict", "items": [[to_plain(key), to_plain(item)] for key, item in value.items()]}
        case frozenset():
            return {"kind": "set", "items": sorted(map(to_plain, value), key=repr)}
        case tuple():
            return {"kind": "tuple", "items": list(map(to_plain, value))}
        case list():
            return list(map(to_plain, value))
        case _ if is_dataclass(value):
            items = {part.name: to_plain(getattr(value, part.name)) for part in fields(value)}
            return {"kind": type(value).__name__, "items": items}
    return value


def from_plain(state: Any, record: type | None = None) -> Any:
    """`record` is the dataclass to make, if it is not one of the formula's parts."""
    if isinstance(state, list):
        return list(map(from_plain, state))
    if not isinstance(state, dict):
        return state
    items = state["items"]
    match state["kind"]:
        case "levels":
            return Levels.from_state(items)
        case "array":
            return np.array(items, state["dtype"])[()]
        case "dict":
            return dict(from_plain(items))
        case "set":
            return frozenset(from_plain(items))
        case "tuple":
            return tuple(from_plain(items))
    return (record or _RECORDS[state["kind"]])(**{name: from_plain(item) for name, item in items.items()})
