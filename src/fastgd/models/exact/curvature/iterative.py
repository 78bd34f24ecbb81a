"""Approximate inverse Hessians for problems too wide to factor the exact one at each step."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastgd._native._fastgd import centred_steps, jacobi_terms
from fastgd.data.block import Array
from fastgd.models.exact.certificate import NO_COORDINATES
from fastgd.models.exact.curvature.costs import ROWS_PER_UNKNOWN, costs_of
from fastgd.models.exact.curvature.dense import importance
from fastgd.models.exact.curvature.levels import PRICE, LinearMap
from fastgd.models.exact.smooth import CLOSE, SmoothLoss
from fastgd.models.problem.curvatures import block_hessian
from fastgd.models.problem.design import Design
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.objective import Evaluation
from fastgd.models.problem.passes import Request
from fastgd.solvers.conjugate_gradient import conjugate_gradient
from fastgd.solvers.factorisation import Cholesky, damped_cholesky

AFFORDABLE = 40  # passes
ROUGH_ROWS, ROUGH_STEPS = 5, 18  # rows for each unknown of a rough Hessian, and the steps that it needs
JITTER = 1e-14
SPARSE_HEAD = 256  # coordinates


@dataclass(frozen=True)
class Head:
    """Some coordinates, the intercept among them, with a factored Hessian of their own for each output."""

    coordinates: Array
    factors: list[Cholesky]


def centred_diagonal(layout: Layout, centre: Array, inverse: Array, head: Head | None = None) -> LinearMap:
    """Multiplies by `inverse` where each column has its `centre` removed; both are outputs x coordinates.

    That is how sparse columns are centred without being touched. The `head` is solved for instead, and
    `centre` is overwritten there.
    """
    at, (n_outputs, _) = _intercept_of(layout), inverse.shape
    coordinates, factors = (NO_COORDINATES, []) if head is None else (head.coordinates, head.factors)
    centre[:, layout.intercept] = centre[:, coordinates] = 0

    def apply(vector: Array) -> Array:
        solved = vector.reshape(n_outputs, -1).take(coordinates, axis=1)
        for line, factor in zip(solved, factors, strict=False):
            line[:] = factor.solve(line)
        return centred_steps(vector, inverse, centre, at, coordinates, solved)

    return apply


def jacobi(
    layout: Layout, mean: Array, mean_square: Array, diagonal: Array, extra: Array, head: Head | None = None
) -> LinearMap:
    """From the diagonal of the mean loss's Hessian, less the part that centring removes, plus `extra`."""
    inverse, centre = jacobi_terms(diagonal, extra, mean, mean_square, _intercept_of(layout))
    return centred_diagonal(layout, centre, inverse, head)


def _intercept_of(layout: Layout) -> int:
    return layout.intercept.start if layout.has_intercept else -1


