"""`partial_fit`: one epoch on each batch, with the scaling and the rate learned as the rows go by."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from fastgd import schedules
from fastgd.data.block import Array
from fastgd.errors import DivergenceError
from fastgd.models import conditioning, first_order
from fastgd.models.conditioning import Conditioner
from fastgd.models.design import Design
from fastgd.models.layout import Layout
from fastgd.models.objective import PenalisedLoss, Penalty
from fastgd.models.passes import Moments
from fastgd.models.settings import MINI_BATCH_SOLVERS, Settings, Solution
from fastgd.models.survey import measure_finite, null_model, survey, with_weight
from fastgd.models.trainer import Trainer, noise_dispersion, rule_for, weight_spread

BATCH_SIZE = 16
GROWTH = 1.25  # of the weight seen, or of a column's range, after which the scaling is worked out again
MOST_RETRIES = 12


@dataclass(frozen=True, eq=False)
class Stream:
    """What one call hands to the next, beside the coefficients. It holds sums, never rows.

    Attributes:
        base: The layout of the first batch, in which `moments` and `gram` are kept.
        conditioned_weight, safe_ranges: The weight that `conditioner` was made from, and the ranges it suits.
        curvature, dispersion: Running means, from which the rate is set.
        rule_kind, state, n_steps: The optimizer's.
        n_earlier_steps: The steps that a `fit` before the stream is worth.
    """

    base: Layout
    moments: Moments
    gram: Array | None
    n_rows: int
    conditioner: Conditioner
    conditioned_weight: float
    safe_ranges: Array
    top_eigenvalue: float
    curvature: float
    dispersion: float
    rule_kind: str
    state: list[Array | None]
    n_steps: int
    n_earlier_steps: int

    def to_state(self) -> dict[str, Any]:
        state = _plain(self)
        conditioner = {**_plain(self.conditioner), "layout": _plain(self.conditioner.layout)}
        return {
            **state,
            "base": _plain(self.base),
            "moments": _plain(self.moments),
            "conditioner": conditioner,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Stream":
        conditioner = Conditioner(
            **{**state["conditioner"], "layout": Layout(**state["conditioner"]["layout"])}
        )
        parts = {
            "base": Layout(**state["base"]),
            "moments": Moments(**state["moments"]),
            "conditioner": conditioner,
        }
        return cls(**{**state, **parts})


def _plain(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def fit_batch(
    design: Design, settings: Settings, raw: Array | None, before: Stream | None, n_earlier_rows: int
) -> tuple[Solution, Stream] | None:
    """The model after one more batch, or None if the batch has no weight. Nothing given is changed."""
    design.source.blocks()  # refuses distributed data
    batch_size = settings.batch_size or BATCH_SIZE
    sample = design.sample(first_order.SAMPLE_ROWS, 0)
    if design.in_memory and design.block.weight is not None and not design.block.weight.any():
        design.raise_if_not_finite()
        return None
    if before is not None and before.base.has_intercept != settings.fit_intercept:
        raise ValueError("fit_intercept has changed since the last call; use a new model, or call fit.")
    sample = with_weight(design, sample)
    stream = _observe(design, sample, settings, before, batch_size, n_earlier_rows // batch_size)

    layout = stream.conditioner.layout
    design, sample = design.with_layout(layout), sample.with_layout(layout)
    sampled = PenalisedLoss(sample, Penalty.on_raw_coefficients(layout, settings.alpha, settings.l1_ratio))
    if raw is None:
        start = sampled.first_usable(
            [first_order.first_coefficients(design, settings, None, null_model(sample))]
        )
    elif not math.isfinite((start := sampled.evaluate(layout.from_raw(raw).ravel())).value):
        start = sampled.first_usable([null_model(sample)])

    # Recent batches count for more, since the fit was worse for earlier ones.
    share = min(1.0, 4 * design.n_rows / stream.n_rows)
    curvature = first_order.mean_curvature(sample, start.x)
    mean_curvature = stream.curvature + share * (curvature - stream.curvature)
    dispersion = stream.dispersion + share * (noise_dispersion(design, start.mean_loss) - stream.dispersion)

    solver = settings.solver
    if solver not in MINI_BATCH_SOLVERS:
        solver = "sgd" if layout.n_dense == layout.n_slots and not design.family.is_categorical else "adagrad"
    rule = rule_for(solver, settings)
    if rule.kind == "adagrad":  # whose sums remember the first, largest gradients
        dispersion = max(dispersion, stream.dispersion)
    trainer = Trainer(
        rule, stream.conditioner, sampled.penalty, settings, batch_size, stream.moments.weight / stream.n_rows
    )
    longest = trainer.stable_step(stream.top_eigenvalue, weight_spread(sample))
    rate = 0.0 if settings.lr else trainer.rate_for(1.0, mean_curvature, dispersion, 4)
    if rule.kind == "adagrad":
        rate = 0.25 * math.sqrt(dispersion / mean_curvature / (stream.conditioner.row_norm or 1))
        rate /= math.sqrt(1 + stream.n_earlier_steps / (stream.n_steps + 1))
    # Decorrelated columns need no long steps to cross a narrow valley, so their steps can fall faster.
    power = 0.7 if stream.gram is not None and layout.n_dense == layout.n_slots else 0.5

    def rates(counts: Array, _: Array) -> Array:
        if settings.lr is not None:
            return schedules.rates(settings.lr, counts)
        if rule.kind == "adagrad":  # which shortens its own steps, column by column
            return np.full(len(counts), caution * rate)
        age = counts + (stream.n_earlier_steps + 1.0)
        return caution * rate * np.minimum(longest * (1 + age / 30) ** -0.5, 3 * age**-power)

    for attempt in range(MOST_RETRIES):
        caution = 4.0**-attempt
        trainer.restart(start.x)
        if stream.rule_kind == rule.kind:
            trainer.state = [None if array is None else array.copy() for array in stream.state]
            trainer.n_steps = stream.n_steps
        loss = trainer.epoch(design, rates, np.random.default_rng([settings.seed, stream.n_rows]))
        coef = trainer.coef
        value = sampled.evaluate(coef.ravel()).value if math.isfinite(loss) else math.inf
        if value <= (100 if settings.lr else 2) * max(start.value, dispersion / 2) + start.noise:
            break
        if settings.lr is not None:
            first_order.raise_divergence(settings.lr, [value])
    else:
        raise DivergenceError("Training diverged on this batch at every rate tried.")

    weight = stream.moments.weight - (0 if before is None else before.moments.weight)
    solution = Solution(layout.to_raw(coef), [loss / weight + sampled.penalty(coef)], False)
    return solution, replace(
        stream, curvature=mean_curvature, dispersion=dispersion, rule_kind=rule.kind, state=trainer.state,
        n_steps=trainer.n_steps,
    )  # fmt: skip


def _observe(
    design: Design,
    sample: Design,
    settings: Settings,
    before: Stream | None,
    batch_size: int,
    n_earlier_steps: int,
) -> Stream:
    """Add the batch to the sums, and renew the conditioner if they have moved on from it."""
    base = design.layout if before is None else before.base
    if before is None and settings.precondition:
        seen = survey(design, sample, settings.alpha)
        base = conditioning.with_centrable_columns(seen.design.layout, seen.mean, seen.mean_square)
    design, sample = design.with_layout(base), sample.with_layout(base)
    moments = measure_finite(design, design)
    may_mix = settings.precondition and not settings.has_l1 and (before is None or before.gram is not None)
    gram = conditioning.dense_gram(design) if may_mix else None
    n_rows = design.n_rows
    if before is not None:
        moments, n_rows = before.moments + moments, before.n_rows + n_rows
        gram = None if gram is None else gram + before.gram
    ranges = moments.reach
    ranges[: base.n_dense] = (moments.highest - moments.lowest)[: base.n_dense]
    if (
        before is not None
        and moments.weight < GROWTH * before.conditioned_weight
        and (ranges <= before.safe_ranges).all()
    ):
        return replace(before, moments=moments, gram=gram, n_rows=n_rows)

    curvature = first_order.mean_curvature(sample, null_model(sample)) if before is None else before.curvature
    conditioner = conditioning.identity(base, moments)
    if settings.precondition:
        enough = gram if n_rows > 4 * base.n_dense else None
        # As steps shorten, rare columns can bear to be scaled up further.
        bearable = max(batch_size, 4 * math.sqrt(n_rows) * (base.n_dense == base.n_slots))
        conditioner = first_order.condition_for(settings, design, moments, enough, curvature, bearable)
    top = conditioning.top_eigenvalue(sample, conditioner)
    ranges[base.n_dense :] = 2 * conditioning.expected_reach(base, moments)[base.n_dense :]
    learned = (base, moments, gram, n_rows, conditioner, moments.weight, GROWTH * ranges, top)
    if before is None:
        return Stream(*learned, curvature, 0.0, "", [], 0, n_earlier_steps)
    return Stream(
        *learned,
        before.curvature,
        before.dispersion,
        before.rule_kind,
        before.state,
        before.n_steps,
        before.n_earlier_steps,
    )
