"""Fit a formula to the training rows: first its transforms, then its levels and columns."""

from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
lazy from formulaic.transforms.contrasts import Contrasts, CustomContrasts, SASContrasts, TreatmentContrasts

from fastgd.data.arrays import library_of
from fastgd.data.block import Array, Block
from fastgd.data.encoding import encode
from fastgd.data.factors import Column, Factor
from fastgd.data.formula.cells import Levels
from fastgd.data.formula.expressions import Expression
from fastgd.data.formula.parsing import Parts, Product, parse, unknown_column
from fastgd.data.formula.reading import Reader
from fastgd.data.formula.schema import Formula, FormulaSchema, UnencodedBlock, gaps_of
from fastgd.data.formula.terms import Coding, Span, Term, cells_of, plan_term, with_dense_slopes
from fastgd.data.frames import PandasNotes
from fastgd.data.groups import distinct, join
from fastgd.data.missing import NoRowsError
from fastgd.data.opening import column_names, given_vectors, open_source
from fastgd.data.options import Options
from fastgd.data.pieces import Piece
from fastgd.data.scan import Scan
from fastgd.data.schema import Schema
from fastgd.data.source import MemorySource, Source, in_memory
from fastgd.data.survey import Survey, Tally
from fastgd.data.vectors import count_targets, named_columns


def open_formula(
    formula: Any,
    absorb: Any,
    X: Any,
    y: Any,
    weight: Any,
    offset: Any,
    clusters: Any = None,
    *,
    intercept: bool,
    **keywords: Any,
) -> Source:
    """`open_source` for a new model. With absorbed effects, the source is in memory whatever X is."""
    options, names = Options(**keywords).under(None), column_names(X)
    if not names or all(name.isdecimal() for name in names):
        raise ValueError(
            "formula= and absorb= need X as a table in memory with named columns, a scan of files, or a Dask "
            f"data frame; got {type(X).__name__}."
        )
    given = given_vectors(
        X, {"y": y, "sample_weight": weight, "offset": offset, "clusters": clusters}, options
    )
    taken = named_columns(given)
    others = [name for name in names if name not in taken and not PandasNotes().is_index(name)]
    index_names = getattr(getattr(X, "index", None), "names", ())
    index = [name for name in index_names if isinstance(name, str) and name not in names]
    parts = parse(formula, absorb, [*names, *index], others)
    for name in set(parts.columns(with_response=True)).intersection(index):
        raise ValueError(f"{name!r} is part of X's index, and not a column. Pass X.reset_index().")
    parts = replace(parts, has_intercept=parts.has_intercept and intercept)
    absent = [name for name in parts.columns(with_response=True) if name not in names]
    if y is None and absent:
        raise unknown_column(formula, absent[0], names)
    if y is None and parts.response is None:
        raise ValueError("There is no response. Give y, or write the formula as 'y ~ terms'.")
    factors = {variable for term in parts.absorbed for variable in term}
    factors |= {Expression(names[position]) for position in options.categorical_positions(len(names), names)}
    reader = Reader(parts, frozenset(factors), with_response=not absent)
    options = options._replace(several_targets=options.several_targets and parts.response is None)
    keywords = keywords | {"categorical": None, "several_targets": options.several_targets}
    n_targets = count_targets(given) if options.several_targets else None

    def open_with(reader: Reader) -> Source:
        schema = _Unlearned.extending(
            Schema(0, missing=options.missing, n_targets=n_targets), Formula(reader)
        )
        schema = replace(schema, classes=np.empty(0)) if options.labels else schema
        schema = schema.reading(response=reader.with_response)
        return open_source(X, y, weight, offset, clusters, schema=schema, **keywords | {"classes": None})

    is_streamed = isinstance(X, Scan) or library_of(X) == "dask"
    if is_streamed:
        _learn_states(reader, open_with)
    source = open_with(reader if is_streamed else replace(reader, learns=True))
    if source.block is not None and not source.n_rows:
        raise NoRowsError(source.n_dropped)
    census = source.reduce(partial(_Census.of, parts, options)).merged()
    learned = census.formula(reader, options)
    schema = FormulaSchema.extending(census.survey.schema(0, [], True, given, options), learned).reading(
        response=not absent
    )
    if isinstance(source.block, UnencodedBlock):
        piece = source.block.piece
        return MemorySource(schema, encode(piece, schema, options))
    source = open_source(X, y, weight, offset, clusters, schema=schema, **keywords)
    return in_memory(source) if parts.absorbed else source


