"""`partial_fit` on wide sparse rows, by FTRL-Proximal. See csrc/sgd/ftrl.h."""

import math
from copy import replace
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgd._native._fastgd import ftrl_coefficients, ftrl_steps
from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.models.first_order.sparse_history import checked_record_of, with_room
from fastgd.models.problem.column_stats import measure_finite
from fastgd.models.problem.design import Design
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.settings import MINI_BATCH_SOLVERS, Settings

TOTALS = ("n_rows", "weight", "squares", "l2", "l1")
NEARLY_CONSTANT = 0.95  # a column's squared mean over its mean square
SAMPLED_ENTRIES = 4096


def is_allowed(design: Design, settings: Settings) -> bool:
    """Whether the steps are left to us, and the loss's curvature is bounded, so that none can blow up."""
    return (
        settings.solver not in MINI_BATCH_SOLVERS
        and settings.lr is settings.batch_size is None
        and settings.precondition
        and not settings.options
        and design.family.loss in ("binomial_logit", "softmax", "gaussian")
    )


def suits_columns(design: Design, base: Layout) -> bool:
    """Whether the first batch has only sparse columns, of which none must be centred to be learnt."""
    if base.is_all_dense or base.n_stored_dense:
        return False
    if not len(base.promoted_columns):
        return True
    raw = replace(base, shift=np.zeros(base.n_dense), scale=np.ones(base.n_dense))
    moments = design.with_layout(raw).measure()[: base.intercept.start]
    return bool((moments.mean**2 < NEARLY_CONSTANT * moments.mean_square).all())


@dataclass(slots=True)
class _Undo:
    """The first `count` of the columns that a call has used, with their records as they were."""

    columns: Array
    sizes: Array
    sums: Array
    count: int = 0


