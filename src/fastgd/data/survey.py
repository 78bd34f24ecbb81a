"""Learn a schema: gather the levels and classes of each piece, merge them, and refuse likely mistakes."""

import re
from collections.abc import Iterable, Sequence
from copy import replace
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from fastgd.data.arrays import check_not_empty, spells_a_number
from fastgd.data.block import Array
from fastgd.data.factors import Factor
from fastgd.data.levels import Level, as_levels, sort_key
from fastgd.data.missing import NoRowsError, numeric_totals
from fastgd.data.options import Options
from fastgd.data.pieces import Piece
from fastgd.data.schema import UNSEEN, Schema
from fastgd.data.vectors import Vectors, count_targets, refuse_not_finite

NEARLY_ALL = 0.9
MIN_ROWS_TO_JUDGE = 20  # in fewer, all-different values are no sign of an identifier
EARLY_VERDICT_LEVELS = 1_000_000  # an identifier is refused here, before its values fill the memory
# A number as it is shown: with separators, a currency or per cent sign, or brackets for a minus.
_SHOWN_NUMBER = re.compile(r"[-+−(']*[$€£¥]?\s?[-−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?\s?[%$€£]?[)-]?")
_PLACEHOLDERS = frozenset({"", "-", ".", "?", "na", "n/a", "nan", "none", "null", "missing", "unknown"})


def needs_survey(schema: Schema | None, options: Options) -> bool:
    return schema is None or (options.new_levels and bool(schema.levels))


@dataclass
class Tally:
    """The levels of one column. `declared` is its type's list of them, if every piece has the same."""

    seen: set[Level]
    typed: bool
    declared: list[Level] | None
    remedy: str = "Convert it to numbers."  # should it be text that holds them

    @classmethod
    def of(cls, factor: Factor, typed: bool = False) -> Tally:
        declared = as_levels(factor.values) if factor.declared else None
        new = factor.present
        if factor.memo is not None:  # the tallies that this one is merged with hold the others
            is_counted = factor.memo.setdefault(cls, np.zeros(len(factor.values), bool))
            is_counted[new := new[~is_counted[new]]] = True
        return cls(set(as_levels(factor.values[new])), typed or factor.typed, declared)

    def add(self, other: Tally) -> None:
        self.seen |= other.seen
        self.typed |= other.typed
        if self.declared != other.declared:
            self.declared = None

    def ordered(self, keep_declared: bool = False) -> tuple[Level, ...]:
        if self.declared is not None:
            return tuple(
                level for level in dict.fromkeys(self.declared) if keep_declared or level in self.seen
            )
        levels: list[Any] = list(self.seen)
        return tuple(sorted(levels, key=None if len(set(map(type, levels))) == 1 else sort_key))


