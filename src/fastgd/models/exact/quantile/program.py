"""Quantile regression on some rows in memory, written as one kind of term."""

from copy import replace

import numpy as np

from fastgd.data.block import Array
from fastgd.models.problem import passes
from fastgd.models.problem.design import Design
from fastgd.models.problem.families import GAUSSIAN
from fastgd.models.problem.penalty import Penalty

CACHED_CELLS = 1 << 16  # so few that a copy of Z stays in cache, where multiplying costs less than a pass


class Rows:
    """The products with Z, the matrix of some rows in coordinates."""

    def __init__(self, design: Design) -> None:
        self.design = design
        # The gradient of least squares at zero is -Z'y, so `backward` writes its vector into y.
        self._y = np.zeros(design.n_rows)
        block = replace(design.block, y=self._y, weight=None, offset=None)
        self._problem = design.kernel._replace(family=GAUSSIAN).bind(block)
        self._zero = np.zeros(design.shape)
        is_small = design.n_rows * design.size <= CACHED_CELLS
        self._copy = np.asfortranarray(design.columns(np.arange(design.size))) if is_small else None

    def forward(self, x: Array, out: Array) -> None:
        if self._copy is None:
            self._problem.map_rows(x, None, "predictor", out)
        else:
            np.dot(self._copy, x, out=out)

    def backward(self, by_row: Array) -> Array:
        if self._copy is not None:
            return by_row.dot(self._copy)
        np.negative(by_row, out=self._y)
        return passes.differentiate(self._zero, passes.Request(), self._problem).gradient[0]

    def gram(self, weight: Array) -> Array:
        return passes.gram(self._zero.size, weight, self._problem)

    def multiply(self, weight: Array, directions: Array) -> Array:
        return passes.multiply(self._zero, weight, np.ascontiguousarray(directions), False, self._problem)


class Program:
    """Minimise, over the step d from `start`,

        sum of max(low * r, (low + width) * r) + linear . d + sum of l2 * d² / 2,  with r = A d - target.

    A's first lines are the rows. Then comes a line for each kink of the penalty, which picks out one
    coordinate: for the L1 term at zero, and for each bound. Beyond a bound the slope is steeper than any that
    the rest can have, so the optimum is within it.

    Attributes:
        kinked, kinks: For each of the penalty's lines, its coordinate and where the kink is.
        gram: The weighted mean of z z', to which only these rows add.
    """

    def __init__(
        self, rows: Rows, residual: Array, weight: Array, slope: Array, penalty: Penalty, start: Array
    ) -> None:
        """`weight` is each row's share of the whole design's, and `slope` the gradient of the other rows."""
        self.rows, self.n_rows, self.start = rows, rows.design.n_rows, start
        self.linear, self.l2 = slope + penalty.l2 * start, penalty.l2
        self.gram = self.rows.gram(weight)
        # The penalty's lines are scaled like the columns, so that every r is in the units of y.
        size = np.sqrt(self.gram.diagonal() / weight.sum())
        l1 = penalty.l1_weights
        lines = [(l1 > 0, np.zeros(len(l1)), -l1, 2 * l1)]
        if penalty.bounds is not None:
            for bound, side in zip(penalty.bounds, (-1, 0), strict=True):
                is_finite = np.isfinite(bound)
                wall = size * weight.sum() + np.abs(slope) + l1 + self.l2 * np.where(is_finite, abs(bound), 0)
                wall = 2 * np.where(wall > 0, wall, 1.0)
                lines.append((is_finite, bound, side * wall, wall))
        exists, kinks, low, width = (np.concatenate(parts) for parts in zip(*lines, strict=True))
        self.kinked, self.kinks = np.flatnonzero(exists) % len(start), kinks[exists]
        self._size = np.where(size > 0, size, 1.0)[self.kinked]
        self.target = np.append(residual, (self.kinks - start[self.kinked]) * self._size)
        self.low = np.append(-rows.design.family.parameter * weight, low[exists] / self._size)
        self.width = np.append(weight, width[exists] / self._size)

    def value(self, step: Array, r: Array) -> float:
        return float(self.low @ r + self.width @ np.maximum(r, 0) + (self.linear + self.l2 * step / 2) @ step)

    def forward(self, step: Array) -> Array:
        out = np.empty(len(self.target))
        self.rows.forward(step, out[: self.n_rows])
        out[self.n_rows :] = step[self.kinked] * self._size
        return out

    def backward(self, by_line: Array) -> Array:
        return self.rows.backward(by_line[: self.n_rows]) + self._of_penalty(by_line, 1)

    def normal_matrix(self, weight: Array) -> Array:
        """A' diag(weight) A + diag(l2)."""
        matrix = self.rows.gram(weight[: self.n_rows])
        matrix.flat[:: len(matrix) + 1] += self.l2 + self._of_penalty(weight, 2)
        return matrix

    def multiply(self, weight: Array, directions: Array) -> Array:
        """That matrix times each of some directions, with the digits that forming it loses."""
        own = (self.l2 + self._of_penalty(weight, 2)) * directions
        return self.rows.multiply(weight[: self.n_rows], directions) + own

    def _of_penalty(self, by_line: Array, power: int) -> Array | float:
        if not len(self.kinked):
            return 0.0
        return np.bincount(self.kinked, by_line[self.n_rows :] * self._size**power, len(self.start))