class Preconditioner:
    """The Hessian's diagonal at each point, and on request a factored block that lasts for several.

    The block, or *head*, is estimated class by class. It has every coordinate if that is affordable, and
    otherwise the dense ones and the strongest sparse ones, among which the worst dependencies usually lie.
    For a table of large factors, the loss's `levels` invert the whole Hessian in its place.

    Attributes:
        price: Of `improve`, in passes.
        rough_price: Of improving `roughly`, with the steps that would still be needed after it.
        damping: What is added to the Hessian's diagonal at the latest point; see `SmoothLoss.damping`.
        levenberg: A curvature that every row is taken to have in that, beside its own.
    """

    def __init__(self, loss: SmoothLoss, weak: Array | None = None) -> None:
        """`weak` are coordinates that are known to nearly cancel, and that the head must have."""
        self._loss = loss
        self._head: Head | None = None
        self._diagonal = np.zeros(1)
        self.damping: Array | None = None
        self.levenberg = 0.0
        design, stats, costs = loss.design, loss.stats, loss.costs
        (n_outputs, n_coordinates), n_dense = design.shape, design.layout.n_dense
        self._allows_float32 = n_dense == n_coordinates and weak is None
        self._prefers_float32 = n_outputs > 1 or stats.epsilon > 1e-10

        def price_of(size: int, per_unknown: int = ROWS_PER_UNKNOWN) -> float:
            return self._costs.hessian(n_outputs, size, n_outputs, per_unknown) / costs.one_pass

        self._coordinates, self._costs = np.arange(n_coordinates), costs
        if price_of(n_coordinates) > AFFORDABLE and n_dense < n_coordinates:
            sparse = n_dense + strongest(stats.mean_square[n_dense:], SPARSE_HEAD)
            self._coordinates = np.union1d(
                np.append(np.arange(n_dense), sparse), sparse if weak is None else weak
            )
            self._costs = costs_of(stats, self._coordinates)
        if weak is not None and price_of(len(self._coordinates)) == np.inf:
            self._coordinates, self._costs = weak, costs_of(stats, weak)
        size = len(self._coordinates)
        self.price = 3 + price_of(size) if size > 1 else np.inf
        self.rough_price = ROUGH_STEPS + price_of(size, ROUGH_ROWS) if design.size == size else np.inf
        if loss.levels is not None:
            self._coordinates, self.price, self.rough_price = np.arange(n_coordinates), PRICE, np.inf

    def at(self, point: Evaluation) -> LinearMap:
        """`point` must carry its diagonal."""
        loss, stats, l2 = self._loss, self._loss.stats, self._loss.penalty.l2
        assert point.sums.diagonal is not None
        diagonal = point.sums.diagonal / point.sums.weight
        self.damping = loss.damping(point, diagonal + l2)
        if self.levenberg:
            even = np.broadcast_to(self.levenberg * stats.mean_square, diagonal.shape)
            self.damping = even if self.damping is None else even + self.damping
        extra = l2 if self.damping is None else l2 + self.damping
        apply = (loss.levels and loss.levels.near((diagonal + extra)[0])) or jacobi(
            loss.design.layout, stats.mean, stats.mean_square, diagonal, extra, self._head
        )
        if not loss.held.any():
            return apply
        is_free = np.tile(~loss.held, len(diagonal))
        return lambda vector: apply(vector * is_free) * is_free

    def float32_at(self, point: Evaluation) -> bool:
        """Whether products in float32, which only shape the steps, would be quicker."""
        return self._allows_float32 and self._prefers_float32 and point.fits_float32

    def sharpen(self) -> bool:
        """Give up float32, and say whether a new head might see more than the present one."""
        was_rough, self._allows_float32 = self._allows_float32, False
        return (was_rough or self._head is None) and self.price < np.inf

    def is_stale(self, point: Evaluation) -> bool:
        """Whether the curvature of some coordinate has changed severalfold since `improve`."""
        now = self._diagonal_of_head(point)
        return bool(((now > 5 * self._diagonal) | (5 * now < self._diagonal)).any())

    def improve(self, point: Evaluation, *, roughly: bool = False) -> None:
        loss, coordinates, weight = self._loss, self._coordinates, point.sums.weight
        n_outputs, held = loss.design.shape[0], loss.held[coordinates]
        self._diagonal = self._diagonal_of_head(point)
        if loss.levels is not None:
            return loss.levels.update(
                point, loss.penalty.l2 + (0 if self.damping is None else self.damping[0]), held
            )
        n_rows = self._costs.hessian_rows(
            n_outputs, len(coordinates), ROUGH_ROWS if roughly else ROWS_PER_UNKNOWN
        )
        chances = importance(self._diagonal, weight, n_rows) if n_rows < loss.design.n_rows else None
        # The first head is tried in float32, which halves the work unless it proves too coarse.
        single = self._allows_float32 and (self._prefers_float32 or self._head is None) and point.fits_float32
        pairs = np.arange(n_outputs, dtype=np.int32).repeat(2).reshape(-1, 2)
        blocks = block_hessian(
            loss.design, point.x, coordinates, Request(pairs=pairs, importance=chances, single=single)
        )
        blocks /= weight
        blocks[:, held], blocks[:, :, held] = 0, 0
        on_diagonal = blocks.reshape(n_outputs, -1)[:, :: len(coordinates) + 1]
        on_diagonal += loss.penalty.l2[coordinates] + (
            0 if self.damping is None else self.damping[:, coordinates]
        )
        if single and not self._prefers_float32:
            factors = [Cholesky(blocks[0])]
            if factors[0].rcond < 1e-10:
                self._allows_float32 = False
                return self.improve(point, roughly=roughly)
        else:
            factors = [damped_cholesky(block, 1e-8 if single else JITTER) for block in blocks]
        self._head = Head(coordinates, factors)

    def _diagonal_of_head(self, point: Evaluation) -> Array:
        assert point.sums.diagonal is not None
        diagonal = point.sums.diagonal.take(self._coordinates, axis=1) / point.sums.weight
        return diagonal + self._loss.penalty.l2[self._coordinates]


def strongest(strength: Array, count: int) -> Array:
    """The sorted indices of up to `count` of the largest positive entries."""
    chosen = np.flatnonzero(strength > 0)
    return (
        chosen if len(chosen) <= count else np.sort(chosen[np.argpartition(-strength[chosen], count)[:count]])
    )


class IterativeInverse:
    """Solves with the Hessian of some rows by conjugate gradients.

    They go on until the residual is negligible in itself, since weak directions hide in it.

    Attributes:
        flat: The coordinates without curvature. Combinations of them go unseen.
    """

    def __init__(self, loss: SmoothLoss, point: Evaluation, rows: Design, weak: LinearMap | None) -> None:
        """`weak` solves for the coordinates that are known to nearly cancel."""
        if point.sums.diagonal is None:
            point = loss.evaluate_on(rows, point.x, Request(diagonal=True))
        assert point.sums.diagonal is not None
        diagonal = Preconditioner(loss).at(point)
        self._precondition = diagonal if weak is None else lambda vector: diagonal(vector) + weak(vector)
        self._negligible = CLOSE * loss.squared_standard_error(point)
        self._product = partial(loss.multiply, point, rows=None if rows is loss.design else rows)
        self._is_dead = (point.sums.diagonal + loss.penalty.l2 == 0) & ~loss.held
        self.flat = np.flatnonzero(self._is_dead.any(axis=0))

    def solve(self, vector: Array) -> Array:
        size = max(float(vector @ self._precondition(vector)), self._negligible)
        rtol = 0.1 * math.sqrt(self._negligible / size) if size else 0.1
        return -conjugate_gradient(self._product, vector, self._precondition, rtol=rtol, max_iter=200)

    def misses(self, gradient: Array) -> bool:
        return bool(gradient[self._is_dead.ravel()].any())
