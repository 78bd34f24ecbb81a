"""The user's arrays: their structure, their names in messages, and their layout in memory."""

import weakref
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from .formats import PARAMETER_TYPES, arithmetic_type
from .rows import Entries, Rows, located

Array = NDArray[Any]
Params = Array | Iterable[Array] | Mapping[Any, Array]

CACHE_LINE, PAGE = 64, 4096


class Parameters:
    """One array, a list or a dict of them, checked and put in a fixed order."""

    def __init__(self, params: Params):
        self.container: type
        self.keys: list[Hashable]
        if isinstance(params, np.ndarray):
            self.container, self.keys, self.arrays = np.ndarray, [0], [params]
        elif isinstance(params, Mapping):
            self.container, self.keys, self.arrays = dict, list(params), list(params.values())
        elif isinstance(params, Iterable) and not hasattr(params, "shape"):
            self.container, self.arrays = list, list(params)
            self.keys = list(range(len(self.arrays)))
        else:
            raise TypeError(
                f"params must be a NumPy array, or a list or dict of them; got {_type_name(params)}"
            )
        if not self.arrays:
            raise ValueError("params holds no arrays")
        for index, array in enumerate(self.arrays):
            _check_parameter(self.name(index), array)
        if pair := next(overlapping_pairs(self.arrays), None):
            first, second = map(self.name, pair)
            raise ValueError(f"{first} and {second} share memory, so a step would update it twice")
        # The kernels need elements side by side. Other arrays are stepped through a stand-in.
        self.dense = [
            array if _is_dense(array) else np.empty_like(array, subok=False) for array in self.arrays
        ]
        # NumPy refuses to resize an array that has a weak reference, even with refcheck=False.
        self._pins = [weakref.ref(_owner(array)) for array in self.arrays]

    def name(self, index: int, of: str = "params") -> str:
        return of if self.container is np.ndarray else f"{of}[{self.keys[index]!r}]"

    def structured(self) -> Any:
        """The arrays in the structure that they came in."""
        if self.container is dict:
            return dict(zip(self.keys, self.arrays, strict=True))
        return list(self.arrays) if self.container is list else self.arrays[0]

    def staged(self) -> list[tuple[int, Array, Array]]:
        pairs = enumerate(zip(self.arrays, self.dense, strict=True))
        return [(index, array, dense) for index, (array, dense) in pairs if dense is not array]

    def flatten(self, grads: Any) -> list[Any]:
        """A list or dict of gradients in the order of the arrays."""
        if self.container is list:
            if isinstance(grads, Mapping) or hasattr(grads, "shape") or not isinstance(grads, Iterable):
                raise TypeError(f"grads must be a list, as params is; got {_type_name(grads)}")
            if len(grads := list(grads)) != len(self.keys):
                raise ValueError(f"grads has {len(grads)} entries, but params has {len(self.keys)}")
            return grads
        if type(grads) is not dict and not isinstance(grads, Mapping):
            raise TypeError(f"grads must be a dict, as params is; got {_type_name(grads)}")
        ordered = [grads[key] for key in self.keys if key in grads]
        if len(ordered) < len(self.keys):
            missing = [key for key in self.keys if key not in grads]
            raise ValueError(f"grads lacks the keys {missing}; give None to skip an array")
        if len(grads) > len(self.keys):
            raise ValueError(f"grads has keys that params lacks: {[k for k in grads if k not in self.keys]}")
        return ordered

    def convert(self, index: int, grad: Any) -> Array | Entries:
        """A gradient as the C core takes it: `Rows` located, any other copied in its parameter's order."""
        if isinstance(grad, Rows):
            return self._entries(index, grad)
        name, dense = self.name(index, "grads"), self.dense[index]
        values = _real_numbers(name, grad)
        if values.shape != dense.shape:
            raise ValueError(
                f"{name} has shape {values.shape}, but {self.name(index)} has shape {dense.shape}"
            )
        return _filled(np.empty_like(dense, arithmetic_type(dense.dtype), subok=False), values)

    def _entries(self, index: int, grad: Rows) -> Entries:
        name, dense = self.name(index, "grads"), self.dense[index]
        rows, values = _as_array(f"the index of {name}", grad.index), _real_numbers(name, grad.values)
        if dense.ndim == 0:
            raise ValueError(f"{name} is Rows, but {self.name(index)} is a single number, and has no rows")
        if rows.size and rows.dtype.kind not in "iu":
            raise TypeError(f"the index of {name} must hold integers; got {rows.dtype}")
        if values.shape != (expected := rows.shape + dense.shape[1:]) and (rows.size or values.size):
            raise ValueError(
                f"the values of {name} have shape {values.shape}, but those rows of {self.name(index)} "
                f"have shape {expected}"
            )
        arithmetic = arithmetic_type(dense.dtype)
        is_usable = _is_float_type(values.dtype) and values.itemsize <= arithmetic.itemsize
        if not (is_usable and values.flags.c_contiguous):
            values = _filled(np.empty(values.shape, arithmetic), values)
        return located(name, [rows.ravel()], values, dense.shape, _element_strides(dense))

    def new_state(self, index: int, role: int, value: float, dtype: np.dtype[Any]) -> Array:
        """A state array in its parameter's order, placed to suit the cache.

        It meets cache lines where the parameter does, so one alignment serves both. A large one starts a
        quarter page further on for each role: loads wait for earlier stores at the same offset in a page.
        """
        dense = self.dense[index]
        period = PAGE if dense.size * dtype.itemsize >= 4 * PAGE else CACHE_LINE
        memory = np.zeros(dense.size * dtype.itemsize + period, np.uint8)
        like_parameter = dense.ctypes.data // dense.itemsize * dtype.itemsize
        offset = (like_parameter + (role + 1) * PAGE // 4 - memory.ctypes.data) % period
        strides = [stride * dtype.itemsize for stride in _element_strides(dense)] if dense.size else None
        state: Array = np.ndarray(dense.shape, dtype, memory, offset, strides)
        if value:
            state[...] = value
        return state


def overlapping_pairs(arrays: Sequence[Array]) -> Iterator[tuple[int, int]]:
    """The indices of each two arrays that share an element."""
    reaching: list[tuple[int, int]] = []
    for (start, end), index in sorted((byte_bounds(a), i) for i, a in enumerate(arrays) if a.size):
        reaching = [(other_end, other) for other_end, other in reaching if other_end > start]
        for _, other in reaching:
            if np.shares_memory(arrays[index], arrays[other]):
                yield min(index, other), max(index, other)
        reaching.append((end, index))


def overlaps_itself(array: Array) -> bool:
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < reach:
            return array.size > 0
        reach += stride * (length - 1)
    return False


def _check_parameter(name: str, array: Any) -> None:
    if not isinstance(array, np.ndarray):
        raise TypeError(f"{name} must be a NumPy array, to be updated in place; got {_type_name(array)}")
    if not _is_float_type(array.dtype):
        raise TypeError(f"{name} must be float32, float64 or bfloat16; got {array.dtype}")
    if not array.flags.writeable:
        raise ValueError(f"{name} is read-only, so it cannot be updated in place")
    if overlaps_itself(array):
        raise ValueError(f"{name} has elements that share memory, so a step would update them twice")


def _is_float_type(dtype: np.dtype[Any]) -> bool:
    return dtype.isnative and dtype.type.__name__ in PARAMETER_TYPES


def _as_array(name: str, given: Any) -> Array:
    try:
        return np.asarray(given)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from error


def _real_numbers(name: str, given: Any) -> Array:
    values = _as_array(name, given)
    if values.dtype.kind not in "fiub" and not _is_float_type(values.dtype):
        raise TypeError(f"{name} must hold real numbers; got {_type_name(given)} of dtype {values.dtype}")
    return values


def _filled(array: Array, values: Array) -> Array:
    with np.errstate(all="ignore"):  # what overflows is refused by the step, as any infinity is
        array[...] = values
    return array


def _owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _element_strides(dense: Array) -> list[int]:
    return [stride // dense.itemsize for stride in dense.strides]


def _is_dense(array: Array) -> bool:
    """Whether the elements fill one block of memory upwards from the first, with the axes in any order."""
    start, end = byte_bounds(array)
    return array.flags.aligned and start == array.ctypes.data and end - start == array.nbytes


def _type_name(value: Any) -> str:
    return type(value).__name__
