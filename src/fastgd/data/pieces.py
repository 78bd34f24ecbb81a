"""Read some rows of any container into one checked form, before levels and classes are numbered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import issparse

from fastgd.data import vectors
from fastgd.data.arrays import check_not_empty, read_dense
from fastgd.data.block import Array, Csr, Place
from fastgd.data.factors import Factor
from fastgd.data.schema import Schema
from fastgd.errors import warn
lazy from fastgd.data.frames import Table
lazy from fastgd.data.sparse import read_sparse


class Vectors(NamedTuple):
    """What the user gave beside X, under the estimators' names: each values, a column's name, or None."""

    y: Any = None
    sample_weight: Any = None
    offset: Any = None
    clusters: Any = None

    @property
    def column_names(self) -> list[str]:
        return [value for value in self if isinstance(value, str)]


@dataclass(eq=False)
class Piece:
    """Checked rows. X is either `matrix` or `columns`, which holds a table's features in order."""

    n_rows: int
    n_features: int
    place: Place
    matrix: Array | Csr | None = None
    columns: dict[str, Array | Factor] | None = None
    named: bool = False
    y: Array | Factor | None = None
    weight: Array | None = None
    offset: Array | None = None
    clusters: Array | None = None


def read_piece(X: Any, given: Vectors, place: Place, *, labels: bool, schema: Schema | None = None) -> Piece:
    """Read X and its vectors. With a schema, only the columns that it names are read."""
    table = None
    if is_table(X):
        table = Table(X, place)
        names = select_features(table.names, table.named, given, schema, place)
        if not table.n_rows:  # said first, since empty columns may be of any type
            check_not_empty(0, len(names))
        piece = Piece(table.n_rows, len(names), place, named=table.named)
        is_plain_prediction = given.y is None and schema is not None and not schema.levels
        if is_plain_prediction and table.matrix is not None and list(names) == table.names:
            piece.matrix = table.matrix
        else:
            piece.columns = {name: table.feature(name) for name in names}
    else:
        matrix = _read_matrix(X, place)
        piece = Piece(matrix.shape[0], matrix.shape[1], place, matrix=matrix)

    if given.y is not None:
        as_y = vectors.as_labels if labels else vectors.as_finite_numbers
        piece.y = as_y(*_find(given.y, "y", table, piece))
    if given.sample_weight is not None:
        piece.weight = vectors.as_weights(*_find(given.sample_weight, "sample_weight", table, piece))
    if given.offset is not None:
        piece.offset = vectors.as_finite_numbers(*_find(given.offset, "offset", table, piece))
    if given.clusters is not None:
        piece.clusters = vectors.as_clusters(*_find(given.clusters, "clusters", table, piece))
    return piece


def is_table(X: object) -> bool:
    return type(X) is not np.ndarray and hasattr(type(X), "columns")


def select_features(
    names: Sequence[str], named: bool, given: Vectors, schema: Schema | None, place: Place
) -> Sequence[str]:
    """Which of a table's columns are the model's input, in the model's order."""
    if schema is None or schema.feature_names is None or not named:
        taken = given.column_names
        return [name for name in names if name not in taken]
    if missing := sorted(set(schema.feature_names).difference(names)):
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            f"Feature names seen at fit time, yet now missing{place.suffix}:\n"
            + "".join(f"- {name}\n" for name in missing[:10])
            + ("- ...\n" if len(missing) > 10 else "")
        )
    return schema.feature_names


def check_matches(schema: Schema, n_features: int, named: bool) -> None:
    """Check that columns can be matched to the schema's, and warn where that has to be by position."""
    if n_features != schema.n_features_in:
        raise ValueError(
            f"X has {n_features} features, but fastgd is expecting {schema.n_features_in} features as input."
        )
    if named != (schema.feature_names is not None):
        warn(
            "X has feature names, but the model was fitted without feature names."
            if named
            else "X does not have valid feature names, but the model was fitted with feature names.",
            UserWarning,
        )


def missing_column(name: str, role: str, names: Sequence[str]) -> ValueError:
    shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return ValueError(f"{role} names the column {name!r}, which X does not have. Its columns are: {shown}.")


def _read_matrix(X: Any, place: Place) -> Array | Csr:
    if not isinstance(X, np.ndarray):
        if issparse(X):
            return read_sparse(X)
        if hasattr(X, "to_scipy_sparse"):  # the `sparse` package, whose arrays are common as Dask chunks
            return read_sparse(X.to_scipy_sparse())
    return read_dense(X, place)


def _find(value: Any, role: str, table: Table | None, piece: Piece) -> tuple[Array | Factor, str, Place]:
    """A vector's values, with its name and place for messages."""
    if isinstance(value, str):
        if table is None:
            raise ValueError(f"{role}={value!r} names a column, but X is not a table.")
        if value not in table.names:
            raise missing_column(value, role, table.names)
        value, role = table.series(value), f"{role} (column {value!r})"
    return vectors.read_vector(value, role, piece.n_rows, piece.place), role, piece.place
