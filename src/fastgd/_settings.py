"""Checks on single settings, with errors that name them."""

import math
from typing import Any


def checked_number(
    name: str, value: Any, *, positive: bool = False, below: float = math.inf, at_most: float = math.inf
) -> float:
    """``value`` as a finite float that is at least 0, and within the bounds given."""
    if not hasattr(value, "__float__") or isinstance(value, str) or getattr(value, "ndim", 0) > 0:
        raise TypeError(f"{name} must be a number; got {value!r}")
    number = float(value)
    if not (0 <= number < below and number <= at_most) or (positive and number == 0):
        lower = "above 0" if positive else "at least 0"
        upper = f"below {below}" if below < at_most else f"at most {at_most}" if at_most < below else "finite"
        raise ValueError(f"{name} must be {lower} and {upper}; got {value!r}")
    return number


def checked_flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False; got {value!r}")
    return bool(value)
