"""Three forms of the working set's Hessian, each with its way to solve the subproblem."""

import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastgd._native._fastgd import ActiveSet, ColumnHessian, Columns, best_alone, gram_descent
from fastgd.data.block import Array
from fastgd.models.exact.l1.loss import Iterate
from fastgd.models.exact.l1.models import restricted, shifts
from fastgd.models.exact.l1.subproblem import Subproblem, descend_by_products
from fastgd.models.problem.design import Design
from fastgd.models.problem.passes import Request
from fastgd.solvers.lapack import cholesky

JITTER = 1e-12  # of a Gram matrix's diagonal: more than its rounding error, so that it can be factored
MOST_REFINEMENTS = 50
PICKING = 3  # the dense columns that could be read for the price of picking out one


@dataclass
class Anchor:
    """Where a Hessian was measured: on which rows, and at what coefficients.

    Attributes:
        rows: The whole design, or some of its rows, with every coordinate.
        weight: The total of those rows' weights.
        curvature: Each row's, if these are kept.
    """

    rows: Design
    coef: Array
    weight: float
    curvature: Array | None = None

    def multiply(
        self, direction: Array, coordinates: Array | None = None, part: Design | None = None
    ) -> Array:
        """By the Hessian of these rows' mean loss; or by that of `coordinates`, whose design is `part`."""
        coef = self.coef if coordinates is None else self.coef.take(coordinates, axis=1)
        product = (part or self.rows).multiply(coef, direction.reshape(1, -1), self.curvature)
        if len(coef) > 1:  # softmax's classes sum to zero, but for rounding error
            product = product.reshape(coef.shape) - product.reshape(coef.shape).mean(axis=0)
        return product.ravel() / self.weight

    def shifts(self, coef: Array, step: Array, whole_weight: float) -> tuple[Array, Array]:
        """The cost and the M d of gap.py, for a stack of models."""
        # Some rows' share of the whole Hessian is that much smaller than their own, and its step longer.
        sums = shifts(self.rows, coef, step * (whole_weight / self.weight), self.coef)
        return sums.totals / whole_weight, sums.gradient / whole_weight


class Hessian(ABC):
    """The Hessian of the mean loss over some `coordinates`, which include all that are not zero."""

    method: str
    diagonal: Array

    def __init__(self, anchor: Anchor, coordinates: Array) -> None:
        self.anchor = anchor
        self.coordinates = coordinates

    @abstractmethod
    def solve(self, sub: Subproblem, max_sweeps: float) -> float:
        """Improve `sub.step`. An iterative method returns its work, as sweeps over the working set's data."""

    def multiply(self, direction: Array) -> Array:
        """By the rows themselves, which keeps digits that a Gram matrix loses."""
        if self._part is not None:
            return self.anchor.multiply(direction, self.coordinates, self._part)
        whole = self.spread(direction)
        return self.anchor.multiply(whole).reshape(whole.shape).take(self.coordinates, axis=1).ravel()

    def spread(self, values: Array) -> Array:
        """One for each unknown, as outputs x all coordinates."""
        whole = np.zeros(self.anchor.coef.shape)
        whole[:, self.coordinates] = values.reshape(len(whole), -1)
        return whole

    @cached_property
    def _part(self) -> Design | None:
        rows = self.anchor.rows
        return None if PICKING * len(self.coordinates) > rows.shape[1] else restricted(rows, self.coordinates)


