from typing import Any

from numpy.typing import NDArray

type _Array = NDArray[Any]  # contiguous

def peel(codes: _Array, n_levels: int, kinds: _Array) -> tuple[_Array, _Array]:
    """Leave out, until none is left, the rows of each level that can fit them perfectly.

    Returns pairs of a row and that level, in order, and how many rows each level keeps. Updates `kinds`.
    """

def unpeel(codes: _Array, causes: _Array, kinds: _Array, targets: _Array, effects: _Array) -> None:
    """Move the effects of the `causes`, so that each peeled row's sum reaches its target or passes an end."""

def sort_by_factor(
    codes: _Array, factor: int, numbers: _Array, starts: _Array, kinds: _Array, n_threads: int
) -> tuple[_Array | None, _Array, _Array]:
    """The kept rows sorted by one factor, or None for all as they are; their codes; and the other factors'.

    `numbers` recodes the levels for the last, and keeps the order of that factor's.
    """

def connected_levels(codes: _Array, n_levels: int, factor: int) -> _Array:
    """For each level, the lowest that rows connect it to through the first factor and this one."""

def sum_effects(codes: _Array, effects: _Array) -> _Array: ...
def number_keys(keys: _Array) -> tuple[_Array, _Array]:
    """Int32 codes for 64-bit keys, and the distinct keys in order of appearance."""

def recode(codes: _Array, table: _Array, out: _Array, column: int) -> None:
    """out[:, column] = table[codes], for codes of any integer type that are not negative."""
