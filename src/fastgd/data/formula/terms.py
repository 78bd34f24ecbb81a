"""The columns that each term of a formula has, and their values in a block."""

from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, product
from typing import Any

import numpy as np
lazy from scipy import sparse

from fastgd.data.block import Array, Place
from fastgd.data.formula.cells import Cells, Levels
from fastgd.data.formula.expressions import Expression
from fastgd.data.formula.parsing import Product, name_of_term
from fastgd.data.levels import name_of

type Span = tuple[frozenset[Expression], frozenset[Expression]]  # some numeric variables, times some factors


@dataclass(frozen=True, eq=False)
class Coding:
    """How one variable becomes columns.

    Attributes:
        suffixes: What follows its name in that of each numeric column, or of each of its `contrasts`.
        levels: None unless it is a factor.
        reference: The level without a column, where other terms leave no room for it; or -1.
        contrasts: Levels x columns, for a coding other than by a reference level.
    """

    suffixes: tuple[str, ...] = ("",)
    levels: Levels | None = None
    reference: int = -1
    contrasts: Array | None = None


@dataclass(frozen=True, eq=False)
class Term:
    """A column for each product of the numeric variables' columns and each of the `kept` cells.

    Attributes:
        factors: Those of the variables that make up `cells`. The rest count as numeric.
        is_dense: Whether its columns are stored as such.
    """

    variables: Product
    factors: Product = ()
    cells: Cells | None = None
    kept: Array | None = None
    is_dense: bool = True

    @property
    def name(self) -> str:
        return name_of_term(self.variables)

    @property
    def numeric(self) -> Product:
        return tuple(variable for variable in self.variables if variable not in self.factors)

    @property
    def n_cells(self) -> int:
        return 1 if self.kept is None else int(np.count_nonzero(self.kept))

    def width(self, codings: Mapping[Expression, Coding]) -> int:
        return self.n_cells * int(np.prod([len(codings[variable].suffixes) for variable in self.numeric]))

    def names(self, codings: Mapping[Expression, Coding]) -> list[str]:
        cells: list[Any] = [()]
        if self.cells is not None and self.kept is not None:
            rows = zip(*self.cells.labels(), strict=True)
            cells = [
                [f"[{name_of(level)}]" for level in row]
                for row, kept in zip(rows, self.kept, strict=True)
                if kept
            ]
        order = [(*self.numeric[::-1], *self.factors).index(variable) for variable in self.variables]
        return [
            ":".join(
                variable.text + (*numbers, *cell)[at]
                for variable, at in zip(self.variables, order, strict=True)
            )
            for numbers in product(*(codings[variable].suffixes for variable in self.numeric[::-1]))
            for cell in cells
        ]


def plan_term(
    variables: Product,
    codings: Mapping[Expression, Coding],
    seen: Mapping[Expression, Any],
    spanned: set[Span],
) -> Term:
    """Give the term the columns that the earlier ones, which have `spanned` some, leave independent.

    `seen` holds the combinations of its factors that occur. A cell has a column unless the factors that are
    not at their reference levels in it are already spanned. For main effects and their interactions, that is
    the usual treatment coding.
    """
    factors = [variable for variable in variables if codings[variable].levels is not None]
    numeric = frozenset(variables).difference(factors)
    by_contrasts = frozenset(
        variable
        for variable in factors
        if codings[variable].contrasts is not None and (numeric, frozenset(factors) - {variable}) in spanned
    )
    crossed = tuple(variable for variable in factors if variable not in by_contrasts)
    term = Term(variables)
    if crossed:
        cells = cells_of(crossed, codings, seen)
        is_off = [
            at != codings[variable].reference for variable, at in zip(crossed, cells.indices, strict=True)
        ]
        patterns, kept = np.dot(1 << np.arange(len(crossed)), is_off), np.ones(len(cells), bool)
        for pattern in np.unique(patterns).tolist():
            support = by_contrasts.union(variable for j, variable in enumerate(crossed) if pattern >> j & 1)
            kept[patterns == pattern] = (numeric, support) not in spanned
        term = Term(variables, crossed, cells, kept, is_dense=False)
    spanned.update(
        (numeric, frozenset(some)) for n in range(len(factors) + 1) for some in combinations(factors, n)
    )
    return term


