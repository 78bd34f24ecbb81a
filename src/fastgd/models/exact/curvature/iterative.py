"""Approximate inverse Hessians for problems too wide to factor the exact one at each step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.curvature.costs import ROWS_PER_UNKNOWN, Costs, costs_of
from fastgd.models.exact.curvature.deflation import Twins
from fastgd.models.exact.curvature.dense import importance
from fastgd.models.problem.column_stats import ColumnStats
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.objective import Evaluation, PenalisedLoss
from fastgd.models.problem.passes import Request
from fastgd.models.problem.unknowns import Unknowns
from fastgd.solvers.factorisation import Cholesky, damped_cholesky

type Preconditioner = Callable[[Array], Array]

AFFORDABLE = 40  # passes
ROUGH_ROWS, ROUGH_STEPS = 5, 18  # rows for each unknown of a rough Hessian, and the steps that it needs
JITTER = 1e-10
COMMON = 1e-4  # the share of rows that a sparse column of the head must be in
MOST_COMMON = 256


@dataclass(frozen=True)
class Head:
    """Some coordinates, the intercept among them, with a factored Hessian of their own for each output."""

    coordinates: Array
    factors: list[Cholesky]


def centred_diagonal(layout: Layout, mean: Array, inverse: Array, head: Head | None = None) -> Preconditioner:
    """Multiplies by `inverse` where each column has its `mean` removed; both are outputs x coordinates.

    That is how sparse columns are centred without being touched. The `head` is solved for instead.
    """
    at = layout.intercept.start
    mean = mean / mean[:, at, None] if layout.has_intercept else mean.copy()
    mean[:, layout.intercept if head is None else head.coordinates] = 0

    def apply(vector: Array) -> Array:
        rows = vector.reshape(inverse.shape)
        if layout.has_intercept:
            step = rows[:, at, None] * mean
            np.subtract(rows, step, out=step)
            step *= inverse
        else:
            step = rows * inverse
        if head is not None:
            for row, out, factor in zip(rows, step, head.factors, strict=True):
                out[head.coordinates] = factor.solve(row[head.coordinates])
        if layout.has_intercept:
            step[:, at] -= np.vecdot(step, mean)
        return (step if len(step) == 1 else step - step.mean(axis=0)).ravel()

    return apply


def jacobi(
    layout: Layout,
    mean: Array,
    mean_square: Array,
    diagonal: Array,
    l2: Array | float,
    head: Head | None = None,
) -> Preconditioner:
    """From the diagonal of the mean loss's Hessian, less the part that centring removes."""
    mean = np.broadcast_to(mean, diagonal.shape)
    if layout.has_intercept:
        # The mean under the curvature's weights, which for an indicator is exactly its share of the diagonal.
        share = diagonal / np.maximum(diagonal[:, layout.intercept], 1e-300)
        ratio = mean / np.maximum(mean_square, 1e-300)
        mean = ratio * share
        varying = np.clip(1 - ratio * mean, 1e-3, 1)
        varying[:, layout.intercept], mean[:, layout.intercept] = 1, 1
        diagonal = diagonal * varying
    diagonal = diagonal + l2
    return centred_diagonal(layout, mean, (diagonal > 0) / np.maximum(diagonal, 1e-150), head)


