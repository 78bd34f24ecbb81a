"""Columns of a design in memory, and the Gram matrix of its rows."""

from concurrent.futures import ThreadPoolExecutor
from copy import replace

import numpy as np
from scipy import sparse

from fastgd._native._fastgd import get_threads
from fastgd.data.block import Array, Block
from fastgd.models.problem.design import Design
from fastgd.models.problem.families import GAUSSIAN

CELLS_AT_ONCE = 1 << 19  # for each thread, if the Gram matrix has fewer
MOST_CELLS = 1 << 25  # in all the threads' Gram matrices


def columns_of(design: Design, coordinates: Array, units: Array | float = 1.0) -> Array:
    """Some sorted coordinates of Z, of which the dense ones are multiplied by their `units`."""
    if not len(coordinates):
        return np.empty((design.n_rows, 0))
    layout = design.layout.restricted(coordinates)
    layout = replace(layout, scale=layout.scale * units)
    kernel = replace(design.kernel, family=GAUSSIAN, layout=layout, n_threads=1)
    return kernel.map_rows(design.block, "coordinates", np.zeros(len(coordinates)))


def gram_of_rows(design: Design, weights: Array) -> Array:
    """Z diag(weights) Z'. The pieces do not depend on the number of threads, and are added in order."""
    n_rows, layout = design.n_rows, design.layout

    def of_piece(coordinates: Array) -> Array:
        columns = columns_of(design, coordinates, np.sqrt(weights[coordinates]))
        return columns @ columns.T

    dense = np.flatnonzero(weights[: layout.n_dense])
    pieces = np.array_split(dense, 2 + 2 * (len(dense) // (2 * max(CELLS_AT_ONCE // n_rows, n_rows))))
    n_threads = min(design.kernel.n_threads or get_threads(), max(MOST_CELLS // n_rows**2, 2))
    with ThreadPoolExecutor(n_threads, "fastgd-gram") as pool:
        grams = pool.map(of_piece, pieces)
        gram = next(grams)
        for part in grams:
            gram += part
    if layout.n_coordinates > layout.n_dense:
        entries = _entries(design.block, layout.n_columns - layout.n_stored_dense)
        entries = entries[:, layout.columns[layout.n_dense :] - layout.n_stored_dense]
        gram += (entries @ sparse.diags_array(weights[layout.n_dense :]) @ entries.T).toarray()
    return gram


def _entries(block: Block, n_columns: int) -> sparse.csr_array:
    """The columns that a layout does not hold densely."""
    if block.codes is None:
        return sparse.csr_array(block.dense if block.sparse is None else block.sparse, dtype=np.float64)
    rows, columns = np.nonzero(block.codes >= 0)
    return sparse.csr_array(
        (np.ones(len(rows)), (rows, block.codes[rows, columns])), (block.n_rows, n_columns)
    )