class GramHessian(Hessian):
    """A matrix. Coordinate descent finds most signs, and an active-set method finishes where that crawls.

    The factor is kept for the next subproblem. Along columns that nearly cancel, its jitter would
    shorten the step; it then serves only to precondition products with the rows.
    """

    method = "proximal Newton on a Gram matrix"

    def __init__(self, anchor: Anchor, coordinates: Array, matrix: Array) -> None:
        super().__init__(anchor, coordinates)
        self.matrix, self.diagonal = matrix, matrix.diagonal().copy()
        self._active: ActiveSet | None = None
        self._factored_ridge = np.empty(0)

    @classmethod
    def measure(cls, rows: Design, coef: Array, coordinates: Array) -> tuple[GramHessian, Iterate]:
        """With the point itself, as these rows and coordinates see it."""
        pairs = np.transpose(np.tril_indices(len(coef), -1) if len(coef) > 1 else ([0], [0]))
        request = Request(pairs=pairs.astype(np.int32, order="C"))
        inside = coef.take(coordinates, axis=1)
        sums = restricted(rows, coordinates).differentiate(inside, request)
        assert sums.hessian is not None
        blocks = np.divide(sums.hessian, sums.weight or 1.0, out=sums.hessian)
        matrix = blocks[0] if len(coef) == 1 else _softmax_matrix(blocks, pairs, len(coef))
        return cls(Anchor(rows, coef, sums.weight), coordinates, matrix), Iterate.of(inside, sums)

    def solve(self, sub: Subproblem, max_sweeps: float) -> float:
        """In one call, from a step of zero."""
        self._descend(sub, sub.gradient.copy())
        if JITTER * (sub.step * sub.step).dot(self.diagonal) > 1e-3 * sub.decrement:
            sub.step[:] = 0

            def propose(slope: Array, _: float) -> Array:
                now = sub.step.copy()
                self._descend(sub, slope.copy())
                end, sub.step[:] = sub.step.copy(), now
                return end

            descend_by_products(sub, sub.gradient.copy(), self.multiply, propose, MOST_REFINEMENTS)
        return 0.0

    def solve_each(self, sub: Subproblem, *, in_reverse: bool, share_origin: bool) -> None:
        """For a stack of models with one ridge, each of which takes over the factor from its neighbour."""
        order = range(len(sub.terms))[:: -1 if in_reverse else 1]
        self._factor(sub.ridge[0], sub.is_free(sub.step)[order[0]])
        assert self._active is not None
        slopes = sub.gradient.copy()
        for model in order:
            if share_origin and model != order[0]:
                before = model - order.step
                sub.step[model] = sub.step[before]
                slopes[model] += slopes[before] - sub.gradient[before]
            self._active.pivot(sub.terms[model], self.matrix, slopes[model], 4 * len(self.matrix) + 100)

    def _descend(self, sub: Subproblem, slope: Array) -> None:
        n = len(slope)
        if not self._has_factor(sub.ridge):
            # About as much work as the factorisation that it may save.
            if gram_descent(sub.terms, self.matrix, slope, 30 + n // 16):
                return
            self._factor(sub.ridge, sub.is_free(sub.step))
        assert self._active is not None
        self._active.pivot(sub.terms, self.matrix, slope, 4 * n + 100)

    def _has_factor(self, ridge: Array) -> bool:
        return self._active is not None and np.array_equal(ridge, self._factored_ridge)

    def _factor(self, ridge: Array, is_free: Array) -> None:
        if self._has_factor(ridge):
            return
        curvature = self.diagonal + ridge
        members = np.flatnonzero(is_free & (curvature > 0))
        part = self.matrix.take(members, axis=0).take(members, axis=1)
        part.flat[:: len(part) + 1] = curvature[members] * (1 + JITTER)
        if not len(members) or (factor := cholesky(part.T)) is None:  # they are then admitted one by one
            members, factor = members[:0], part[:0, :0]
        self._active = ActiveSet(len(self.matrix), members, factor.T, JITTER)
        self._factored_ridge = ridge.copy()


def _softmax_matrix(blocks: Array, pairs: Array, n_classes: int) -> Array:
    """From the blocks between classes. A class's own is minus their sum, which cancels no digits."""
    size, (later, earlier), every = blocks.shape[1], pairs.T, np.arange(n_classes)
    matrix = np.zeros((n_classes, size, n_classes, size))
    matrix[later, :, earlier] = matrix[earlier, :, later] = blocks
    matrix[every, :, every] = -matrix.sum(axis=2)
    return matrix.reshape(n_classes * size, -1)


class ColumnCopy:
    """A design's data by columns, made when first needed. Its folds share it."""

    def __init__(self, design: Design) -> None:
        self._design, self._lock = design, threading.Lock()
        self._columns: Columns | None = None

    def get(self) -> Columns:
        with self._lock:
            self._columns = self._columns or Columns(self._design.problem)
            return self._columns


class SparseHessian(Hessian):
    """The rows' curvatures and a copy of the data by columns, for coordinate descent with extrapolation."""

    method = "proximal Newton by coordinate descent"

    def __init__(self, design: Design, at: Iterate, coordinates: Array, columns: Columns) -> None:
        super().__init__(Anchor(design, at.coef, at.weight, at.curvature), coordinates)
        assert at.curvature is not None
        curvature = at.curvature / at.weight
        if len(curvature) > 1 and design.block.weight is not None:
            weight = design.block.counted(design.block.weight)
            curvature = np.where(weight > 0, curvature * weight, 0.0)  # probabilities have no weights
        if columns.n_rows > design.n_rows:  # a fold, to which the other rows add nothing
            curvature, counted = np.zeros((len(curvature), columns.n_rows)), curvature
            curvature[:, design.block.rows] = counted
        if len(curvature) == 1:
            curvature, inverse = np.sqrt(curvature), np.ones(curvature.shape)
        else:
            lines = np.vstack([curvature, -curvature.sum(axis=0)])
            inverse = np.divide(1, lines, out=np.zeros(lines.shape), where=np.abs(lines) > 1e-300)
        is_centred = design.layout.has_intercept and len(curvature) == 1
        intercept = int(coordinates.searchsorted(design.layout.intercept.start)) if is_centred else -1
        self._native = ColumnHessian(columns, coordinates, curvature, inverse, intercept)
        self.diagonal = self._native.diagonal
        self._one_sweep = len(curvature) * float(columns.lengths[coordinates].sum() + 20 * len(coordinates))

    def solve(self, sub: Subproblem, max_sweeps: float) -> float:
        return self._native.descend(sub.terms, max_sweeps * self._one_sweep) / self._one_sweep


class ImplicitHessian(Hessian):
    """Products by passes over the rows, wherever they are. Nothing is copied."""

    method = "proximal Newton by conjugate gradients"

    def __init__(self, design: Design, at: Iterate, coordinates: Array) -> None:
        super().__init__(Anchor(design, at.coef, at.weight, at.curvature), coordinates)
        assert at.diagonal is not None
        self.diagonal = at.diagonal.take(coordinates, axis=1).ravel() / at.weight
        self._followed: tuple[Subproblem, Array] | None = None

    def solve(self, sub: Subproblem, max_sweeps: float) -> float:
        if self._followed is None or self._followed[0] is not sub:
            self._followed = sub, sub.gradient.copy()
        curvature = self.diagonal + sub.ridge

        def propose(slope: Array, length: float) -> Array:
            return best_alone(sub.terms, slope, curvature / length)

        return descend_by_products(sub, self._followed[1], self.multiply, propose, int(max_sweeps))
