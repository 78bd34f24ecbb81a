"""Learn a schema: gather the levels and classes of each piece, merge them, and refuse likely mistakes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.arrays import check_not_empty
from fastgd.data.block import Array
from fastgd.data.factors import Factor, as_levels
from fastgd.data.pieces import Piece
from fastgd.data.schema import Level, Reference, Schema

NEARLY_ALL = 0.9
MIN_ROWS_TO_JUDGE = 20  # in fewer, all-different values are no sign of an identifier
EARLY_VERDICT_LEVELS = 1_000_000  # an identifier is refused here, before its values fill the memory
_PLACEHOLDERS = frozenset({"", "-", ".", "?", "na", "n/a", "nan", "none", "null", "missing", "unknown"})


class Options(NamedTuple):
    """How to learn a schema. `open_source` describes each."""

    labels: bool = False
    classes: Any = None
    reference: Reference = "none"
    keep_declared: bool = False


@dataclass
class Tally:
    """The levels of one column. `declared` is its type's list of them, if every piece has the same."""

    seen: set[Level]
    typed: bool
    declared: list[Level] | None


@dataclass
class Survey:
    """What a schema needs to know of some rows."""

    n_rows: int = 0
    tallies: dict[str, Tally] = field(default_factory=dict)
    classes: Array | None = None

    @classmethod
    def of(cls, piece: Piece) -> Survey:
        survey = cls(piece.n_rows)
        for name, column in (piece.columns or {}).items():
            if isinstance(column, Factor):
                declared = as_levels(column.values) if column.declared else None
                seen = set(as_levels(column.values[column.present]))
                survey.tallies[name] = Tally(seen, column.typed, declared)
        if isinstance(piece.y, Factor):
            survey.classes = piece.y.values[piece.y.present]
        return survey

    @classmethod
    def merge(cls, surveys: Iterable[Survey]) -> Survey:
        total = cls()
        for survey in surveys:
            total.n_rows += survey.n_rows
            for name, tally in survey.tallies.items():
                merged = total.tallies.setdefault(name, Tally(set(), tally.typed, tally.declared))
                merged.seen |= tally.seen
                merged.typed |= tally.typed
                if merged.declared != tally.declared:
                    merged.declared = None
                if len(merged.seen) > EARLY_VERDICT_LEVELS:
                    _refuse_mistaken_text(name, merged, total.n_rows)
            if total.classes is None:
                total.classes = survey.classes
            elif survey.classes is not None:
                total.classes = sorted_classes(np.concatenate([total.classes, survey.classes]))
        return total

    def schema(self, n_features: int, columns: Sequence[str], named: bool, options: Options) -> Schema:
        """The schema of the rows surveyed. `columns` are a table's features, and empty for a matrix."""
        check_not_empty(self.n_rows, n_features)
        levels = {}
        for position, name in enumerate(columns):
            if tally := self.tallies.get(name):
                _refuse_mistaken_text(name, tally, self.n_rows)
                levels[position] = _ordered_levels(tally, options.keep_declared)
        classes = None
        if options.labels:
            classes = sorted_classes(self.classes if options.classes is None else options.classes)
            if len(classes) < 2:
                raise ValueError(
                    f"A classifier needs at least 2 classes, but there is only one class: {classes.tolist()}."
                )
        return Schema(n_features, tuple(columns) if named else None, levels, options.reference, classes)


def sorted_classes(labels: Any) -> Array:
    try:
        return np.unique(np.asarray(labels))
    except TypeError:
        raise ValueError("Unknown label type: the labels mix types, such as text and numbers.") from None


def _ordered_levels(tally: Tally, keep_declared: bool) -> tuple[Level, ...]:
    if tally.declared is None:
        return tuple(sorted(tally.seen, key=lambda level: (type(level) is str, type(level) is bytes, level)))
    return tuple(level for level in dict.fromkeys(tally.declared) if keep_declared or level in tally.seen)


def _refuse_mistaken_text(name: str, tally: Tally, n_rows: int) -> None:
    if tally.typed:
        return
    otherwise = "If its values are meant as categories, cast it to a categorical type."
    if _holds_numbers(tally.seen):
        raise ValueError(f"Column {name!r} is text that holds numbers. Convert it to numbers. {otherwise}")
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
    try:
        float(text.replace(",", "").replace("_", "?"))
    except ValueError:
        return text.strip().lower() in _PLACEHOLDERS
    return True
