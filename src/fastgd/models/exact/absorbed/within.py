"""A fitted model with its absorbed effects projected out, which is then an ordinary one for inference."""

from copy import replace
from dataclasses import dataclass

import numpy as np

from fastgd._native._fastgd import add_lines, sum_effects
from fastgd.data.block import Array, Block
from fastgd.data.source import MemorySource
from fastgd.models.exact.absorbed.newton import Newton
from fastgd.models.exact.absorbed.panel import Panel
from fastgd.models.exact.absorbed.slopes import Slopes
from fastgd.models.problem.design import Design
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.settings import Solution


@dataclass
class Within:
    """What inference needs to know of the effects.

    Attributes:
        design: The rows that inform the fit, with the projected regressors as dense columns and no intercept.
            Its offset makes the predictors the fitted ones. Redundant regressors are zero.
        order: Where each of those rows was, or None if they are all there and have not moved.
        n_levels: For each factor, the levels that have weight.
        within_squares: For least squares, the weighted squares of y less the offset and its own effects.
        decrement: Newton's, of the summed loss in the effects alone.
    """

    design: Design
    order: Array | None
    n_levels: tuple[int, ...]
    n_singletons: int
    n_separated: int
    within_squares: float
    decrement: float


def with_effects(design: Design, solution: Solution) -> Design:
    """The rows that inform the fit, with any effects of the `solution` in their offset."""
    if solution.effects is None:
        return design
    block = design.block
    assert block.groups is not None
    offset = sum_effects(block.groups, solution.effects.values) + (
        0 if block.offset is None else block.offset
    )
    return design.on(replace(block, offset=offset, rows=np.sort(Panel(design).order)))


def _weigh_by_expectation(newton: Newton, design: Design, coef: Array) -> None:
    """Curvature is linear in y, so its expectation is its value at the mean."""
    kernel, panel, coef = design.kernel, newton.panel, design.layout.from_raw(np.append(coef, 0)[None])
    at_mean = replace(design.block, y=kernel.map_rows(design.block, "mean", coef)[:, 0])
    expected = panel.take(np.ascontiguousarray(kernel.map_rows(at_mean, "terms", coef)[:, 2]))
    expected = np.maximum(expected, 1e-300) * (1 if panel.prior is None else panel.prior)
    assert newton.weights is not None
    newton.lines[-1] *= newton.weights / expected
    newton.weights[:] = expected


def within(design: Design, raw: Array, known: Array | None, penalty: Penalty) -> Within:
    """Project by the curvature at `raw`. The design is in memory, and its offset holds the fitted effects.

    `known` is the fit's `Effects.in_regressors`. Columns that the `penalty` holds are never redundant.
    """
    block, family, coef = design.block, design.family, raw[0, :-1]
    assert block.offset is not None
    panel, n_threads = Panel(design), design.kernel.n_threads
    runaway = np.empty(0, np.intp)
    for is_first in (True, False):
        if not panel.n_rows:
            raise ValueError("The absorbed effects fit all these rows perfectly, so they give no errors.")
        newton = Newton(panel, Slopes(penalty), design.kernel.expected)
        predictors = panel.take(block.offset) + coef @ newton.means
        add_lines(predictors, coef, newton.lines[:-1], predictors, n_threads)
        if family.is_quadratic:
            np.subtract(panel.y, predictors, out=newton.lines[-1])
        else:
            newton.move_to(predictors)
            if design.kernel.expected and not family.is_canonical:
                _weigh_by_expectation(newton, design, coef)
        if known is not None and known.shape == (len(coef), len(panel.levels)):
            newton.known = np.vstack([known, np.zeros(len(panel.levels))])
        step = newton.step(coef)
        n_singletons, n_separated = panel.n_singletons, panel.n_separated + len(runaway)
        if family.is_quadratic or not is_first:
            break
        if not len(runaway := newton.runaway_rows(step)):
            break
        panel = Panel(design, panel.order[runaway])

    projected = step.found.residuals
    projected[:-1][~newton.slopes.free] = 0
    squares = (
        newton.squares_of(step, np.append(coef * newton.slopes.free, 1)) if family.is_quadratic else np.nan
    )
    add_lines(predictors, -coef, projected[:-1], predictors, n_threads)
    block = Block(
        panel.n_rows,
        tuple(projected[:-1]) or None,
        y=panel.y,
        weight=panel.prior,
        offset=predictors,
        clusters=None if block.clusters is None else panel.sorted(block.clusters),
        groups=panel.codes,
        own_offset=None if block.own_offset is None else panel.sorted(block.own_offset),
    )
    layout = Layout(len(coef), len(coef), False, np.zeros(len(coef)), np.ones(len(coef)))
    source = MemorySource(design.source.schema, block)
    return Within(
        Design(source, design.kernel._replace(layout=layout), prepared=True),
        panel.moved,
        panel.n_levels,
        n_singletons,
        n_separated,
        squares,
        float(step.found.explained[-1]),
    )
