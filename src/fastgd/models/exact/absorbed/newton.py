"""Newton's method with absorbed effects: each step is weighted least squares on the projected columns."""

import math
from dataclasses import dataclass

import numpy as np

from fastgd._native._fastgd import BUNDLE, add_lines, reweight
from fastgd.data.block import Array
from fastgd.models.exact.absorbed.panel import INSIDE, Panel
from fastgd.models.exact.absorbed.slopes import (
    Slopes,
    gram_matrix,
    redundant_columns,
    root_from_gram,
    root_from_rows,
    sums_of_squares,
)
from fastgd.models.exact.curvature.schur import EXACT, Projection
from fastgd.models.problem.column_stats import stored_epsilon

FLAT = 1e-7  # of the total curvature. A fit goes on until separated rows have far less
ILL_CONDITIONED = 1e-6  # of the squares about the mean; if effects leave less, the Gram matrix is too rough
PROJECTED = 1e-12  # of a column's norm: the error that projecting it twice can leave
CANCELLED = 1e-3  # of the size of its terms; a smaller sum of squares is taken from the rows


@dataclass
class Step:
    """A change in the slopes and the effects.

    Attributes:
        found: The projection of the regressors and, last, of the working residual.
        gram: Of the projected columns.
        mix: The combination of those columns that the step leaves unexplained.
        decrement: Twice what the step gains on the quadratic model, with the solver's error.
    """

    coef: Array
    found: Projection
    gram: Array
    mix: Array
    decrement: float


