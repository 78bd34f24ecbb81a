"""What `partial_fit` learns of the columns as the rows go by, and hands from one call to the next."""

import math
from copy import replace
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from fastgd.data.block import Array
from fastgd.models.first_order import conditioning
from fastgd.models.first_order.conditioning import Conditioner
from fastgd.models.first_order.ftrl import FtrlStream
from fastgd.models.first_order.setup import mean_curvature
from fastgd.models.first_order.sparse_history import SparseHistory
from fastgd.models.problem.column_stats import null_model
from fastgd.models.problem.design import Design
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.passes import Moments
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.settings import Settings

GROWTH = 1.25  # of the weight seen, or of a column's range, after which the scaling is worked out again
CHEAP_GRAM = 64  # columns; with more, the correlations come from a sample of each batch
AMPLE_ROWS = 30  # for each of those columns; after that, only of the batches that renew the scaling


@dataclass(eq=False)
class Stream:
    """What one call hands to the next, beside the coefficients. It holds sums, never rows.

    A call changes only the new one that `observe` gives it.

    Attributes:
        base: The dense coordinates of the first batch, in which `moments` and `gram` are kept.
        conditioned_weight, safe_ranges: The weight that `conditioner` was made from, and the ranges it suits.
        curvature, dispersion: Running means, from which the rate is set.
        rule_kind, state, n_steps: The optimizer's.
        n_earlier_steps: The steps that a `fit` before the stream is worth.
        sparse: If some columns have no dense coordinate. It then holds the coefficients too.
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
    sparse: SparseHistory | None = None

    @property
    def has_intercept(self) -> bool:
        return self.base.has_intercept

    def widened(self, places: Array, n_columns: int) -> Stream:
        """In a design of `n_columns`, where this one's columns are at `places`. The new ones are sparse."""
        layout = self.conditioner.layout.dense_part(places, n_columns)
        return replace(
            self,
            base=self.base.dense_part(places, n_columns),
            conditioner=replace(self.conditioner, layout=layout),
            sparse=self.sparse and self.sparse.widened(places, n_columns),
        )

    def to_state(self) -> dict[str, Any]:
        state = _plain(self)
        conditioner = {**_plain(self.conditioner), "layout": _plain(self.conditioner.layout)}
        return {
            **state,
            "base": _plain(self.base),
            "moments": _plain(self.moments),
            "conditioner": conditioner,
            "sparse": self.sparse and self.sparse.to_state(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> AnyStream:
        if "tallies" in state:
            return FtrlStream.from_state(state)
        conditioner = Conditioner(
            **{**state["conditioner"], "layout": Layout(**state["conditioner"]["layout"])}
        )
        parts = {
            "base": Layout(**state["base"]),
            "moments": Moments(**state["moments"]),
            "conditioner": conditioner,
            "sparse": state["sparse"] and SparseHistory.from_state(state["sparse"]),
        }
        return cls(**{**state, **parts})


type AnyStream = Stream | FtrlStream


def _plain(record: Any) -> dict[str, Any]:
    return {part.name: getattr(record, part.name) for part in fields(record)}


def observe(
    design: Design,
    sample: Design,
    moments: Moments,
    settings: Settings,
    before: Stream | Layout,
    batch_size: int,
) -> Stream:
    """Add a batch to the dense coordinates' sums, and renew their conditioner if they have moved on from it.

    Args:
        design, sample, moments: Of the batch, scaled as the stream's base is.
        before: The stream so far; for the first batch, its base.
    """
    base, earlier = (before, None) if isinstance(before, Layout) else (before.base, before)
    n_rows, gram = design.n_rows, None
    if len(moments.sum) > base.n_dense:
        moments = moments[: base.n_dense]
    if earlier is not None:
        moments, n_rows, gram = earlier.moments + moments, earlier.n_rows + n_rows, earlier.gram
    ranges = moments.highest - moments.lowest
    is_steady = (
        earlier is not None
        and moments.weight < GROWTH * earlier.conditioned_weight
        and not np.count_nonzero(ranges > earlier.safe_ranges)
    )
    is_cheap = base.n_dense <= CHEAP_GRAM
    if not settings.precondition or settings.has_l1:
        gram = None
    elif earlier is None:
        gram = conditioning.dense_gram(design if is_cheap else sample)
    elif gram is not None and (is_cheap or not is_steady or n_rows < AMPLE_ROWS * base.n_dense):
        gram = gram + conditioning.dense_gram(design if is_cheap else sample)
    sums: dict[str, Any] = {"moments": moments, "gram": gram, "n_rows": n_rows}
    if earlier is not None and is_steady:
        return Stream(**vars(earlier) | sums)

    curvature = mean_curvature(sample, null_model(sample)) if earlier is None else earlier.curvature
    if settings.precondition:
        enough = gram if n_rows > 4 * base.n_dense else None
        # As steps shorten, rare columns can bear to be scaled up further.
        bearable = max(batch_size, 4 * math.sqrt(n_rows) * base.is_all_dense)
        ridge = Penalty.on_raw_coefficients(base, settings.alpha / curvature, settings.l1_ratio).l2
        conditioner = conditioning.condition(base, moments, enough, ridge, bearable)
    else:
        conditioner = conditioning.identity(base, moments)
    sample = sample.with_layout(sample.layout.scaled_like(conditioner.layout))
    learned: dict[str, Any] = {
        **sums,
        "conditioner": conditioner,
        "conditioned_weight": moments.weight,
        "safe_ranges": GROWTH * ranges,
        "top_eigenvalue": conditioning.top_eigenvalue(sample, conditioner),
    }
    return Stream(base, curvature=curvature, **learned) if earlier is None else replace(earlier, **learned)
