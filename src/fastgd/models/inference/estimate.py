"""The loss's derivatives at the fitted coefficients, on any block."""

from copy import replace
from typing import NamedTuple

import numpy as np

from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.models.inference.equations import EstimatingEquation
from fastgd.models.inference.gram import Gram, Partition, weighted_gram
from fastgd.models.problem import passes
from fastgd.models.problem.design import Kernel
from fastgd.models.problem.families import GAUSSIAN
from fastgd.models.problem.residuals import residuals
from fastgd.models.problem.unknowns import Unknowns


class Estimate(NamedTuple):
    """Coefficients in the kernel's coordinates. Curvatures are expected ones if the kernel says so.

    Attributes:
        equation: For an M-estimator, what stands in for the loss's derivatives.
        mean_curvature: The expected curvature under that equation.
    """

    kernel: Kernel
    coef: Array
    unknowns: Unknowns
    partition: Partition
    equation: EstimatingEquation | None = None
    mean_curvature: float = 1.0

    def means(self, block: Block) -> Array:
        """Rows x outputs."""
        mean = self.kernel.map_rows(block, "mean", self.coef)
        if block.weight is not None:
            mean[block.weight == 0] = 0.5  # it may be infinite there
        return mean

    def residuals(self, block: Block) -> Array:
        """y less the predictor."""
        return residuals(self.kernel, self.coef, block)

    def slopes(self, block: Block) -> Array:
        """Minus the derivative of each row's weighted loss in its predictors, but for the reference's."""
        assert block.y is not None
        family = self.kernel.family
        if self.equation:
            slopes = np.asarray(self.equation.score(self.residuals(block)), np.float64)[:, None]
        elif family.is_quadratic:
            slopes = self.residuals(block)[:, None]
        elif family.n_outputs == 1:
            slopes = -self.kernel.map_rows(block, "terms", self.coef)[:, 1:2]
        else:
            slopes = -self.means(block)
            slopes[np.arange(block.n_rows), block.y.astype(np.intp)] += 1
            slopes = slopes[:, self.unknowns.outputs]
        return weighted(slopes, block.weight)

    def curvatures(self, block: Block) -> Array | None:
        """Of each row's weighted loss, for a single output. None if all are 1."""
        if self.equation and self.kernel.expected:
            curvatures = np.full((block.n_rows, 1), self.mean_curvature)
        elif self.equation:
            curvatures = np.array(self.equation.curvature(self.residuals(block)), np.float64)[:, None]
        elif self.kernel.family.is_quadratic:
            return block.weight
        else:
            curvatures = self.kernel.map_rows(self._for_curvature(block), "terms", self.coef)[:, 2:].copy()
        return weighted(curvatures, block.weight)[:, 0]

    def derivatives(self, block: Block) -> tuple[passes.Sums, Gram]:
        """The summed loss with its gradient, and its Hessian. Where it can, this reads the rows once."""
        if self.equation:
            scores = replace(block, y=self.equation.score(self.residuals(block)), offset=None)
            problem = self.kernel._replace(family=GAUSSIAN).bind(scores)
            return passes.differentiate(0 * self.coef, passes.Request(), problem), self.hessian(block)
        if self.partition.n_levels or self._is_at_mean or not self.coef.size:
            sums = passes.differentiate(self.coef, passes.Request(), self.kernel.bind(block))
            return sums, self.hessian(block)
        return self._dense_derivatives(block)

    def hessian(self, block: Block) -> Gram:
        if not self.coef.size:
            return Gram.dense(np.empty((0, 0)))
        if self.equation or self.partition.n_levels:
            return weighted_gram(self.kernel, self.partition, block, self.curvatures(block))
        return self._dense_derivatives(self._for_curvature(block))[1]

    def multiply(self, directions: Array, block: Block) -> Array:
        """The Hessian times each row of `directions`, which are over all outputs."""
        if self.equation:
            block = replace(block, weight=self.curvatures(block))
            problem = self.kernel._replace(family=GAUSSIAN).bind(block)
        else:
            problem = self.kernel.bind(self._for_curvature(block))
        return passes.multiply(self.coef, None, directions, False, problem)

    def _dense_derivatives(self, block: Block) -> tuple[passes.Sums, Gram]:
        request = passes.Request(pairs=self.unknowns.pairs)
        sums = passes.differentiate(self.coef, request, self.kernel.bind(block))
        assert sums.hessian is not None
        matrix = self.unknowns.assemble(sums.hessian, 1.0, np.zeros(self.coef.shape[1]))
        sums.hessian = None
        return sums, Gram.dense(matrix)

    @property
    def _is_at_mean(self) -> bool:
        return self.kernel.expected and not self.kernel.family.is_canonical

    def _for_curvature(self, block: Block) -> Block:
        """Curvature is linear in y, so its expectation is its value at the mean."""
        return replace(block, y=self.means(block)[:, 0]) if self._is_at_mean else block


def weighted(values: Array, weight: Array | None) -> Array:
    """Rows x outputs, multiplied in place."""
    if weight is not None:
        values[weight == 0] = 0  # they may be infinite there
        values *= weight[:, None]
    return values