def reopen_formula(
    schema: FormulaSchema, X: Any, y: Any, weight: Any = None, *vectors: Any, **keywords: Any
) -> Source:
    """`open_source` for a fitted model whose formula names the response."""
    response, names = schema.derive.parts.response, column_names(X)
    assert response is not None
    absent = [name for name in response.columns if name not in names]
    if absent and y is None:
        raise ValueError(f"X has no column {absent[0]!r} for the formula's response; add it, or give y.")
    if weight is None and schema.roles.get("sample_weight") in names:
        weight = schema.roles["sample_weight"]
    return open_source(X, y, weight, *vectors, schema=schema.reading(response=not absent), **keywords)


class _Unlearned(FormulaSchema):
    def block_of(self, piece: Piece, options: Options) -> Block:
        return UnencodedBlock(piece.n_rows, place=piece.place, n_dropped=piece.n_dropped, piece=piece)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Unlearned.extending, super().__reduce__()[1]


def _learn_states(reader: Reader, open_with: Callable[[Reader], Source]) -> None:
    """Bring together the columns of the transforms that need all rows, such as a spline with its knots."""
    expressions = [each for each in reader.parts.expressions(reader.with_response) if each.needs_all_rows]
    if names := list(dict.fromkeys(name for each in expressions for name in each.columns)):
        pieces = open_with(replace(reader, is_raw=True)).reduce(partial(_columns_in, names))
        columns = dict(zip(names, map(join, zip(*pieces, strict=True)), strict=True))
        for expression in expressions:
            replace(reader, learns=True).evaluate([expression], columns)


def _columns_in(names: list[str], block: Any) -> list[list[Column]]:
    return [[block.piece.columns[block.piece.names.index(name)] for name in names]]


@dataclass
class _Census:
    """What some rows show of the variables.

    Attributes:
        shapes: For each variable, the shape of a row's value, or None for a factor.
        seen: For the factors of each term, stretches of the combinations that occur.
        totals: Where gaps are to be filled: each numeric variable's sums, their weights, and its gaps.
    """

    survey: Survey
    shapes: dict[Expression, tuple[int, ...] | None]
    seen: dict[Product, list[list[Factor]]]
    totals: dict[Expression, Array]

    @classmethod
    def of(cls, parts: Parts, options: Options, block: Any) -> _Census:
        piece = block.piece
        values = dict(zip(parts.variables, piece.columns.values(), strict=True))
        shapes = {
            each: None if isinstance(value, Factor) else value.shape[1:] for each, value in values.items()
        }
        crossed = {
            tuple(each for each in term if shapes[each] is None) for term in parts.terms + parts.absorbed
        }
        seen = {factors: [distinct([values[each] for each in factors])] for factors in crossed if factors}
        totals = {
            each: _totals(value, piece.checked.get("weight"))
            for each, value in values.items()
            if options.missing == "indicate" and shapes[each] is not None
        }
        survey = Survey.of(replace(piece, columns={}), Options(labels=options.labels))
        return cls(survey, shapes, seen, totals)

    def __add__(self, other: _Census) -> _Census:
        for variable in (each for each, shape in self.shapes.items() if other.shapes[each] != shape):
            raise ValueError(f"The formula's {variable.text} is of different types in different parts of X.")
        both = _Census(
            Survey.merge([self.survey, other.survey], None),
            self.shapes,
            {factors: stretches + other.seen[factors] for factors, stretches in self.seen.items()},
            {each: totals + other.totals[each] for each, totals in self.totals.items()},
        )
        # Merging only when the size has doubled keeps the work linear in the number of pieces.
        sizes = [
            [len(stretch[0].values) + len(stretch[0]) for stretch in each] for each in both.seen.values()
        ]
        return both.merged() if sum(map(sum, sizes)) > 2 * sum(each[0] for each in sizes) else both

    def merged(self) -> _Census:
        def merge(stretches: list[list[Factor]]) -> list[list[Factor]]:
            joined: list[Any] = list(map(join, zip(*stretches, strict=True)))
            return stretches if len(stretches) == 1 else [distinct(joined)]

        return replace(self, seen={factors: merge(stretches) for factors, stretches in self.seen.items()})

    def formula(self, reader: Reader, options: Options) -> Formula:
        parts = reader.parts
        seen = {
            factors: dict(zip(factors, stretches[0], strict=True)) for factors, stretches in self.seen.items()
        }
        examples = {variable: factor for each in seen.values() for variable, factor in each.items()}
        self._refuse_mistakes(reader, examples)
        regressors = {variable for term in parts.terms for variable in term}
        codings = {
            variable: _factor_coding(variable, examples[variable], options, variable in regressors)
            if shape is None
            else Coding(tuple(f"[{j + 1}]" for j in range(shape[0])) if shape else ("",))
            for variable, shape in self.shapes.items()
        }
        spanned: set[Span] = {(frozenset(), frozenset())} if parts.has_intercept or parts.absorbed else set()
        terms = [
            plan_term(term, codings, seen.get(tuple(each for each in term if each in examples), {}), spanned)
            for term in parts.terms
        ]
        means = {}
        for variable, (sums, weights, n_gaps) in self.totals.items():
            means[variable] = np.divide(
                sums, weights, out=np.zeros(len(sums)), where=np.isfinite(sums) & (weights > 0)
            )
            if n_gaps.any():
                codings[gaps_of(variable)] = Coding()
                terms.append(Term((gaps_of(variable),)))
        terms = [term for term in terms if term.width(codings)]
        may_grow = options.keep_declared and options.reference == "none"  # which dense columns cannot
        return Formula(
            replace(reader, factors=frozenset(examples)),
            codings,
            tuple(terms if may_grow else with_dense_slopes(terms, codings)),
            tuple(cells_of(term, codings, seen[term]) for term in parts.absorbed),
            means,
        )

    def _refuse_mistakes(self, reader: Reader, examples: dict[Expression, Factor]) -> None:
        """Numbers that were read as text, identifiers as regressors, and measurements as absorbed factors."""
        text = [each for each, factor in examples.items() if not (each in reader.factors or factor.typed)]
        tallies = {position: Tally.of(examples[each]) for position, each in enumerate(text)}
        Survey(self.survey.n_rows, tallies=tallies).schema(
            len(text), [each.text for each in text], True, {}, Options()
        )
        for variable in (variable for term in reader.parts.absorbed for variable in term):
            factor = examples[variable]
            if factor.values.dtype.kind == "f" and not factor.typed and (factor.values % 1).any():
                raise ValueError(
                    f"The absorbed {variable.text} holds fractions. Only factors can be absorbed, and not "
                    f"slopes; if each value is a level, write C({variable.text}) after the formula's bar."
                )


