"""Give columns to the levels, and the combinations of them, that a stream meets after its first batch."""

from collections.abc import Mapping, Sequence
from copy import replace
from typing import Any

import numpy as np

from fastgd.data.block import Array
from fastgd.data.formula.cells import Cells
from fastgd.data.formula.expressions import Expression
from fastgd.data.formula.terms import Coding, Term
from fastgd.data.groups import distinct

CANNOT_GROW = (
    "partial_fit adds levels from tables in memory, but not from files, nor to contrasts or to slopes that "
    "fit made. Declare all the levels in the first batch, with a categorical type or C(x, levels=[...]); "
    "make a combination a column of its own; or drop those rows."
)


def grown_codings(
    codings: Mapping[Expression, Coding], values: Mapping[Expression, Any]
) -> dict[Expression, Coding]:
    """Contrasts have no room for another level, and stay as they are."""
    grown = dict(codings)
    for variable, coding in codings.items():
        if coding.levels is not None and coding.contrasts is None:
            grown[variable] = replace(coding, levels=coding.levels.with_those_of(values[variable]))
    return grown


def grown_term(term: Term, codings: Mapping[Expression, Coding], values: Mapping[Expression, Any]) -> Term:
    """A stream cannot add dense columns, so a dense term gets no further cells."""
    if term.cells is None or term.kept is None:
        return term
    levels: list[Any] = [codings[variable].levels for variable in term.factors]
    is_single = len(levels) == 1
    if is_single and (term.is_dense or len(levels[0]) == len(term.cells)):
        return term
    factors = [values[variable] for variable in term.factors]
    cells = Cells.of(term.cells.names, levels, factors if is_single else distinct(factors))
    known = _keys_in(cells, term.cells)
    keys = known if term.is_dense else np.union1d(known, cells.keys)
    kept = np.ones(len(keys), bool)
    kept[np.searchsorted(keys, known)] = term.kept
    return replace(term, cells=replace(cells, keys=keys), kept=kept)


def columns_in(grown: Sequence[Term], terms: Sequence[Term], codings: Mapping[Expression, Coding]) -> Array:
    """Where the columns of some terms are among those that they have grown to."""
    places, start = [], 0
    for before, now in zip(terms, grown, strict=True):
        columns = np.arange(start, start := start + now.width(codings)).reshape(-1, now.n_cells)
        if before.cells is not None and now.cells is not None:
            known = _keys_in(now.cells, before.cells)[before.kept]
            columns = columns[:, np.searchsorted(now.cells.keys[now.kept], known)]
        places.append(columns.ravel())
    return np.concatenate(places)


def _keys_in(grown: Cells, cells: Cells) -> Array:
    return np.ravel_multi_index(cells.indices, [len(each) for each in grown.levels], order="F")
