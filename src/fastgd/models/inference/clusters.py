"""The middle of a sandwich covariance for clusters of rows, in one way or several."""

from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from functools import partial, reduce
from itertools import combinations
from operator import add

import numpy as np
from scipy import sparse

from fastgd._native._fastgd import BUNDLE, is_nested, number_pairs, scatter_two_ways
from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.data.factors import Factor
from fastgd.data.groups import number_values
from fastgd.models.exact.curvature.costs import LARGEST_HESSIAN
from fastgd.models.inference import rows
from fastgd.models.inference.algebra import SPARSE, eigenpairs_below, product
from fastgd.models.inference.estimate import Estimate
from fastgd.models.inference.information import Information, Middle
from fastgd.models.inference.rows import Rows, ScaledRows, as_groups
from fastgd.models.problem.design import Design, pieces


def ways_of(block: Block) -> tuple[Factor, ...]:
    """Each row's cluster, in each way of clustering."""
    labels = block.clusters
    assert labels is not None
    columns = [labels[name] for name in labels.dtype.names] if labels.dtype.names else [labels]
    ways = map(number_values, columns)
    # Only a row without weight can lack a label, and it adds nothing to the cluster that it is put in.
    return tuple(replace(way, codes=np.maximum(way.codes, 0)) if way.has_missing else way for way in ways)


def _crossed(ways: Sequence[Factor]) -> tuple[Array, int]:
    """Each row's combination of clusters, and a bound on their number."""
    # Many small groups come first, since the scratch space for the other way then stays in cache.
    largest, *others = sorted(ways, key=lambda way: -len(way.values))
    codes, bound = largest.codes, len(largest.values)
    for way in others:
        codes, bound = number_pairs(as_groups(codes), bound, as_groups(way.codes), len(way.values))
    return codes, bound


@dataclass(frozen=True)
class Clusters:
    """Scores, of rows or of groups of rows that share all their clusters.

    Attributes:
        has_weight: Which of them count, or None for all.
    """

    ways: tuple[Factor, ...]
    scores: Rows | ScaledRows
    has_weight: Array | None = None

    @classmethod
    def of(cls, design: Design, estimate: Estimate) -> Clusters:
        cells_of, (n_outputs, n_coordinates) = partial(_Cells.of_block, estimate), design.shape
        if not design.in_memory:
            return design.reduce_blocks(cells_of).merged()
        # Every cluster is whole, so none has to be kept, unless that saves a slope for each row and class.
        if n_outputs > 1 and _crossed(ways_of(design.block))[1] * n_coordinates < design.n_rows:
            parts = pieces(design.block, rows.rows_at_once(n_outputs), copied=True)
            return reduce(add, (cells_of(piece) for _, piece in parts)).merged()
        return cls._of_block(estimate, design.block)

    @classmethod
    def _of_block(cls, estimate: Estimate, block: Block) -> Clusters:
        ways = tuple(replace(way, codes=as_groups(way.codes)) for way in ways_of(block))
        scores = ScaledRows(estimate.kernel, block, estimate.slopes(block))
        has_weight = None if block.weight is None or block.weight.all() else block.weight > 0
        is_reused_and_small = len(ways) > 2 and estimate.coef.size <= rows.CELLS_PER_ROW
        return cls(ways, scores.whole() if is_reused_and_small else scores, has_weight)

    def count(self, codes: Array, bound: int) -> int:
        """How many of the groups have weight."""
        return len(Factor(self._counted(codes), np.empty(bound, bool)).present)

    def contains(self, codes: Array, factor: int, bound: int) -> bool:
        """Whether, in some way, each level in one column of the rows' `codes` lies within one cluster."""
        return any(
            is_nested(codes, factor, bound, as_groups(way.codes), self.has_weight) for way in self.ways
        )

    def scatters(self, information: Information) -> Iterator[tuple[int, int, Middle]]:
        """For each set of ways, single ones first: its size, and its clusters' number and scatter."""
        if len(self.ways) == 2 and isinstance(self.scores, ScaledRows) and self.scores.is_within(BUNDLE):
            yield from self._in_one_pass(self.scores, information.root)
            return
        for size in range(1, len(self.ways) + 1):
            for ways in combinations(self.ways, size):
                codes, bound = _crossed(ways)
                batches = (_scatter(sums, information) for sums in self.scores.sums(codes, bound))
                is_exact = size > 1 and self.has_weight is None
                yield size, bound if is_exact else self.count(codes, bound), reduce(add, batches)

    def merged(self) -> Clusters:
        """With one line of scores for each combination of clusters that has weight."""
        codes, bound = _crossed(self.ways)
        member = np.full(bound, -1)
        member[self._counted(codes)] = self._counted(np.arange(len(codes)))
        used = member >= 0
        # Rows without weight have no score, so it does not matter which line they are added to.
        lines = np.maximum(np.cumsum(used) - 1, 0)[codes]
        sums = Rows.stacked(list(self.scores.sums(lines, max(int(used.sum()), 1))))
        ways = tuple(number_values(way.values[way.codes[member[used]]]) for way in self.ways)
        return Clusters(ways, sums[0 : int(used.sum())])

    def _in_one_pass(self, scores: ScaledRows, root: Array) -> Iterator[tuple[int, int, Middle]]:
        larger = int(len(self.ways[1].values) > len(self.ways[0].values))
        first, second = self.ways[larger], self.ways[1 - larger]
        cores, counts = scatter_two_ways(
            as_groups(first.codes),
            len(first.values),
            as_groups(second.codes),
            len(second.values),
            self.has_weight,
            np.ascontiguousarray(scores.factors),
            scores.coordinates(None),
            root,
            scores.kernel.n_threads,
        )
        for size, at in (1, larger), (1, 1 - larger), (2, 2):
            yield size, counts[at], Middle(cores[at], None, np.empty(0))

    def _counted(self, values: Array) -> Array:
        return values if self.has_weight is None else values[self.has_weight]


