"""The middle of a sandwich covariance for independent rows: the scatter of their scores."""

from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from fastgd._native._fastgd import Problem
from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.models.inference.estimate import Estimate
from fastgd.models.inference.fitted import Request
from fastgd.models.inference.gram import Gram, weighted_gram
from fastgd.models.inference.information import Information, Middle
from fastgd.models.inference.likelihoods import repeats_of
from fastgd.models.inference.rows import ScaledRows, rows_at_once
from fastgd.models.problem import passes
from fastgd.models.problem.design import Design, pieces
from fastgd.models.problem.families import GAUSSIAN

FULL_LEVERAGE = 1 - 1e-9  # such a row's residual is rounding error, which HC3 would blow up


def row_scatter(design: Design, estimate: Estimate, information: Information, request: Request) -> Middle:
    leverage = None
    if request.cov == "HC3":
        of_effects = _variance_of_effects(estimate, design.block) if design.source.schema.absorbed else None
        leverage = _Leverage(estimate, information.root, information.level_variances, of_effects)
    scatter = _RowScatter(estimate, request.weights_repeat, leverage)
    gram = design.reduce_blocks(scatter.gram)
    return information.project(gram, lambda rows: design.reduce_blocks(partial(scatter.products, rows)))


def _variance_of_effects(estimate: Estimate, block: Block) -> Array:
    assert block.groups is not None
    if block.groups.shape[1] > 1:
        raise ValueError(
            "cov='HC3' needs each row's leverage, which is known only with one absorbed factor. "
            "Use cov='HC1', or clusters."
        )
    totals = np.bincount(block.groups[:, 0], estimate.curvatures(block))
    return (1 / np.where(totals > 0, totals, np.inf))[block.groups[:, 0]]


@dataclass(frozen=True, eq=False)
class _Leverage:
    """Turns each row's slopes into those that it would have under a fit to the other rows.

    Attributes:
        of_effects: What absorbed effects add to the variance of each row's predictor.
    """

    estimate: Estimate
    root: Array
    level_variances: Array
    of_effects: Array | None

    def correct(self, slopes: Array, block: Block, repeats: Array | None) -> None:
        n_outputs = slopes.shape[1]
        width = n_outputs * max(self.root.shape[1], self.estimate.kernel.layout.n_dense)
        for run, piece in pieces(block, rows_at_once(width), copied=True):
            variances = self._variances(piece)
            if self.of_effects is not None:
                variances[:, 0, 0] += self.of_effects[run]
            leverage = (
                self._curvatures(piece) @ variances if n_outputs > 1 else self._curvatures(piece) * variances
            )
            if repeats is not None:
                leverage /= repeats[run, None, None]
            if n_outputs == 1:
                slopes[run] /= np.where(leverage[:, 0] < FULL_LEVERAGE, 1 - leverage[:, 0], np.inf)
            else:
                rest = np.eye(n_outputs) - FULL_LEVERAGE * leverage
                slopes[run] = np.linalg.solve(rest, slopes[run, :, None])[..., 0]

    def _variances(self, block: Block) -> Array:
        """The covariance of each row's predictors."""
        kernel, partition = self.estimate.kernel, self.estimate.partition
        rows = ScaledRows(kernel, block, np.ones((block.n_rows, 1))).whole()
        parts = np.split(self.root, len(self.estimate.unknowns.outputs))
        whitened = np.stack([rows @ part for part in parts], axis=1)
        variances = np.einsum("ikm,ilm->ikl", whitened, whitened)
        if partition.n_levels:
            variances[:, 0, 0] += np.append(self.level_variances, 0)[partition.level_of_rows(kernel, block)]
        return variances

    def _curvatures(self, block: Block) -> Array:
        if self.estimate.kernel.family.n_outputs == 1:
            curvatures = self.estimate.curvatures(block)
            return np.ones((1, 1, 1)) if curvatures is None else curvatures[:, None, None]
        chances = self.estimate.means(block)[:, self.estimate.unknowns.outputs, None]
        curvatures = chances * (np.eye(chances.shape[1]) - chances.mT)
        return curvatures if block.weight is None else curvatures * block.weight[:, None, None]


@dataclass(frozen=True, eq=False)
class _RowScatter:
    """Each pair of outputs has a block of the scatter, which is a Gram matrix with its own weights."""

    estimate: Estimate
    weights_repeat: bool
    leverage: _Leverage | None

    def gram(self, block: Block) -> Gram:
        estimate, n_coordinates = self.estimate, self.estimate.coef.shape[1]
        if estimate.kernel.family.n_outputs == 1:
            return weighted_gram(estimate.kernel, estimate.partition, block, self._slopes(block)[:, 0] ** 2)
        blocks = np.zeros((len(estimate.unknowns.pairs), n_coordinates, n_coordinates))
        for k, other, sign, problem in self._terms(block):
            blocks[k * (k + 1) // 2 + other] += sign * passes.gram(n_coordinates, None, problem)
        return Gram.dense(estimate.unknowns.assemble(blocks, 1.0, np.zeros(n_coordinates)))

    def products(self, rows: Array, block: Block) -> Array:
        zero = np.zeros_like(self.estimate.coef[:1])
        directions = np.ascontiguousarray(rows).reshape(len(rows), -1, zero.size)
        products = np.zeros(directions.shape)
        for k, other, sign, problem in self._terms(block):
            for target, source in {(k, other), (other, k)}:
                products[:, target] += passes.multiply(
                    zero, None, sign * directions[:, source], False, problem
                )
        return products.reshape(rows.shape)

    def _slopes(self, block: Block) -> Array:
        slopes, repeats = self.estimate.slopes(block), None
        if self.weights_repeat and block.weight is not None:  # w rows with score s, not one with score w s
            repeats = repeats_of(self.estimate.kernel, block.y, block.weight)
            repeats = np.where(repeats > 0, repeats, 1).astype(np.float64)
            slopes /= np.sqrt(repeats)[:, None]
        if self.leverage:
            self.leverage.correct(slopes, block, repeats)
        return slopes

    def _terms(self, block: Block) -> Iterator[tuple[int, int, int, Problem]]:
        """Two outputs, a sign, and some rows weighted for it: the kernels take no negative weights."""
        gaussian, coef = self.estimate.kernel._replace(family=GAUSSIAN), self.estimate.coef
        size = rows_at_once(min(coef.size // 16, 128)) if len(coef) > 1 else block.n_rows
        for _, piece in pieces(block, size, copied=True):
            slopes, piece = self._slopes(piece), replace(piece, y=None, offset=None)
            for k in range(slopes.shape[1]):
                yield k, k, 1, gaussian.bind(replace(piece, weight=slopes[:, k] ** 2))
                for other, sign in product(range(k), (1, -1)):
                    weight = sign * slopes[:, k] * slopes[:, other]
                    if len(rows := np.flatnonzero(weight > 0)):
                        yield k, other, sign, gaussian.bind(replace(piece, weight=weight, rows=rows))
