"""From one record to its row of a formula's design, without the cost of building a table."""

import math
from array import array
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np

from fastgd.data.factors import Column, Factor
from fastgd.data.formula.cells import Cells
from fastgd.data.formula.expressions import Expression
from fastgd.data.formula.schema import FormulaSchema
from fastgd.data.formula.terms import Term
from fastgd.data.records import Record, Row, level_in_record, places_in_coef

_NUMBERS = frozenset({int, float, np.int64, np.float64})


class FormulaRecordReader:
    """`RecordReader` for a formula. Gaps and unseen levels are left to the way of tables."""

    def __init__(self, schema: FormulaSchema) -> None:
        formula = schema.formula
        self._codings, self._states, parts = formula.codings, formula.reader.states, formula.reader.parts
        self._variables = [*parts.variables, *parts.offsets]
        self._readers = list(map(self._reader, self._variables))
        self._offsets = range(len(parts.variables), len(self._variables))
        places, columns = np.array(places_in_coef(schema), np.intp), formula.term_columns()
        self._terms = [
            self._plan(term, places[columns[term.name]])
            for term in formula.terms
            if all(variable in self._variables for variable in term.variables)  # the others indicate gaps
        ]
        effects = iter([] if formula.effects is None else formula.effects.tolist())
        self._absorbed = [
            (self._key_of(factors), dict(zip(_keys(cells), effects, strict=False)))
            for factors, cells in zip(parts.absorbed, formula.absorbed, strict=True)
        ]

    def __call__(self, record: Record) -> Row:
        found = [read(record) for read in self._readers]
        places, values, offset = array("q"), array("d"), 0.0
        for numeric, key_of, places_of in self._terms:
            if (of_cell := places_of[key_of(found)] if key_of else places_of) is None:
                continue
            products = [1.0]
            for at, contrasts in numeric:
                numbers = found[at] if contrasts is None else contrasts[found[at]]
                products = numbers if len(numeric) == 1 else [a * b for b in numbers for a in products]
            places.extend(of_cell)
            values.extend(products)
        for at in self._offsets:
            offset += found[at][0]
        for key_of, effects in self._absorbed:
            offset += effects[key_of(found)]
        return places, values, offset

    def _reader(self, variable: Expression) -> Callable[[Record], Any]:
        """What gives a factor's level, or a numeric variable's value in each of its columns."""
        is_factor = variable in self._codings and self._codings[variable].levels is not None
        names, state = variable.columns, self._states.get(variable.text, {})
        if not variable.is_code or (is_factor and len(names) == 1 and variable.is_bare_column):
            (name,) = names
            if is_factor:
                return lambda record: level_in_record(record[name])
            return lambda record: (_finite(record[name]),)

        def evaluate(record: Record) -> Any:
            value = variable.evaluate({name: _as_column(record[name]) for name in names}, state)
            first = (value.decode() if isinstance(value, Factor) else value)[0]
            return level_in_record(first) if is_factor else list(map(_finite, np.ravel(first).tolist()))

        if is_factor:
            return evaluate
        on_numbers = variable.on_numbers(state)

        def evaluate_quickly(record: Record) -> Any:
            numbers = {name: _finite(record[name]) for name in names if type(record[name]) in _NUMBERS}
            return list(map(_finite, on_numbers(numbers))) if len(numbers) == len(names) else evaluate(record)

        return evaluate_quickly

    def _plan(self, term: Term, places: Any) -> tuple[Any, Any, Any]:
        """Its numeric variables; and its columns, or how to find its cell and the columns of each cell."""
        numeric = [(self._variables.index(variable), self._contrasts(variable)) for variable in term.numeric]
        if term.cells is None or term.kept is None:
            return numeric, None, places.tolist()
        of_kept = iter(places.reshape(-1, term.n_cells).T.tolist() if term.n_cells else [])
        of_cells = [next(of_kept) if is_kept else None for is_kept in term.kept.tolist()]
        return numeric, self._key_of(term.factors), dict(zip(_keys(term.cells), of_cells, strict=True))

    def _contrasts(self, variable: Expression) -> dict[Any, list[float]] | None:
        coding = self._codings[variable]
        if coding.levels is None or coding.contrasts is None:
            return None
        return dict(zip(coding.levels.values.tolist(), coding.contrasts.tolist(), strict=True))

    def _key_of(self, factors: tuple[Expression, ...]) -> Callable[[list[Any]], Any]:
        return itemgetter(*map(self._variables.index, factors))


def _keys(cells: Cells) -> Any:
    labels = cells.labels()
    return labels[0] if len(labels) == 1 else zip(*labels, strict=True)


def _finite(value: Any) -> float:
    if not math.isfinite(value):  # which raises a TypeError for text or None
        raise ValueError(value)
    return float(value)


def _as_column(value: Any) -> Column:
    if type(value) is str:
        return Factor(np.zeros(1, np.intp), np.array([value], dtype=object))
    _finite(value)
    return np.array([value])
