"""The inverse Hessian of a design that is mostly the levels of large factors, by the Schur solver."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from fastgd._native._fastgd import sort_by_factor
from fastgd.data.block import Array
from fastgd.models.exact.curvature.schur import SchurSolver
from fastgd.models.problem.design import Design
from fastgd.models.problem.objective import Evaluation
from fastgd.models.problem.passes import Request

type LinearMap = Callable[[Array], Array]

PRICE = 80  # in passes, of one inverse
FEWEST_LEVELS, MOST_DENSE = 1024, 64  # beyond which a dense factor, or the diagonal, serves better
JITTER = 1e-10  # of each level's curvature, since the factors may be collinear
STALE = 5  # the factor by which a curvature may change before the inverse has to allow for it
STIFF = 1e12  # a ridge, as a multiple of all the curvature, that holds a level at zero


class LevelInverse:
    """The largest factor is eliminated first, then the other factors, and last the dense coordinates."""

    @classmethod
    def of(cls, design: Design) -> LevelInverse | None:
        """None unless the design suits it. With one factor, the diagonal is already nearly exact."""
        block, (n_outputs, n_coordinates), n_dense = design.source.block, design.shape, design.layout.n_dense
        if block is None or block.codes is None or block.codes.shape[1] < 2 or block.rows is not None:
            return None
        is_suited = n_outputs == 1 and n_dense <= MOST_DENSE and n_coordinates - n_dense >= FEWEST_LEVELS
        return cls(design, block.codes) if is_suited else None

    def __init__(self, design: Design, codes: Array) -> None:
        self._design, self._codes = design, codes
        self._solver: SchurSolver | None = None
        self._latest: tuple[LinearMap, Array] | None = None

    def update(self, point: Evaluation, ridge: Array, held: Array) -> None:
        """Invert the Hessian of the mean loss at a point, which must carry its diagonal."""
        design, sums = self._design, point.sums
        if sums.curvature is None:
            sums = design.differentiate(point.x, Request(diagonal=True, curvature=True))
        assert sums.curvature is not None and sums.diagonal is not None
        inverse = self.invert(sums.curvature[0] / sums.weight, ridge, held)
        self._latest = inverse, sums.diagonal[0] / sums.weight + ridge

    def near(self, diagonal: Array) -> LinearMap | None:
        """The last update's inverse, if any, with longer steps where the `diagonal` has since shrunk much."""
        if self._latest is None:
            return None
        inverse, earlier = self._latest
        # Rescaling it instead would turn vectors towards the null space, which it magnifies.
        extra = ((diagonal > 1e-150) & (STALE * diagonal < earlier)) / np.maximum(diagonal, 1e-150)
        return lambda vector: inverse(vector) + extra * vector

    def _sort(self) -> SchurSolver:
        """Rows whose level has no sparse coordinate share a further level, which is held at zero."""
        layout, n_factors = self._design.layout, self._codes.shape[1]
        n_levels, n_stored = layout.n_coordinates - layout.n_dense, layout.n_columns - layout.n_stored_dense
        table = (
            np.arange(n_stored)
            if layout.coordinate_of is None
            else layout.coordinate_of[:n_stored] - layout.n_dense
        )
        codes, counts = np.empty_like(self._codes), np.empty((n_factors, n_levels + n_factors), np.int64)
        for factor in range(n_factors):
            own = np.concatenate([np.where(table < 0, n_levels + factor, table), [n_levels + factor]])
            codes[:, factor] = levels = own[self._codes[:, factor]]
            counts[factor] = np.bincount(levels, minlength=counts.shape[1])
        largest = int(np.count_nonzero(counts, axis=1).argmax())
        self._groups = np.flatnonzero(counts[largest])
        self._others = np.flatnonzero(counts.sum(axis=0) - counts[largest])
        numbers = np.zeros(counts.shape[1], np.int32)
        numbers[self._groups], numbers[self._others] = (
            np.arange(len(self._groups)),
            np.arange(len(self._others)),
        )
        starts = np.concatenate([[0], np.cumsum(counts[largest, self._groups])])
        kinds, n_threads = np.zeros(len(codes), np.uint8), self._design.kernel.n_threads
        self._order, _, others = sort_by_factor(codes, largest, numbers, starts, kinds, n_threads)
        return SchurSolver(starts, others, len(self._others), n_threads)

    def invert(self, weights: Array, ridge: Array, held: Array | None = None) -> LinearMap:
        """Z' diag(weights) Z + diag(ridge), but for the `held` coordinates; valid until the next call."""
        design = self._design
        columns = design.multiply(
            np.zeros(design.shape), np.eye(design.layout.n_dense, len(ridge)), weights[None]
        )
        solver = self._solver = self._solver or self._sort()
        n_dense, n_factors = self._design.layout.n_dense, self._codes.shape[1]
        weights = np.maximum(weights if self._order is None else weights[self._order], 1e-200)
        stiff = STIFF * float(weights.sum())
        ridge = ridge if held is None else ridge + stiff * held
        of_levels = np.concatenate([ridge[n_dense:], np.full(n_factors, stiff)])
        solver.weigh(weights, (of_levels[self._groups], of_levels[self._others]), JITTER)
        alone = np.divide(1, of_levels, out=np.zeros(len(of_levels)), where=of_levels > 0)  # without rows

        def solve_levels(lines: Array) -> Array:
            lines = np.hstack([lines, np.zeros((len(lines), n_factors))])
            found = lines * alone
            found[:, self._groups], found[:, self._others] = solver.solve(
                lines[:, self._groups], lines[:, self._others]
            )
            return found[:, :-n_factors]

        own, through_levels = (
            columns[:, :n_dense] + np.diag(ridge[:n_dense]),
            solve_levels(columns[:, n_dense:]),
        )
        unit = np.sqrt(np.where(own.diagonal() > 0, own.diagonal(), 1))
        values, vectors = linalg.eigh((own - through_levels @ columns[:, n_dense:].T) / np.outer(unit, unit))
        root = vectors / np.sqrt(np.maximum(values, JITTER / 10)) / unit[:, None]

        def apply(vector: Array) -> Array:
            dense = root @ ((vector[:n_dense] - through_levels @ vector[n_dense:]) @ root)
            return np.concatenate([dense, solve_levels(vector[None, n_dense:])[0] - dense @ through_levels])

        return apply
