"""The middle of a sandwich covariance: the scatter of the scores of rows, or of clusters of rows.

Each function returns R' M R for that scatter M and the information's root R.
"""

from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from scipy import sparse

from fastgd._native._fastgd import Problem
from fastgd.data import Block
from fastgd.data.block import Array, take
from fastgd.data.factors import factorize
from fastgd.models.inference.information import Information
from fastgd.models.problem import passes
from fastgd.models.problem.design import Design, Kernel
from fastgd.models.problem.families import GAUSSIAN
from fastgd.models.problem.unknowns import Unknowns

CELLS_AT_ONCE = 1 << 19


def _slopes(kernel: Kernel, coef: Array, block: Block) -> Array:
    """The derivative of each row's weighted loss in each predictor, but for softmax's first."""
    if kernel.family.n_outputs == 1:
        slopes = kernel.map_rows(block, "terms", coef)[:, 1:2].copy()
    else:
        assert block.y is not None
        slopes = kernel.map_rows(block, "mean", coef)
        slopes[np.arange(block.n_rows), block.y.astype(np.intp)] -= 1
        slopes = slopes[:, 1:]
    if block.weight is not None:
        slopes[block.weight == 0] = 0  # they may be infinite there
        slopes *= block.weight[:, None]
    return slopes


@dataclass(frozen=True, eq=False)
class _RowScatter:
    """Each pair of outputs has a block of the scatter, which is a Gram matrix with its own weights."""

    kernel: Kernel
    coef: Array
    weights_repeat: bool

    def _terms(self, block: Block) -> Iterator[tuple[int, int, int, Problem]]:
        """Two outputs, a sign, and some rows weighted for it: the kernels take no negative weights."""
        size = max(16 * CELLS_AT_ONCE // self.coef.size, 4096)
        if self.kernel.family.n_outputs == 1 or block.n_rows <= size:
            yield from self._terms_of_piece(block)
            return
        for start in range(0, block.n_rows, size):
            yield from self._terms_of_piece(take(block, np.arange(start, min(start + size, block.n_rows))))

    def _terms_of_piece(self, block: Block) -> Iterator[tuple[int, int, int, Problem]]:
        slopes, class_weight = _slopes(self.kernel, self.coef, block), self.kernel.class_weight
        if self.weights_repeat and block.weight is not None:  # w rows with score s, not one with score w s
            repeats = np.where(block.weight > 0, block.weight, 1).astype(np.float64)
            if class_weight is not None and block.y is not None:
                repeats /= np.where(class_weight > 0, class_weight, 1)[block.y.astype(np.intp)]
            slopes /= np.sqrt(repeats)[:, None]
        gaussian, block = replace(self.kernel, family=GAUSSIAN), replace(block, y=None, offset=None)
        for k in range(slopes.shape[1]):
            yield k, k, 1, gaussian.bind(replace(block, weight=slopes[:, k] ** 2))
            for other, sign in product(range(k), (1, -1)):
                weight = sign * slopes[:, k] * slopes[:, other]
                if len(rows := np.flatnonzero(weight > 0)):
                    yield k, other, sign, gaussian.bind(replace(block, weight=weight, rows=rows))

    def blocks(self, n_pairs: int, block: Block) -> Array:
        zero, request = np.zeros_like(self.coef[:1]), passes.Request(pairs=np.zeros((1, 2), np.int32))
        blocks = np.zeros((n_pairs, zero.size, zero.size))
        for k, other, sign, problem in self._terms(block):
            gram = passes.differentiate(zero, request, problem).hessian
            assert gram is not None
            blocks[k * (k + 1) // 2 + other] += sign * gram[0]
        return blocks

    def products(self, rows: Array, block: Block) -> Array:
        zero = np.zeros_like(self.coef[:1])
        directions = np.ascontiguousarray(rows).reshape(len(rows), -1, zero.size)
        products = np.zeros(directions.shape)
        for k, other, sign, problem in self._terms(block):
            for target, source in {(k, other), (other, k)}:
                products[:, target] += passes.multiply(
                    zero, None, sign * directions[:, source], False, problem
                )
        return products.reshape(rows.shape)


def row_scatter(
    design: Design, coef: Array, unknowns: Unknowns, information: Information, *, weights_repeat: bool
) -> Array:
    scatter = _RowScatter(design.kernel, coef, weights_repeat)
    blocks = design.reduce_blocks(partial(scatter.blocks, len(unknowns.pairs)))
    matrix = unknowns.assemble(blocks, 1.0, np.zeros(design.shape[1]))
    return information.project(matrix, lambda rows: design.reduce_blocks(partial(scatter.products, rows)))


def cluster_scatter(design: Design, coef: Array, information: Information) -> tuple[Array, int]:
    """The scatter, and the number of clusters that have weight."""
    if design.in_memory:  # every cluster is whole, so none has to be kept
        runs = _cluster_scores(design.kernel, coef, design.block)
    else:
        runs = iter(design.reduce_blocks(partial(_OpenClusters.of, design.kernel, coef)).merged().runs)
    scatter, n_clusters = np.zeros((information.root.shape[1],) * 2), 0
    for _, scores in runs:
        whitened = scores @ information.root
        scatter += whitened.T @ whitened
        n_clusters += len(scores)
    return scatter, n_clusters


def _cluster_scores(kernel: Kernel, coef: Array, block: Block) -> Iterator[tuple[Array, Array]]:
    """Runs of the block's cluster labels, each label once, with the sums of their rows' scores."""
    assert block.clusters is not None
    clusters = factorize(block.clusters)
    order = np.argsort(clusters.codes, kind="stable")
    if block.weight is not None:
        order = order[block.weight[order] > 0]
    step, carried = max(CELLS_AT_ONCE // coef.size, 256), None
    for start in range(0, len(order), step):
        rows = np.sort(order[start : start + step]).astype(np.int64)
        codes, groups = np.unique(clusters.codes[rows], return_inverse=True)
        piece = take(block, rows)
        coordinates, slopes = kernel.map_rows(piece, "coordinates", coef), _slopes(kernel, coef, piece)
        scores = np.hstack([_sum_by(groups, len(codes), slope, coordinates) for slope in slopes.T])
        if carried is not None:
            scores[0] += carried
        goes_on = start + step < len(order) and clusters.codes[order[start + step]] == codes[-1]
        carried, n_whole = scores[-1] if goes_on else None, len(codes) - int(goes_on)
        yield clusters.values[codes[:n_whole]], scores[:n_whole]


def _sum_by(groups: Array, n_groups: int, factors: Array, rows: Array) -> Array:
    membership = sparse.csc_array((factors, groups, np.arange(len(rows) + 1)), shape=(n_groups, len(rows)))
    return membership @ rows


@dataclass(frozen=True)
class _OpenClusters:
    """Runs of labels and scores, of clusters that other blocks may add to."""

    runs: list[tuple[Array, Array]]

    @classmethod
    def of(cls, kernel: Kernel, coef: Array, block: Block) -> _OpenClusters:
        return cls(list(_cluster_scores(kernel, coef, block)))

    def __add__(self, other: _OpenClusters) -> _OpenClusters:
        # Merging only when the size has doubled keeps the work linear in the number of blocks.
        both = _OpenClusters(self.runs + other.runs)
        sizes = [len(labels) for labels, _ in both.runs]
        return both.merged() if sizes and sum(sizes) > 2 * sizes[0] else both

    def merged(self) -> _OpenClusters:
        labels, scores = (np.concatenate(parts) for parts in zip(*self.runs, strict=True))
        clusters = factorize(labels)
        codes, groups = np.unique(clusters.codes, return_inverse=True)
        sums = _sum_by(groups, len(codes), np.ones(len(labels)), scores)
        return _OpenClusters([(clusters.values[codes], sums)])
