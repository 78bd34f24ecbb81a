"""Number a piece's levels and classes by a schema, which makes it a block."""

from decimal import Decimal
from itertools import repeat
from typing import Any, cast

import numpy as np
lazy from scipy import sparse

from fastgd.data.block import Array, Block, Place
from fastgd.data.factors import Factor
from fastgd.data.levels import Level, as_levels, kind_of
from fastgd.data.missing import fill_columns, split_sparse
from fastgd.data.options import Options
from fastgd.data.pieces import Piece
from fastgd.data.schema import UNSEEN, Schema
from fastgd.data.vectors import column_as_numbers, refuse_not_finite
lazy from fastgd.data.formula import FormulaSchema


def encode(piece: Piece, schema: Schema, options: Options) -> Block:
    if schema.formula is not None:
        return cast("FormulaSchema", schema).block_of(piece, options)
    fields = vector_fields(piece, schema, options)
    codes = _level_codes(piece, schema) if schema.levels else None
    if piece.matrix is None:
        fields |= {"dense": _numeric_columns(piece, schema) or None, "codes": codes}
    elif isinstance(piece.matrix, np.ndarray):
        fields["dense"] = piece.matrix
    elif codes is None and schema.means is None:
        fields["sparse"] = piece.matrix
    else:
        fields["sparse"] = _widened_sparse(piece.matrix, codes, schema)
    return Block(piece.n_rows, **fields, place=piece.place, n_dropped=piece.n_dropped)


def vector_fields(piece: Piece, schema: Schema, options: Options) -> dict[str, Any]:
    fields = dict(piece.checked)
    if isinstance(y := fields.get("y"), Factor):
        fields["y"] = _class_indices(y, schema, piece.place, options.other_labels)
    return fields


def _numeric_columns(piece: Piece, schema: Schema) -> tuple[Array, ...]:
    columns = {
        j: column_as_numbers(column, piece.label(j), piece.place) if isinstance(column, Factor) else column
        for j, column in piece.columns.items()
        if j not in schema.levels
    }
    return tuple(columns.values() if schema.means is None else fill_columns(columns, schema))


def _widened_sparse(matrix: Any, codes: Array | None, schema: Schema) -> Any:
    """A sparse block cannot have codes beside it, so its indicators and levels are further columns."""
    parts = [matrix]
    if schema.means is not None:
        values, indicators = split_sparse(matrix)
        parts = [values + indicators * schema.means, indicators[:, list(schema.indicated)]]
    if codes is not None:
        parts[0] = parts[0].tocsr()[:, schema.numeric_positions]
        rows, columns = np.nonzero(codes >= 0)
        shape = (len(codes), schema.n_columns - schema.n_dense)
        parts.append(sparse.csr_array((np.ones(len(rows), np.float32), (rows, codes[rows, columns])), shape))
    return sparse.hstack(parts, format="csr")


def _level_codes(piece: Piece, schema: Schema) -> Array:
    codes = np.empty((piece.n_rows, len(schema.levels)), dtype=np.int32)
    factors = {position: piece.factor(position) for position in schema.levels}
    tables = [_level_table(factor, piece, position, schema) for position, factor in factors.items()]
    step = 1 << 14  # these rows stay in cache while their columns are written one by one
    for start in range(0, piece.n_rows, step):
        for j, (factor, table) in enumerate(zip(factors.values(), tables, strict=True)):
            codes[start : start + step, j] = table.take(factor.codes[start : start + step].astype(np.intp))
    return codes


def _level_table(factor: Factor, piece: Piece, position: int, schema: Schema) -> Array:
    """The schema's code for each of the factor's values, and lastly for a missing value."""
    table = np.full(len(factor.values) + 1, UNSEEN, dtype=np.int32)
    if factor.memo is not None:
        table = factor.memo.setdefault(schema, table)
        if table[: len(table) - (not factor.has_missing)].min(initial=0) > UNSEEN:
            return table
    known, indices = schema.level_codes[position], factor.present[table[factor.present] == UNSEEN]
    levels = as_levels(factor.values[indices])
    if factor.has_missing:
        if schema.missing == "raise":
            refuse_not_finite(factor, piece.label(position), piece.place)
        levels, indices = [*levels, None], np.append(indices, -1)
    codes = np.fromiter(map(known.get, levels, repeat(UNSEEN)), np.int32, len(levels))
    for index in np.flatnonzero(codes == UNSEEN).tolist():
        codes[index] = schema.code_of(position, levels[index])
        if (
            codes[index] == UNSEEN
            and indices[index] >= 0
            and isinstance(value := factor.values[indices[index]], Decimal)
        ):
            codes[index] = known.get(str(value), UNSEEN)  # as the first format stored it
    if len(unseen := np.flatnonzero(codes == UNSEEN)):
        row = factor.first_row_among(indices[unseen])
        level = levels[int((indices == factor.codes[row]).argmax())]
        check_unseen_level(level, piece.label(position), f" at {piece.place.row(row)}", position, schema)
        codes[unseen] = -1
    table[indices] = codes
    return table


def check_unseen_level(level: Level, label: str, where: str, position: int, schema: Schema) -> None:
    """Raise a ValueError, unless a level that the schema lacks may count as zero."""
    found = f"The {label} has {'a missing value' if level is None else f'the level {level!r}'}{where}"
    if not schema.could_have(position, level):
        raise ValueError(
            f"{found}, but its levels in training were of another type, like {schema.levels[position][0]!r}."
        )
    if schema.reference != "none":
        raise ValueError(
            f"{found}, which was not seen in training. Drop or recode those rows, or fit with a penalty "
            "(alpha > 0), under which an unseen level contributes zero."
        )


def _class_indices(y: Factor, schema: Schema, place: Place, other_labels: bool) -> Array:
    assert schema.classes is not None
    classes = as_levels(schema.classes)
    if len(y.values) == len(classes) and as_levels(y.values) == classes:
        return y.codes
    known = {label: index for index, label in enumerate(classes)}
    labels, table = as_levels(y.values[y.present]), np.zeros(len(y.values), np.intp)
    table[y.present] = [known.get(label, len(classes)) for label in labels]
    unseen = np.flatnonzero(table == len(classes))
    if len(unseen) and not (other_labels and set(map(kind_of, labels)) <= set(map(kind_of, classes))):
        row = y.first_row_among(unseen)
        (label,) = as_levels(y.values[y.codes[row : row + 1]])
        raise ValueError(
            f"y has the label {label!r} at {place.row(row)}, which is not among the classes "
            f"{np.array2string(schema.classes, threshold=20, separator=', ')}."
        )
    if np.array_equal(table[y.present], y.present):
        return y.codes
    indices: Array = table.astype(np.min_scalar_type(len(classes)))[y.codes]
    return indices
