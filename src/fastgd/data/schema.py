"""What a model remembers of its input: columns, levels and classes."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, cast

import numpy as np

from fastgd.data import levels as level_values
from fastgd.data.block import Array
from fastgd.data.levels import MISSING_NAME, Keyed, Level, kind_of, name_of, other_forms
lazy from fastgd.data.formula.reading import Reader
lazy from fastgd.data.formula.records import FormulaRecordReader
lazy from fastgd.data.formula.schema import Formula, FormulaSchema
lazy from fastgd.data.records import RecordReader

type Reference = Literal["none", "all", "all_but_first"]

STATE_VERSION = 2
MISSING_POLICIES = ("raise", "drop", "indicate")
UNSEEN = -2  # the code of a level that the schema lacks


@dataclass(frozen=True, eq=False)
class Schema:
    """The input columns of a model, and the design columns that they become.

    In *storage order* those are the numeric columns, the indicators of their gaps, and the levels.

    Attributes:
        n_features_in: The number of input columns.
        feature_names: Their names, or None where they are matched by position.
        levels: For the position of each categorical column, in rising order, all its levels.
        reference: Which categorical columns have no design column for their first level.
        classes: The sorted labels of a classifier.
        reference_class: The index of the class that y's categorical type declared first; otherwise 0.
        roles: For each of y, sample_weight and offset that was given by name, that name.
        missing: What to do about missing values.
        means: Under "indicate", what fills the gaps of each input column.
        indicated: The positions of the numeric columns that had gaps in training.
        n_targets: The number of y's columns, or None if it is a vector.
    """

    n_features_in: int
    feature_names: tuple[str, ...] | None = None
    levels: dict[int, tuple[Level, ...]] = field(default_factory=dict)
    reference: Reference = "none"
    classes: Array | None = None
    reference_class: int = 0
    roles: dict[str, str] = field(default_factory=dict)
    missing: str = "raise"
    means: Array | None = None
    indicated: tuple[int, ...] = ()
    n_targets: int | None = None

    # `FormulaSchema` overrides this and the next four. With an annotation it would be a field.
    formula = cast("Formula | None", None)

    @property
    def derive(self) -> Reader | None:
        return None

    @property
    def absorbed(self) -> tuple[str, ...]:
        return ()

    @property
    def absorbed_sizes(self) -> tuple[int, ...]:
        return ()

    @property
    def has_intercept(self) -> bool:
        return True

    @cached_property
    def is_plain(self) -> bool:
        """Whether a matrix of the input columns is, as it stands, all that a prediction needs."""
        return not self.levels and self.missing == "raise" and "offset" not in self.roles

    @property
    def categorical_positions(self) -> list[int]:
        """Of the input columns that are read as factors, whatever their type."""
        return list(self.levels)

    @property
    def text_columns(self) -> list[str]:
        """The names of the columns, y's among them, that held text in training."""
        names = [self.input_name(j) for j, levels in self.levels.items() if isinstance(levels[0], str)]
        has_text_labels = self.classes is not None and isinstance(self.classes[0], str)
        return [*names, self.roles["y"]] if has_text_labels and "y" in self.roles else names

    @property
    def response(self) -> str | list[str] | None:
        """The name or names that were given as y."""
        return self.roles.get("y") or [name for role, name in self.roles.items() if role[:2] == "y["] or None

    @property
    def n_dense(self) -> int:
        """The number of design columns that are not levels."""
        return self.n_features_in - len(self.levels) + len(self.indicated)

    @cached_property
    def n_columns(self) -> int:
        """The width of the design."""
        return self.n_dense + sum(map(len, self._kept_levels.values()))

    @cached_property
    def positions(self) -> Array:
        """For each design column in storage order, the position of the input column that it comes from."""
        widths = np.array([len(kept) for kept in self._kept_levels.values()], np.intp)
        of_levels = np.repeat(list(self.levels), widths)
        return np.concatenate([self.numeric_positions, self.indicated, of_levels]).astype(np.intp)

    @cached_property
    def order(self) -> Array | None:
        """Indices that put storage order into the table's, with levels in place; None if the two agree."""
        if not (self.levels or self.indicated):
            return None
        order = np.argsort(self.positions, kind="stable")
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

    @cached_property
    def record_reader(self) -> Any:
        """What turns one record into a row of the design."""
        if self.formula is None:
            return RecordReader(self)
        return FormulaRecordReader(cast("FormulaSchema", self))

    def code_of(self, position: int, level: Level) -> int:
        known = self.level_codes[position]
        if level in known:
            return known[level]
        if isinstance(level, Keyed):
            return self._spelled[position].get(level, UNSEEN)
        return next((known[form] for form in other_forms(level) if form in known), UNSEEN)

    def could_have(self, position: int, level: Level) -> bool:
        """Whether the level is of the same kind as those that the column had in training."""
        kinds = self._level_kinds[position]
        if isinstance(level, Keyed) and (spelled := next(iter(self._spelled[position]), None)):
            kinds = {spelled.kind}
        return level is None or not kinds or any(kind_of(f) in kinds for f in (level, *other_forms(level)))

    def input_name(self, position: int) -> str:
        return f"x{position}" if self.feature_names is None else self.feature_names[position]

    def names(self) -> list[str]:
        """The design columns' names in storage order, such as `x0`, `distance` and `carrier[AA]`."""
        names = [self.input_name(position) for position in self.numeric_positions]
        names += [f"{self.input_name(position)}[{MISSING_NAME}]" for position in self.indicated]
        for position, kept in self._kept_levels.items():
            names += [f"{self.input_name(position)}[{name_of(level)}]" for level in kept]
        return names

    def with_levels_of(self, piece: Any) -> Schema:
        """A formula's hook for a stream's later batch. Other schemas grow by a survey."""
        return self

    def columns_in(self, grown: Schema) -> Array:
        """Where this schema's design columns are in one that has further levels after each column's own."""
        places = np.arange(self.n_columns)
        for position, levels in self.levels.items():
            added = len(grown.levels[position]) - len(levels)
            places[self.n_dense :] += added * (self.positions[self.n_dense :] > position)
        return places

    def to_state(self) -> dict[str, Any]:
        """The schema as plain data."""
        return {
            "version": STATE_VERSION,
            "n_features_in": self.n_features_in,
            "feature_names": None if self.feature_names is None else list(self.feature_names),
            "levels": [[j, list(map(level_values.to_state, levels))] for j, levels in self.levels.items()],
            "reference": self.reference,
            "classes": None if self.classes is None else self.classes.tolist(),
            "classes_dtype": None if self.classes is None else self.classes.dtype.str,
            "reference_class": self.reference_class,
            "roles": dict(self.roles),
            "missing": self.missing,
            "means": None if self.means is None else self.means.tolist(),
            "indicated": list(self.indicated),
            "n_targets": self.n_targets,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Schema:
        if state["version"] == 1:
            state = _from_version_1(state)
        if state["version"] != STATE_VERSION:
            raise ValueError(f"The stored schema has format version {state['version']}; upgrade fastgd.")
        names, classes, means = state["feature_names"], state["classes"], state["means"]
        schema = cls(
            state["n_features_in"],
            None if names is None else tuple(names),
            {position: tuple(map(level_values.from_state, levels)) for position, levels in state["levels"]},
            state["reference"],
            None if classes is None else np.array(classes, dtype=state["classes_dtype"]),
            state["reference_class"],
            dict(state["roles"]),
            state["missing"],
            None if means is None else np.array(means, np.float64),
            tuple(state["indicated"]),
            state["n_targets"],
        )
        return FormulaSchema.extending(schema, state["formula"]) if "formula" in state else schema

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves out the cached look-up tables, which would travel with every Dask pass.
        return type(self), tuple(getattr(self, part.name) for part in fields(self))

    @property
    def numeric_positions(self) -> list[int]:
        return [position for position in range(self.n_features_in) if position not in self.levels]

    @cached_property
    def _spelled(self) -> dict[int, dict[Keyed, int]]:
        """The codes of the times, durations and intervals that training had as text, as from a CSV file."""
        return {
            position: {
                value: code
                for level, code in codes.items()
                if isinstance(level, str) and isinstance(value := level_values.from_text(level), Keyed)
            }
            for position, codes in self.level_codes.items()
        }

    @cached_property
    def _level_kinds(self) -> dict[int, set[str]]:
        return {
            j: {kind_of(level) for level in levels if level is not None} for j, levels in self.levels.items()
        }

    @cached_property
    def _kept_levels(self) -> dict[int, tuple[Level, ...]]:
        first_to_drop = {"all": 0, "all_but_first": 1, "none": len(self.levels)}[self.reference]
        return {
            position: levels[1:] if index >= first_to_drop else levels
            for index, (position, levels) in enumerate(self.levels.items())
        }


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 held times, durations and intervals as their text, which `code_of` matches to them."""
    new = {
        "reference_class": 0,
        "roles": {},
        "missing": "raise",
        "means": None,
        "indicated": [],
        "n_targets": None,
    }
    return state | new | {"version": 2}
