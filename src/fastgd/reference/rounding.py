"""Stochastic rounding to bfloat16, with the random bits that the C core gives a C-contiguous array."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def dither(count: int, shape: tuple[int, ...], rows: Any) -> tuple[Array, Array]:
    """Sixteen random bits for each element of some rows (or `...`) at a step: the parameter's, and the state's."""
    key = count * 0x9E3779B97F4A7C15 % 2**64
    for _ in range(2):
        key = (key ^ key >> 32) * 0xD6E8FEB86659FD93 % 2**64
    if rows is ...:
        x = np.arange(math.prod(shape), dtype=np.uint32)
    else:
        shape, width = (len(rows), *shape[1:]), math.prod(shape[1:])
        x = np.add.outer(rows * width, np.arange(width)).astype(np.uint32)
    x = x * 0x9E3779B9 + (key >> 32)
    x = (x ^ x >> 16) * 0x7FEB352D
    x ^= x >> 16
    return (x >> 16).reshape(shape), (x & 0xFFFF).reshape(shape)


def stored_as(dtype: np.dtype[Any], values: Array, dither: Array | None) -> Array:
    """A bfloat16 is a float32's upper half. The dither carries into it as often as the lower half deserves."""
    if dtype.itemsize > 2:
        return values
    bits = values.astype(np.float32, copy=False).view(np.uint32)
    return np.asarray((bits + dither) >> 16, np.uint16).view(dtype)
