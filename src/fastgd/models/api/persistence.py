"""The stored form of a model: plain data and arrays under a format version, and never any training rows.

To change the form, raise `FORMAT_VERSION`, add to `MIGRATIONS`, and add a fixture to
tests/models/api/stored beside the old ones.
"""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from fastgd.data import Schema
from fastgd.data.block import Array
from fastgd.models.first_order.stream import Stream
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.piecewise import stored_family

FORMAT_VERSION = 3
_PARAMETERS_NEW_IN_FORMAT_3 = frozendict(
    formula=None,
    absorb=None,
    categorical=None,
    missing="raise",
    cv=5,
    standardize=False,
    penalty_factor=None,
    bounds=None,
)


def to_state(attributes: dict[str, Any]) -> dict[str, Any]:
    state = {**attributes, "format_version": FORMAT_VERSION}
    if "_schema" in state:
        state["_schema"] = state["_schema"].to_state()
        state["_family"] = asdict(state["_family"])
        state["_stream"] = state["_stream"] and state["_stream"].to_state()
    return state


def later_format(version: object) -> str:
    return (
        f"This model was stored in format {version}, and this release of fastgd reads formats up to "
        f"{FORMAT_VERSION}; upgrade fastgd."
    )


def from_state(state: dict[str, Any]) -> dict[str, Any]:
    attributes = dict(state)
    version = attributes.pop("format_version", None)
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(later_format(version))
    for older in range(version, FORMAT_VERSION):
        attributes = MIGRATIONS[older](attributes)
    if "_schema" in attributes:
        attributes["_schema"] = Schema.from_state(attributes["_schema"])
        attributes["_family"] = stored_family(attributes["_family"])
        attributes["loss_curve_"] = list(attributes["loss_curve_"])  # a stream adds to it in place
        attributes["_stream"] = attributes["_stream"] and Stream.from_state(attributes["_stream"])
    return attributes


def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    stream = state.get("_stream")
    return state | {"_stream": _stream_from_format_1(stream)} if stream else state


def _from_format_2(state: dict[str, Any]) -> dict[str, Any]:
    """Format 2 kept no certificate."""
    state = {**_PARAMETERS_NEW_IN_FORMAT_3, **state}
    for setting, family in (("power", "tweedie"), ("dispersion", "negative_binomial")):
        if setting in state and state["family"] != family:  # which ignored it
            state[setting] = None
    if "_schema" not in state:
        return state
    stream = state["_stream"]
    if stream and stream["sparse"]:
        stream = stream | {"sparse": _history_from_format_2(stream, len(np.atleast_1d(state["intercept_"])))}
    return state | {"_stream": stream, "n_dropped_": 0, "gap_": math.nan, "method_": "unknown"}


def _history_from_format_2(stream: dict[str, Any], n_outputs: int) -> dict[str, Any]:
    """Format 2 kept an array for each field. The next batch takes the coefficients from `coef_`."""
    old, base = stream["sparse"], Layout(**stream["base"])
    scale = (old["scale"].view(np.int64) & -1 << 51).view(np.float64)
    coef, state = np.zeros((n_outputs, len(scale))), [array for array in old["state"] if array is not None]
    fields = np.vstack([scale, old["squares"], old["reach"], coef, *state])
    names = [None if array is None else f"state {role}" for role, array in enumerate(old["state"])]
    return {
        "records": np.vstack([np.eye(1, len(fields)), fields.T]),
        "record_of": 1 + np.arange(len(scale)),
        "ticks": np.array([[stream["n_steps"], 0.0, 0.0]]),
        "rule": {"kind": stream["rule_kind"], "state_names": names, "weight_decay": 0.0, "maximize": False},
        "l2": 0.0,
        "l1": 0.0,
        "dense_columns": base.columns[: base.intercept.start],
        "dense_coef": coef[:, : base.intercept.start].copy(),
        "row_norm": old["row_norm"],
        "top": old["top"],
    }


MIGRATIONS = frozendict({1: _from_format_1, 2: _from_format_2})  # each to the next format


def _stream_from_format_1(stream: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept the sparse coordinates in the same arrays as the dense ones, and had no `sparse`."""
    base, moments, conditioner = stream["base"], stream["moments"], stream["conditioner"]
    layout = Layout(**base)
    if layout.is_all_dense:
        return {**stream, "sparse": None}
    n_dense = layout.n_dense

    def by_column(by_coordinate: Array, fill: float = 0.0) -> Array:
        values = np.full((*by_coordinate.shape[:-1], layout.n_columns), fill)
        values[..., layout.sparse_columns] = by_coordinate[..., n_dense:]
        return values

    row_norm = float(
        (moments["sum_of_squares"] * conditioner["scale"] ** 2)[n_dense:].sum() / moments["weight"]
    )
    dense_only = {"chosen": layout.columns[:n_dense].copy()}
    return {
        **stream,
        "base": base | dense_only,
        "moments": {name: value if name == "weight" else value[:n_dense] for name, value in moments.items()},
        "conditioner": conditioner
        | {
            "layout": conditioner["layout"] | dense_only,
            "scale": conditioner["scale"][:n_dense],
            "row_norm": max(conditioner["row_norm"] - row_norm, 0.0),
            "sparse_top": 0.0,
        },
        "safe_ranges": stream["safe_ranges"][:n_dense],
        "top_eigenvalue": stream["top_eigenvalue"] - conditioner["sparse_top"],
        "state": [None if array is None else array[:, :n_dense] for array in stream["state"]],
        "sparse": {
            "squares": by_column(moments["sum_of_squares"]),
            "reach": by_column(np.maximum(moments["highest"], -moments["lowest"])),
            "scale": by_column(conditioner["scale"], 1.0),
            "state": [None if array is None else by_column(array) for array in stream["state"]],
            "row_norm": row_norm,
            "top": conditioner["sparse_top"],
        },
    }
