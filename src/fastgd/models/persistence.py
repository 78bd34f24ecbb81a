"""The stored form of a model: plain data and arrays under a format version, and never any training rows.

To change the form, raise `FORMAT_VERSION`, convert older states in `from_state`, and add a fixture to
tests/models/stored beside the old ones.
"""

from dataclasses import asdict
from typing import Any

from fastgd.data import Schema
from fastgd.models.families import Family
from fastgd.models.stream import Stream

FORMAT_VERSION = 1


def to_state(attributes: dict[str, Any]) -> dict[str, Any]:
    state = {**attributes, "format_version": FORMAT_VERSION}
    if "_schema" in state:
        state["_schema"] = state["_schema"].to_state()
        state["_family"] = asdict(state["_family"])
        state["_stream"] = state["_stream"] and state["_stream"].to_state()
    return state


def from_state(state: dict[str, Any]) -> dict[str, Any]:
    attributes = dict(state)
    version = attributes.pop("format_version", None)
    if version != FORMAT_VERSION:
        raise ValueError(
            f"This model was stored in format {version}, and this release of fastgd reads formats up to "
            f"{FORMAT_VERSION}; upgrade fastgd."
        )
    if "_schema" in attributes:
        attributes["_schema"] = Schema.from_state(attributes["_schema"])
        attributes["_family"] = Family(**attributes["_family"])
        attributes["_stream"] = attributes["_stream"] and Stream.from_state(attributes["_stream"])
    return attributes
