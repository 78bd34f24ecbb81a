"""Approximate inverse Hessians for problems too wide to factor the exact one at each step."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastgd.data.block import Array
from fastgd.models.costs import Costs
from fastgd.models.hessians import Unknowns, importance
from fastgd.models.layout import Layout
from fastgd.models.objective import Evaluation, PenalisedLoss
from fastgd.models.passes import Request
from fastgd.solvers.factorisation import damped_cholesky

Preconditioner: TypeAlias = Callable[[Array], Array]


def centred_diagonal(layout: Layout, mean: Array, inverse: Array) -> Preconditioner:
    """Multiplies by `inverse` (outputs x slots) in the coordinates where every column has its `mean` removed.

    That is how sparse columns are centred without being touched.
    """
    at = layout.intercept.start
    mean = mean / mean[at] if layout.has_intercept else mean
    mean[layout.intercept] = 0

    def apply(vector: Array) -> Array:
        rows = vector.reshape(inverse.shape)
        if not layout.has_intercept:
            return _centred_over_classes(rows * inverse)
        step = rows - rows[:, at, None] * mean
        step *= inverse
        step[:, at] -= step @ mean
        return _centred_over_classes(step)

    return apply


def jacobi(
    layout: Layout, mean: Array, mean_square: Array, diagonal: Array, l2: Array | float
) -> Preconditioner:
    """From the diagonal of the mean loss's Hessian, less the part that centring removes."""
    if layout.has_intercept:
        varying = np.maximum(1 - mean * mean / np.maximum(mean_square, 1e-300), 1e-3)
        varying[layout.intercept] = 1
        diagonal = diagonal * varying
    diagonal = diagonal + l2
    return centred_diagonal(layout, mean, (diagonal > 0) / np.maximum(diagonal, 1e-150))


def _centred_over_classes(step: Array) -> Array:
    return (step if len(step) == 1 else step - step.mean(axis=0)).ravel()


class FactoredEstimate:
    """A sampled Hessian, whole if that is affordable, and otherwise its block for each class.

    Attributes:
        price: Of making one, in passes.
    """

    def __init__(self, objective: PenalisedLoss, unknowns: Unknowns, costs: Costs) -> None:
        self._objective, self._unknowns, self._costs = objective, unknowns, costs
        n_outputs, n_slots = unknowns.shape
        whole = costs.whole_hessian(len(unknowns.outputs)) / costs.one_pass
        by_class = costs.hessian(n_outputs, n_slots, n_outputs) / costs.one_pass
        self._whole = n_outputs == 1 or whole < 2 * by_class
        self.price = whole if self._whole else by_class

    def at(self, point: Evaluation) -> Preconditioner:
        design, unknowns, l2 = self._objective.design, self._unknowns, self._objective.penalty.l2
        pairs = (
            unknowns.pairs
            if self._whole
            else np.repeat(np.arange(design.shape[0], dtype=np.int32), 2).reshape(-1, 2)
        )
        n_rows, weight = self._costs.hessian_rows(len(pairs)), point.sums.weight
        assert point.sums.diagonal is not None
        chances = (
            importance(point.sums.diagonal / weight + l2, weight, n_rows) if n_rows < design.n_rows else None
        )
        blocks = design.differentiate(point.x, Request(pairs=pairs, importance=chances)).hessian
        assert blocks is not None
        if self._whole:
            factor = damped_cholesky(unknowns.assemble(blocks, weight, l2), 1e-10)
            return lambda vector: unknowns.extend(factor.solve(unknowns.restrict(vector)))
        factors = [damped_cholesky(block / weight + np.diag(l2), 1e-10) for block in blocks]
        return lambda vector: _centred_over_classes(
            np.stack(
                [factor.solve(row) for factor, row in zip(factors, vector.reshape(design.shape), strict=True)]
            )
        )
