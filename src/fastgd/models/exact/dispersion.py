"""The negative binomial's dispersion, by maximum likelihood.

The dispersion and the coefficients are fitted in turn. Their information matrix is block diagonal, so a few
turns reach the joint optimum.
"""

import math
from collections.abc import Callable
from copy import replace
from functools import partial

import numpy as np

from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.models.exact.absorbed.within import with_effects
from fastgd.models.exact.null_loss import NO_COLUMNS
from fastgd.models.problem.column_stats import with_weight
from fastgd.models.problem.densities import saturated_counts, tabulated, weighted_response
from fastgd.models.problem.design import Design, Kernel
from fastgd.models.problem.passes import Request, differentiate
from fastgd.models.problem.settings import MINI_BATCH_SOLVERS, Refit, Settings, Solution

MOST_TURNS = 100
LARGEST = 1e12  # where every count is zero, the likelihood rises with the dispersion for ever
SPACING = 3e-4  # of the central differences, in the log of the dispersion; their error is about its square
LONGEST_STEP = 2.0
PILOT_ROWS = 20_000


def with_pilot_dispersion(design: Design, settings: Settings, refit: Refit) -> Design:
    """The design with a dispersion estimated from a sample, if that costs far less than a fit."""
    n_rows = max(PILOT_ROWS, 100 * design.size)
    if design.n_rows < 8 * n_rows or design.source.schema.absorbed:
        return design
    sample = with_weight(design, design.sample(n_rows, 0))
    rough = replace(settings, solver="auto", max_iter=None, tol=1e-4, options=frozendict())
    return design.with_family(fit_dispersion(sample, rough, refit(sample, rough, None), refit)[0].family)


def fit_dispersion(
    design: Design, settings: Settings, solution: Solution, refit: Refit
) -> tuple[Design, Solution]:
    """Go on from a `solution` for the design's own dispersion. `refit` is also given raw coefficients."""
    is_rough = settings.solver in (*MINI_BATCH_SOLVERS, "gd")
    tolerance = settings.tol or (1e-6 if is_rough else 1e-13)
    unit = _unit(design)
    for turn in range(MOST_TURNS):
        dispersion, gain = _best_dispersion(
            _loss_at(with_effects(design, solution), solution.raw), design.family.parameter, unit
        )
        if gain <= tolerance or (turn and not solution.converged):
            return design, solution
        design = design.with_family(replace(design.family, parameter=dispersion))
        earlier, solution = solution.loss_curve, refit(design, settings, solution.raw)
        solution.loss_curve = earlier + solution.loss_curve
    trouble = f"The dispersion was still changing after {MOST_TURNS} refits; give one as dispersion=."
    return design, replace(solution, converged=False, trouble=trouble)


def _unit(design: Design) -> float:
    """The dispersion that doubles Poisson's variance in the rows that hold most of the counts."""
    y, weight = weighted_response(design.sample(8192, 0).block)
    total, squares = float(weight @ y), float(weight @ y**2)
    return min(total / squares, 1.0) if squares else 1.0


def _best_dispersion(loss: Callable[[Array], Array], start: float, unit: float) -> tuple[float, float]:
    """The minimiser, and by how much it lowers the loss.

    This is Newton's method, within a bracket, on t = log(1 + dispersion / unit). The loss is smooth in t up
    to Poisson's t = 0, which is the answer when the counts vary no more than that distribution allows.
    """
    t = math.log1p(start / unit)
    low, high, gain = -math.inf, math.log1p(LARGEST / unit), 0.0
    for _ in range(100):
        centre = max(t, SPACING)
        below, at, above = loss(unit * np.expm1(centre + SPACING * np.arange(-1, 2)))
        curvature = (below - 2 * at + above) / SPACING**2
        slope = (above - below) / (2 * SPACING) + curvature * (t - centre)
        low, high = (low, t) if slope > 0 else (t, high)
        step = -slope / max(curvature, abs(slope) / LONGEST_STEP) if slope else 0.0
        target = max(t + step, 0.0)
        step = (target if low <= target <= high else (low + high) / 2) - t
        t, gain = t + step, gain + abs(slope * step) / 2
        if abs(step) < SPACING:  # what Newton's step leaves is about its square
            break
    return unit * math.expm1(t), gain


def _loss_at(design: Design, raw: Array) -> Callable[[Array], Array]:
    """The mean negative log-likelihood of these coefficients, as a function of several dispersions."""
    kernel, coef = design.kernel, design.layout.from_raw(raw)
    kept = _Counts(kernel, coef, design.block) if design.in_memory else None

    def loss(dispersions: Array) -> Array:
        of_block = partial(_sums_of_block, kernel, coef, dispersions)
        sums = kept.sums(dispersions) if kept else design.reduce_blocks(of_block)
        return sums[:, 0] / sums[:, 1]

    return loss


def _sums_of_block(kernel: Kernel, coef: Array, dispersions: Array, block: Block) -> Array:
    return _Counts(kernel, coef, block).sums(dispersions)


class _Counts:
    """A block's counts with their fitted predictors."""

    def __init__(self, kernel: Kernel, coef: Array, block: Block) -> None:
        predictor = kernel.map_rows(replace(block, rows=None), "predictor", coef)[:, 0]
        self._block = Block(block.n_rows, y=block.y, weight=block.weight, offset=predictor, rows=block.rows)
        self._kernel = kernel._replace(layout=NO_COLUMNS)
        self._table = tabulated(*weighted_response(block))

    def sums(self, dispersions: Array) -> Array:
        """For each dispersion, the negative log-likelihood and the total weight."""
        rows = []
        for dispersion in dispersions.tolist():
            kernel = self._kernel._replace(family=replace(self._kernel.family, parameter=dispersion))
            sums = differentiate(np.empty((1, 0)), Request(brief=True), kernel.bind(self._block))
            rows.append((sums.loss - saturated_counts(*self._table, dispersion), sums.weight))
        return np.array(rows)
