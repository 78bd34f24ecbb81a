"""Mini-batch training, at a rate that is given or with nothing to tune."""

import math
from functools import partial

import numpy as np

from fastgd import schedules
from fastgd.data.block import Array
from fastgd.errors import DivergenceError
from fastgd.models.first_order.conditioning import top_eigenvalue
from fastgd.models.first_order.referee import Referee
from fastgd.models.first_order.setup import curvature_of, model_step, raise_divergence, set_up
from fastgd.models.first_order.trainer import (
    MOST_RETRIES,
    Rates,
    Trainer,
    auto_batch_size,
    noise_dispersion,
    rule_for,
    weight_spread,
)
from fastgd.models.problem.design import Design
from fastgd.models.problem.objective import Evaluation
from fastgd.models.problem.passes import Request
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.settings import Settings, Solution

TOLERANCE = 3e-4
FIRST_ROUND_STEPS = 200
SLOW_STEPS = 2000
MOST_EPOCHS, MOST_STEPS = 250, 250_000  # by default, whichever allows more


def fit_mini_batch(design: Design, settings: Settings, warm: Array | None, progress: Progress) -> Solution:
    design.source.blocks()  # refuses distributed data before any work is done
    run = _Run(design, settings, warm, progress)
    coef, value = run.in_rounds() if settings.lr is None else run.at_given_rate()
    remedy = "raise max_iter" if settings.lr is None else "raise max_iter, let lr decay"
    trouble = f"After {len(run.losses)} epochs it was not within tol; {remedy}, or use solver='auto'."
    return run.referee.solution(coef, value, run.losses, trouble)


