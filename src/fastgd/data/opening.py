"""Choose the source for whatever the user passed as X."""

from typing import Any

import numpy as np

from fastgd.data.arrays import check_not_empty, read_dense
from fastgd.data.block import Block, Place
from fastgd.data.encoding import encode
from fastgd.data.pieces import Vectors, check_matches, read_piece
from fastgd.data.scan import ParquetScan
from fastgd.data.schema import Reference, Schema
from fastgd.data.source import MemorySource, Source
from fastgd.data.survey import Options, Survey, sorted_classes
from fastgd.data.vectors import library_of
lazy from fastgd.data.dask_source import DaskSource
lazy from fastgd.data.parquet import ParquetSource

IN_MEMORY = Place()


def open_source(
    X: Any,
    y: Any = None,
    weight: Any = None,
    offset: Any = None,
    clusters: Any = None,
    *,
    schema: Schema | None = None,
    labels: bool = False,
    classes: Any = None,
    reference: Reference = "none",
    keep_declared: bool = False,
    n_threads: int | None = None,
) -> Source:
    """Check the data and present them as blocks of rows.

    X is not searched for NaN or infinity: a pass over it shows them for free, and
    `Source.raise_if_not_finite` then names the first.

    Args:
        X: An array, a sparse matrix, a data frame, the result of `scan_parquet` or a Dask collection.
        y: The response. It may be None if `schema` is given. Where X is a table, this and the next three
            may each be a column's name.
        weight: Non-negative weights.
        offset: A known term of the linear predictor.
        clusters: Labels of groups of rows.
        schema: What to match columns, levels and classes to. Without it, one is learned from the data.
        labels: Whether y holds labels, to be replaced by class indices. A schema with classes implies it.
        classes: All the labels that may occur.
        reference: Which categorical columns of a new schema drop their first level. Under "none" a level
            that is unknown to the schema contributes nothing; otherwise it is an error.
        keep_declared: Whether a new schema keeps the levels that a categorical type declares but no row
            has, as the first batch of a stream needs.
        n_threads: 1 keeps the decoding of Parquet files to one thread.

    Example:
        >>> source = open_source([[1.0], [2.0], [3.0]], ["no", "yes", "no"], labels=True)
        >>> source.reduce(lambda block: int(block.y.sum()))
        1
    """
    if schema is None:
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
    elif type(X) is np.ndarray and not schema.levels and y is weight is offset is clusters is None:
        # Predicting for one row should cost microseconds.
        dense = read_dense(X, IN_MEMORY)
        check_not_empty(*dense.shape)
        check_matches(schema, dense.shape[1], named=False)
        return MemorySource(schema, Block(len(dense), dense))
    else:
        labels = schema.classes is not None
        if classes is not None:
            _check_same_classes(classes, schema)

    given = Vectors(y, weight, offset, clusters)
    options = Options(labels, classes, reference, keep_declared)
    if isinstance(X, ParquetScan):
        return ParquetSource(X, given, schema, options, n_threads)
    if library_of(X) == "dask":
        return DaskSource(X, given, schema, options)

    piece = read_piece(X, given, IN_MEMORY, labels=labels, schema=schema)
    check_not_empty(piece.n_rows, piece.n_features)
    if schema is None:
        schema = Survey.of(piece).schema(piece.n_features, list(piece.columns or ()), piece.named, options)
    else:
        check_matches(schema, piece.n_features, piece.named)
    return MemorySource(schema, encode(piece, schema))


def _check_same_classes(classes: Any, schema: Schema) -> None:
    before = None if schema.classes is None else schema.classes.tolist()
    if np.asarray(classes).tolist() != before and (now := sorted_classes(classes).tolist()) != before:
        raise ValueError(f"classes={now} is not the same as on the first call, when it was {before}.")
