"""The rows of a short design in memory, as a matrix."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import sparse

from fastgd._native._fastgd import get_threads
from fastgd.data.block import Array
from fastgd.models.problem.design import Design, sparse_coordinates

CELLS_AT_ONCE = 1 << 19  # for each thread, if the Gram matrix has fewer
MOST_CELLS = 1 << 25  # in all the threads' Gram matrices
MOST_WORK = 8e9  # multiply-adds between chances to hear Ctrl-C


class RowMatrix:
    """The raw columns, each multiplied by its unit, with the first row taken from the others.

    An intercept absorbs any shift of the rows, and this one leaves the others independent. Without an
    intercept, the rows stay as they are. Dense columns are copied only a piece at a time.

    Attributes:
        origin: What was taken from each column.
    """

    def __init__(self, design: Design, units: Array | None) -> None:
        self._block, layout, n_rows = design.block, design.layout, design.n_rows
        self._units, self._n_skipped, self._n_dense = units, int(layout.has_intercept), layout.n_stored_dense
        entries, rows = sparse_coordinates(layout, design.block), design.block.rows
        self._entries = entries if entries is None or rows is None else entries[rows]
        self.origin = np.zeros(layout.n_columns)
        if self._entries is not None:
            self.origin[self._n_dense :] = self._entries[[0]].toarray()[0] * self._n_skipped
            self._entries = (
                self._entries if units is None else self._entries @ sparse.diags_array(units[self._n_dense :])
            )

        # The pieces do not depend on the number of threads, and are added in order.
        width = min(max(CELLS_AT_ONCE // n_rows, n_rows), int(MOST_WORK / n_rows**2))
        n_pieces = 1 if self._n_dense * n_rows < CELLS_AT_ONCE else 2 + 2 * (self._n_dense // (2 * width))
        ends = [self._n_dense * piece // n_pieces for piece in range(n_pieces + 1)]
        self._pieces = list(map(slice, ends[:-1], ends[1:], strict=True))
        self._n_threads = min(design.kernel.n_threads or get_threads(), max(MOST_CELLS // n_rows**2, 2))
        self._whole = self._copy(self._pieces[0]) if n_pieces == 1 else None

    def gram(self) -> tuple[Array, Array]:
        """Z Z', and the size of the terms that each diagonal entry came from."""
        parts = self._map(lambda _, columns: columns @ columns.T)
        gram = next(parts)
        for part in parts:
            gram += part
        sizes = gram.diagonal().copy()
        if (entries := self._entries) is not None:
            transposed, n_rows = entries.T.tocsr(), entries.shape[0]
            products = np.vstack(
                [(entries[at : at + 256] @ transposed).toarray() for at in range(0, n_rows, 256)]
            )
            sizes += products.diagonal()[self._n_skipped :] + products[0, 0] * self._n_skipped
            gram += self._less_first(self._less_first(products).T)
        return gram, sizes

    def toarray(self) -> Array:
        parts = list(self._map(lambda _, columns: columns))
        return np.hstack(
            parts if self._entries is None else [*parts, self._less_first(self._entries.toarray())]
        )

    def times(self, vectors: Array) -> Array:
        """Z v, as a line for each line v."""
        images = np.sum(list(self._map(lambda piece, columns: vectors[:, piece] @ columns.T)), axis=0)
        if self._entries is not None:
            images += self._less_first(self._entries @ vectors[:, self._n_dense :].T).T
        return images

    def combine(self, amounts: Array) -> Array:
        """a Z, for each line a."""
        parts = list(self._map(lambda _, columns: amounts @ columns))
        if self._entries is not None:
            first = -amounts.sum(axis=1, keepdims=True)[:, : self._n_skipped]
            parts.append(np.hstack([first, amounts]) @ self._entries)
        return np.hstack(parts)

    def to_raw(self, vectors: Array, at_origin: Array) -> Array:
        """From coefficients of Z, and the predictors of a row of zeros in it."""
        coef = vectors if self._units is None else vectors * self._units
        return np.column_stack([coef, at_origin - coef @ self.origin])

    def from_raw(self, raw: Array) -> tuple[Array, Array]:
        coef = raw[:, :-1]
        return coef if self._units is None else coef / self._units, raw[:, -1] + coef @ self.origin

    def _less_first(self, rows: Array) -> Array:
        return (
            np.subtract(rows[1:], rows[0], dtype=np.float64) if self._n_skipped else rows.astype(np.float64)
        )

    @np.errstate(all="ignore")
    def _copy(self, piece: slice) -> Array:
        block = self._block
        if isinstance(block.dense, tuple):
            stored = np.array(block.dense[piece], np.float64).reshape(-1, block.n_rows).T
        else:
            stored = np.empty((block.n_rows, 0)) if block.dense is None else block.dense[:, piece]
        stored = block.counted(stored)
        self.origin[piece] = stored[0] * self._n_skipped
        columns = self._less_first(stored)
        return columns if self._units is None else np.multiply(columns, self._units[piece], out=columns)

    def _map(self, function: Callable[[slice, Array], Array]) -> Iterator[Array]:
        """Over the pieces of the dense columns. Values that are not finite are for the caller to find."""
        quiet = np.errstate(all="ignore")(function)
        if self._whole is not None:
            yield quiet(self._pieces[0], self._whole)
            return
        with ThreadPoolExecutor(self._n_threads, "fastgd-rows") as pool:
            yield from pool.map(
                lambda at: quiet(at, self._copy(at)), self._pieces, buffersize=self._n_threads
            )
