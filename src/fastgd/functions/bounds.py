"""The user's `bounds` as a box."""

from typing import Any

import numpy as np
from scipy.optimize import Bounds

from ..solvers.box import Box
from ..solvers.objective import Vector


def checked_box(bounds: Any, x0: Vector) -> Box | None:
    """Return flat bounds in the type of `x0`, or None if they bound nothing."""
    if bounds is None:
        return None
    sides = (bounds.lb, bounds.ub) if isinstance(bounds, Bounds) else _sides(bounds)
    lower, upper = _flat(sides[0], -np.inf, x0), _flat(sides[1], np.inf, x0)
    if (empty := ~(lower <= upper) | (lower == np.inf) | (upper == -np.inf)).any():
        i = empty.argmax()
        raise ValueError(
            f"the bounds of variable {i} are ({lower[i]}, {upper[i]}), which no number lies between; "
            "give (low, high), with None for no bound"
        )
    if np.isinf(lower).all() and np.isinf(upper).all():
        return None
    return Box(lower, upper) if x0.dtype == np.float64 else _rounded_inwards(lower, upper)


def _rounded_inwards(lower: Vector, upper: Vector) -> Box:
    """Return float32 bounds that allow no step outside the bounds as they were given."""
    with np.errstate(over="ignore"):
        low, high = lower.astype(np.float32), upper.astype(np.float32)
    low = np.where(low < lower, np.nextafter(low, np.inf), low)
    high = np.where(high > upper, np.nextafter(high, -np.inf), high)
    if (empty := low > high).any():
        raise ValueError(
            f"no float32 number lies within the bounds of variable {empty.argmax()}; pass x0 as float64"
        )
    return Box(low, high)


def _sides(bounds: Any) -> tuple[Any, Any]:
    pairs = np.array(list(bounds) if np.iterable(bounds) else bounds, dtype=object)
    if pairs.ndim == 0 or pairs.shape[-1] != 2 or any(map(np.ndim, pairs.flat)):
        raise ValueError("bounds must be a (low, high) pair for each variable, or scipy.optimize.Bounds")
    return pairs[..., 0], pairs[..., 1]


def _flat(side: Any, missing: float, x0: Vector) -> Vector:
    given = np.asarray(side)
    try:
        if given.dtype == object:
            given = np.where(np.equal(given, np.array(None)), missing, given)
        values = given.astype(np.float64)
    except TypeError, ValueError:
        raise TypeError("bounds must be numbers, or None for no bound") from None
    if values.shape == (x0.size,):
        return values
    try:
        return np.full(x0.shape, values.item() if values.size == 1 else values).ravel()
    except ValueError:
        raise ValueError(
            f"there are bounds for {values.size} variables, but x0 has shape {x0.shape}"
        ) from None
