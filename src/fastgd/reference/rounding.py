"""Stochastic rounding to bfloat16, with the random bits that the C core gives a C-contiguous array."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def dither(seed: int, shape: tuple[int, ...], rows: Any) -> Array:
    """Sixteen random bits for each element of some rows, or of all if `rows` is `...`."""
    key = seed * 0x9E3779B97F4A7C15 % 2**64
    for _ in range(2):
        key = (key ^ key >> 32) * 0xD6E8FEB86659FD93 % 2**64
    slope, offset = (key ^ key >> 32) % 2**32, key >> 32
    if rows is ...:
        places = np.arange(math.prod(shape), dtype=np.uint32)
    else:
        shape, width = (len(rows), *shape[1:]), math.prod(shape[1:])
        places = np.add.outer(rows * width, np.arange(width)).astype(np.uint32)
    return ((places * slope + offset) >> 16).reshape(shape)


def stored_as(dtype: np.dtype[Any], values: Array, dither: Array | None) -> Array:
    """A bfloat16 is a float32's upper half. The larger the lower half, the likelier a carry into it."""
    if dtype.itemsize > 2:
        return values
    assert dither is not None
    bits = values.astype(np.float32, copy=False).view(np.uint32)
    return np.asarray((bits + dither) >> 16, np.uint16).view(dtype)
