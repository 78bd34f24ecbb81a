"""The rows of a short design in memory, as a matrix."""

from concurrent.futures import ThreadPoolExecutor
from copy import replace

import numpy as np
from scipy import sparse

from fastgd._native._fastgd import get_threads
from fastgd.data.block import Array
from fastgd.models.problem.design import Design
from fastgd.models.problem.families import GAUSSIAN
from fastgd.models.problem.passes import Request

CELLS_AT_ONCE = 1 << 19  # for each thread, if the Gram matrix has fewer
MOST_CELLS = 1 << 25  # in all the threads' Gram matrices
MOST_WORK = 4e9  # multiply-adds between chances to hear Ctrl-C


class RowMatrix:
    """Z, with each coordinate multiplied by its unit, and with the first row taken from the others.

    An intercept absorbs any shift of the rows, and this one leaves the others independent. Without an
    intercept, the rows stay as they are.

    Attributes:
        design: With its dense columns shifted likewise, so that far-off values do not cancel later.
        n_skipped: 1 if the first row has gone, and otherwise 0.
    """

    def __init__(self, design: Design, units: Array) -> None:
        layout, block = design.layout, design.block
        self.n_skipped, self._units = int(layout.has_intercept), units
        self._first = np.zeros(layout.n_coordinates)
        if layout.has_intercept:
            first = design.on(
                replace(block, rows=np.zeros(1, np.int64) if block.rows is None else block.rows[:1])
            )
            self._first = first.with_family(GAUSSIAN).kernel.map_rows(
                first.block, "coordinates", self._first
            )[0]
            self._first[layout.intercept] = 0
            dense = self._first[: layout.n_dense]
            design = design.with_layout(layout.standardised(dense, np.ones(layout.n_dense)))
            dense[:] = 0
        self.design = design
        self._plain = design.on(replace(block, y=None, weight=None, offset=None)).with_family(GAUSSIAN)

    def gram(self) -> tuple[Array, Array]:
        """Z Z', and the size of the terms that each diagonal entry came from."""
        n_rows, layout, units = self.design.n_rows, self.design.layout, self._units

        def of_piece(coordinates: Array) -> Array:
            columns = self.design.columns(coordinates, units[coordinates])
            return columns @ columns.T

        # The pieces do not depend on the number of threads, and are added in order.
        dense = np.arange(layout.intercept.start)
        width = min(max(CELLS_AT_ONCE // n_rows, n_rows), int(2 * MOST_WORK / n_rows**2))
        if len(dense) * n_rows < CELLS_AT_ONCE:
            gram = of_piece(dense)
        else:
            n_threads = min(self.design.kernel.n_threads or get_threads(), max(MOST_CELLS // n_rows**2, 2))
            pieces, gram = (
                np.array_split(dense, 2 + 2 * (len(dense) // (2 * width))),
                np.zeros((n_rows, n_rows)),
            )
            with ThreadPoolExecutor(n_threads, "fastgd-gram") as pool:
                for part in pool.map(of_piece, pieces, buffersize=n_threads):
                    gram += part
        if layout.n_coordinates > layout.n_dense:
            entries = _sparse_entries(self.design) @ sparse.diags_array(units[layout.n_dense :])
            transposed, step = entries.T.tocsr(), -(-n_rows // 16)
            for at in range(0, n_rows, step):
                gram[at : at + step] += (entries[at : at + step] @ transposed).toarray()
        sizes = gram.diagonal().copy()
        if not self.n_skipped:
            return gram, sizes
        return gram[1:, 1:] - gram[0, 1:] - (gram[1:, :1] - gram[0, 0]), sizes[1:] + sizes[0]

    def toarray(self) -> tuple[Array, Array]:
        """Z, and the values that were taken from each column."""
        layout = self.design.layout
        rows = self.design.columns(np.arange(layout.n_coordinates))[self.n_skipped :]
        origin = self._first.copy()
        origin[: layout.n_dense] = layout.shift
        rows -= self._first
        rows *= self._units
        return rows, origin * self._units

    def times(self, vectors: Array) -> Array:
        """Z v, as a line for each line v."""
        plain = self._plain
        images = np.array(
            [plain.kernel.map_rows(plain.block, "predictor", v * self._units)[:, 0] for v in vectors]
        )
        return images[:, 1:] - images[:, :1] if self.n_skipped else images

    def combine(self, amounts: Array) -> Array:
        """a Z for each line a, which is minus the gradient of least squares at zero."""
        if self.n_skipped:
            amounts = np.column_stack([-amounts.sum(axis=1), amounts])
        plain, block, lines = self._plain, self._plain.block, []
        for line in amounts:
            y = np.zeros(block.n_rows)
            y[slice(None) if block.rows is None else block.rows] = -line
            lines.append(
                plain.on(replace(block, y=y)).differentiate(np.zeros(plain.shape), Request()).gradient[0]
            )
        return np.array(lines) * self._units

    def to_raw(self, vectors: Array, at_first_row: Array) -> Array:
        """The raw coefficients of Z's coefficients, given the predictors in the first row."""
        coef, layout = vectors * self._units, self.design.layout
        coef[:, layout.intercept] = (at_first_row - coef @ self._first)[:, None]
        return layout.to_raw(coef)

    def from_raw(self, raw: Array) -> tuple[Array, Array]:
        layout = self.design.layout
        coef = layout.from_raw(raw)
        at_first_row = coef[:, layout.intercept].sum(axis=1) + coef @ self._first
        return coef / np.where(self._units > 0, self._units, np.inf), at_first_row


def _sparse_entries(design: Design) -> sparse.csr_array:
    """The columns that a plain layout does not hold densely."""
    block, layout = design.block, design.layout
    if block.codes is None:
        entries = sparse.csr_array(block.sparse, dtype=np.float64)
    else:
        rows, columns = np.nonzero(block.codes >= 0)
        shape = block.n_rows, layout.n_columns - layout.n_stored_dense
        entries = sparse.csr_array((np.ones(len(rows)), (rows, block.codes[rows, columns])), shape)
    return entries if block.rows is None else entries[block.rows]
