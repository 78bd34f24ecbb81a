"""`penalty_factor` and `bounds` as the user gave them, checked and put into storage order."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastgd.data import Schema
from fastgd.data.block import Array


def column_factors(given: Any, schema: Schema) -> Array:
    """A factor for each column of the design."""
    if given is None:
        return np.ones(schema.n_columns)
    factors = _by_column("penalty_factor", given, schema, np.ones(()), "a number")
    if (wrong := ~(np.isfinite(factors) & (factors >= 0))).any():
        column = wrong.argmax()
        raise ValueError(
            f"penalty_factor must be finite and not negative, but is {factors[column]} for "
            f"{schema.names()[column]!r}."
        )
    return factors


def column_bounds(given: Any, schema: Schema) -> Array:
    """A line of lower bounds and one of upper bounds, with an entry for each column of the design."""
    if hasattr(given, "lb"):  # SciPy's Bounds
        given = np.column_stack(np.broadcast_arrays(given.lb, given.ub))
        given = given[0] if len(given) == 1 else given
    lower, upper = bounds = _by_column("bounds", given, schema, np.array([-np.inf, np.inf]), "(low, high)").T
    if (wrong := ~(lower <= upper) | (lower == np.inf) | (upper == -np.inf)).any():
        column = wrong.argmax()
        raise ValueError(
            f"The bounds for {schema.names()[column]!r} are ({lower[column]}, {upper[column]}), and no "
            "number lies between them. Give (low, high), with None for no limit."
        )
    return bounds


def _by_column(setting: str, given: Any, schema: Schema, default: Array, entry: str) -> Array:
    """From one entry for all columns, one for each coefficient or input column, or a mapping by name."""

    def numbers(values: Any) -> Array:
        try:
            array = np.asarray(values)
            if array.dtype == object and default.ndim:
                array = np.where(np.equal(array, np.array(None)), default, array)
            return array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{setting} must hold {entry} for each column; got {values!r}.") from error

    result = np.full((schema.n_columns, *default.shape), default)
    if isinstance(given, Mapping) or _is_named_series(given):
        # A whole term comes first, so that one of its levels can differ from the rest.
        terms, single = term_columns(schema), {name: j for j, name in enumerate(schema.names())}
        for name, value in sorted(given.items(), key=lambda item: item[0] not in terms):
            columns = terms.get(name, single.get(name))
            if columns is None:
                known = ", ".join(list(terms)[:10]) + (", ..." if len(terms) > 10 else "")
                raise ValueError(f"{setting} names {name!r}, which is not among the columns: {known}.")
            if (value := numbers(value)).shape != default.shape:
                raise ValueError(f"{setting} must hold {entry} for {name!r}; got {given[name]!r}.")
            result[columns] = value
        return result

    values = numbers(given)
    if values.shape == default.shape:
        result[:] = values
    elif values.shape == result.shape:
        result[slice(None) if schema.order is None else schema.order] = values
    elif values.shape == (len(terms := term_columns(schema)), *default.shape):
        for columns, value in zip(terms.values(), values, strict=True):
            result[columns] = value
    else:
        raise ValueError(
            f"{setting} must hold {entry} for each of the {schema.n_columns} coefficients, or be a dict by "
            f"column name; got an array of shape {values.shape}."
        )
    return result


def _is_named_series(given: Any) -> bool:
    return hasattr(given, "items") and all(isinstance(name, str) for name, _ in given.items())


def term_columns(schema: Schema) -> dict[str, list[int]]:
    """The design's columns for each input column, in the order of the input."""
    if schema.formula is not None:
        return {name: columns.tolist() for name, columns in schema.formula.term_columns().items()}
    numbers, terms = iter(range(schema.n_dense)), {}
    for position in range(schema.n_features_in):
        codes = schema.level_codes.get(position)
        terms[schema.input_name(position)] = (
            [next(numbers)] if codes is None else [schema.n_dense + c for c in codes.values() if c >= 0]
        )
    return terms