@dataclass(eq=False)
class FtrlStream:
    """What one call hands to the next, beside the intercepts. See `fg_ftrl` in csrc/sgd/ftrl.h.

    Attributes:
        sizes, sums, record_of: Too long to copy, so each call's stream takes them over from the last.
        typical_size: 0 until a batch has an entry.
        undo: What a later call has written over. It is put back if this stream is used again, so that a
            call that fails or is interrupted leaves the one before it whole.
    """

    sizes: Array
    sums: Array
    record_of: Array
    has_intercept: bool
    intercept_squares: Array
    totals: dict[str, float]
    n_records: int = 1
    n_calls: int = 0
    typical_size: float = 0.0
    undo: _Undo | None = None

    @classmethod
    def empty(cls, n_outputs: int, layout: Layout) -> FtrlStream:
        sizes, sums = (np.zeros((1 + layout.n_columns, width)) for width in (2, 2 * n_outputs))
        record_of, totals = np.zeros(layout.n_columns, np.int32), dict.fromkeys(TOTALS, 0.0)
        return cls(sizes, sums, record_of, layout.has_intercept, np.zeros(n_outputs), totals)

    @property
    def sparse(self) -> FtrlStream:
        """What holds the coefficients, as in a `Stream`."""
        return self

    def after(self, design: Design, settings: Settings, intercepts: Array) -> tuple[FtrlStream, float]:
        """The stream after one epoch on a batch, and the penalised mean loss. `intercepts` step in place."""
        self._roll_back()
        later = FtrlStream(**vars(self))
        later.n_calls, later.intercept_squares = self.n_calls + 1, self.intercept_squares.copy()
        room = min(len(self.record_of), _most_entries(design))
        self.undo = undo = _Undo(
            np.empty(room, np.int32), np.empty((room, 2)), np.empty((room, self.sums.shape[1]))
        )

        kernel, loss, penalty = design.kernel, 0.0, 0.0
        if (layout := design.layout).n_stored_dense:
            shift, scale = layout.shift[layout.intercept], layout.scale[layout.intercept]
            kernel = kernel._replace(layout=replace(layout, n_stored_dense=0, shift=shift, scale=scale))
        seed = hash((settings.seed, later.n_calls)) % 2**32 if settings.shuffle else None
        for block in design.source.blocks() if seed is None else design.source.shuffled(seed):
            block = _without_repeats(block if design.in_memory else kernel.prepare(block))
            later.typical_size = later.typical_size or _typical_size(block)
            sums = ftrl_steps(kernel.bind(block), later, undo, intercepts, settings.l2, settings.l1, seed)
            loss, penalty = loss + sums[0], penalty + sums[1]
        if not math.isfinite(loss):
            measure_finite(design, design)
            raise ValueError("This batch's y, weights or offsets are too large for float64; rescale them.")
        weight = later.totals["weight"] - self.totals["weight"]
        return later, loss / (weight or math.inf) + penalty

    def coefficients(self, n_threads: int = 0, only: Array | None = None) -> Array:
        """Those of all the columns. If `only` some are asked for, the others are left unset."""
        stream, shape = self._as_it_was(), (len(self.intercept_squares), len(self.record_of))
        coef = np.zeros(shape) if only is None else np.empty(shape)
        columns = np.flatnonzero(stream.record_of != 0) if only is None else only.astype(np.int64)
        ftrl_coefficients(stream, columns, wanted := np.empty((len(coef), len(columns))))
        coef[:, columns] = wanted
        return coef

    def widened(self, places: Array, n_columns: int) -> FtrlStream:
        stream, record_of = self._as_it_was(), np.zeros(n_columns, np.int32)
        record_of[places] = stream.record_of
        return stream._copied(record_of)

    def to_state(self) -> dict[str, Any]:
        state = dict(vars(self._as_it_was()))
        sizes, sums = (state.pop(name)[: self.n_records] for name in ("sizes", "sums"))
        del state["undo"], state["n_records"]
        return state | {
            "tallies": sizes[:, 0].view(np.int64).copy(),
            "records": np.hstack([sizes[:, 1:], sums]),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> FtrlStream:
        state = dict(state)
        tallies = np.minimum(state.pop("tallies"), (state["n_calls"] + 1 << 8) - 1, dtype=np.int64)
        records = state.pop("records")
        sizes = np.column_stack([tallies.view(np.float64), records[:, 0]])
        stored = cls(sizes, records[:, 1:], **state, n_records=len(records))
        return stored._copied(checked_record_of(stored.record_of, len(records)))

    def _as_it_was(self) -> FtrlStream:
        """Reading must not roll back in place, since another thread may still be in the later call."""
        if self.undo is None:
            return self
        copy = self._copied(self.record_of.copy())
        copy._roll_back()
        return copy

    def _copied(self, record_of: Array) -> FtrlStream:
        sizes, sums = (with_room(part[: self.n_records], len(record_of)) for part in (self.sizes, self.sums))
        return replace(self, sizes=sizes, sums=sums, record_of=record_of)

    def _roll_back(self) -> None:
        if (undo := self.undo) is not None:
            count = undo.count
            places = self.record_of[columns := undo.columns[:count]]
            self.sizes[places], self.sums[places] = undo.sizes[:count], undo.sums[:count]
            self.record_of[columns[places >= self.n_records]] = 0
            self.undo = None


def _most_entries(design: Design) -> int:
    block = design.source.block
    if block is not None and block.sparse is not None:
        return len(block.sparse.indices)
    return (
        design.n_rows * design.layout.n_columns if block is None or block.codes is None else block.codes.size
    )


def _without_repeats(block: Block) -> Block:
    if block.sparse is None or block.sparse.has_canonical_format:
        return block
    matrix = block.sparse.copy()
    matrix.sum_duplicates()
    return replace(block, sparse=matrix)


def _typical_size(block: Block) -> float:
    """The median of the entries that count, or 0 if there are none."""
    if block.codes is not None:
        return 1.0
    rows: Any = block.sparse
    if rows is None:
        rows = np.column_stack(block.dense) if isinstance(block.dense, tuple) else block.dense
    if block.weight is not None:
        rows = rows[block.weight > 0]
    values = rows.ravel() if block.sparse is None else rows.data[: rows.nnz]
    values = values[values != 0]
    sample = values[:: 1 + len(values) // SAMPLED_ENTRIES].astype(float)
    return float(np.median(np.abs(sample))) if len(sample) else 0.0
