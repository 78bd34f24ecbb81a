"""Predict for one record in microseconds."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from fastgd._native._fastgd import Problem
from fastgd.data import Block, Schema
from fastgd.data.block import Array
from fastgd.data.records import UNREADABLE, Record
from fastgd.models.exact.null_loss import NO_COLUMNS
from fastgd.models.problem.design import Kernel
from fastgd.models.problem.families import Family

if TYPE_CHECKING:
    from fastgd._native.passes import _RowResult

_NO_COEFFICIENTS = np.empty(0)


def predict_record(
    schema: Schema, family: Family, coef: Any, intercept: Any, result: _RowResult, record: Record, offset: Any
) -> Array | None:
    """The result for a table of this one row, or None if the record needs the checks that a table gets."""
    if schema.feature_names is None:
        return None
    try:
        if offset is None and "offset" in schema.roles:
            offset = record[schema.roles["offset"]] + 0.0
        places, values, own_offset = schema.record_reader(record)
        offset = own_offset if offset is None else own_offset + offset
        if not (math.isfinite(sum(values)) and math.isfinite(offset)):
            return None
        used = coef if places is None else coef.take(np.frombuffer(places, np.int64), -1)
        predictors = np.array(used.dot(np.frombuffer(values)) + intercept + offset, np.float64, ndmin=1)
    except (*UNREADABLE, AttributeError):
        return None
    # The link is the native one: the predictors are the intercepts of a model without columns.
    problem, width, indices = _without_columns(family, result)
    out = np.empty((1, width))
    problem.map_rows(_NO_COEFFICIENTS, predictors, result, out, indices)
    if result == "label" and schema.classes is not None:
        return schema.classes.take(out.view(np.int64)[0])
    return out[0] if width == 1 and schema.n_targets is None else out


@lru_cache(256)
def _without_columns(family: Family, result: _RowResult) -> tuple[Problem, int, Array | None]:
    problem = Kernel(family, NO_COLUMNS, 1).bind(Block(1))
    indices = np.arange(max(2, family.n_outputs), dtype=np.int64) if result == "label" else None
    return problem, problem.row_width(result), indices