class Preconditioners:
    """The Hessian's diagonal at each point, and on request something better that lasts for several.

    That is a sampled Hessian if it is affordable. Otherwise it is the Hessian, class by class, of the head:
    the dense coordinates and the commonest sparse ones, among which the worst dependencies usually lie.

    Attributes:
        price: Of `improve`, in passes.
        rough_price: Of improving `roughly`, with the steps that would still be needed after it.
        shows_independence: Whether, without a penalty, some factor has ruled out collinear coordinates.
        prefers_float32: Whether products in float32, which only shape the steps, would be quicker.
    """

    def __init__(self, objective: PenalisedLoss, stats: ColumnStats, unknowns: Unknowns) -> None:
        self._objective, self._stats, self._unknowns = objective, stats, unknowns
        self._whole: Cholesky | None = None
        self._head: Head | None = None
        self._twins: Twins | None = None
        self._diagonal = np.zeros(1)
        self.shows_independence = False
        design, n_outputs = objective.design, unknowns.shape[0]
        costs = Costs(design, stats.entries_per_row)
        is_dense = design.layout.n_dense == design.layout.n_coordinates
        self.prefers_float32 = is_dense and (n_outputs > 1 or stats.epsilon > 1e-10)
        self._tries_float32 = is_dense and not objective.penalty.is_absent
        self._coordinates = _head_coordinates(design.layout, stats)
        self._costs = (
            costs if len(self._coordinates) == design.shape[1] else costs_of(stats, self._coordinates)
        )
        by_class = self._costs.hessian(n_outputs, len(self._coordinates), n_outputs) / costs.one_pass
        whole = costs.whole_hessian(len(unknowns.outputs)) / costs.one_pass
        self._is_whole = whole < max(2 * by_class, AFFORDABLE) < np.inf
        if self._is_whole:
            self._coordinates, self._costs = np.arange(design.shape[1]), costs
        self.price = 3 + (whole if self._is_whole else by_class if len(self._coordinates) > 1 else np.inf)
        self.rough_price = np.inf
        if n_outputs == 1 and len(self._coordinates) == design.shape[1]:
            self.rough_price = (
                ROUGH_STEPS + costs.hessian(1, design.shape[1], per_unknown=ROUGH_ROWS) / costs.one_pass
            )

    def heed(self, twins: Twins) -> None:
        """Add their weak directions, which float32 would lose, to every preconditioner from now on."""
        self._twins, self.prefers_float32, self._tries_float32 = twins, False, False
        if not np.isin(
            twins.coordinates, self._coordinates
        ).all():  # a head with only some would see huge predictors
            self._coordinates = np.union1d(self._coordinates, twins.coordinates)
            self._costs = costs_of(self._stats, self._coordinates)

    def at(self, point: Evaluation) -> Preconditioner:
        plain, twins = self._plain(point), self._twins
        if twins is None:
            return plain
        assert point.sums.diagonal is not None
        curvature = twins.curvature(point.sums.diagonal / point.sums.weight)
        return lambda vector: plain(vector) + twins.solve(vector, curvature)

    def _plain(self, point: Evaluation) -> Preconditioner:
        unknowns, whole, stats = self._unknowns, self._whole, self._stats
        if whole is not None:
            return lambda vector: unknowns.extend(whole.solve(unknowns.restrict(vector)))
        assert point.sums.diagonal is not None
        diagonal, l2 = point.sums.diagonal / point.sums.weight, self._objective.penalty.l2
        return jacobi(self._objective.design.layout, stats.mean, stats.mean_square, diagonal, l2, self._head)

    def is_exact_at(self, point: Evaluation) -> bool:
        """Whether `at` gives the inverse of the Hessian itself."""
        return False

    def is_stale(self, point: Evaluation) -> bool:
        """Whether the curvature of some coordinate has changed severalfold since `improve`."""
        assert point.sums.diagonal is not None
        now = (
            point.sums.diagonal.take(self._coordinates, axis=1) / point.sums.weight
            + self._objective.penalty.l2[self._coordinates]
        )
        return bool(((now > 5 * self._diagonal) | (5 * now < self._diagonal)).any())

    def improve(self, point: Evaluation, *, roughly: bool = False) -> None:
        unknowns, coordinates, design = self._unknowns, self._coordinates, self._costs.design
        n_outputs, weight, l2 = unknowns.shape[0], point.sums.weight, self._objective.penalty.l2[coordinates]
        pairs = (
            unknowns.pairs
            if self._is_whole
            else np.arange(n_outputs, dtype=np.int32).repeat(2).reshape(-1, 2)
        )
        n_rows = self._costs.hessian_rows(
            len(pairs),
            unknowns.size if self._is_whole else len(coordinates),
            ROUGH_ROWS if roughly else ROWS_PER_UNKNOWN,
        )
        assert point.sums.diagonal is not None
        self._diagonal = diagonal = point.sums.diagonal.take(coordinates, axis=1) / weight + l2
        chances = importance(diagonal, weight, n_rows) if n_rows < design.n_rows else None
        # A whole Hessian is tried once in float32, which halves the work unless it proves too coarse.
        single = self._tries_float32 if self._is_whole else self.prefers_float32
        single, self._tries_float32 = single and point.fits_float32, False
        request = Request(pairs=pairs, importance=chances, single=single)
        blocks = design.differentiate(
            point.x.reshape(unknowns.shape).take(coordinates, axis=1), request
        ).hessian
        assert blocks is not None
        has_every_coordinate = unknowns.shape == (1, len(coordinates)) and bool(blocks[0].diagonal().all())
        # Neither rounding nor the jitter could lift a singular matrix's rcond this far.
        least_rcond = (1e-5 if single else 30 * JITTER) if has_every_coordinate else np.inf
        if self._is_whole:
            matrix = unknowns.assemble(blocks, weight, l2)
            self._whole = Cholesky(matrix) if single else damped_cholesky(matrix, JITTER)
            if single and self._whole.rcond < 1e-10:
                return self.improve(point, roughly=roughly)
            self.shows_independence |= self._whole.rcond > least_rcond
            return
        # The head's pass left the other coordinates out of the predictor, so its curvature is rough.
        blocks /= weight
        rough = blocks.reshape(n_outputs, -1)[:, :: len(coordinates) + 1]
        unit = np.sqrt((diagonal - l2).clip(0).sum(axis=1) / np.maximum(rough.sum(axis=1), 1e-300))
        self._head = Head(
            coordinates,
            [damped_cholesky(b * u * u + np.diag(l2), JITTER) for b, u in zip(blocks, unit, strict=True)],
        )
        self.shows_independence |= self._head.factors[0].rcond > least_rcond


def _head_coordinates(layout: Layout, stats: ColumnStats) -> Array:
    frequency = stats.frequency[layout.n_dense :]
    common = np.flatnonzero(frequency > COMMON)
    if len(common) > MOST_COMMON:
        common = np.sort(common[np.argpartition(-frequency[common], MOST_COMMON)[:MOST_COMMON]])
    return np.concatenate([np.arange(layout.n_dense), layout.n_dense + common])
