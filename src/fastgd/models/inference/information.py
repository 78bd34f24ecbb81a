"""The information matrix at the fitted coefficients, and a square root of its inverse."""

from collections.abc import Callable
from copy import replace
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg

from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.models.inference.likelihoods import Response, sum_response
from fastgd.models.problem import passes
from fastgd.models.problem.collinearity import NullSpace, find_null_space, uncertainty
from fastgd.models.problem.column_stats import ColumnStats
from fastgd.models.problem.design import Kernel
from fastgd.models.problem.unknowns import Unknowns
from fastgd.solvers.factorisation import EPSILON, Cholesky, whiten

# The losses whose curvature does not depend on y, so that the observed information is the expected.
CANONICAL = ("gaussian", "binomial_logit", "poisson", "gamma_inverse", "softmax")
WEAK = 1e-7  # an eigenvalue of a matrix with a unit diagonal, below which rounding spoils its ninth digit


@dataclass(frozen=True)
class Totals:
    """All that the first pass adds up.

    Attributes:
        pearson: The weighted sum of (y - mean)² / variance, for a family with a dispersion.
        n_certain: The rows that a log-binomial model gives a probability of one.
    """

    sums: passes.Sums
    response: Response
    pearson: float
    n_certain: int

    def __add__(self, other: Totals) -> Totals:
        return Totals(*(value + getattr(other, name) for name, value in vars(self).items()))


def sum_block(kernel: Kernel, coef: Array, pairs: Array, null_predictor: float, block: Block) -> Totals:
    """The Hessian is the expected one if `kernel.expected`, and otherwise the observed."""
    family, request = kernel.family, passes.Request(pairs=pairs)
    at_mean = kernel.expected and family.loss not in CANONICAL
    sums = passes.differentiate(coef, passes.Request() if at_mean else request, kernel.bind(block))
    pearson, n_certain = 2 * sums.loss, 0
    has_variance = family.name in ("gamma", "tweedie")
    if at_mean or has_variance or family.loss == "binomial_log":
        mean = kernel.map_rows(block, "mean", coef)[:, 0]
        if block.weight is not None:
            mean[block.weight == 0] = 0.5  # it may be infinite there
        if at_mean:  # curvature is linear in y, so its expectation is its value at the mean
            sums.hessian = passes.differentiate(coef, request, kernel.bind(replace(block, y=mean))).hessian
        if has_variance:
            variance = mean ** (2 if family.name == "gamma" else family.parameter)
            squares = (block.y - mean) ** 2 / np.maximum(variance, 1e-300)
            pearson = float(passes.weighted_totals(squares, block.weight)[0])
        if family.loss == "binomial_log":
            n_certain = int((mean > 1 - 1e-9).sum())
    return Totals(sums, sum_response(kernel, null_predictor, block), pearson, n_certain)


def _multiply_block(kernel: Kernel, coef: Array, directions: Array, block: Block) -> Array:
    if kernel.expected and kernel.family.loss not in CANONICAL:
        block = replace(block, y=kernel.map_rows(block, "mean", coef)[:, 0])
    return passes.multiply(coef, None, directions, False, kernel.bind(block))


class Information:
    """The Hessian H of the summed, penalised loss over the unknowns, factored.

    Attributes:
        root: Columns R with R' H R = I, so that R R' inverts H wherever the data determine the coefficients.
        weak: The columns of R on which a Gram matrix is mostly rounding error, and so must be measured again.
        null_space: Of the design's columns.
        flat: Other directions without curvature, as rows; separation leads along them.
        of_data: R' H R for the loss alone, or None if there is no penalty.
        rank: The number of free coefficients; under a penalty, the trace of `of_data`.
    """

    def __init__(
        self, stats: ColumnStats, unknowns: Unknowns, coef: Array, sums: passes.Sums, l2: Array
    ) -> None:
        """`l2` is each coordinate's penalty on the scale of the summed loss."""
        assert sums.hessian is not None
        self._design, self._unknowns, self._coef, self._l2 = stats.design, unknowns, coef, l2
        layout, n_outputs = stats.design.layout, len(unknowns.outputs)
        of_data = unknowns.assemble(sums.hessian.copy(), 1.0, 0 * l2) if l2.any() else None
        matrix = unknowns.assemble(sums.hessian, 1.0, l2)
        self.diagonal = matrix.diagonal().copy()
        self.null_space = NullSpace(np.empty(0, np.intp), np.empty((layout.n_coordinates, 0)))
        self.rank: float = len(matrix)

        factor = _sound_factor(matrix, self.diagonal > 0)
        if of_data is None and not (factor and self.diagonal.all()):
            gram = matrix / sums.weight if stats.design.family.is_quadratic else None
            self.null_space = find_null_space(stats.design, sums.weight, stats.epsilon, gram)
            redundant = np.tile(_redundant_coordinates(self.null_space, stats.max_abs), n_outputs)
            matrix[redundant] = matrix[:, redundant] = 0
            self.rank -= int(redundant.sum())
            factor = _sound_factor(matrix, ~redundant)

        self.weak = np.empty(0, np.intp)
        self.flat: Array = np.empty((0, len(matrix)))
        if factor:
            self.root = factor.inverse_root()[:, matrix.diagonal() > 0]
        else:
            noise = np.tile(uncertainty(layout, stats.max_abs, EPSILON), n_outputs)
            self.root, flat = whiten(matrix, self._multiply, noise)
            self.flat = flat.T
            self.weak = np.flatnonzero(self.diagonal @ self.root**2 > 1 / WEAK)
            values, vectors = linalg.eigh(self.project(matrix, self._multiply), check_finite=False)
            self.root = self.root @ (vectors / np.sqrt(np.abs(values)) @ vectors.T)

        self.of_data = None
        if of_data is not None:
            self.of_data = self.project(of_data, partial(self._multiply, penalised=False))
            self.rank = float(self.of_data.trace())

    def project(self, matrix: Array, multiply: Callable[[Array], Array]) -> Array:
        """R' M R, given both a Gram matrix M and a way to multiply rows by it through the data."""
        projected = self.root.T @ matrix @ self.root
        if len(self.weak):
            measured = multiply(self.root[:, self.weak].T) @ self.root
            projected[self.weak], projected[:, self.weak] = measured, measured.T
        return projected

    def _multiply(self, rows: Array, penalised: bool = True) -> Array:
        design, directions = self._design, np.ascontiguousarray(self._unknowns.extend(rows))
        products = design.reduce_blocks(partial(_multiply_block, design.kernel, self._coef, directions))
        if penalised:
            products += directions * np.tile(self._l2, design.shape[0])
        return self._unknowns.restrict(products)


def _sound_factor(matrix: Array, needed: Array) -> Cholesky | None:
    """A Cholesky factor, if it is accurate and covers the `needed` unknowns."""
    if matrix.diagonal()[needed].min(initial=1) > 0 and (factor := Cholesky(matrix)).rcond > WEAK / 10:
        return factor
    return None


def _redundant_coordinates(null_space: NullSpace, max_abs: Array) -> Array:
    """A mask of as many coordinates as there are null directions, without which the rest are independent."""
    redundant = np.zeros(len(max_abs), bool)
    redundant[null_space.zero_columns] = True
    if null_space.basis.size:
        pivots = linalg.qr(null_space.basis.T * max_abs, mode="r", pivoting=True, check_finite=False)[1]
        redundant[pivots[: null_space.basis.shape[1]]] = True
    return redundant
