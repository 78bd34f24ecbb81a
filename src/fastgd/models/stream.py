"""What `partial_fit` learns of the columns as the rows go by, and hands from one call to the next."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from fastgd.data.block import Array
from fastgd.models import conditioning, first_order
from fastgd.models.conditioning import Conditioner
from fastgd.models.design import Design
from fastgd.models.layout import Layout
from fastgd.models.passes import Moments
from fastgd.models.settings import Settings
from fastgd.models.survey import measure_finite, null_model, survey

GROWTH = 1.25  # of the weight seen, or of a column's range, after which the scaling is worked out again
CHEAP_GRAM = 64  # columns; with more, the correlations come from a sample of each batch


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
    dispersion: float = 0.0
    rule_kind: str = ""
    state: list[Array | None] = field(default_factory=list)
    n_steps: int = 0
    n_earlier_steps: int = 0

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
    return {part.name: getattr(record, part.name) for part in fields(record)}


def observe(
    design: Design, sample: Design, settings: Settings, before: Stream | None, batch_size: int
) -> Stream:
    """Add a batch to the sums, and renew the conditioner if they have moved on from it."""
    base = design.layout if before is None else before.base
    if before is None and settings.precondition:
        seen = survey(design, sample, settings.alpha)
        base = conditioning.with_centrable_columns(seen.design.layout, seen.mean, seen.mean_square)
    design, sample = design.with_layout(base), sample.with_layout(base)
    moments, n_rows, gram = measure_finite(design, design), design.n_rows, None
    if settings.precondition and not settings.has_l1 and (before is None or before.gram is not None):
        gram = conditioning.dense_gram(design if base.n_dense <= CHEAP_GRAM else sample)
    if before is not None:
        moments, n_rows = before.moments + moments, before.n_rows + n_rows
        gram = None if gram is None else gram + before.gram
    ranges = np.maximum(moments.highest, -moments.lowest)
    ranges[: base.n_dense] = moments.highest[: base.n_dense] - moments.lowest[: base.n_dense]
    if (
        before is not None
        and moments.weight < GROWTH * before.conditioned_weight
        and (ranges <= before.safe_ranges).all()
    ):
        return replace(before, moments=moments, gram=gram, n_rows=n_rows)

    curvature = first_order.mean_curvature(sample, null_model(sample)) if before is None else before.curvature
    if settings.precondition:
        enough = gram if n_rows > 4 * base.n_dense else None
        # As steps shorten, rare columns can bear to be scaled up further.
        bearable = max(batch_size, 4 * math.sqrt(n_rows) * (base.n_dense == base.n_slots))
        conditioner = first_order.condition_for(settings, design, moments, enough, curvature, bearable)
    else:
        conditioner = conditioning.identity(base, moments)
    ranges[base.n_dense :] = 2 * conditioning.expected_reach(base, moments)[base.n_dense :]
    learned: dict[str, Any] = {
        "moments": moments,
        "gram": gram,
        "n_rows": n_rows,
        "conditioner": conditioner,
        "conditioned_weight": moments.weight,
        "safe_ranges": GROWTH * ranges,
        "top_eigenvalue": conditioning.top_eigenvalue(sample, conditioner),
    }
    return Stream(base, curvature=curvature, **learned) if before is None else replace(before, **learned)
