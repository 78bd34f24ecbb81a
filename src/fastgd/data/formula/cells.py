"""The levels of a formula's factors, and the combinations of them that have a coefficient."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from fastgd._native._fastgd import recode
from fastgd.data import levels as level_values
from fastgd.data.block import Array, Place
from fastgd.data.factors import Factor
from fastgd.data.groups import cross
from fastgd.data.levels import Level, as_levels, kind_of, name_of, other_forms, sort_key
from fastgd.data.schema import UNSEEN
from fastgd.data.vectors import refuse_not_finite

NOT_PENALISED = (
    "Drop or recode those rows. Only a factor that is penalised (alpha > 0), and not absorbed, lets an "
    "unseen level contribute zero."
)


@dataclass(frozen=True, eq=False)
class Levels:
    """One factor's, in order. Numbers are held as such, so that a million of them need no Python objects."""

    values: Array

    @classmethod
    def of(cls, factor: Factor, order: Sequence[Any] | None = None, keep_declared: bool = False) -> Levels:
        """Those that occur: in the `order` given, in that of a categorical type, or sorted."""
        if order is not None:
            return cls(_plain(np.array(list(order), dtype=object)))
        values = _plain(factor.values if keep_declared and factor.declared else factor.values[factor.present])
        if values.dtype != object:
            return cls(values if factor.declared else np.sort(values))
        levels = list(dict.fromkeys(values.tolist()))
        if not factor.declared:
            levels.sort(key=None if set(map(type, levels)) == {str} else sort_key)
        return cls(np.fromiter(levels, object, len(levels)))

    def __len__(self) -> int:
        return len(self.values)

    def find(self, values: Array) -> Array:
        """The index of each value, or UNSEEN."""
        values = _plain(values)
        if values.dtype == self.values.dtype and np.array_equal(values, self.values):
            return np.arange(len(values))
        if values.dtype == object or self.values.dtype == object:
            levels = values.tolist()
            found = np.fromiter(map(self._index.get, levels, repeat(UNSEEN)), np.intp, len(levels))
        else:
            order, ascending = self._sorted
            by_size = np.argsort(values)  # since a search for sorted values stays in cache
            found = np.empty(len(values), np.intp)
            found[by_size] = order.take(np.searchsorted(ascending, values[by_size]), mode="clip")
            found[self.values[found] != values] = UNSEEN
        if values.dtype.kind != "i":
            for at in np.flatnonzero(found == UNSEEN).tolist():
                forms = other_forms(values.item(at))
                found[at] = next((self._index[form] for form in forms if form in self._index), UNSEEN)
        return found

    def with_those_of(self, factor: Factor) -> Levels:
        """Further levels go last. None are added if one is of another type, which encoding will report."""
        present = factor.values[factor.present]
        if not len(unseen := present[self.find(present) == UNSEEN]):
            return self
        new = list(dict.fromkeys(_plain(unseen).tolist()))
        if not all(map(self.could_have, {kind_of(level): level for level in new}.values())):
            return self
        return Levels(_plain(np.fromiter([*self.values.tolist(), *sorted(new, key=sort_key)], object)))

    def could_have(self, level: Level) -> bool:
        return level is None or kind_of(level) in set(map(kind_of, self.values.tolist()))

    @cached_property
    def _index(self) -> dict[Level, int]:
        return dict(zip(self.values.tolist(), range(len(self)), strict=True))

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        order = np.argsort(self.values, kind="stable")
        return order, self.values[order]

    def to_state(self) -> list[Any]:
        levels = self.values.tolist()
        return list(map(level_values.to_state, levels)) if self.values.dtype == object else levels

    @classmethod
    def from_state(cls, state: list[Any]) -> Levels:
        return cls(_plain(np.fromiter(map(level_values.from_state, state), object, len(state))))

    def __reduce__(self) -> tuple[Any, ...]:
        return Levels, (self.values,)