class _Run:
    def __init__(self, design: Design, settings: Settings, warm: Array | None, progress: Progress) -> None:
        rule = rule_for(settings.solver, settings)
        batch_size = min(settings.batch_size or auto_batch_size(design.n_rows), design.n_rows)
        self.setup = setup = set_up(design, settings, warm, batch_size)
        self.design, self.settings, self.progress = setup.objective.design, settings, progress
        setup.objective.request = Request(diagonal=settings.has_l1, curvature=design.can_keep_curvature)
        penalty, mean_weight = setup.objective.penalty, setup.moments.weight / design.n_rows
        self.trainer = Trainer(rule, setup.conditioner, penalty, settings, batch_size, mean_weight)
        self.sampled_start = start = setup.sampled.first_usable([setup.start, setup.null])
        self.null_value = (
            start if setup.start is setup.null else setup.sampled.evaluate(setup.null.ravel())
        ).value
        self.steps_per_epoch = -(-design.n_rows // batch_size)
        self.trainer.single = self._float32_will_do()
        self.max_epochs = settings.max_iter or max(MOST_EPOCHS, MOST_STEPS // max(self.steps_per_epoch, 25))
        self.tol = TOLERANCE if settings.tol is None else settings.tol
        self.rng = np.random.default_rng(settings.seed) if settings.shuffle else None
        self.losses: list[float] = []
        self.is_over = False
        self.referee = Referee(design, settings, setup, self.tol, self.null_value)

    def _float32_will_do(self) -> bool:
        """For float32 data, unless cancellation among columns or with y's mean would use up its digits."""
        setup = self.setup
        level = float(np.abs(setup.null).max()) if self.design.family.is_quadratic else 0.0
        fits_float32 = 1e-20 < self.null_value < 1e20 and level**2 < 1e4 * self.null_value
        if setup.conditioner.sparse_top and not (
            self.steps_per_epoch < 2**22 and np.abs(np.log2(setup.conditioner.scale)).max() < 60
        ):
            return False  # a float32 could not hold a sparse coordinate's scale and step count
        return setup.epsilon > 1e-10 and setup.conditioner.weakest > 1e-5 and fits_float32

    def at_given_rate(self) -> tuple[Array, float]:
        """The coefficients, and their objective if it is known; otherwise infinity."""
        lr, trainer = self.settings.lr, self.trainer
        assert lr is not None
        ceiling = max(self.sampled_start.value, self.null_value) + self.sampled_start.noise
        trainer.restart(self.sampled_start.x)
        next_check, value = 1, math.inf
        while len(self.losses) < self.max_epochs and not self.is_over:
            if not self._epoch(lambda counts, _: schedules.rates(lr, counts)) <= 1e6 * ceiling:
                raise_divergence(lr, self.losses)
            if self.tol > 0 and len(self.losses) in (next_check, self.max_epochs):
                next_check += 1 + next_check // 4
                value = self._judge(trainer.coef, may_snap=False).value
        if not (final := self.setup.sampled.evaluate(trainer.coef.ravel()).value) <= 3 * ceiling:
            raise_divergence(lr, [*self.losses[:-1], final])
        return trainer.coef, value

    def in_rounds(self) -> tuple[Array, float]:
        """Rounds of ever more epochs, in each of which the rate falls in a line to zero.

        A round that blows up is run again at a quarter of the rate.
        """
        setup, trainer = self.setup, self.trainer
        sample = setup.sampled.design
        longest = trainer.stable_step(top_eigenvalue(sample, setup.conditioner), weight_spread(sample))
        n_epochs = -(-FIRST_ROUND_STEPS // self.steps_per_epoch) if self.tol > 0 else self.max_epochs
        best, best_value, caution = self.sampled_start, math.inf, 1.0
        while len(self.losses) < self.max_epochs and not self.is_over:
            done = len(self.losses)
            if self.max_epochs - done < 2 * n_epochs:
                n_epochs = self.max_epochs - done
            n_steps = n_epochs * self.steps_per_epoch
            # Longer rounds travel further with shorter steps, and shorter steps leave less noise.
            step = caution * min(longest, 3 / math.sqrt(n_steps))
            start = best if best.request.brief else setup.sampled.evaluate(best.x)
            trainer.single &= best.value > 1e-5 * self.null_value
            dispersion = noise_dispersion(sample, best.mean_loss)
            rate = trainer.rate_for(step, curvature_of(start.sums), dispersion, n_steps)
            point = self._round(start, rate, n_epochs)
            if point is None:
                del self.losses[done:]
                if (caution := caution / 4) < 4.0**-MOST_RETRIES:
                    raise DivergenceError("Training diverged at every rate tried; use solver='auto'.")
                continue
            if point.value <= best_value:
                best, best_value = point, point.value
            n_epochs *= 2
        return best.x.reshape(self.design.shape), best_value

    def _round(self, start: Evaluation, rate: float, n_epochs: int) -> Evaluation | None:
        """The point reached, or None if it is far worse on the sample than the start."""
        trainer, n_rows = self.trainer, self.design.n_rows
        trainer.restart(start.x)
        for epoch in range(n_epochs):
            loss = self._epoch(partial(_falling, rate * (1 - epoch / n_epochs), rate / (n_epochs * n_rows)))
            if not loss <= 1e3 * max(start.value, self.null_value) + start.noise:
                return None
        point = self.setup.sampled.evaluate(trainer.coef.ravel())
        if not point.value <= 1.2 * start.value + 1e-9 * self.null_value + start.noise:
            return None
        if self.tol > 0 or (self.settings.has_l1 and self.settings.precondition):
            point = self._judge(point.x, may_snap=self.settings.has_l1)
        return point if math.isfinite(point.value) else None

    def _epoch(self, rates: Rates) -> float:
        trainer = self.trainer
        loss = trainer.epoch(self.design, rates, self.rng) / self.setup.moments.weight
        if not trainer.penalty.is_absent:
            with np.errstate(over="ignore", invalid="ignore"):
                loss += trainer.penalty(trainer.coef)
        self.losses.append(math.inf if math.isnan(loss) else loss)
        self.progress.advance(loss)
        return loss

    def _judge(self, coef: Array, *, may_snap: bool) -> Evaluation:
        """Evaluate on every row, and decide whether the optimum is within the tolerance."""
        setup, objective = self.setup, self.setup.objective
        point = objective.evaluate(coef.ravel())
        if not math.isfinite(point.value):
            return point
        step = model_step(objective, setup.conditioner, point)
        estimate = objective.decrement(point, step) / 2
        if may_snap:
            # Noise leaves some coefficients hovering just off a zero that the full gradient is sure of.
            snapped = objective.evaluate(np.where(point.x + step == 0, 0, point.x))
            point = snapped if snapped.value <= point.value + self.referee.goal(point) else point
        is_slow = len(self.losses) > max(8, SLOW_STEPS / self.steps_per_epoch)
        self.is_over = self.tol > 0 and self.referee.ends(point, estimate, is_slow=is_slow)
        return point


def _falling(first: float, fall_per_row: float, counts: Array, rows_before: Array) -> Array:
    return first - fall_per_row * rows_before
