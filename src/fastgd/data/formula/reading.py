"""From a piece of a table to the values of a formula's variables, its response and its offset."""

from collections.abc import Iterable, Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from fastgd.data import vectors
from fastgd.data.block import Array, Place
from fastgd.data.factors import Column, Factor
from fastgd.data.formula.expressions import Expression, State
from fastgd.data.formula.parsing import Parts
from fastgd.data.groups import number_values
from fastgd.data.missing import missing_in, omit_rows, restore_rows
from fastgd.data.options import Options
from fastgd.data.pieces import Piece, with_vectors

CHECKED_ROWS = 64  # on which an expression is evaluated again, to see that the other rows do not matter


@dataclass(frozen=True, eq=False)
class Reader:
    """The `derive` of `Options`. The piece that it gives has a column for each of `parts.variables`.

    Attributes:
        factors: The variables that are categories whatever their type.
        states: What each expression has learned, by its text.
        with_response: Whether to evaluate the response too.
        learns: Whether a piece holds all the training rows, from which `states` are to be filled.
        is_raw: Whether to give the table's columns as they are.
    """

    parts: Parts
    factors: frozenset[Expression]
    states: dict[str, State] = field(default_factory=dict)
    with_response: bool = False
    learns: bool = False
    is_raw: bool = False

    def __call__(
        self, table: Any, names: Sequence[str], given: vectors.Vectors, place: Place, options: Options
    ) -> Piece:
        piece = Piece(table.n_rows, place, n_features=len(names), names=names, named=True)
        piece.columns = {position: table.column(name, "values") for position, name in enumerate(names)}
        piece = with_vectors(piece, table, given, options)
        if self.is_raw or not piece.n_rows:
            return piece
        columns, parts = dict(zip(names, piece.columns.values(), strict=True)), self.parts
        expressions = parts.expressions(self.with_response)
        if options.missing == "raise":
            for name in dict.fromkeys(name for each in expressions if each.is_code for name in each.columns):
                _refuse_missing(columns[name], f"column {name!r}", piece.place)
        values = self.evaluate(expressions, columns)
        piece.columns = {
            position: self._variable(variable, values[variable], piece.place, options)
            for position, variable in enumerate(parts.variables)
        }
        labels = {role: role for role in piece.vectors}
        for offset in parts.offsets:
            term = vectors.column_as_numbers(values[offset], offset.text, piece.place)
            piece.vectors["offset"] = term + piece.vectors["offset"] if "offset" in labels else term
            labels["offset"] = f"offset ({offset.text})"
        if self.with_response and parts.response:
            labels["y"] = label = f"y ({parts.response.text})"
            y = vectors.read_vector(values[parts.response], "y", piece.n_rows, piece.place, options)
            y = vectors.convert(y, "y", label, piece.place, options)
            if "y" in piece.vectors:
                _check_same(y, piece.vectors["y"], parts.response)
            piece.vectors["y"] = y
        _omit_more(piece, options)
        piece.checked = vectors.check(piece.vectors, labels, piece.place)
        return piece

    def evaluate(
        self, expressions: Iterable[Expression], columns: Mapping[str, Column]
    ) -> dict[Expression, Column]:
        return {
            each: self._evaluate(each, columns) if each.is_code else columns[each.text]
            for each in expressions
        }

    def _evaluate(self, expression: Expression, table: Mapping[str, Column]) -> Column:
        """On the rows that have all of its columns; in the others, its value is missing too."""
        columns = {name: table[name] for name in expression.columns}
        gaps = [mask for column in columns.values() if (mask := missing_in(column)) is not None]
        if not gaps:
            return self._evaluate_complete(expression, columns)
        kept = ~np.logical_or.reduce(gaps)
        value = self._evaluate_complete(expression, {name: column[kept] for name, column in columns.items()})
        if not isinstance(value, Factor) and value.dtype.kind in "biuf":
            return restore_rows(value.astype(np.float64), kept)
        factor, codes = number_values(value), np.full(len(kept), -1, np.int32)
        codes[kept] = factor.codes
        return replace(factor, codes=codes)

    def _evaluate_complete(self, expression: Expression, columns: Mapping[str, Column]) -> Column:
        if not (self.learns and expression.needs_all_rows):
            return expression.evaluate(columns, self.states.get(expression.text, {}))
        state = self.states[expression.text] = {}
        value = expression.evaluate(columns, state, learn=True)
        rows = np.arange(len(value))[:: -max(2, len(value) // CHECKED_ROWS)]
        some = expression.evaluate({name: column[rows] for name, column in columns.items()}, state)
        if not _are_alike(value[rows], some):
            raise ValueError(
                f"The formula's {expression.text} gives each row a value that depends on the other rows, "
                "so it could not be computed for new ones. Add it to the table as a column."
            )
        return value

    def _variable(self, variable: Expression, value: Column, place: Place, options: Options) -> Column:
        """Numbers, or a factor. Under missing="indicate", a factor's gaps are a level."""
        label = variable.text if variable.is_code else f"column {variable.text!r}"
        if variable not in self.factors:
            if not isinstance(value, Factor) and value.dtype.kind in "biuf":
                return value
            value = number_values(value)
            if not value.typed and all(isinstance(level, Real) for level in value.values.tolist()):
                return vectors.column_as_numbers(value, label, place)  # whole numbers with nulls
            if not value.typed and not all(isinstance(level, str | bytes) for level in value.values.tolist()):
                raise ValueError(
                    f"The formula's {label} holds neither numbers nor text. For a level for each of its "
                    f"values, write C({variable.text}); or convert it to numbers, such as a count of days."
                )
        factor = number_values(value)
        if options.missing == "raise":
            _refuse_missing(factor, label, place)
        if options.missing != "indicate" or not factor.has_missing:
            return factor
        codes = np.where(factor.codes < 0, len(factor.values), factor.codes.astype(np.int32))
        return replace(factor, codes=codes, values=np.array([*factor.values, None], dtype=object))


def _refuse_missing(column: Column, label: str, place: Place) -> None:
    if (mask := missing_in(column)) is not None:
        vectors.refuse_not_finite(np.where(mask, np.nan, 0), label, place)


def _omit_more(piece: Piece, options: Options) -> None:
    """Leave out the rows that only the formula's values show to be missing, or without exposure."""
    before, n_dropped = piece.place, piece.n_dropped
    omit_rows(piece, options)
    if piece.place is not before and before.kept is not None:
        kept = before.kept.copy()
        kept[before.kept] = piece.place.kept
        piece.place, piece.n_dropped = before._replace(kept=kept), n_dropped + piece.n_dropped


def _decoded(column: Column) -> Array:
    return column.decode() if isinstance(column, Factor) else column


def _are_alike(first: Column, second: Column) -> bool:
    first, second = _decoded(first), _decoded(second)
    if first.shape != second.shape or not first.dtype.kind == second.dtype.kind == "f":
        return np.array_equal(first, second)
    size = np.abs(first).max(initial=0, where=np.isfinite(first))
    return bool(np.allclose(first, second, rtol=0, atol=1e-6 * size, equal_nan=True))


def _check_same(response: Column, y: Column, expression: Expression) -> None:
    """scikit-learn's scorers need a y, so one may be given beside the formula's."""
    if not _are_alike(response, y):
        raise ValueError(
            f"The formula's response is {expression.text}, but y holds other values. Leave y out, or leave "
            "the response out of the formula, as in '~ x + g'."
        )