def _totals(value: Array, weight: Array | None) -> Array:
    columns, weights = value.reshape(len(value), -1), np.ones(len(value)) if weight is None else weight
    is_missing = np.isnan(columns)
    return np.array(
        [weights @ np.where(is_missing, 0, columns), weights @ ~is_missing, is_missing.sum(axis=0)], float
    )


def _factor_coding(variable: Expression, factor: Factor, options: Options, is_regressor: bool) -> Coding:
    contrasts, order = getattr(factor, "contrasts", None), getattr(factor, "levels", None)
    levels = Levels.of(factor, order, options.keep_declared and is_regressor)
    if order is not None and not options.keep_declared:
        found = levels.find(factor.values[factor.present])
        if (found < 0).any():
            stray = factor.values[factor.present].item(found.argmin())
            raise ValueError(f"{variable.text} has the value {stray!r}, which is not among its levels.")
        levels = Levels(levels.values[np.unique(found)])
    if contrasts is None:  # a penalty treats all levels alike, unless a reference is asked for
        return Coding(levels=levels, reference=-1 if options.reference == "none" else 0)
    if isinstance(contrasts, TreatmentContrasts):
        return Coding(levels=levels, reference=_reference(variable, contrasts, levels))
    if not isinstance(contrasts, Contrasts):
        contrasts = CustomContrasts(contrasts)
    labels: Sequence[Any] = levels.values.tolist()
    matrix = contrasts.get_coding_matrix(labels, reduced_rank=True)
    return Coding(tuple(f"[{name}]" for name in matrix.columns), levels, 0, matrix.to_numpy(np.float64))


def _reference(variable: Expression, contrasts: Any, levels: Levels) -> int:
    if contrasts.base is TreatmentContrasts().base:
        return len(levels) - 1 if isinstance(contrasts, SASContrasts) else 0
    if (index := int(levels.find(np.array([contrasts.base], dtype=object))[0])) < 0:
        shown = ", ".join(map(repr, levels.values[:10].tolist())) + (", ..." if len(levels) > 10 else "")
        raise ValueError(f"The reference level {contrasts.base!r} of {variable.text} is not among {shown}.")
    return index
