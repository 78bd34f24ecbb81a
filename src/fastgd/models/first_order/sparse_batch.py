"""The sparse columns of one batch of a stream: out of the history, into coordinates, and back."""

from copy import replace

import numpy as np

from fastgd.data.block import Array
from fastgd.models.first_order.conditioning import Conditioner, scale_for, sparse_top
from fastgd.models.first_order.sparse_history import SparseHistory
from fastgd.models.first_order.trainer import Trainer
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.passes import Moments
from fastgd.models.problem.settings import Settings

LEAP = 4  # in a column's largest size


class SparseBatch:
    """A batch whose `layout` has only some `columns`. It leaves the history as it is."""

    def __init__(self, history: SparseHistory, layout: Layout, columns: Array, settings: Settings) -> None:
        self._history, self._layout, self._settings = history, layout, settings
        self._dense = Layout(*[layout.intercept.start] * 2, layout.has_intercept, layout.shift, layout.scale)
        self._values = history.read(columns[layout.sparse_columns], settings.n_threads, layout.n_dense)
        self._max_abs_before = self._values.max_abs
        self._means = {"row_norm": history.row_norm, "top": history.top}

    def condition(
        self,
        dense: Conditioner,
        batch: Moments,
        weight: float,
        curvature: float,
        batch_size: int,
        share: float,
    ) -> Conditioner:
        """Add the batch's moments of the sparse coordinates, and put their scales beside the dense ones'.

        `weight` is that of all the rows so far, and `share` the batch's in the running means.
        """
        history, values = self._history, self._values
        squares, max_abs = values.squares + batch.sum_of_squares, np.maximum(values.max_abs, batch.max_abs)
        if self._settings.precondition:
            scale = scale_for(squares / weight, max_abs, self._settings.l2 / curvature, batch_size, 0)
        else:
            scale = np.ones(len(max_abs))
        self._values = values._replace(scale=scale, squares=squares, max_abs=max_abs)
        of_batch = float((batch.sum_of_squares * scale) @ scale) / batch.weight
        row_norm = history.row_norm + share * (of_batch - history.row_norm)
        top = history.top + share * (sparse_top(batch, scale) - history.top)
        self._means = {"row_norm": row_norm, "top": top}
        scale = np.concatenate([dense.scale, scale])
        return replace(
            dense, layout=self._layout, scale=scale, row_norm=dense.row_norm + row_norm, sparse_top=top
        )

    def coef(self, intercepts: Array) -> Array:
        """Of all the batch's coordinates."""
        coef, raw = self._values.coef, np.concatenate([self._history.dense_coef, intercepts[:, None]], axis=1)
        coef[:, : self._layout.n_dense] = self._dense.from_raw(raw)
        return coef

    def state(self, of_dense: list[Array | None]) -> list[Array | None]:
        """A copy of the optimizer's, for all the batch's coordinates."""
        for array, head in zip(self._values.state, of_dense, strict=True):
            if array is not None:
                array[:, : self._layout.n_dense] = head
        return [None if array is None else array.copy() for array in self._values.state]

    def tempered(self, coef: Array) -> Array | None:
        """With each column whose size has leapt held to its earlier effect; None if there is no such column.

        A coefficient that was learnt from a few tiny values would be wild on a large one.
        """
        before, now = self._max_abs_before, self._values.max_abs
        leapt = np.flatnonzero((now > LEAP * before) & (before > 0))
        if not (len(leapt) and self._settings.precondition):
            return None
        coef = coef.copy()
        coef[:, self._layout.n_dense + leapt] *= before[leapt] / now[leapt]
        return coef

    def finish(self, coef: Array, trainer: Trainer) -> tuple[Array, SparseHistory]:
        """The intercepts and the history once the trainer's last epoch has reached `coef`."""
        coef = coef.reshape(self._values.coef.shape)
        n_dense = self._layout.n_dense
        raw = self._dense.to_raw(coef[:, :n_dense]) if n_dense else np.zeros((len(coef), 1))
        changes = {**self._means, "dense_coef": raw[:, :-1].copy()}
        if not self._history.row_norm and len(scale := self._values.scale):
            changes["typical_scale"] = float(np.median(scale))
        values = self._values._replace(coef=coef, state=trainer.state)
        return raw[:, -1:], self._history.after(
            trainer.rule, np.concatenate(trainer.last_rates), values, **changes
        )
