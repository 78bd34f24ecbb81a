"""Row-sparse gradients, and their form for the C core."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, slots=True, eq=False)
class Rows:
    """The gradient of some rows of a parameter: ``values`` is the gradient of ``param[index]``.

    A step changes those rows and their state, and no others. A row named twice gets the sum of its values.

    >>> from fastgd import SGD
    >>> table = np.zeros((4, 2))
    >>> SGD(table, lr=1).step(Rows([3, 0, 3], [[1, 1], [5, 6], [2, 2]]))
    >>> table.tolist()
    [[-5.0, -6.0], [0.0, 0.0], [0.0, 0.0], [-3.0, -3.0]]
    """

    index: ArrayLike
    values: ArrayLike


class Entries(NamedTuple):
    """A checked sparse gradient. See ``fg_rows`` in csrc/rules/rows.h.

    Attributes:
        values: A C-contiguous array or tensor, with ``width`` numbers for each start.
        selection: What selects the same elements from the parameter.
    """

    starts: NDArray[np.int64]
    width: int
    values: Any
    selection: tuple[NDArray[np.int64], ...]


def located(
    name: str, index: Sequence[NDArray[Any]], values: Any, shape: Sequence[int], strides: Sequence[int]
) -> Entries:
    """Finds a gradient's rows in the memory of a dense parameter, whose ``strides`` count elements.

    ``index`` has a vector of integers for each of the parameter's leading axes.
    """
    own = tuple(along.astype(np.int64) for along in index)  # copies, so that what is checked is what is used
    for along, given, length in zip(own, index, shape, strict=False):
        if len(along) and along.view(np.uint64).max() >= length:  # negative ones are huge here
            outside = given[along.view(np.uint64) >= length][0]
            raise ValueError(f"{name} has the index {outside}, which is out of range for {length} rows")
    starts = own[0] * strides[0]
    for axis in range(1, len(own)):
        starts += own[axis] * strides[axis]

    row_shape, row_strides = shape[len(own) :], strides[len(own) :]
    if _is_c_contiguous(row_shape, row_strides):
        return Entries(starts, math.prod(row_shape), values, own)
    for length, stride in zip(row_shape, row_strides, strict=True):  # each element is then a row of its own
        starts = np.add.outer(starts, np.arange(length) * stride)
    return Entries(starts.ravel(), 1, values, own)


def _is_c_contiguous(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return all(
        shape[axis] == 1 or strides[axis] == math.prod(shape[axis + 1 :]) for axis in range(len(shape))
    )
