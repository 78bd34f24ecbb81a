"""Read some rows of any container into one checked form, before levels and classes are numbered."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy from scipy.sparse import issparse

from fastgd.data import vectors
from fastgd.data.arrays import as_matrix, as_numbers, check_not_empty, read_dense
from fastgd.data.block import Array, Csr, Place
from fastgd.data.factors import Column, Factor, factorize
from fastgd.data.missing import Rows, omit_rows
from fastgd.data.options import Options, shown
from fastgd.data.records import Records
from fastgd.data.schema import Schema
from fastgd.data.vectors import Vectors, named_columns
from fastgd.errors import warn
lazy from fastgd.data.frames import PandasNotes, Table
lazy from fastgd.data.sparse import read_sparse


@dataclass(eq=False)
class Piece(Rows):
    """Checked rows.

    Attributes:
        names: The features' names, for a table.
        named: Whether those are real names, and not just numbers.
        checked: The vectors, under the names of a block's fields.
    """

    n_features: int = 0
    names: Sequence[str] | None = None
    named: bool = False
    checked: dict[str, Any] = field(default_factory=dict)

    def label(self, position: int) -> str:
        return f"column {f'x{position}' if self.names is None else self.names[position]!r}"

    def factor(self, position: int) -> Factor:
        column = self.columns[position]
        return column if isinstance(column, Factor) else factorize(column)


def read_piece(X: Any, given: Vectors, place: Place, options: Options, schema: Schema | None = None) -> Piece:
    """Read X and its vectors. With a schema, only the columns that it names are read."""
    if not is_table(X):
        return with_vectors(_read_matrix(X, place, options, schema), None, given, options)
    table: Any = X if isinstance(X, Records) else Table(X, place)
    names = select_features(table.names, table.named, given, schema, place, table.notes)
    if not table.n_rows:  # said first, since empty columns may be of any type
        check_not_empty(0, len(names))
    if schema is not None:
        check_width(schema, len(names))
    if schema is not None and schema.is_plain and "y" not in given and list(names) == table.names:
        piece = Piece(
            table.n_rows, place, table.matrix, n_features=len(names), names=names, named=table.named
        )
        if piece.matrix is not None:
            return with_vectors(piece, table, given, options)
    return read_table(table, names, given, place, options)


def read_table(
    table: Table,
    names: Sequence[str],
    given: Vectors,
    place: Place,
    options: Options,
    only: Container[int] | None = None,
) -> Piece:
    """Read the features `names`, or `only` those at some positions among them."""
    if options.derive is not None:
        piece: Piece = options.derive(table, names, given, place, options)
        return piece
    categorical = options.categorical_positions(len(names), names)
    piece = Piece(table.n_rows, place, n_features=len(names), names=names, named=table.named)
    for position, name in enumerate(names):
        if only is None or position in only:
            piece.columns[position] = table.column(name, "factor" if position in categorical else "feature")
    return with_vectors(piece, table, given, options)


def is_table(X: object) -> bool:
    return type(X) is not np.ndarray and hasattr(type(X), "columns")


def select_features(
    names: Sequence[str],
    named: bool,
    given: Vectors,
    schema: Schema | None,
    place: Place,
    notes: PandasNotes | None = None,
) -> Sequence[str]:
    """Which of a table's columns are the model's input, in the model's order."""
    if schema is None or schema.feature_names is None or not named:
        taken = named_columns(given)
        return [name for name in names if name not in taken and not (notes and notes.is_index(name))]
    if missing := sorted(set(schema.feature_names).difference(names)):
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            f"Feature names seen at fit time, yet now missing{place.suffix}:\n"
            + "".join(f"- {name}\n" for name in missing[:10])
            + ("- ...\n" if len(missing) > 10 else "")
        )
    return schema.feature_names


def check_width(schema: Schema, n_features: int, place: Place = Place()) -> None:  # noqa: B008
    if n_features != schema.n_features_in:
        raise ValueError(
            f"X has {n_features} features{place.suffix}, but fastgd is expecting {schema.n_features_in} "
            "features as input."
        )


def check_matches(schema: Schema, n_features: int, named: bool) -> None:
    """Check that columns can be matched to the schema's, and warn where that has to be by position."""
    check_width(schema, n_features)
    if named != (schema.feature_names is not None):
        warn(
            "X has feature names, but the model was fitted without feature names."
            if named
            else "X does not have valid feature names, but the model was fitted with feature names.",
            UserWarning,
        )


def missing_column(name: str, role: str, names: Sequence[str]) -> ValueError:
    return ValueError(
        f"{role} names the column {name!r}, which X does not have. Its columns are: {shown(names)}."
    )


def _read_matrix(X: Any, place: Place, options: Options, schema: Schema | None) -> Piece:
    # The `sparse` package's arrays are common as Dask chunks.
    X = X.to_scipy_sparse() if hasattr(X, "to_scipy_sparse") else X
    is_sparse = not isinstance(X, np.ndarray) and issparse(X)
    by_column = options.categorical is not None or options.missing == "indicate"
    matrix: Array | Csr
    if is_sparse:
        matrix = read_sparse(X)
    else:
        matrix = (as_matrix if by_column else read_dense)(X, place, unmask=options.missing != "raise")
    n_rows, n_features = matrix.shape
    if not n_features:
        check_not_empty(n_rows, 0)
    if schema is not None:
        check_width(schema, n_features, place)
    piece = Piece(n_rows, place, matrix, n_features=n_features)
    categorical = options.categorical_positions(n_features, None)
    if not isinstance(matrix, np.ndarray):
        piece.columns = {j: factorize(matrix[:, [j]].toarray()[:, 0]) for j in sorted(categorical)}
    elif by_column:
        piece.matrix = None
        for j, column in enumerate(matrix.T):
            piece.columns[j] = factorize(column) if j in categorical else as_numbers(column, piece.label(j))
    return piece


def with_vectors(piece: Piece, table: Table | None, given: Vectors, options: Options) -> Piece:
    labels = {}
    for role, value in given.items():
        labels[role] = label = f"{role} (column {value!r})" if isinstance(value, str) else role
        column = _find(value, role, table, piece, options)
        piece.vectors[role] = vectors.convert(column, role, label, piece.place, options)
    if given or options.missing == "drop":
        omit_rows(piece, options)
        piece.checked = vectors.check(piece.vectors, labels, piece.place)
    return piece


def _find(value: Any, role: str, table: Table | None, piece: Piece, options: Options) -> Column:
    if not isinstance(value, str):
        return vectors.read_vector(value, role, piece.n_rows, piece.place, options)
    if table is None:
        raise ValueError(f"{role}={value!r} names a column, but X is not a table.")
    if value not in table.names:
        raise missing_column(value, role, table.names)
    return table.column(value, "values")
