"""Choose the source for whatever the user passed as X."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgd.data.arrays import check_not_empty, library_of, read_dense
from fastgd.data.block import Block, Place
from fastgd.data.encoding import encode
from fastgd.data.missing import NoRowsError
from fastgd.data.options import Options
from fastgd.data.pieces import check_matches, is_table, read_piece
from fastgd.data.records import as_records
from fastgd.data.scan import Scan
from fastgd.data.schema import Schema
from fastgd.data.source import MemorySource, Source
from fastgd.data.survey import Survey, needs_survey, sorted_classes
from fastgd.data.vectors import Vectors, count_targets, whole_role
lazy from fastgd.data.dask_source import DaskSource
lazy from fastgd.data.file_source import open_files

IN_MEMORY = Place()


def open_source(
    X: Any,
    y: Any = None,
    weight: Any = None,
    offset: Any = None,
    clusters: Any = None,
    *,
    schema: Schema | None = None,
    **keywords: Any,
) -> Source:
    """Check the data and present them as blocks of rows.

    X is not searched for NaN or infinity, unless missing values are to be dropped or filled: a pass over it
    shows them for free, and `Source.raise_if_not_finite` then names the first.

    Args:
        X: An array, a sparse matrix, a data frame, a scan of files or a Dask collection. With a
            schema, also a dict or a list of dicts.
        y: The response. It may be None if `schema` is given. Where X is a table, this and the next three
            may each be a column's name.
        weight: Non-negative weights.
        offset: A known term of the linear predictor.
        clusters: Labels of groups of rows, or a tuple of such for each of several groupings.
        schema: What to match columns, levels and classes to. Without it, one is learned from the data.
            The columns that it remembers stand in for a weight or offset of None.
        keywords: The fields of `Options`.

    Example:
        >>> source = open_source([[1.0], [2.0], [3.0]], ["no", "yes", "no"], labels=True)
        >>> source.reduce(lambda block: int(block.y.sum()))
        1
    """
    if schema is None:
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
    elif type(X) is np.ndarray and schema.is_plain and y is weight is offset is clusters is None:
        # Predicting for one row should cost microseconds.
        dense = read_dense(X, IN_MEMORY)
        check_not_empty(*dense.shape)
        check_matches(schema, dense.shape[1], named=False)
        return MemorySource(schema, Block(len(dense), dense))
    if library_of(X) == "formulaic":  # whose matrices are proxies for frames or arrays
        X = getattr(X, "__wrapped__", X)
    if schema is not None and (records := as_records(X)):
        X = records
    options = Options(**keywords).under(schema)
    given = given_vectors(
        X, {"y": y, "sample_weight": weight, "offset": offset, "clusters": clusters}, options
    )
    if schema is not None:
        given |= _remembered(X, given, schema)
        if y is not None and schema.n_targets not in (None, count_targets(given)):
            raise ValueError(f"y must have the {schema.n_targets} column(s) that it had in training.")
        if options.classes is not None:
            _check_same_classes(options.classes, schema)
    if isinstance(X, Scan):
        return open_files(X, given, schema, options)
    if library_of(X) == "dask":
        return DaskSource(X, given, schema, options)

    piece = read_piece(X, given, IN_MEMORY, options, schema)
    if piece.place.kept is None:
        check_not_empty(piece.n_rows, piece.n_features or 1)
    elif not piece.n_rows and y is not None:
        raise NoRowsError(piece.n_dropped)
    if schema is not None:
        check_matches(schema, piece.n_features, piece.named)
    if needs_survey(schema, options):
        survey = Survey.of(piece, options)
        schema = survey.schema(piece.n_features, piece.names, piece.named, given, options, schema)
    assert schema is not None
    if options.new_levels:
        schema = schema.with_levels_of(piece)
    return MemorySource(schema, encode(piece, schema, options))


def column_names(X: Any) -> Sequence[str]:
    """Of any table, in memory or not. An array has none."""
    if isinstance(X, Scan):
        return X.column_names()
    return list(map(str, X.schema.names if library_of(X) == "pyarrow" else X.columns)) if is_table(X) else ()


def given_vectors(X: Any, values: dict[str, Any], options: Options) -> Vectors:
    given: Vectors = {}
    for role, value in values.items():
        may_have_parts = role == "clusters" or (role == "y" and options.several_targets)
        if may_have_parts and isinstance(value, tuple | list) and _are_parts(value, role, X):
            given |= {f"{role}[{i}]": part for i, part in enumerate(value)}
        elif may_have_parts and role == "y" and isinstance(value, tuple | list):
            given[role] = np.asarray(value)
        elif value is not None:
            given[role] = value
    return given


def _are_parts(items: Sequence[Any], role: str, X: Any) -> bool:
    """Whether the items are several columns, or their names, and not the values of one."""
    if not 0 < len(items) <= 1000:
        return False
    if all(isinstance(item, str) for item in items):
        return not set(items).isdisjoint(column_names(X))
    return role == "clusters" and any(not np.isscalar(item) and item is not None for item in items)


def _remembered(X: Any, given: Vectors, schema: Schema) -> Vectors:
    """The columns that were named as weights and offset in training, where none are given now."""
    remembered = {}
    if (name := schema.roles.get("offset")) and "offset" not in given:
        if name not in column_names(X):
            raise missing_offset(name)
        remembered["offset"] = name
    has_y = "y" in map(whole_role, given)
    if has_y and "sample_weight" not in given and schema.roles.get("sample_weight") in column_names(X):
        remembered["sample_weight"] = schema.roles["sample_weight"]
    return remembered


def missing_offset(name: str) -> ValueError:
    return ValueError(
        f"The model was fitted with the offset column {name!r}, which X does not have. Add the column, or "
        "pass offset=. With offset=0, predictions are rates for one unit of exposure."
    )


def _check_same_classes(classes: Any, schema: Schema) -> None:
    before = None if schema.classes is None else schema.classes.tolist()
    if np.asarray(classes).tolist() != before and (now := sorted_classes(classes).tolist()) != before:
        raise ValueError(f"classes={now} is not the same as on the first call, when it was {before}.")
