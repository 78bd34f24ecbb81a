"""What a model remembers of its input: columns, levels and classes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fastgd.data.block import Array

type Level = str | bytes | int | float | bool
type Reference = Literal["none", "all", "all_but_first"]

STATE_VERSION = 1


@dataclass(frozen=True, eq=False)
class Schema:
    """The input columns of a model, and the design columns that they become.

    Attributes:
        n_features_in: The number of input columns.
        feature_names: Their names, or None where they are matched by position.
        levels: For the position of each categorical column, in rising order, all its levels.
        reference: Which categorical columns have no design column for their first level.
        classes: The sorted labels of a classifier.
    """

    n_features_in: int
    feature_names: tuple[str, ...] | None = None
    levels: dict[int, tuple[Level, ...]] = field(default_factory=dict)
    reference: Reference = "none"
    classes: Array | None = None

    @property
    def n_dense(self) -> int:
        """The number of design columns that are not levels."""
        return self.n_features_in - len(self.levels)

    @cached_property
    def n_columns(self) -> int:
        """The width of the design."""
        return self.n_dense + sum(map(len, self._kept_levels.values()))

    @cached_property
    def order(self) -> Array | None:
        """Indices that put storage order into the table's, with levels in place; None if the two agree."""
        if not self.levels:
            return None
        widths = [len(kept) for kept in self._kept_levels.values()]
        positions = np.concatenate([self._dense_positions, np.repeat(list(self.levels), widths)])
        order = np.argsort(positions, kind="stable")
        return None if np.array_equal(order, np.arange(len(order))) else order

    @cached_property
    def level_codes(self) -> dict[int, dict[Level, int]]:
        """For each categorical column, each level's index among all level columns, or -1 for a reference."""
        codes, start = {}, 0
        for position, kept in self._kept_levels.items():
            codes[position] = dict.fromkeys(self.levels[position][:1], -1)
            codes[position].update(zip(kept, range(start, start + len(kept)), strict=True))
            start += len(kept)
        return codes

    def input_name(self, position: int) -> str:
        return f"x{position}" if self.feature_names is None else self.feature_names[position]

    def names(self) -> list[str]:
        """The design columns' names in storage order, such as `x0`, `distance` and `carrier[AA]`."""
        names = [self.input_name(position) for position in self._dense_positions]
        for position, kept in self._kept_levels.items():
            names += [f"{self.input_name(position)}[{level!s}]" for level in kept]
        return names

    def to_state(self) -> dict[str, Any]:
        """The schema as plain data."""
        return {
            "version": STATE_VERSION,
            "n_features_in": self.n_features_in,
            "feature_names": None if self.feature_names is None else list(self.feature_names),
            "levels": [[position, list(levels)] for position, levels in self.levels.items()],
            "reference": self.reference,
            "classes": None if self.classes is None else self.classes.tolist(),
            "classes_dtype": None if self.classes is None else self.classes.dtype.str,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Schema:
        if state["version"] != STATE_VERSION:
            raise ValueError(f"The stored schema has format version {state['version']}; upgrade fastgd.")
        names, classes = state["feature_names"], state["classes"]
        return cls(
            state["n_features_in"],
            None if names is None else tuple(names),
            {position: tuple(levels) for position, levels in state["levels"]},
            state["reference"],
            None if classes is None else np.array(classes, dtype=state["classes_dtype"]),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves out the cached look-up tables, which would travel with every Dask pass.
        return Schema, (self.n_features_in, self.feature_names, self.levels, self.reference, self.classes)

    @property
    def _dense_positions(self) -> list[int]:
        return [position for position in range(self.n_features_in) if position not in self.levels]

    @cached_property
    def _kept_levels(self) -> dict[int, tuple[Level, ...]]:
        first_to_drop = {"all": 0, "all_but_first": 1, "none": len(self.levels)}[self.reference]
        return {
            position: levels[1:] if index >= first_to_drop else levels
            for index, (position, levels) in enumerate(self.levels.items())
        }
