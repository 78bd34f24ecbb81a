"""The sparse columns of one batch of a stream: out of the history, into coordinates, and back."""

import math
from copy import replace
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from scipy import sparse

from fastgd._native._fastgd import narrow_batch, rescale_columns
from fastgd.data import Block
from fastgd.data.block import Array, Csr
from fastgd.data.source import MemorySource
from fastgd.models.first_order.conditioning import Conditioner, least_share
from fastgd.models.first_order.sparse_history import SparseHistory
from fastgd.models.first_order.stream import Stream
from fastgd.models.first_order.trainer import Trainer
from fastgd.models.problem.column_stats import measure_finite
from fastgd.models.problem.design import Design
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.objective import PenalisedLoss
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.settings import Settings

LEAST_SHARED = 1 << 17  # entries; fewer are best kept in one core's cache
LEAP = 4  # in a column's largest size


@dataclass(slots=True)
class _Entries:
    """A CSR matrix's arrays, without the checks that make SciPy's slow to build."""

    data: Array
    indices: Array
    indptr: Array
    n_columns: int

    def __getitem__(self, rows: Array) -> Any:
        shape = len(self.indptr) - 1, self.n_columns
        return sparse.csr_array((self.data, self.indices, self.indptr), shape)[rows]


class SparseBatch:
    """A batch of a stream that has a sparse history, which it leaves as it is.

    Attributes:
        design: With the base's dense coordinates, then those of the sparse columns that the batch uses.
        dense: With the dense coordinates alone.
    """

    def __init__(self, design: Design, base: Layout, history: SparseHistory, settings: Settings) -> None:
        self._whole, self._history, self._settings = design, history, settings
        n = base.intercept.start
        self._dense_layout = Layout(n, n, base.has_intercept, base.shift, base.scale)
        block = design.source.block
        is_stored_sparse = block is not None and (block.codes is not None or block.sparse is not None)
        is_like_base = design.layout.n_stored_dense == base.n_stored_dense
        columns = self._narrow(base) if is_stored_sparse and is_like_base else self._take_all(base)
        self._values = history.read(columns, settings.n_threads, base.n_dense)
        self._has_leapt, self._means = False, {"row_norm": history.row_norm, "top": history.top}

    def _narrow(self, base: Layout) -> Array:
        """Number the columns that are used, and make dense columns of the promoted ones."""
        whole, block, promoted = self._whole, self._whole.block, base.promoted_columns
        room = 1 + len(promoted) + (block.codes.size if block.sparse is None else block.sparse.nnz)  # type: ignore[union-attr]
        made_dense = np.zeros((block.n_rows, len(promoted)), np.uint8 if block.sparse is None else float)
        entries = _Entries(np.empty(room), np.empty(room, np.int32), np.empty(block.n_rows + 1, np.int64), 0)
        columns, moments = np.empty(room, np.int64), np.empty((3, room))
        weight = None if block.weight is None else np.require(block.weight, float, ["C", "A"])
        n = entries.n_columns = narrow_batch(
            whole.problem,
            self._history,
            base.n_stored_dense,
            promoted,
            weight,
            made_dense,
            entries,
            columns,
            moments,
        )
        self._moments = moments[:, :n]

        dense = block.dense
        if len(promoted):
            stored = () if dense is None else dense if isinstance(dense, tuple) else dense.T
            dense = (*stored, *made_dense.T) if len(stored) else made_dense

        n_threads = whole.kernel.n_threads if room > LEAST_SHARED else 1

        def design_of(matrix: Csr | None, layout: Layout) -> Design:
            rows = Block(block.n_rows, dense, matrix, y=block.y, weight=block.weight, offset=block.offset)
            source = MemorySource(whole.source.schema, rows)
            return Design(source, whole.kernel._replace(layout=layout, n_threads=n_threads), prepared=True)

        n_dense = self._dense_layout.n_columns
        self.dense = design_of(None, self._dense_layout)
        layout = Layout(n_dense + n, n_dense, base.has_intercept, base.shift, base.scale)
        self.design = design_of(cast(Csr, entries), layout)
        return columns[:n]

    def _take_all(self, base: Layout) -> Array:
        """For files, and for dense rows in a sparse stream."""
        columns = np.arange(base.n_columns)
        self.dense, self.design = (self._whole.with_layout(one) for one in (base, base.with_sparse(columns)))
        moments = measure_finite(self.design, self.design)[base.n_dense :]
        self._moments = np.array([moments.sum, moments.sum_of_squares, moments.max_abs])
        return columns[self.design.layout.sparse_columns]

    def raise_if_not_finite(self, dense_squares: Array) -> None:
        if not math.isfinite(self._moments[1].sum() + dense_squares.sum()):
            measure_finite(self._whole, self._whole)

    def condition(self, stream: Stream, weight: float, batch_size: int, share: float) -> Conditioner:
        """Add the batch to its columns' moments, and put their scales beside the dense coordinates'.

        `weight` is the batch's, and `share` its part in the running means.
        """
        history, settings, dense = self._history, self._settings, stream.conditioner
        sums, squares, max_abs = self._moments
        total_squares, squared_sums, most_squares, self._has_leapt = rescale_columns(
            history,
            self._values,
            sums,
            squares,
            max_abs,
            stream.moments.weight,
            stream.n_rows,
            settings.l2 / stream.curvature,
            least_share(batch_size) if settings.precondition else 0,
            LEAP,
        )
        row_norm = history.row_norm + share * (total_squares / weight - history.row_norm)
        top = history.top + share * ((squared_sums / weight + most_squares) / weight - history.top)
        self._means = {"row_norm": row_norm, "top": top}
        if (shown := dense.layout).shift is not self._dense_layout.shift:
            self._dense_layout = self._dense_layout.scaled_like(shown)
            self.design = self.design.with_layout(self.design.layout.scaled_like(shown))
        assert self._values.scale is not None
        scale = np.concatenate([dense.scale, self._values.scale])
        return replace(
            dense, layout=self.design.layout, scale=scale, row_norm=dense.row_norm + row_norm, sparse_top=top
        )

    def start(self, intercepts: Array, penalty: Penalty) -> Array:
        """The coefficients of all the batch's coordinates.

        One that was learnt from a few tiny values would be wild on a large one. So a column whose size has
        leapt is held to its earlier effect, if that fits better.
        """
        coef, n_dense = self._values.coef, self._dense_layout.n_dense
        raw = np.concatenate([self._history.dense_coef, intercepts[:, None]], axis=1)
        coef[:, :n_dense] = self._dense_layout.from_raw(raw)
        if not self._has_leapt:
            return coef
        before, now, tempered = self._values.max_abs, self._moments[2], coef.copy()
        assert before is not None
        leapt = np.flatnonzero((now > LEAP * before) & (before > 0))
        tempered[:, n_dense + leapt] *= before[leapt] / now[leapt]
        loss = PenalisedLoss(self.design, penalty, brief=True)
        return coef if loss.evaluate(coef).value <= loss.evaluate(tempered).value else tempered

    def state(self, of_dense: list[Array | None]) -> list[Array | None]:
        """A copy of the optimizer's, for all the batch's coordinates."""
        for array, head in zip(self._values.state, of_dense, strict=True):
            if array is not None:
                array[:, : self._dense_layout.n_dense] = head
        return [None if array is None else array.copy() for array in self._values.state]

    def finish(self, coef: Array, trainer: Trainer) -> tuple[Array, SparseHistory]:
        """The intercepts and the history once the trainer's last epoch has reached `coef`."""
        coef, n_dense = coef.reshape(self._values.coef.shape), self._dense_layout.n_dense
        raw = self._dense_layout.to_raw(coef[:, :n_dense]) if n_dense else np.zeros((len(coef), 1))
        changes = {**self._means, "dense_coef": raw[:, :-1].copy()}
        if not self._history.row_norm:  # the columns not seen yet are taken to be like the first ones
            assert self._values.scale is not None
            self._history.assume_scale(np.quantile(self._values.scale, 0.5, method="lower"))
        values = self._values._replace(coef=coef, state=trainer.state, max_abs=self._moments[2])
        rates = np.concatenate(trainer.last_rates)
        return raw[:, -1:], self._history.after(trainer.rule, rates, values, **changes)
