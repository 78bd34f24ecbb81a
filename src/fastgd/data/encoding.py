"""Number a piece's levels and classes by a schema, which makes it a block."""

import numpy as np

from fastgd.data.block import Array, Block, Place
from fastgd.data.factors import Factor, as_levels, factorize
from fastgd.data.pieces import Piece
from fastgd.data.schema import Schema
from fastgd.data.vectors import as_finite_numbers

UNSEEN = -2


def encode(piece: Piece, schema: Schema) -> Block:
    dense: Array | tuple[Array, ...] | None = None
    sparse = codes = None
    if piece.columns is not None:
        dense, codes = _encode_columns(piece.columns, piece.n_rows, schema, piece.place)
    elif schema.levels:
        names = [schema.input_name(position) for position in schema.levels]
        raise ValueError(f"The model was fitted with the categorical columns {names}, so X must be a table.")
    elif isinstance(piece.matrix, np.ndarray):
        dense = piece.matrix
    else:
        sparse = piece.matrix
    y = _class_indices(piece.y, schema, piece.place) if isinstance(piece.y, Factor) else piece.y
    return Block(
        piece.n_rows, dense, sparse, codes, y, piece.weight, piece.offset, piece.clusters, None, *piece.place
    )


def _encode_columns(
    columns: dict[str, Array | Factor], n_rows: int, schema: Schema, place: Place
) -> tuple[tuple[Array, ...] | None, Array | None]:
    dense, categorical = [], []
    for position, (name, column) in enumerate(columns.items()):
        label = f"column {name!r}"
        if position in schema.levels:
            if not isinstance(column, Factor):
                column = factorize(as_finite_numbers(column, label, place))
            categorical.append((column.codes, _level_table(column, label, position, schema, place)))
        else:
            dense.append(as_finite_numbers(column, label, place) if isinstance(column, Factor) else column)
    return tuple(dense) or None, _interleave(categorical, n_rows) if categorical else None


def _interleave(categorical: list[tuple[Array, Array]], n_rows: int) -> Array:
    codes = np.empty((n_rows, len(categorical)), dtype=np.int32)
    step = 1 << 14  # these rows stay in cache while their columns are written one by one
    for start in range(0, n_rows, step):
        for j, (own_codes, table) in enumerate(categorical):
            codes[start : start + step, j] = table.take(own_codes[start : start + step].astype(np.intp))
    return codes


def _level_table(factor: Factor, label: str, position: int, schema: Schema, place: Place) -> Array:
    """The schema's code for each of the factor's values."""
    known = schema.level_codes[position]
    levels = as_levels(factor.values[factor.present])
    table = np.full(len(factor.values), -1, dtype=np.int32)
    table[factor.present] = [known.get(level, UNSEEN) for level in levels]
    unseen = np.flatnonzero(table == UNSEEN)
    if len(unseen):
        row = factor.first_row_among(unseen)
        (level,) = as_levels(factor.values[factor.codes[row : row + 1]])
        found = f"The {label} has the level {level!r} at {place.row(row)}"
        if not any(isinstance(other, str) == isinstance(level, str) for other in known):
            raise ValueError(
                f"{found}, but its levels in training were of another type, like {next(iter(known))!r}."
            )
        if schema.reference != "none":
            raise ValueError(
                f"{found}, which was not seen in training. Drop or recode those rows, or fit with a penalty "
                "(alpha > 0), under which an unseen level contributes zero."
            )
        table[unseen] = -1
    return table


def _class_indices(y: Factor, schema: Schema, place: Place) -> Array:
    assert schema.classes is not None
    if y.values.tolist() == (classes := schema.classes.tolist()):
        return y.codes
    known = {label: index for index, label in enumerate(classes)}
    table = np.arange(len(y.values))
    table[y.present] = [known.get(label, UNSEEN) for label in y.values[y.present].tolist()]
    unseen = np.flatnonzero(table == UNSEEN)
    if len(unseen):
        row = y.first_row_among(unseen)
        (label,) = y.values[y.codes[row : row + 1]].tolist()
        raise ValueError(
            f"y has the label {label!r} at {place.row(row)}, which is not among the classes "
            f"{np.array2string(schema.classes, threshold=20, separator=', ')}."
        )
    if np.array_equal(table[y.present], y.present):
        return y.codes
    indices: Array = table.astype(np.min_scalar_type(len(known) - 1))[y.codes]
    return indices
