"""One fit with absorbed effects."""

import math
from copy import replace

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.absorbed.barrier import BarrierNewton
from fastgd.models.exact.absorbed.newton import Newton, Step
from fastgd.models.exact.absorbed.panel import LINKS, Panel
from fastgd.models.exact.absorbed.slopes import Slopes
from fastgd.models.exact.certificate import Certificate, conclude, why_it_stopped
from fastgd.models.exact.curvature.schur import EXACT
from fastgd.models.problem.design import Design
from fastgd.models.problem.effects import Effects
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.settings import Settings, Solution

MAX_ITER = 200
CLOSE, SMALL_CHANGE = 1e-9, 1e-3  # a gap and a change in any predictor, whose squares Newton's step leaves
SETTLED = 1e-14  # a gap at which the fit ends even if some predictors still move, as separated ones do
LEAST_SHARE = 1e-6  # of the first objective. A perfect fit never comes within a share of its own zero loss
NOISE = 1e-12  # of the first objective


def fit_absorbed(design: Design, settings: Settings, warm: Array | None, progress: Progress) -> Solution:
    """The design is in memory, and has no intercept. Newton's method needs no `warm` start."""
    settings.refuse_options_except()
    panel = Panel(design)
    if not panel.n_rows:
        raise ValueError(
            "The absorbed effects fit every row perfectly, so nothing is left to estimate from: "
            f"{panel.n_singletons} rows are alone in a level, and {panel.n_separated} are in levels whose "
            "responses are all at one end of their range. Absorb fewer or coarser factors."
        )
    block = design.block
    weight = design.n_rows if block.weight is None else float(block.counted(block.weight).sum(dtype=float))
    slopes = Slopes(Penalty.of(settings, design).times(weight), settings)
    newton = (BarrierNewton if design.family.loss == "binomial_log" else Newton)(panel, slopes)
    run = _Run(newton, weight, progress)
    max_iter = settings.max_iter or MAX_ITER
    certificate = run.least_squares() if design.family.is_quadratic else run.iterate(max_iter, settings.tol)

    effects = panel.effects(run.coef, run.of_groups - run.coef @ newton.means, run.of_levels)
    solution = conclude(
        np.append(run.coef, 0)[None],
        run.losses,
        f"absorbed: {panel.solver.method}",
        certificate,
        settings.tol,
        why_it_stopped(len(run.losses), max_iter),
    )
    assert newton.known is not None
    n_by_columns = run.n_runaway if len(certificate.separated) else 0
    return replace(
        solution,
        collinear=np.flatnonzero(~newton.slopes.free),
        separated=certificate.separated,
        effects=Effects(
            effects,
            newton.known[:-1],
            panel.n_singletons,
            panel.n_separated + run.n_runaway - n_by_columns,
            n_by_columns,
        ),
    )


