"""Passes that serve several models in one read. Coefficients are models x outputs x coordinates."""

from copy import replace
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from fastgd._native._fastgd import Problem, evaluate_models
from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.data.source import MemorySource
from fastgd.models.problem.design import Design, Kernel
from fastgd.models.problem.layout import Layout

STRIP_COLUMNS = 1000


@dataclass(slots=True)
class ModelSums:
    """The rows' weight, and a total and a gradient for each model. See csrc/lasso/models.h."""

    weight: float
    totals: Array
    gradient: Array

    def __add__(self, other: ModelSums) -> ModelSums:
        return ModelSums(
            self.weight + other.weight, self.totals + other.totals, self.gradient + other.gradient
        )


def losses(design: Design, coef: Array, *, with_gradient: bool = True) -> ModelSums:
    """Each model's summed loss."""
    return _reduce(partial(_sums, "losses", coef, len(coef), False, with_gradient), design)


def shifts(design: Design, coef: Array, step: Array, anchor: Array) -> ModelSums:
    """The Hessian at `anchor` times each step, with the Fenchel gap of shifting the slopes by that."""
    table = np.concatenate([coef, step, anchor[None]])
    return _reduce(partial(_sums, "shifts", table, len(coef), _trusts_curvature(design), True), design)


def shifted_gradients(strips: list[Design], part: Design, coef: Array, step: Array, anchor: Array) -> Array:
    """The same plus the gradient, for all coordinates, from models in those of a `part`."""
    table = np.concatenate([coef, step, anchor[None]])
    return _reduce(
        partial(_through_slopes, table, len(coef), [strip.shape for strip in strips]), part, *strips
    ).gradient


def in_strips(design: Design) -> list[Design]:
    """Designs whose coordinates follow each other. A wide matrix is cut up, to keep sums in the cache."""
    layout = design.layout
    if not (design.in_memory and layout.is_all_dense and isinstance(dense := design.block.dense, np.ndarray)):
        return [design]
    strips, n_strips = [], max(layout.n_columns // STRIP_COLUMNS, 1)
    for first, end in pairwise(layout.n_columns * i // n_strips for i in range(n_strips + 1)):
        has_intercept = layout.has_intercept and end == layout.n_columns
        own, width = slice(first, end + has_intercept), end - first
        kernel = design.kernel._replace(
            layout=Layout(width, width, has_intercept, layout.shift[own], layout.scale[own])
        )
        block = replace(design.block, dense=dense[:, first:end])
        strips.append(Design(MemorySource(design.source.schema, block), kernel, prepared=True))
    return strips


def restricted(design: Design, coordinates: Array) -> Design:
    if len(coordinates) == design.shape[1]:
        return design
    return design.with_layout(design.layout.restricted(coordinates))


def can_compact(design: Design) -> bool:
    layout = design.layout
    return design.in_memory and (
        layout.is_all_dense or (design.block.sparse is not None and layout.n_dense == layout.has_intercept)
    )


def compacted(design: Design, coordinates: Array) -> Design:
    """As `restricted`, for many passes: the columns are copied side by side."""
    part = restricted(design, coordinates)
    block, layout, n = design.block, part.layout, len(coordinates)
    if design.layout.is_all_dense:
        vectors: dict[str, Any] = {
            name: block.counted(v)
            for name in ("y", "weight", "offset")
            if (v := getattr(block, name)) is not None
        }
        block = Block(design.n_rows, part.kernel.map_rows(block, "coordinates"), **vectors)
        layout = Layout(n, n, False, np.zeros(n), np.ones(n))
    elif block.sparse is not None and layout.n_dense < n:
        block = replace(block, sparse=block.sparse[:, layout.sparse_columns])
        layout = replace(layout, n_columns=n - layout.has_intercept, chosen=None)
    else:
        return part
    return Design(
        MemorySource(design.source.schema, block), design.kernel._replace(layout=layout), prepared=True
    )


def _trusts_curvature(design: Design) -> bool:
    """For least squares that is exact, and without convexity there is only a local test."""
    return design.family.is_quadratic or not design.family.is_convex


def _sums(
    job: str, table: Array, n_models: int, trusts: bool, with_gradient: bool, problem: Problem
) -> ModelSums:
    gradient = np.zeros((n_models, *table.shape[1:]) if with_gradient else 0)
    totals = evaluate_models(
        problem, job, n_models, trusts, np.ascontiguousarray(table), None, gradient if with_gradient else None
    )
    return ModelSums(totals[0], totals[1:], gradient)


def _through_slopes(
    table: Array, n_models: int, shapes: list[tuple[int, int]], part: Problem, *strips: Problem
) -> ModelSums:
    slopes, gradients = (
        np.empty((n_models, table.shape[1], part.n_rows)),
        [np.zeros((n_models, *shape)) for shape in shapes],
    )
    totals = evaluate_models(part, "shifted slopes", n_models, True, table, slopes, None)
    for strip, gradient in zip(strips, gradients, strict=True):
        evaluate_models(strip, "given slopes", n_models, True, None, slopes, gradient)
    return ModelSums(
        totals[0], totals[1:], gradients[0] if len(strips) == 1 else np.concatenate(gradients, axis=2)
    )


def _reduce(function: partial[ModelSums], *designs: Design) -> ModelSums:
    """Of each block, bound to each of the designs, which have the same rows."""
    if designs[0].in_memory:
        return function(*(design.problem for design in designs))
    return designs[0].reduce_blocks(partial(_on_bound, function, [design.kernel for design in designs]))


def _on_bound(function: partial[ModelSums], kernels: list[Kernel], block: Block) -> ModelSums:
    return function(*(kernel.bind(block) for kernel in kernels))