@dataclass
class Survey:
    """What a schema needs to know of some rows.

    Attributes:
        n_omitted, n_dropped: The rows left out for any cause, and for a missing value.
        tallies: For the position of each categorical column.
        classes, labels: The values that y has, and their tally if its type declares an order.
        totals: Where gaps are to be filled, the result of `numeric_totals`.
    """

    n_rows: int = 0
    n_omitted: int = 0
    n_dropped: int = 0
    tallies: dict[int, Tally] = field(default_factory=dict)
    classes: Array | None = None
    labels: Tally | None = None
    totals: Array | None = None

    @classmethod
    def of(cls, piece: Piece, options: Options) -> Survey:
        n_omitted = 0 if piece.place.kept is None else len(piece.place.kept) - piece.n_rows
        survey = cls(piece.n_rows, n_omitted, piece.n_dropped)
        named = options.categorical_positions(piece.n_features, piece.names)
        for position, column in piece.columns.items():
            if isinstance(column, Factor):
                if options.missing == "raise":
                    refuse_not_finite(column, piece.label(position), piece.place)
                if len(column.values):  # a column of nulls alone says nothing of its type or order
                    survey.tallies[position] = Tally.of(column, position in named)
        if isinstance(y := piece.checked.get("y"), Factor) and piece.n_rows:
            survey.classes = y.values[y.present]
            survey.labels = Tally.of(y) if y.declared else None
        if options.missing == "indicate":
            survey.totals = numeric_totals(piece, piece.n_features, piece.checked.get("weight"))
        return survey

    @classmethod
    def merge(cls, surveys: Iterable[Survey], names: Sequence[str] | None) -> Survey:
        total = cls()
        for survey in surveys:
            total.n_rows += survey.n_rows
            total.n_omitted += survey.n_omitted
            total.n_dropped += survey.n_dropped
            for position, tally in survey.tallies.items():
                merged = total.tallies.setdefault(position, replace(tally, seen=set()))
                merged.add(tally)
                if len(merged.seen) > EARLY_VERDICT_LEVELS and names:
                    refuse_mistaken_text(names[position], merged, total.n_rows)
            if total.classes is None:
                total.classes, total.labels = survey.classes, survey.labels
            elif survey.classes is not None:
                total.classes = sorted_classes(np.concatenate([total.classes, survey.classes]))
                if total.labels is not None:
                    total.labels.add(survey.labels or Tally(set(), False, None))
            if survey.totals is not None:
                total.totals = survey.totals if total.totals is None else total.totals + survey.totals
        return total

    def schema(
        self,
        n_features: int,
        names: Sequence[str] | None,
        named: bool,
        given: Vectors,
        options: Options,
        earlier: Schema | None = None,
    ) -> Schema:
        """The schema of the rows surveyed, or an `earlier` one with their further levels.

        `names` are a table's features, and None for a matrix. A table may have none.
        """
        if self.n_omitted and not self.n_rows:
            raise NoRowsError(self.n_dropped)
        check_not_empty(self.n_rows, n_features or names is not None)
        if earlier is not None:
            return self._grown(earlier)
        levels = {}
        for position, tally in sorted(self.tallies.items()):
            if names is not None:
                refuse_mistaken_text(names[position], tally, self.n_rows)
            levels[position] = tally.ordered(options.keep_declared) + (None,) * self._has_gaps(position)
        means, indicated = None, tuple[int, ...]()
        if self.totals is not None:
            sums, weights, n_missing = self.totals
            # An infinity is reported later, with its row.
            means = np.divide(
                sums, weights, out=np.zeros(n_features), where=np.isfinite(sums) & (weights > 0)
            )
            indicated = tuple(j for j in np.flatnonzero(n_missing).tolist() if j not in levels)
        classes, reference_class = self._classes(options.classes) if options.labels else (None, 0)
        return Schema(
            n_features,
            tuple(names) if named and names is not None else None,
            levels,
            options.reference,
            classes,
            reference_class,
            {role: name for role, name in given.items() if isinstance(name, str) and role[:8] != "clusters"},
            options.missing,
            means,
            indicated,
            count_targets(given) if options.several_targets else None,
        )

    def _has_gaps(self, position: int) -> bool:
        return self.totals is not None and bool(self.totals[2, position])

    def _classes(self, given: Any) -> tuple[Array, int]:
        """The sorted classes, and the index of the one that comes first in y's own order."""
        classes = sorted_classes(self.classes if given is None else given)
        if len(classes) < 2:
            raise ValueError(
                f"A classifier needs at least 2 classes, but there is only one class: {classes.tolist()}."
            )
        if self.labels is None or self.labels.declared is None:
            return classes, 0
        indices = {label: index for index, label in enumerate(as_levels(classes))}
        return classes, next((indices[label] for label in self.labels.declared if label in indices), 0)

    def _grown(self, schema: Schema) -> Schema:
        grown = {}
        for position, known in schema.levels.items():
            tally = self.tallies.get(position) or Tally(set(), False, None)
            tally.seen = tally.seen.difference(schema.level_codes[position])
            if new := tuple(
                level
                for level in tally.ordered() + (None,) * self._has_gaps(position)
                if schema.code_of(position, level) == UNSEEN and schema.could_have(position, level)
            ):
                grown[position] = known + new
        return replace(schema, levels=schema.levels | grown) if grown else schema


def sorted_classes(labels: Any) -> Array:
    try:
        return np.unique(np.asarray(labels))
    except TypeError:
        raise ValueError("Unknown label type: the labels mix types, such as text and numbers.") from None


def refuse_mistaken_text(name: str, tally: Tally, n_rows: int) -> None:
    if tally.typed:
        return
    otherwise = (
        "If its values are meant as categories, name it in categorical= or give it a categorical type."
    )
    if _holds_numbers(tally.seen):
        example = min(map(str, tally.seen), key=lambda text: (spells_a_number(text), text))
        raise ValueError(
            f"Column {name!r} is text that holds numbers, such as {example!r}. {tally.remedy} {otherwise}"
        )
    if n_rows >= MIN_ROWS_TO_JUDGE and len(tally.seen) > NEARLY_ALL * n_rows:
        raise ValueError(
            f"Column {name!r} is text with a different value in nearly every row ({len(tally.seen)} in "
            f"{n_rows} rows), like an identifier. Drop it. {otherwise}"
        )


def _holds_numbers(levels: set[Level]) -> bool:
    # A set's order varies between runs, so the search may stop early only once the verdict is certain.
    others = (level for level in levels if not _is_number_or_placeholder(str(level)))
    allowed = int((1 - NEARLY_ALL) * len(levels))
    if next(islice(others, allowed, None), None) is not None:
        return False
    return any(character.isdigit() for level in levels for character in str(level))


def _is_number_or_placeholder(text: str) -> bool:
    text = text.strip()
    return text.lower() in _PLACEHOLDERS or spells_a_number(text) or bool(_SHOWN_NUMBER.fullmatch(text))