class _Run:
    """The iterates. `coef` multiplies the centred regressors."""

    def __init__(self, newton: Newton, weight: float, progress: Progress) -> None:
        self.newton, self.panel, self._weight, self._progress = newton, newton.panel, weight, progress
        self._penalty = newton.slopes.penalty
        self.coef = np.zeros(len(newton.means))
        self.of_groups, self.of_levels = np.zeros(len(self.panel.groups)), np.zeros(len(self.panel.levels))
        offset = self.panel.design.block.offset
        self._offset = None if offset is None else self.panel.take(offset)
        self.losses: list[float] = []
        self.n_runaway, self._first = 0, 0.0

    def least_squares(self) -> Certificate:
        newton, y = self.newton, self.panel.y
        y = y if self._offset is None else y - self._offset
        self.of_groups += (mean := y.mean())
        np.subtract(y, mean, out=newton.lines[-1])
        step = newton.step(self.coef)
        found = step.found
        self._take(step, 1.0)
        squares = newton.squares_of(step, step.mix)
        if not math.isfinite(squares + found.explained[-1]):
            raise ValueError("y holds values whose squares are too large for float64; rescale it.")
        objective = self._record(squares / 2)
        # The slopes are exact for the projected columns, so what is left to gain is the projections' error.
        error = float(np.abs(step.mix) @ np.sqrt(np.abs(found.error))) ** 2 / 2
        if error > CLOSE * squares:  # the errors of columns that nearly cancel may cancel too, so measure it
            again = self.panel.solver.project((step.mix @ found.residuals)[None])
            error = float(again.explained[0] + again.error[0]) / 2
        scale = max(objective, LEAST_SHARE * (found.gram[-1, -1] + found.explained[-1]), np.finfo(float).tiny)
        return Certificate((error + newton.slopes.error) / scale if found.is_solved else math.inf)

    def iterate(self, max_iter: int, tol: float | None) -> Certificate:
        newton, family = self.newton, self.newton.family
        predictor, objective = self._start()
        if isinstance(newton, BarrierNewton):
            predictor, objective = self._follow(newton, predictor, objective, max_iter)
        least, gap, tolerance = max(LEAST_SHARE * self._first, np.finfo(float).tiny), math.inf, EXACT
        while len(self.losses) < max_iter:
            step = newton.step(self.coef, tolerance)
            change = newton.change(step)
            gap = min(step.decrement / 2, objective) / max(objective, least)  # no loss is negative
            largest = max(change.max(), -change.min())
            if family.link == "inverse":
                largest /= predictor.min()
            is_close = (
                family.is_convex and gap <= (tol or CLOSE) and largest <= (0.1 if tol else SMALL_CHANGE)
            )
            is_last = tolerance == EXACT and (
                is_close or gap <= SETTLED or objective <= SETTLED * self._first
            )
            separated = self._separated(step, change) if is_last and not is_close else np.empty(0, np.intp)
            moved = self._search(predictor, objective, step, change)
            if moved is None or is_last:
                self.losses = self.losses or [objective / self._weight]
                return Certificate(float(gap), family.is_convex, separated)
            predictor, objective = moved
            # Newton's method squares the gap, and the next solve need only be as good as the next step.
            tolerance = min(max(gap**3, EXACT), 1e-4) if gap > max(tol or 0, 1e-4) else EXACT
        return Certificate(math.inf, family.is_convex)  # the decrement is a bound only near the optimum

    def _start(self) -> tuple[Array, float]:
        """A constant; or, where it is better, the weighted least-squares fit to the link of y."""
        newton, panel, family = self.newton, self.panel, self.newton.family
        y, offset = panel.y, self._offset
        mean = float(np.average(y, weights=panel.prior))
        constant = family.predictor_of(mean, len(y))
        if offset is not None and family.has_restricted_predictor:
            constant -= offset.min() if family.link == "inverse" else offset.max()
        elif offset is not None and family.link == "log":
            constant -= offset.max() + math.log(
                np.average(np.exp(offset - offset.max()), weights=panel.prior)
            )
        elif offset is not None:
            constant -= np.average(offset, weights=panel.prior)
        self.coef = self._penalty.clip(self.coef)
        self.of_groups += constant
        predictor = np.full(len(y), constant) if offset is None else offset + constant
        if self.coef.any():
            predictor += self.coef @ newton.lines[:-1]
        self._first = objective = newton.move_to(predictor)[1] + self._penalty(self.coef)
        if not math.isfinite(objective):
            raise ValueError(f"The {family.name} loss is not finite at the start; rescale y and the offset.")
        if family.link != "log" or family.name == "binomial" or mean <= 0:
            return predictor, objective
        guess = LINKS["log"](y if family.needs_positive_y else np.maximum(y, 0) + 0.2 * min(mean, 1))
        newton.move_to(guess)
        guess -= predictor
        newton.lines[-1] += guess
        step = newton.step(self.coef)
        moved = self._search(predictor, objective, replace(step, decrement=0.0), newton.change(step), 3)
        if moved is None:
            newton.move_to(predictor)
        return moved or (predictor, objective)

    def _follow(
        self, newton: BarrierNewton, predictor: Array, objective: float, max_iter: int
    ) -> tuple[Array, float]:
        """Lower the barrier whenever the fit is about as near its optimum as that is to the loss's own."""
        while not newton.has_faded and len(self.losses) < max_iter:
            step = newton.step(self.coef)
            moved = self._search(predictor, objective, step, newton.change(step))
            predictor, objective = moved or (predictor, objective)
            if moved is None or step.decrement <= newton.bias:
                objective = newton.fade(predictor) + self._penalty(self.coef)
        return predictor, objective

    def _search(
        self, predictor: Array, objective: float, step: Step, change: Array, most_trials: int = 60
    ) -> tuple[Array, float] | None:
        """Halve the step until it gains enough, and take it."""
        for trial in range(most_trials if math.isfinite(step.decrement) else 0):
            length = 0.5**trial
            moved, loss = self.newton.move_to(predictor, change, length)
            value = loss + self._penalty(self.coef + length * step.coef)
            if value <= objective + NOISE * self._first - 1e-4 * length * step.decrement:
                self._take(step, length)
                return moved, self._record(loss)
        return None

    def _take(self, step: Step, length: float) -> None:
        self.coef = self._penalty.clip(self.coef + length * step.coef)
        self.of_groups += length * step.mix @ step.found.of_groups
        self.of_levels += length * step.mix @ step.found.of_levels

    def _record(self, loss: float) -> float:
        objective = loss + self._penalty(self.coef)
        self.losses.append(objective / self._weight)
        self._progress.advance(self.losses[-1])
        return objective

    def _separated(self, step: Step, change: Array) -> Array:
        """The columns that still move some predictors when nothing is left to gain."""
        self.n_runaway = len(self.newton.runaway_rows(step))
        if not self.n_runaway:
            return np.empty(0, np.intp)
        moves = np.abs(step.coef) * np.array([np.ptp(line) for line in self.newton.lines[:-1]])
        return np.flatnonzero(moves > 1e-3 * np.abs(change).max())
