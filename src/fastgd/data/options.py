"""How data are to be read."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.schema import MISSING_POLICIES, Reference, Schema


class Options(NamedTuple):
    """The keywords of `open_source`. Where a schema is given, it decides how y and X's columns are read.

    Attributes:
        labels: Whether y holds labels, to be replaced by class indices.
        classes: All the labels that may occur.
        other_labels: Whether a label outside the classes gets an index past theirs, and is no error.
        several_targets: Whether y may have several columns.
        missing: What to do about missing values: "raise", "drop" or "indicate".
        categorical: The names or positions of features that are categories whatever their type.
        reference: Which categorical columns of a new schema drop their first level. Under "none" a level
            that is unknown to the schema contributes nothing; otherwise it is an error.
        keep_declared: Whether a new schema keeps the levels that a categorical type declares but no row
            has, as the first batch of a stream needs.
        new_levels: Whether to add to the given schema the levels that it lacks.
        n_threads: 1 keeps the decoding of files to one thread.
        derive: Under a formula, what reads a table in place of `read_table`.
    """

    labels: bool = False
    classes: Any = None
    other_labels: bool = False
    several_targets: bool = False
    missing: str = "raise"
    categorical: Any = None
    reference: Reference = "none"
    keep_declared: bool = False
    new_levels: bool = False
    n_threads: int | None = None
    derive: Any = None

    def under(self, schema: Schema | None) -> Options:
        if schema is None:
            if self.missing not in MISSING_POLICIES:
                raise ValueError(f"missing must be 'raise', 'drop' or 'indicate'; got {self.missing!r}.")
            return self
        return self._replace(
            labels=schema.classes is not None,
            several_targets=schema.n_targets is not None,
            missing=schema.missing,
            categorical=schema.categorical_positions or None,
            derive=schema.derive,
        )

    def categorical_positions(self, n_features: int, names: Sequence[str] | None) -> set[int]:
        given = self.categorical
        if given is None:
            return set()
        items = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
        if len(items) == n_features and all(isinstance(item, bool | np.bool_) for item in items):
            return set(np.flatnonzero(items).tolist())
        positions = set()
        for item in items:
            if isinstance(item, str) and names is not None and item in names:
                positions.add(names.index(item))
            elif (
                isinstance(item, Integral)
                and not isinstance(item, bool)
                and -n_features <= int(item) < n_features
            ):
                positions.add(int(item) % n_features)
            else:
                known = f"positions below {n_features}" + (f", or the names {shown(names)}" if names else "")
                raise ValueError(
                    f"categorical holds {item!r}, which is not a feature of X. It takes {known}."
                )
        return positions


def shown(names: Sequence[str]) -> str:
    return ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
