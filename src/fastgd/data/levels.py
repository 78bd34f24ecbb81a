"""Levels as plain values, which are equal whatever library, time unit or precision they came in."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from fastgd.data.block import Array

MISSING_NAME = "<missing>"

_PLAIN_TYPES = frozenset({str, bytes, int, float, bool})
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d.*)?")
_DURATION = re.compile(r"(-?\d+) ([a-z]{3,})")  # NumPy cuts the unit short after a long number
_UNITS = frozendict(
    days="D", hours="h", minutes="m", seconds="s", milliseconds="ms", microseconds="us", nanoseconds="ns"
)
_INTERVAL = re.compile(r"([(\[])([^,]+), ([^,]+)([)\]])")


@dataclass(frozen=True, order=True)
class Keyed:
    """A time, a duration or an interval. It is compared by `key` and shown as `text`."""

    kind: str
    key: tuple[Any, ...]
    text: str = field(compare=False)

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__


type Level = str | bytes | int | float | bool | Keyed | None  # None is the level of missing values


def as_levels(values: Array) -> list[Level]:
    if values.dtype.kind in "mM" or (values.dtype.kind == "f" and values.itemsize < 8):
        return list(map(as_level, values))
    levels: list[Any] = values.tolist()
    return levels if _PLAIN_TYPES.issuperset(map(type, levels)) else list(map(as_level, levels))


def as_level(value: Any) -> Level:
    match value:
        case Keyed() | None:
            return value
        case np.datetime64():
            return Keyed("time", (_nanoseconds(value),), str(np.datetime_as_string(value, unit="auto")))
        case np.timedelta64():
            return _duration(_nanoseconds(value))
        case np.float32() | np.float16():  # so that 0.1 is 0.1 in any precision
            return float(value) if value.is_integer() else float(str(value))
        case np.generic():
            return as_level(value.item()) if value.dtype.kind != "f" else float(value)
        case datetime() if value.tzinfo is not None:
            return Keyed("zoned time", _duration_of(value - _EPOCH).key, str(value))
        case date():  # pandas' own kind of datetime holds nanoseconds too
            return as_level(getattr(value, "asm8", None) or np.datetime64(value))
        case timedelta():
            return _duration_of(value)
        case Decimal():
            return int(value) if value == value.to_integral_value() else float(value)
        case _ if type(value).__name__ == "Interval":
            ends = as_level(value.left), as_level(value.right)
            return _interval(ends, value.closed_left, value.closed_right, str(value))
    return value if type(value) in _PLAIN_TYPES else str(value)


def name_of(level: Level) -> str:
    return MISSING_NAME if level is None else str(level)


def kind_of(level: Level) -> str:
    """Levels of different kinds never match, so a column whose kind has changed is a mistake."""
    if isinstance(level, Keyed):
        return level.kind
    return "number" if isinstance(level, int | float) else type(level).__name__


def sort_key(level: Level) -> tuple[Any, ...]:
    return level is None, kind_of(level), level


def other_forms(level: Level) -> Iterator[Level]:
    """What a level may have been before it went through text, as in JSON, or through float32."""
    if isinstance(level, str):
        yield from_text(level)
    elif isinstance(level, float) and not level.is_integer():
        yield (rounded := float(np.float32(level)))
        if rounded == level:
            yield as_level(np.float32(level))


def from_text(text: str) -> Level:
    """The time, duration or interval that the text spells, or else the text itself."""
    with suppress(ValueError):
        level = None
        if _DATE.fullmatch(text):
            moment = datetime.fromisoformat(text)
            level = as_level(moment if moment.tzinfo else np.datetime64(text))
        elif parts := _DURATION.fullmatch(text):
            (unit,) = (unit for name, unit in _UNITS.items() if name.startswith(parts[2]))
            level = _duration(int(parts[1]) * _nanoseconds(np.array(1, f"m8[{unit}]")))
        elif parts := _INTERVAL.fullmatch(text):
            left, right = (
                from_text(end) if _DATE.fullmatch(end) else float(end) for end in parts.group(2, 3)
            )
            level = _interval((left, right), parts[1] == "[", parts[4] == "]", text)
        if isinstance(level, Keyed):
            return Keyed(level.kind, level.key, text)
    return text


def to_state(level: Level) -> Any:
    return [level.kind, list(level.key), level.text] if isinstance(level, Keyed) else level


def from_state(state: Any) -> Level:
    return Keyed(state[0], tuple(state[1]), state[2]) if isinstance(state, list) else state


def _nanoseconds(value: Any) -> int:
    """As a Python integer, since int64 holds the nanoseconds of only three centuries each way."""
    if np.datetime_data(value.dtype)[0] in "YM":
        value = value.astype(f"{value.dtype.kind}8[D]")
    unit, multiple = np.datetime_data(value.dtype)
    tick = np.array(multiple, f"m8[{unit}]").astype("m8[ns]")
    return int(value.astype(np.int64)) * int(tick.astype(np.int64))


def _duration_of(span: timedelta) -> Keyed:
    microseconds = (span.days * 86_400 + span.seconds) * 10**6 + span.microseconds
    return _duration(1000 * microseconds + getattr(span, "nanoseconds", 0))


def _duration(nanoseconds: int) -> Keyed:
    ticks = ((name, _nanoseconds(np.array(1, f"m8[{unit}]"))) for name, unit in _UNITS.items())
    name, tick = next(pair for pair in ticks if nanoseconds % pair[1] == 0)
    return Keyed("duration", (nanoseconds,), f"{nanoseconds // tick} {name}")


def _interval(ends: tuple[Level, Level], closed_left: bool, closed_right: bool, text: str) -> Keyed:
    left, right = (end.key[0] if isinstance(end, Keyed) else end for end in ends)
    return Keyed("interval", (left, right, closed_left, closed_right), text)