def with_dense_slopes(terms: list[Term], codings: Mapping[Expression, Coding]) -> list[Term]:
    """Slopes by level make every column a sparse entry. If they are few, dense columns take less room."""
    slopes = [term for term in terms if term.cells is not None and term.numeric]
    dense = [replace(term, is_dense=True) if term in slopes else term for term in terms]
    as_dense = sum(8 * term.width(codings) if term.is_dense else 4 for term in dense)
    as_sparse = sum(12 * term.width(codings) // term.n_cells for term in terms)
    return dense if as_dense <= as_sparse else terms


def cells_of(factors: Product, codings: Mapping[Expression, Coding], seen: Mapping[Expression, Any]) -> Cells:
    levels: list[Any] = [codings[variable].levels for variable in factors]
    return Cells.of([variable.text for variable in factors], levels, [seen[variable] for variable in factors])


def design_fields(
    terms: Sequence[Term],
    codings: Mapping[Expression, Coding],
    values: Mapping[Expression, Any],
    n_rows: int,
    place: Place,
    unseen: int | str,
) -> dict[str, Any]:
    """A block's `dense` and `codes`; or, if some factor's levels have slopes of their own, its `sparse`."""

    def columns_of(variable: Expression) -> list[Array]:
        coding, value = codings[variable], values[variable]
        if coding.levels is None or coding.contrasts is None:
            return [value] if value.ndim == 1 else list(value.T)
        indices = np.empty((n_rows, 1), np.int32)
        cells = cells_of((variable,), codings, values)
        cells.encode([value], cells.keys, unseen, place, indices, 0)
        return [np.append(contrast, 0.0)[indices[:, 0]] for contrast in coding.contrasts.T]

    def products(term: Term) -> list[Array]:
        choices = product(*map(columns_of, term.numeric[::-1]))
        with np.errstate(all="ignore"):
            return [reduce(lambda a, b: np.multiply(a, b, dtype=np.float64), choice) for choice in choices]

    def encode(term: Term, start: int, out: Array, column: int) -> None:
        assert term.cells is not None and term.kept is not None
        table = np.where(term.kept, start + np.cumsum(term.kept) - 1, -1)
        term.cells.encode([values[variable] for variable in term.factors], table, unseen, place, out, column)

    def dense_columns(term: Term) -> list[Array]:
        if term.cells is None:
            return products(term)
        encode(term, 0, cell := np.empty((n_rows, 1), np.int32), 0)
        masks = [cell[:, 0] == at for at in range(term.n_cells)]
        with np.errstate(invalid="ignore"):
            return [slope * mask for slope in products(term) for mask in masks]

    dense = [column for term in terms if term.is_dense for column in dense_columns(term)]
    coded = [term for term in terms if not term.is_dense]
    codes, start = np.empty((n_rows, len(coded)), np.int32), 0
    for at, term in enumerate(coded):
        encode(term, start, codes, at)
        start += term.width(codings)
    if not any(term.numeric for term in coded):
        return {"dense": tuple(dense) or None, "codes": codes if coded else None}

    # Each entry of a row: its value, and its column as a number plus one of the row's codes.
    entries: list[tuple[Any, int, int | None]] = [(column, j, None) for j, column in enumerate(dense)]
    for at, term in enumerate(coded):
        slopes = products(term) if term.numeric else [np.broadcast_to(1.0, n_rows)]
        entries += [(slope, len(dense) + j * term.n_cells, at) for j, slope in enumerate(slopes)]
    return {"sparse": _sparse_rows(entries, codes, len(dense) + start)}


def _sparse_rows(entries: list[tuple[Any, int, int | None]], codes: Array, n_columns: int) -> Any:
    n_rows, width, step = len(codes), len(entries), 1 << 12
    index = np.int32 if n_rows * width < 2**31 else np.int64
    data, indices = np.empty((n_rows, width)), np.empty((n_rows, width), index)
    for start in range(0, n_rows, step):
        rows = slice(start, start + step)
        for j, (values, column, at) in enumerate(entries):
            if at is None:
                data[rows, j], indices[rows, j] = values[rows], column
            else:  # a product, so that a NaN at the reference level still shows
                with np.errstate(invalid="ignore"):
                    data[rows, j] = values[rows] * (codes[rows, at] >= 0)
                indices[rows, j] = np.minimum(np.maximum(codes[rows, at], 0) + column, n_columns - 1)
    starts = np.arange(n_rows + 1, dtype=index) * width
    matrix = sparse.csr_array((data.ravel(), indices.ravel(), starts), shape=(n_rows, n_columns))
    matrix.eliminate_zeros()
    return matrix
