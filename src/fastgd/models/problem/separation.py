"""Whether a fit is heading for infinite coefficients.

Under separation Newton's steps never shrink, although they gain less and less: they move only rows that are
already fitted perfectly, and move them further.
"""

from copy import replace
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.models.problem.design import Design, Kernel

SATURATED = 1e-5  # a row whose loss has a smaller slope, at the edge of y's range, is fitted perfectly
PREDICTORS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Movement:
    """The most that a step changes the predictor of any row, and of any row that is not saturated."""

    of_any: float = 0.0
    of_unsaturated: float = 0.0

    def __add__(self, other: Movement) -> Movement:
        return Movement(max(self.of_any, other.of_any), max(self.of_unsaturated, other.of_unsaturated))


def movement(design: Design, coef: Array, step: Array) -> Movement:
    return design.reduce_blocks(partial(_in_block, design.kernel, coef, step))


def _in_block(kernel: Kernel, coef: Array, step: Array, block: Block) -> Movement:
    rows = np.arange(block.n_rows) if block.weight is None else np.flatnonzero(block.weight)
    size = max(PREDICTORS_AT_ONCE // kernel.family.n_outputs, 256)
    pieces = (replace(block, rows=rows[at : at + size]) for at in range(0, len(rows), size))
    return sum((_in_piece(kernel, coef, step, piece) for piece in pieces), Movement())


def _in_piece(kernel: Kernel, coef: Array, step: Array, block: Block) -> Movement:
    assert block.y is not None
    y = block.y[block.rows]
    change = kernel.map_rows(replace(block, offset=None), "predictor", step)
    if kernel.family.n_outputs > 1:
        change -= np.take_along_axis(change, y.astype(np.intp)[:, None], axis=1)
        saturated = kernel.map_rows(block, "mean", coef) < SATURATED
    else:
        at_edge = (y <= 0) | ((y == 1) & (kernel.family.name == "binomial"))
        saturated = (at_edge & (np.abs(kernel.map_rows(block, "terms", coef)[:, 1]) < SATURATED))[:, None]
    change = np.abs(change)
    return Movement(float(change.max()), float(change[~saturated].max(initial=0)))


def saturated_coordinates(diagonal: Array, mean_weight: float, max_abs: Array) -> Array:
    """The coordinates all of whose rows are saturated, from the summed Hessian's diagonal.

    This does without the step, which conjugate gradients find too roughly to show separation reliably.
    """
    information = diagonal / (mean_weight * max_abs**2)
    return np.flatnonzero((information < SATURATED).any(axis=0))


def runaway_coordinates(step: Array, max_abs: Array) -> Array:
    """The coordinates that a separating step (outputs x coordinates) sends to infinity."""
    size = np.abs(step).max(axis=0) * max_abs
    return np.flatnonzero(size > 1e-4 * size.max())
