"""What a model remembers of its formula, and the blocks that follow from it."""

from copy import replace
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fastgd._native._fastgd import sum_effects
from fastgd.data import vectors
from fastgd.data.block import Array, Block
from fastgd.data.encoding import vector_fields
from fastgd.data.factors import Factor
from fastgd.data.formula import growth, storage
from fastgd.data.formula.cells import NOT_PENALISED, Cells
from fastgd.data.formula.expressions import Expression
from fastgd.data.formula.parsing import name_of_term
from fastgd.data.formula.reading import Reader
from fastgd.data.formula.terms import Coding, Term, design_fields
from fastgd.data.levels import MISSING_NAME, Keyed, Level
from fastgd.data.options import Options
from fastgd.data.pieces import Piece
from fastgd.data.schema import Schema


@dataclass(frozen=True, eq=False)
class Formula:
    """A formula with all that it learned from the training rows.

    Attributes:
        absorbed: The levels of each of the absorbed factors.
        means: Under missing="indicate", what fills the gaps of each numeric variable.
        effects: Once fitted, those of all the absorbed levels. They become part of each row's offset.
    """

    reader: Reader
    codings: dict[Expression, Coding] = field(default_factory=dict)
    terms: tuple[Term, ...] = ()
    absorbed: tuple[Cells, ...] = ()
    means: dict[Expression, Array] = field(default_factory=dict)
    effects: Array | None = None

    @property
    def calls_python(self) -> bool:
        """Whether using it would run code beyond arithmetic and the known transforms."""
        return any(each.calls_python for each in self.reader.parts.expressions(with_response=True))

    @cached_property
    def stored_terms(self) -> list[Term]:
        """In storage order, where the dense terms come first."""
        return sorted(self.terms, key=lambda term: not term.is_dense)

    @property
    def entries_per_row(self) -> int:
        return sum(term.width(self.codings) // term.n_cells for term in self.terms)

    def term_columns(self) -> dict[str, Array]:
        """Each term's columns in storage order. The terms are in the formula's order."""
        edges = np.cumsum([0, *(term.width(self.codings) for term in self.stored_terms)])
        columns = dict(zip(self.stored_terms, pairwise(edges), strict=True))
        return {term.name: np.arange(*columns[term]) for term in self.terms}

    def fixed_effects(self) -> dict[str, dict[Any, float]]:
        assert self.effects is not None
        found, start = {}, 0
        for cells in self.absorbed:
            labels = [[_as_key(level) for level in each] for each in cells.labels()]
            keys = labels[0] if len(labels) == 1 else zip(*labels, strict=True)
            found[":".join(cells.names)] = dict(zip(keys, self.effects[start:].tolist(), strict=False))
            start += len(cells)
        return found


def _as_key(level: Level) -> Any:
    """Times as NumPy's; durations and intervals as their text."""
    if not isinstance(level, Keyed):
        return level
    return np.datetime64(level.text) if level.kind == "time" else level.text


def gaps_of(variable: Expression) -> Expression:
    """The variable that indicates where another is missing."""
    return Expression(f"{variable.text}[{MISSING_NAME}]")


@dataclass(frozen=True, eq=False)
class FormulaSchema(Schema):
    """The input columns are those that the formula reads, and the design columns those of its terms."""

    formula: Formula = field(kw_only=True)

    @cached_property
    def is_plain(self) -> bool:
        return False

    @property
    def derive(self) -> Reader:
        return self.formula.reader

    @property
    def has_intercept(self) -> bool:
        return self.derive.parts.has_intercept and not self.absorbed

    @property
    def absorbed(self) -> tuple[str, ...]:
        return tuple(map(name_of_term, self.derive.parts.absorbed))

    @property
    def absorbed_sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.formula.absorbed))

    @cached_property
    def n_dense(self) -> int:
        return sum(term.width(self.formula.codings) for term in self.formula.terms if term.is_dense)

    @cached_property
    def n_columns(self) -> int:
        return sum(term.width(self.formula.codings) for term in self.formula.terms)

    @cached_property
    def order(self) -> Array | None:
        order = np.concatenate([np.empty(0, np.intp), *self.formula.term_columns().values()])
        return None if np.array_equal(order, np.arange(len(order))) else order

    @property
    def text_columns(self) -> list[str]:
        is_text = {
            variable: coding.levels is not None and isinstance(coding.levels.values[0], str)
            for variable, coding in self.formula.codings.items()
        }
        if (response := self.derive.parts.response) and self.classes is not None and len(self.classes):
            is_text[response] = isinstance(self.classes[0], str)
        bare = [each for each in is_text if is_text[each] and each.is_bare_column]
        return [each.columns[0] for each in bare] + (super().text_columns if "y" in self.roles else [])

    def names(self) -> list[str]:
        return [name for term in self.formula.stored_terms for name in term.names(self.formula.codings)]

    def reading(self, *, response: bool) -> FormulaSchema:
        """The same schema, for tables that have the response's columns or for those that need not."""
        reader = replace(self.derive, with_response=response)
        names = reader.parts.columns(response)
        formula = replace(self.formula, reader=reader)
        return replace(self, n_features_in=len(names), feature_names=names, formula=formula)

    def fitted(self, effects: Array | None) -> FormulaSchema:
        return replace(self, formula=replace(self.formula, effects=effects)).reading(response=False)

    def with_levels_of(self, piece: Piece) -> FormulaSchema:
        formula = self.formula
        if piece.names is None or formula.absorbed or not self.derive.factors:
            return self
        values = dict(zip(self.derive.parts.variables, piece.columns.values(), strict=True))
        codings = growth.grown_codings(formula.codings, values)
        terms = tuple(growth.grown_term(term, codings, values) for term in formula.terms)
        grown = replace(self, formula=replace(formula, codings=codings, terms=terms))
        return grown if grown.n_columns > self.n_columns else self

    def columns_in(self, grown: Schema) -> Array:
        assert isinstance(grown, FormulaSchema)
        return growth.columns_in(grown.formula.stored_terms, self.formula.stored_terms, self.formula.codings)

    def block_of(self, piece: Piece, options: Options) -> Block:
        parts = vector_fields(piece, self, options) | self._design_of(piece, options)
        return Block(piece.n_rows, **parts, place=piece.place, n_dropped=piece.n_dropped)

    def _design_of(self, piece: Piece, options: Options) -> dict[str, Any]:
        if piece.names is None:
            raise ValueError(
                "A model with a formula or absorbed effects needs X as a table with named columns."
            )
        if not piece.n_rows:
            return {}
        formula, place = self.formula, piece.place
        values: dict[Expression, Any] = dict(
            zip(self.derive.parts.variables, piece.columns.values(), strict=True)
        )
        for variable, value in list(values.items()):
            if formula.codings[variable].levels is None and isinstance(value, Factor):
                values[variable] = value = vectors.column_as_numbers(value, variable.text, place)
            if variable in formula.means:
                is_missing = np.isnan(value)
                values[gaps_of(variable)] = is_missing.reshape(len(value), -1).any(axis=1)
                values[variable] = np.where(is_missing, formula.means[variable], value)
        unseen: int | str = -1 if self.reference == "none" else NOT_PENALISED
        if options.new_levels:
            unseen = growth.CANNOT_GROW
        design = design_fields(formula.stored_terms, formula.codings, values, piece.n_rows, place, unseen)
        if not formula.absorbed:
            return design
        groups, start = np.empty((piece.n_rows, len(formula.absorbed)), np.int32), 0
        for at, (term, cells) in enumerate(zip(self.derive.parts.absorbed, formula.absorbed, strict=True)):
            table = np.arange(start, start := start + len(cells))
            cells.encode([values[variable] for variable in term], table, NOT_PENALISED, place, groups, at)
        if formula.effects is not None:
            design["offset"] = sum_effects(groups, formula.effects)
            if "offset" in piece.checked:
                design["offset"] += piece.checked["offset"]
        return design | {"groups": groups, "own_offset": piece.checked.get("offset")}

    def to_state(self) -> dict[str, Any]:
        return super().to_state() | {"formula": storage.to_plain(self.formula)}

    @classmethod
    def extending(cls, schema: Schema, formula: Formula | dict[str, Any]) -> FormulaSchema:
        """`formula` may be its stored form."""
        found = formula if isinstance(formula, Formula) else storage.from_plain(formula, Formula)
        if found.effects is not None and found.effects.shape != (sum(map(len, found.absorbed)),):
            raise ValueError("The stored model is damaged: it lacks an effect for each absorbed level.")
        return cls(**{part.name: getattr(schema, part.name) for part in fields(Schema)}, formula=found)

    def __reduce__(self) -> tuple[Any, ...]:
        plain = Schema(**{part.name: getattr(self, part.name) for part in fields(Schema)})
        return FormulaSchema.extending, (plain, self.formula)


@dataclass(frozen=True, eq=False)
class UnencodedBlock(Block):
    """Rows whose levels are not known yet."""

    piece: Piece = field(kw_only=True)