@dataclass(frozen=True)
class _Cells:
    """The merged clusters of several blocks, which other blocks may add to."""

    parts: list[Clusters]

    @classmethod
    def of_block(cls, estimate: Estimate, block: Block) -> _Cells:
        is_empty = block.weight is not None and not block.weight.any()
        return cls([] if is_empty else [Clusters._of_block(estimate, block).merged()])

    def __add__(self, other: _Cells) -> _Cells:
        # Merging only when the size has doubled keeps the work linear in the number of blocks.
        both = _Cells(self.parts + other.parts)
        sizes = [len(part.ways[0]) for part in both.parts]
        return _Cells([both.merged()]) if sizes and sum(sizes) > 2 * sizes[0] else both

    def merged(self) -> Clusters:
        by_way = zip(*(part.ways for part in self.parts), strict=True)
        ways = tuple(number_values(np.concatenate([part.decode() for part in way])) for way in by_way)
        scores = Rows.stacked([part.scores for part in self.parts if isinstance(part.scores, Rows)])
        return Clusters(ways, scores).merged()


def _scatter(scores: Rows, information: Information) -> Middle:
    """Of the lines of `scores`."""
    root, partition = information.root, information.partition
    applied = np.zeros(root.shape) if partition.n_levels else None
    if _is_very_sparse(scores, root.shape[1]) and not len(information.weak):
        matrix = sparse.hstack([sparse.csr_array(scores.dense), scores.sparse], format="csr")
        matrix = matrix[:, np.argsort(np.concatenate([scores.dense_at, scores.sparse_at]))]
        gram = matrix.T @ matrix
        is_dense = len(root) <= LARGEST_HESSIAN and SPARSE * gram.nnz > len(root) ** 2
        whole = product(gram.toarray() if is_dense else gram, root)
        core, applied = product(root.T, whole, is_symmetric=True), None if applied is None else whole
    else:
        core = np.zeros((root.shape[1],) * 2)
        step = max(rows.CELLS_AT_ONCE // max(root.shape[1], 1), len(root))
        for start in range(0, len(scores), step):
            whitened = (part := scores[start : start + step]) @ root
            core += product(whitened.T, whitened, is_symmetric=True)
            if applied is not None:
                part.add_transposed_product(whitened, applied)
    if not partition.n_levels:
        return Middle(core, None, np.empty(0))
    of_levels = scores.sparse_columns(np.r_[partition.levels])
    diagonal = np.bincount(of_levels.indices, of_levels.data**2, partition.n_levels)
    return Middle(core, applied, diagonal, ((1.0, of_levels),))


def _is_very_sparse(scores: Rows, width: int) -> bool:
    """Whether multiplying each line's entries in pairs costs less than making it a dense line of `width`."""
    if scores.sparse is None or len(scores) < width:
        return False
    lengths = np.diff(scores.sparse.indptr) + float(scores.dense.shape[1])
    return bool(100 * np.mean(lengths**2) < width**2)


def repaired(middle: Middle, one_way_sum: Middle) -> Middle | None:
    """With `one_way_sum`'s variance along each direction where it is negative, or None if there is none."""
    values, vectors = eigenpairs_below(middle.core, -1e-10 * one_way_sum.core.diagonal().max(initial=0))
    safe = np.einsum("ij,ij->j", vectors, one_way_sum.core @ vectors)
    return replace(middle, core=middle.core + vectors * (safe - values) @ vectors.T) if len(values) else None
