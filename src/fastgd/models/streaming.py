"""`partial_fit`: one epoch on each batch, at a rate that falls as the stream goes on."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastgd import schedules
from fastgd.data.block import Array
from fastgd.errors import DivergenceError
from fastgd.models import first_order
from fastgd.models.design import Design
from fastgd.models.objective import Evaluation, PenalisedLoss, Penalty
from fastgd.models.settings import MINI_BATCH_SOLVERS, Settings, Solution
from fastgd.models.stream import Stream, observe
from fastgd.models.survey import null_model, with_weight
from fastgd.models.trainer import MOST_RETRIES, Trainer, noise_dispersion, rule_for, weight_spread

BATCH_SIZE = 16
SAMPLE_ROWS = 1024


def fit_batch(
    design: Design, settings: Settings, raw: Array | None, before: Stream | None, n_earlier_rows: int
) -> tuple[Solution, Stream] | None:
    """The model after one more batch, or None if the batch has no weight. Nothing given is changed."""
    design.source.blocks()  # refuses distributed data
    if design.in_memory and design.block.weight is not None and not design.block.weight.any():
        design.raise_if_not_finite()
        return None
    if before is not None and before.base.has_intercept != settings.fit_intercept:
        raise ValueError("fit_intercept has changed since the last call; use a new model, or call fit.")
    batch_size = settings.batch_size or BATCH_SIZE
    sample = with_weight(design, design.sample(SAMPLE_ROWS, 0))
    stream = observe(design, sample, settings, before, batch_size)
    if before is None:
        stream = replace(stream, n_earlier_steps=n_earlier_rows // batch_size)

    layout = stream.conditioner.layout
    design, sample = design.with_layout(layout), sample.with_layout(layout)
    sampled = PenalisedLoss(sample, Penalty.on_raw_coefficients(layout, settings.alpha, settings.l1_ratio))
    start = None if raw is None else sampled.evaluate(layout.from_raw(raw).ravel())
    if start is None or not math.isfinite(start.value):
        null = null_model(sample)
        start = sampled.first_usable([first_order.first_coefficients(design, settings, None, null), null])

    rule = rule_for(_solver(design, settings), settings)
    stream = _with_noise_of(stream, sample, start, design.n_rows, keep_largest=rule.kind == "adagrad")
    trainer = Trainer(
        rule, stream.conditioner, sampled.penalty, settings, batch_size, stream.moments.weight / stream.n_rows
    )
    rate_at = _schedule(trainer, stream, sample, settings)
    ceiling = (100 if settings.lr else 2) * max(start.value, stream.dispersion / 2) + start.noise
    for attempt in range(MOST_RETRIES):
        trainer.restart(start.x)
        if stream.rule_kind == rule.kind:
            trainer.state = [None if array is None else array.copy() for array in stream.state]
            trainer.n_steps = stream.n_steps
        rng = np.random.default_rng([settings.seed, stream.n_rows])
        loss = trainer.epoch(design, lambda counts, _: rate_at(counts) / 4**attempt, rng)  # noqa: B023
        coef = trainer.coef
        value = sampled.evaluate(coef.ravel()).value if math.isfinite(loss) else math.inf
        if value <= ceiling:
            weight = stream.moments.weight - (0 if before is None else before.moments.weight)
            solution = Solution(layout.to_raw(coef), [loss / weight + sampled.penalty(coef)], False)
            return solution, replace(
                stream, rule_kind=rule.kind, state=trainer.state, n_steps=trainer.n_steps
            )
        if settings.lr is not None:
            first_order.raise_divergence(settings.lr, [value])
    raise DivergenceError("Training diverged on this batch at every rate tried.")


def _solver(design: Design, settings: Settings) -> str:
    if settings.solver in MINI_BATCH_SOLVERS:
        return settings.solver
    is_dense = design.layout.n_dense == design.layout.n_slots
    return "sgd" if is_dense and not design.family.is_categorical else "adagrad"


def _with_noise_of(
    stream: Stream, sample: Design, start: Evaluation, n_rows: int, keep_largest: bool
) -> Stream:
    """Update the running curvature and dispersion. Adagrad's sums remember the largest gradients."""
    share = min(1.0, 4 * n_rows / stream.n_rows)  # recent batches count for more, since the fit has moved on
    curvature = stream.curvature + share * (first_order.mean_curvature(sample, start.x) - stream.curvature)
    dispersion = stream.dispersion + share * (noise_dispersion(sample, start.mean_loss) - stream.dispersion)
    return replace(stream, curvature=curvature, dispersion=max(dispersion, keep_largest * stream.dispersion))


def _schedule(
    trainer: Trainer, stream: Stream, sample: Design, settings: Settings
) -> Callable[[Array], Array]:
    if (lr := settings.lr) is not None:
        return lambda counts: schedules.rates(lr, counts)
    rate = trainer.rate_for(1.0, stream.curvature, stream.dispersion, 4)
    if trainer.rule.kind == "adagrad":  # which shortens its own steps, column by column
        rate = 0.25 * math.sqrt(stream.dispersion / stream.curvature / (stream.conditioner.row_norm or 1))
        rate /= math.sqrt(1 + stream.n_earlier_steps / (stream.n_steps + 1))
        return lambda counts: np.full(len(counts), rate)
    longest = trainer.stable_step(stream.top_eigenvalue, weight_spread(sample))
    # Decorrelated columns need no long steps to cross a narrow valley, so their steps can fall faster.
    power = 0.7 if stream.gram is not None and sample.layout.n_dense == sample.layout.n_slots else 0.5

    def rates(counts: Array) -> Array:
        age = counts + (stream.n_earlier_steps + 1.0)
        return rate * np.minimum(longest * (1 + age / 30) ** -0.5, 3 * age**-power)

    return rates
