"""The last digits of small, ill-conditioned least squares, from a gradient in twice the precision."""

import math
from collections.abc import Callable

import numpy as np

from fastgd.data.block import Array
from fastgd.models.problem.design import Design
from fastgd.models.problem.layout import Layout

MOST_CELLS = 20_000  # since exact sums are slow
ILL_CONDITIONED = 1e-6  # the Gram matrix's reciprocal condition number


def refined(design: Design, raw: Array, solve: Callable[[Array], Array]) -> Array:
    """One more Newton step from `raw`, if that is cheap. `solve` inverts the coordinates' Hessian."""
    layout = design.layout
    if not design.in_memory or design.n_rows * layout.n_coordinates > MOST_CELLS:
        return raw
    block = design.block
    assert block.y is not None
    plain = design.kernel._replace(layout=Layout.plain(design.source.schema, block, False))
    Z = np.column_stack([plain.map_rows(block, "coordinates", raw[:, :-1].copy()), np.ones(block.n_rows)])
    weight = np.ones(block.n_rows) if block.weight is None else block.weight.astype(float)
    weight = np.ldexp(weight, -np.frexp(weight.max())[1])
    known = [-block.y.astype(float)] + ([] if block.offset is None else [block.offset])
    with np.errstate(all="ignore"):
        terms = np.column_stack([*_exact_products(Z, raw), *known])
        if not np.abs(terms).max() < 1e140:
            return raw
        residual = _exact_sums(terms)
        remainder = _exact_sums(np.column_stack([terms, -residual]))
        slopes = np.vstack(
            [*_exact_products(Z, (weight * residual)[:, None]), Z * (weight * remainder)[:, None]]
        )
        gradient = _exact_sums(slopes.T) / weight.sum()
    in_coordinates = gradient[layout.columns]
    in_coordinates[: layout.intercept.start] -= layout.shift[: layout.intercept.start] * gradient[-1]
    return raw - layout.to_raw(solve(in_coordinates * layout.coordinate_scale))


def _exact_sums(rows: Array) -> Array:
    return np.array([math.fsum(row) for row in rows.tolist()])


def _exact_products(a: Array, b: Array) -> tuple[Array, Array]:
    """`a * b`, and what rounding took from it, by Dekker's method."""
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    return product, (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Array) -> tuple[Array, Array]:
    """Two parts of at most 26 bits each, so that their products are exact."""
    stretched = x * (2.0**27 + 1)
    high = stretched - (stretched - x)
    return high, x - high
