"""An update rule with its parameters and state, and the rates that suit it."""

import math
from collections.abc import Callable
from copy import replace
from functools import cache
from typing import Any

import numpy as np

from fastgd._native._fastgd import run_epoch
from fastgd.data.block import Array
from fastgd.models.first_order.conditioning import Conditioner
from fastgd.models.problem.design import Design
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.settings import Settings
from fastgd.optimizers import Rule, resolve_method

# From each step's count, and the rows of this epoch that come before it, to its rate.
type Rates = Callable[[Array, Array], Array]

LARGEST_AUTO_BATCH = 256
MOST_RETRIES = 12  # of an automatic rate that blew up, each at a quarter of the last


def rule_for(solver: str, settings: Settings) -> Rule:
    return _rule(solver, **settings.options) if settings.options else _default_rule(solver)


def _rule(solver: str, /, **options: Any) -> Rule:
    # `alpha` is the estimators' penalty; AdamW's own default decay would move the optimum.
    return resolve_method(solver, {"weight_decay": 0.0, **options}).rule


_default_rule = cache(_rule)


def auto_batch_size(n_rows: int) -> int:
    return min(LARGEST_AUTO_BATCH, max(8, 1 << (n_rows // 128).bit_length()))


class Trainer:
    """What `run_epoch` reads and steps. See `fg_epoch_plan` in csrc/sgd/epoch.h."""

    def __init__(
        self,
        rule: Rule,
        conditioner: Conditioner,
        penalty: Penalty,
        settings: Settings,
        batch_size: int,
        mean_weight: float,
    ) -> None:
        self.rule = self._given_rule = rule
        self.conditioner = conditioner
        self.penalty = penalty
        self.batch_size = batch_size
        self.mean_weight = mean_weight
        self.even_steps = settings.lr is None
        self.varies_by_column = settings.varies_by_column
        self.single = False
        self.n_steps = 0
        self.param = np.empty(0)
        self.state: list[Array | None] = []
        self.last_rates: list[Array] = []  # of the last epoch, block by block
        self._settings = settings

    def restart(self, coef: Array, state: list[Array | None] | None = None, n_steps: int = 0) -> None:
        """`state` becomes the trainer's own."""
        self.param, self.n_steps = self.conditioner.invert(coef), n_steps
        self.state = state or self.rule.new_state(self.param.shape)

    @property
    def coef(self) -> Array:
        return self.conditioner.apply(self.param)

    def epoch(self, design: Design, rates: Rates, rng: np.random.Generator | None) -> float:
        """Step through every row, and return the summed loss, which is NaN if a step was not finite.

        Without `rng` the rows come in order.
        """
        loss, rows_done = 0.0, 0
        self.last_rates = []
        for block in design.source.shuffled(int(rng.integers(2**32))) if rng else design.source.blocks():
            rows_before = np.arange(0, block.n_rows, self.batch_size)
            batch_rates = np.asarray(
                rates(self.n_steps + np.arange(len(rows_before)), rows_done + rows_before), float
            )
            self.last_rates.append(batch_rates)
            problem = design.problem if design.in_memory else design.on(block).problem
            loss += run_epoch(problem, self, batch_rates, int(rng.integers(2**63)) if rng else None)
            if math.isnan(loss):
                break
            self.n_steps += len(rows_before)
            rows_done += block.n_rows
        return loss

    def stable_step(self, top_eigenvalue: float, weight_spread: float) -> float:
        """Half the longest step of plain descent that a batch allows, at unit curvature."""
        return 0.5 / max(top_eigenvalue + weight_spread * self.conditioner.row_norm / self.batch_size, 1e-300)

    def rate_for(self, step: float, curvature: float, dispersion: float, n_steps: float) -> float:
        """The rate at which the rule, in gradient noise, moves as plain descent at `step / curvature`.

        An adaptive rule's eps is set to a share of that noise. Otherwise it would take whole steps for the
        tiniest gradients, and rare columns and perfect fits would never settle.
        """
        rule = self._given_rule
        rate = step / curvature
        if not rule.kind.startswith("a"):
            rate *= max(1 - rule.momentum, 0.01) / max(1 - rule.dampening, 0.01)
        if rule.state_names[1] is None:
            return rate
        spread = (
            1.0 if self._settings.precondition else self.conditioner.row_norm / len(self.conditioner.scale)
        )
        noise = max(
            math.sqrt(curvature * dispersion * spread / self.batch_size), 1e-15 if self.single else 1e-100
        )
        if rule.kind == "adagrad":
            noise *= math.sqrt(n_steps) / 2
        if "eps" not in self._settings.options:
            rule = replace(rule, eps=noise / 2)
        # A short memory forgets a rare column between its appearances, which biases its steps.
        if (
            self.conditioner.sparse_top
            and rule.smoothing
            and not self._settings.options.keys() & {"alpha", "betas"}
        ):
            rule = replace(rule, smoothing=max(rule.smoothing, 1 - 10 / n_steps))
        self.rule = rule
        return 1.5 * rate * noise


def noise_dispersion(design: Design, mean_loss: float) -> float:
    """The variance of a row's slope over its curvature."""
    return 1.0 if design.family.is_categorical else design.family.rough_dispersion(mean_loss)


def weight_spread(design: Design) -> float:
    """How much uneven weights shrink a batch's effective size."""
    block = design.block
    if block.weight is None:
        return 1.0
    weight = np.asarray(block.counted(block.weight), float)
    weight = weight / weight.max()
    return float((weight * weight).mean() / weight.mean() ** 2)