def _plain(values: Array) -> Array:
    """As int64 if all are whole numbers, as float64 if they are other numbers, and otherwise as levels."""
    if values.dtype.kind == "i" or (values.dtype.kind == "u" and values.max(initial=0) < 2**63):
        return values.astype(np.int64, copy=False)
    if values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and (values == np.rint(values)).all():
        return values.astype(np.int64)
    levels = as_levels(values)
    types = set(map(type, levels))
    if types == {int} and all(abs(level) < 2**63 for level in levels):  # type: ignore[arg-type]
        return np.array(levels, np.int64)
    if float in types and types <= {int, float}:
        numbers = np.array(levels, np.float64)
        return (
            _plain(numbers) if all(map(float.is_integer, numbers)) and abs(numbers).max() < 2**53 else numbers
        )
    return np.fromiter(levels, object, len(levels))


@dataclass(frozen=True, eq=False)
class Cells:
    """Combinations of the levels of some factors. The first factor's vary fastest.

    Attributes:
        names: The factors'.
        keys: Each combination's position among all that are possible, in rising order.
    """

    names: tuple[str, ...]
    levels: tuple[Levels, ...]
    keys: Array

    @classmethod
    def of(cls, names: Sequence[str], levels: Sequence[Levels], seen: Sequence[Factor]) -> Cells:
        """The combinations in the rows of `seen`; of a single factor, all its levels."""
        cells = cls(tuple(names), tuple(levels), np.arange(len(levels[0])))
        if len(levels) == 1:
            return cells
        if np.prod([float(len(each)) for each in levels]) >= 2**63:
            raise ValueError(f"The factors of {':'.join(names)} have too many levels to be crossed.")
        keys = cells._keys_of(seen)
        return cls(cells.names, cells.levels, np.unique(keys[keys >= 0]))

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def indices(self) -> tuple[Array, ...]:
        """For each factor, its level in each combination."""
        return np.unravel_index(self.keys, [len(each) for each in self.levels], order="F")

    def labels(self) -> list[list[Level]]:
        return [each.values[at].tolist() for each, at in zip(self.levels, self.indices, strict=True)]

    def encode(
        self,
        factors: Sequence[Factor],
        table: Array,
        unseen: int | str,
        place: Place,
        out: Array,
        column: int,
    ) -> None:
        """Fill a column with `table`'s entry for each row's cell. Others get `unseen`, or its refusal."""
        for name, factor in zip(self.names, factors, strict=True):
            refuse_not_finite(factor, name, place)
        codes, combinations = cross(factors)
        keys = self._keys_of(combinations)
        at = keys if len(factors) == 1 else np.searchsorted(self.keys, keys).clip(max=len(self) - 1)
        at = np.maximum(at, 0)
        entries, is_new = table.astype(np.int32)[at], self.keys[at] != keys
        if len(factors) == 1 and is_new.any():  # most such values are unused, and `present` may be known
            is_new[np.isin(np.arange(len(keys)), factors[0].present, invert=True)] = False
        if is_new.any() and (rows := np.flatnonzero(is_new[codes])).size:
            self._check_new(
                [as_levels(each.values[each.codes[rows[:1]]])[0] for each in factors],
                unseen,
                place,
                int(rows[0]),
            )
            entries[is_new] = unseen
        recode(np.require(codes, codes.dtype.newbyteorder("="), ["C", "A"]), entries, out, column)

    def _keys_of(self, factors: Sequence[Factor]) -> Array:
        """Negative where a level is unknown."""
        keys, is_known = np.zeros(len(factors[0]), np.int64), np.ones(len(factors[0]), bool)
        for levels, factor in reversed(list(zip(self.levels, factors, strict=True))):
            indices = levels.find(factor.values)[factor.codes]
            keys, is_known = keys * len(levels) + indices, is_known & (indices >= 0)
        return np.where(is_known, keys, -1)

    def _check_new(self, cell: list[Level], unseen: int | str, place: Place, row: int) -> None:
        shown = ", ".join(name_of(level) if level is None else repr(level) for level in cell)
        what = "level" if len(cell) == 1 else "combination"
        found = f"{':'.join(self.names)} has the {what} {shown} at {place.row(row)}"
        for levels, level in zip(self.levels, cell, strict=True):
            if not levels.could_have(level):
                like = levels.values.item(0)
                raise ValueError(f"{found}, but its levels in training were of another type, like {like!r}.")
        if isinstance(unseen, str):
            raise ValueError(f"{found}, which was not seen in training. {unseen}")
