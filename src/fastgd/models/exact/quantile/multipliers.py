"""The method of multipliers, for designs too wide to factor.

Each turn minimises the smoothed loss, with every row's kink moved so that its slope at a zero residual is the
one that it had in the last turn. Less a known constant, that loss is nowhere above the pinball loss, so its
minimum bounds the optimum from below.
"""

import math
from collections.abc import Callable
from copy import replace
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.models.exact.certificate import TOLERANCE
from fastgd.models.exact.quantile.working_set import ROUNDING, Result
from fastgd.models.problem.derived import derived
from fastgd.models.problem.design import Design, Kernel
from fastgd.models.problem.passes import Request, weighted_totals
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.residuals import residuals
from fastgd.models.problem.settings import Solution

NARROWING = 0.4  # of the smoothing, in each turn
MOST_TURNS = 40


@dataclass(frozen=True)
class _Turns:
    """Each past turn's coefficients and smoothing. They give any block's slopes, so none are stored."""

    kernel: Kernel
    past: tuple[tuple[Array, float], ...] = ()

    def places(self, block: Block) -> Array:
        """Each row's slope, less the middle of its range."""
        block, place = replace(block, rows=None), np.zeros(block.n_rows)
        for coef, width in self.past:
            place = np.clip(place - residuals(self.kernel, coef, block) / width, -0.5, 0.5)
        return place

    def shifted(self, width: float, block: Block) -> Block:
        shift = width * self.places(block)
        return replace(block, offset=shift if block.offset is None else shift + block.offset)

    def excess(self, block: Block) -> Array:
        """The totals of the constant, for a smoothing of 1."""
        place = block.counted(self.places(block))
        terms = place * (place / 2 + 0.5 - self.kernel.family.parameter) + 1 / 8
        return weighted_totals(terms, None if block.weight is None else block.counted(block.weight))


def by_multipliers(
    design: Design,
    penalty: Penalty,
    start: Array,
    width: float,
    tol: float | None,
    max_iter: int | None,
    solve: Callable[[Design, float, Array], Solution],
) -> Result:
    """`solve` fits a smoothed design to a tolerance, from raw coefficients."""
    layout, turns, coef, lower = design.layout, _Turns(design.kernel), start, 0.0
    best, goal = Result(start, np.inf, np.inf, []), tol or TOLERANCE
    for _ in range(max_iter or MOST_TURNS):
        smoothed = derived(design, replace(design.family, smoothing=width), partial(turns.shifted, width))
        inner = max(0.03 * min(best.gap / best.value if best.curve else 1, 0.03), goal / 10)
        solution = solve(smoothed, inner, layout.to_raw(coef))
        coef = layout.from_raw(solution.raw)[0]
        value, above = (_objective(rows, penalty, coef) for rows in (design, smoothed))
        excess, weight = design.reduce_blocks(turns.excess)
        gap = solution.gap
        if math.isnan(gap):  # the solver had only a local test
            gap, best.is_bound = inner if solution.converged else math.inf, False
        lower = max(lower, above / (1 + gap) - width * excess / weight)
        if value < best.value:
            best.coef, best.value = coef, value
        best.curve.append(best.value)
        best.gap = max(best.value - lower - ROUNDING * float(np.abs(coef).max()), 0.0)
        if best.gap <= goal * lower:
            break
        turns = _Turns(design.kernel, (*turns.past, (coef, width)))
        width *= NARROWING if solution.converged else 1
    return best


def _objective(design: Design, penalty: Penalty, coef: Array) -> float:
    sums = design.differentiate(coef, Request(brief=True))
    return sums.loss / sums.weight + penalty(coef)