class Newton:
    """The quadratic model of the summed loss at the current predictors.

    Attributes:
        lines: The centred regressors and, last, the working residual, which is -slope / curvature.
        weights: Each row's weighted curvature, or None for ones.
        known: The effects that the last projection found in each line, from which the next one starts.
    """

    def __init__(self, panel: Panel, slopes: Slopes, expected: bool = True) -> None:
        self.panel, self.slopes, self._expected = panel, slopes, expected
        self.family = panel.design.family
        self.lines, self.means = panel.regressors()
        self.weights = panel.prior if self.family.is_quadratic else np.empty(len(panel.y))
        self._projected = self.lines if self.family.is_quadratic else np.empty_like(self.lines)
        self.known: Array | None = None
        self.squares: Array | None = None
        self._sample = self.lines[:-1, :: 1 + panel.n_rows // 1024] + self.means[:, None]

    def move_to(
        self, predictor: Array, change: Array | None = None, length: float = 0.0
    ) -> tuple[Array, float]:
        """Build the model at `predictor + length * change`, and return that and the loss there."""
        family, panel, moved = self.family, self.panel, np.empty(len(predictor))
        assert self.weights is not None
        loss = reweight(
            family.loss,
            family.parameter,
            self._expected,
            panel.design.kernel.n_threads,
            panel.y,
            panel.prior,
            predictor,
            predictor if change is None else change,
            length,
            (moved, self.weights, self.lines[-1]),
        )
        return moved, loss

    def step(self, coef: Array, tolerance: float = EXACT) -> Step:
        """The first call also finds the redundant columns, and holds them still.

        Each step overwrites the last one's residuals. Least squares takes one, which uses up the `lines`.
        """
        solver, slopes = self.panel.solver, self.slopes
        solver.weigh(self.weights)
        if is_first := self.squares is None:
            self.squares = sums_of_squares(self.lines[:-1], self.weights)
            self.panel.design.raise_if_too_large(self.squares)
        found = solver.project(
            self.lines,
            self.known,
            EXACT if is_first else tolerance,
            ends_in_step=not self.family.is_quadratic,
            out=self._projected,
        )
        self.known = found.of_levels.copy()
        self.known[-1] = 0
        gram = found.gram if len(self.lines) <= BUNDLE else gram_matrix(found.residuals, self.weights)
        if not np.isfinite(gram).all():
            raise ValueError("y holds values whose squares are too large for float64; rescale it.")
        if self._sharpen(found, gram):
            root = root_from_rows(found.residuals, self.weights)
            if is_first:
                root[:, :-1] *= self.squares > 0  # a projection from `known` effects leaves a trace of them
                slopes.free = ~redundant_columns(root[:, :-1], self._rounding(), slopes.penalty)
        else:
            root = root_from_gram(gram)
        change = slopes.step(coef, root)
        # The effects explain what the projection took from the working residual, and the slopes the rest.
        penalty, moved = slopes.penalty, root[:, :-1] @ change
        of_slopes = moved @ (2 * root[:, -1] - moved) + 2 * (penalty(coef) - penalty(coef + change))
        decrement = found.explained[-1] + max(of_slopes, 0.0) + found.error[-1] + 2 * slopes.error
        return Step(change, found, gram, np.append(-change, 1), decrement if found.is_solved else math.inf)

    def _sharpen(self, found: Projection, gram: Array) -> bool:
        """Say whether some combination of the regressors nearly vanishes, and if so, project it again.

        Each column's projection is exact only to a share of that column, which may dwarf the combination.
        """
        assert self.squares is not None
        free = np.flatnonzero(self.slopes.free)
        unit = np.sqrt(np.where(self.squares > 0, self.squares, 1))[free]
        matrix = gram[np.ix_(free, free)] + np.diag(self.slopes.penalty.l2[free])
        values, vectors = np.linalg.eigh(matrix / unit / unit[:, None])
        weak = vectors[:, values < ILL_CONDITIONED]
        if not weak.size:
            return False
        mix, back = np.zeros((len(weak.T), len(gram))), np.zeros((len(gram), len(weak.T)))
        mix[:, free], back[free] = weak.T / unit, weak * np.sqrt(self.squares[free, None])
        lines = mix @ found.residuals
        again = self.panel.solver.project(lines)
        lines -= again.residuals
        for j in free:
            found.residuals[j] -= back[j] @ lines
        found.of_groups += back @ again.of_groups
        found.of_levels += back @ again.of_levels
        return True

    def _rounding(self) -> Array:
        """The norm of each regressor's error, from how it was stored and from its projection."""
        assert self.squares is not None
        # A few huge values would hide what the other rows can tell apart, so they do not count.
        stored = 4 * stored_epsilon(self.panel.design.block) * np.quantile(np.abs(self._sample), 0.9, axis=1)
        rounding: Array = stored * self.panel.solver.total_weight**0.5 + PROJECTED * np.sqrt(self.squares)
        return rounding

    def change(self, step: Step) -> Array:
        """How far the step moves each row's predictor."""
        working, n_threads = self.lines[-1], self.panel.design.kernel.n_threads
        return add_lines(working, -step.mix, step.found.residuals, np.empty(len(working)), n_threads)

    def squares_of(self, step: Step, mix: Array) -> float:
        """The weighted squares of a combination of the projected columns."""
        with np.errstate(over="ignore", invalid="ignore"):
            squares = mix @ step.gram @ mix
            if not squares > CANCELLED * (np.abs(mix) @ np.sqrt(step.gram.diagonal())) ** 2:
                squares = sums_of_squares((mix @ step.found.residuals)[None], self.weights)[0]
        return float(squares)

    def runaway_rows(self, step: Step) -> Array:
        """The rows at an end of the range, with next to no curvature, that the fit would move further out."""
        assert self.weights is not None
        rows = np.flatnonzero(self.weights < FLAT * self.panel.solver.total_weight)
        if len(rows):
            rows = rows[self.panel.ends[self.panel.order[rows]] != INSIDE]
        is_halved = (
            step.mix @ step.found.residuals[:, rows] * self.lines[-1, rows] < self.lines[-1, rows] ** 2 / 2
        )
        # A column that only such rows tell from the others is held still, so the step does not show them.
        held = np.flatnonzero(~self.slopes.free)
        if len(rows) and len(held):
            sizes = np.abs(self.lines[held]).max(axis=1, keepdims=True)
            is_halved |= (np.abs(step.found.residuals[np.ix_(held, rows)]) > 1e-4 * sizes).any(axis=0)
        runaway: Array = rows[is_halved]
        return runaway
