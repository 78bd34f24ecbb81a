"""Which coordinates a step may move, and which form of their Hessian costs least."""

from functools import cached_property

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.curvature.costs import NEGLIGIBLE, ROWS_PER_UNKNOWN, Costs
from fastgd.models.exact.l1.hessians import (
    PICKING,
    Anchor,
    ColumnCopy,
    GramHessian,
    Hessian,
    ImplicitHessian,
    SparseHessian,
)
from fastgd.models.exact.l1.loss import Iterate, MeanLoss, Quadratic
from fastgd.models.exact.l1.models import restricted
from fastgd.models.problem.column_stats import ColumnStats
from fastgd.models.problem.design import Design
from fastgd.models.problem.passes import Request
from fastgd.models.problem.penalty import Penalty

FIRST_WORKING_SET = 64
NEARLY_ENTERING = 0.85  # of a coordinate's L1 weight
USUAL_SWEEPS, MOST_SWEEPS = 10, 3000  # in an iterative solve
COUNTED_ENTRIES = 50_000
SAMPLE_SHARE = 1 / 16  # the least for a Hessian from some of the rows


class WorkingSets:
    """Supplies the Hessian for each step. A Gram matrix is kept for as long as it pays.

    Attributes:
        one_pass: The price of a pass; see costs.py.
        price: That of the last Hessian if it is a matrix, and otherwise infinity.
        max_sweeps: What an iterative solve may spend before a matrix would have been cheaper.
    """

    def __init__(self, loss: MeanLoss, stats: ColumnStats, n_solves: int) -> None:
        self._loss, self._stats, self._n_solves = loss, stats, n_solves
        design = self._design = loss.design
        self.one_pass = Costs(design, stats.entries_per_row).one_pass
        self.price, self.max_sweeps = np.inf, float(MOST_SWEEPS)
        self.columns = ColumnCopy(design)
        self._everything = np.arange(design.shape[1])
        self._kept: GramHessian | None = None
        self._may_sample = not design.family.is_quadratic
        self._wasted = 0.0  # on steps that a new matrix would have saved
        self._sweeps, self._last_size, self._is_growing = 0.0, 0, False
        self.whole_price = self.gram_price(self._everything, self.rows_for(design.size))
        # What choosing working sets would cost, some of it in Python.
        n_passes = 4 + n_solves / 2 if design.family.is_quadratic else 0.5
        self.takes_all = self.whole_price < n_passes * self.one_pass + 6 * NEGLIGIBLE

    def hessian(self, at: Iterate, penalty: Penalty) -> Hessian:
        """At a point whose curvatures it may fill in."""
        design, kept = self._design, self._kept
        if kept is not None and len(kept.coordinates) == design.shape[1]:
            return kept
        if self._loss.quadratic is not None:
            anchor = Anchor(design, at.coef, at.weight)
            self._kept = GramHessian(anchor, self._everything, self._loss.quadratic.gram)
            self.price = self.whole_price
            return self._kept
        coordinates = self._everything
        if not self.takes_all:
            pull, active = penalty.pull(at.gradient), at.coef.any(axis=0) | (penalty.l1_weights == 0)
            if kept is not None:
                needed = active | (pull > penalty.l1_weights)
                needed[kept.coordinates] = False
                if not needed.any():
                    return kept
            coordinates = self._choose(pull, active, penalty.l1_weights, NEARLY_ENTERING)
            rows = self.rows_for(design.shape[0] * len(coordinates))
            price, sweep = self.gram_price(coordinates, rows), self.sweep_price(coordinates)
            n_matrices = 1 if design.family.is_quadratic or not self._has_columns else 2  # that a fit needs
            n_sweeps = USUAL_SWEEPS / 2 if self._is_growing else USUAL_SWEEPS  # such a set serves one step
            if price > max(sweep * max(n_sweeps, self._sweeps / n_matrices), NEGLIGIBLE / 10):
                self.max_sweeps = min(max(price / sweep, 3 * USUAL_SWEEPS), MOST_SWEEPS)
                self._kept, self.price = None, np.inf
                return self._iterative(at, coordinates)
            if self._n_solves > 1 and design.family.is_quadratic:  # room for the alphas to come
                roomy = self._choose(pull, active, penalty.l1_weights, 0.0)
                coordinates = roomy if self.gram_price(roomy, rows) < np.inf else coordinates
            if self.whole_price < 2 * self.gram_price(coordinates, rows):
                coordinates = self._everything
        rows = self.rows_for(design.shape[0] * len(coordinates))
        self._kept = None  # so that two matrices are never held
        self._loss.request = Request()
        kept, _ = GramHessian.measure(rows, at.coef, coordinates)
        if rows is not design and not (kept.anchor.weight > 0 and np.isfinite(kept.diagonal).all()):
            self._may_sample = False
            return self.hessian(at, penalty)
        design.raise_if_too_large(kept.spread(kept.diagonal))
        self._kept, self.price, self._wasted = kept, self.gram_price(coordinates, rows), 0.0
        if design.family.is_quadratic and len(coordinates) == design.shape[1]:
            self._loss.quadratic = Quadratic(at, kept.matrix)
        return kept

    def takes_all_folds(self, n_folds: int) -> bool:
        """Whether a whole Gram matrix pays for that many folds too, and one for each can be held."""
        can_hold = Costs(self._design, 0).can_hold(self._design.size, 2 * n_folds)
        return can_hold and self.whole_price < max(
            self._n_solves / 2 * self.one_pass * n_folds**0.5, NEGLIGIBLE
        )

    def begin_solve(self) -> None:
        if not self._design.family.is_quadratic:  # whose matrix would have served every solve
            self._sweeps = 0.0

    def record(self, sweeps: float) -> None:
        """Take note of an iterative solve. Once these have cost as much as a matrix, one is measured."""
        self._sweeps += sweeps

    def rough_sweeps(self, decrement: float) -> float:
        """What to spend on a step, given the last one's decrement as a share of the objective."""
        usual = USUAL_SWEEPS / 3 * min(max(decrement, 1e-10), 1) ** -0.2
        return min(max(usual, self._sweeps / 10), self.max_sweeps)

    def charge(self, contraction: float) -> None:
        """Drop a matrix once the passes that a new one would have saved cost as much as it.

        `contraction` is the share of the decrement that a step with it left.
        """
        if (kept := self._kept) is not None and kept.anchor.rows is not self._design:
            contraction -= 4 * len(kept.matrix) / kept.anchor.rows.n_rows  # which any sample would leave
        self._wasted += self.one_pass * min(1.0, 10 * max(contraction, 0) ** 0.5) + NEGLIGIBLE / 200
        if self._wasted > self.price:
            self.distrust(False)

    def distrust(self, was_fresh: bool) -> None:
        """Drop a matrix whose step was poor. If it was new, sampling is to blame."""
        if not self._design.family.is_quadratic:
            self._kept = None
            self._may_sample &= not was_fresh

    def improve(self, at: Iterate) -> bool:
        """Make the next Hessian exact, and say whether the last one was not."""
        kept = self._kept
        if kept is None:
            may_switch = self.max_sweeps < MOST_SWEEPS and self._sweeps < 4 * MOST_SWEEPS
            self._sweeps = 4.0 * MOST_SWEEPS
            return may_switch
        if self._design.family.is_quadratic:
            return False
        self.distrust(True)
        return kept.anchor.coef is not at.coef or kept.anchor.rows is not self._design

    def use_all_rows(self) -> None:
        self._may_sample = False

    def rows_for(self, n_unknowns: int) -> Design:
        """Rows enough for a Hessian of so many unknowns."""
        design = self._design
        # A matrix that serves many solves is worth more rows.
        n_rows = int(
            max(SAMPLE_SHARE * design.n_rows, ROWS_PER_UNKNOWN * (1 + self._n_solves**0.5) * n_unknowns)
        )
        if not self._may_sample or 3 * n_rows > design.n_rows or self.one_pass < NEGLIGIBLE:
            return design
        rows = design.sample(n_rows, 1)
        return rows if rows.n_rows > ROWS_PER_UNKNOWN * n_unknowns else design

    def _choose(self, pull: Array, active: Array, l1: Array, threshold: float) -> Array:
        """The active coordinates, and those whose pull is most above `threshold` times their weight."""
        entering, n_active = np.flatnonzero((pull > threshold * l1) & ~active), int(np.count_nonzero(active))
        # If most of the last set proved useful, many more will.
        is_growing = 0.7 * self._last_size < n_active < self._design.n_rows / 4 and self._n_solves == 1
        growth = 8 if n_active > 0.97 * self._last_size else 3
        room = max(
            FIRST_WORKING_SET * (8 if self._has_columns else 1), n_active * (growth if is_growing else 1)
        )
        self._is_growing = is_growing and room < min(len(entering), self._design.n_rows / 4)
        if len(entering) > room:
            score = (pull[entering] - l1[entering]) * self._inverse_size[entering]
            entering = entering[np.argpartition(-score, room)[:room]]
        chosen = active.copy()
        chosen[entering] = True
        chosen[0] |= not n_active + len(entering)  # never no coordinate
        self._last_size = n_active + len(entering)
        return np.flatnonzero(chosen)

    def _iterative(self, at: Iterate, coordinates: Array) -> Hessian:
        design = self._design
        request = Request(diagonal=not self._has_columns, curvature=design.can_keep_curvature)
        self._loss.request = request
        if at.curvature is None and at.diagonal is None:
            found = self._loss.at(at.coef)
            at.curvature, at.diagonal = found.curvature, found.diagonal
        hessian: Hessian
        if self._has_columns:
            hessian = SparseHessian(design, at, coordinates, self.columns.get())
        else:
            # With every coordinate, one subproblem is the whole of least squares.
            takes_all = design.family.is_quadratic and design.shape[1] < design.n_rows / 4
            hessian = ImplicitHessian(design, at, self._everything if takes_all else coordinates)
        design.raise_if_too_large(hessian.spread(hessian.diagonal))
        return hessian

    def gram_price(self, coordinates: Array, rows: Design) -> float:
        design, (n_dense, entries) = self._design, self._widths(coordinates)
        share_read = (
            rows.n_rows / design.n_rows * min(1, (PICKING * n_dense + 1) / (design.layout.n_dense + 1))
        )
        costs = Costs(restricted(design, coordinates), entries)
        return share_read * self.one_pass + costs.exact_hessian(design.shape[0], rows.n_rows)

    def step_price(self, coordinates: Array) -> float:
        """Of one model's step in a batch."""
        n_dense, entries = self._widths(coordinates)
        n_outputs = self._design.shape[0]
        return (
            n_outputs * self._design.n_rows * (3 * n_dense + 10 * entries + 100)
            + 20 * (n_outputs * len(coordinates)) ** 2
            + NEGLIGIBLE / 20
        )

    def copy_size(self, coordinates: Array) -> float:
        """In bytes."""
        n_dense, entries = self._widths(coordinates)
        return self._design.source.n_rows * 12 * entries + self._design.n_rows * 8 * n_dense

    def sweep_price(self, coordinates: Array) -> float:
        design, (n_dense, entries) = self._design, self._widths(coordinates)
        if self._has_columns:
            return design.shape[0] * (design.n_rows * (10 * n_dense + 30 * entries) + 400 * len(coordinates))
        share = (
            min(1, PICKING * n_dense / design.shape[1])
            if design.in_memory and design.layout.is_all_dense
            else 1
        )
        return self.one_pass * share + NEGLIGIBLE / 10

    def _widths(self, coordinates: Array) -> tuple[int, float]:
        """How many of the coordinates are dense, and how many entries the others have in a row."""
        n_dense = int(coordinates.searchsorted(self._design.layout.n_dense))
        if n_dense == len(coordinates):
            return n_dense, 0.0
        return n_dense, float(self._frequency[coordinates[n_dense:]].sum())

    @property
    def _has_columns(self) -> bool:
        design = self._design
        return design.can_keep_curvature and not design.layout.is_all_dense and design.n_rows < 2**31

    @cached_property
    def _frequency(self) -> Array:
        """The share of rows in which each sparse coordinate has an entry."""
        matrix, layout = self._stats.sample.block.sparse, self._design.layout
        if matrix is None or layout.n_stored_dense:
            return self._stats.frequency
        stride = matrix.indptr[-1] // COUNTED_ENTRIES | 1
        counts = np.bincount(matrix.indices[: matrix.indptr[-1] : stride], minlength=layout.n_columns + 1)
        return counts[layout.columns] * (stride / matrix.shape[0])

    @cached_property
    def _inverse_size(self) -> Array:
        stats = self._stats
        return 1 / np.sqrt(np.maximum(stats.mean_square, stats.max_abs**2 / stats.sample.n_rows) + 1e-300)
