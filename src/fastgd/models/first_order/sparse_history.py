"""What a stream remembers of each sparse column. A batch reads and writes only the columns that it uses."""

from copy import replace
from dataclasses import dataclass

import numpy as np

from fastgd._native._fastgd import take_idle_steps
from fastgd.data.block import Array
from fastgd.models.first_order.conditioning import Conditioner, scale_for, sparse_top
from fastgd.models.first_order.trainer import Trainer, initial_state
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.passes import Moments
from fastgd.models.problem.settings import Settings

LEAP = 4  # in a column's largest size


@dataclass(frozen=True, eq=False)
class SparseHistory:
    """Arrays with an entry for each column. They are too long to copy, so each batch writes to them.

    Attributes:
        squares, max_abs: The weighted sum of the column's squares, and its largest size.
        scale: From its parameters to its coefficients.
        state: The optimizer's, with a row for each output.
        row_norm, top: Running means of what the sparse columns add to a `Conditioner`'s.
    """

    squares: Array
    max_abs: Array
    scale: Array
    state: list[Array | None]
    row_norm: float = 0.0
    top: float = 0.0

    @classmethod
    def empty(cls, n_columns: int) -> SparseHistory:
        return cls(np.zeros(n_columns), np.zeros(n_columns), np.ones(n_columns), [])


class SparseBatch:
    """The sparse coordinates of a batch that has only some `columns`. Only `widen` changes the history."""

    def __init__(self, history: SparseHistory, layout: Layout, columns: Array, settings: Settings) -> None:
        self._history, self._layout, self._columns, self._settings = history, layout, columns, settings
        self._in_coordinates = columns[layout.sparse_columns]
        self._used, self._max_abs_before = history, history.max_abs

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
        history = self._history
        squares = history.squares.take(self._in_coordinates) + batch.sum_of_squares
        self._max_abs_before = history.max_abs.take(self._in_coordinates)
        max_abs = np.maximum(self._max_abs_before, batch.max_abs)
        if self._settings.precondition:
            scale = scale_for(squares / weight, max_abs, self._settings.l2 / curvature, batch_size, 0)
        else:
            scale = np.ones(len(max_abs))
        of_batch = float((batch.sum_of_squares * scale) @ scale) / batch.weight
        row_norm = history.row_norm + share * (of_batch - history.row_norm)
        top = history.top + share * (sparse_top(batch, scale) - history.top)
        self._used = SparseHistory(squares, max_abs, scale, [], row_norm, top)
        scale = np.concatenate([dense.scale, scale])
        return replace(
            dense, layout=self._layout, scale=scale, row_norm=dense.row_norm + row_norm, sparse_top=top
        )

    def tempered(self, coef: Array) -> Array | None:
        """With each column whose size has leapt held to its earlier effect; None if there is no such column.

        A coefficient that was learnt from a few tiny values would be wild on a large one.
        """
        before, now = self._max_abs_before, self._used.max_abs
        leapt = np.flatnonzero((now > LEAP * before) & (before > 0))
        if not (len(leapt) and self._settings.precondition):
            return None
        coef = coef.copy()
        coef[:, self._layout.n_dense + leapt] *= before[leapt] / now[leapt]
        return coef

    def state(self) -> list[Array | None]:
        return [
            None if array is None else array.take(self._in_coordinates, axis=1)
            for array in self._history.state
        ]

    def widen(self, raw: Array, before: Array | None, trainer: Trainer) -> tuple[Array, float, SparseHistory]:
        """Put the batch's columns back among the others, which take its steps at a gradient of zero.

        Args:
            raw: The coefficients that the `trainer` has reached in its last epoch.
            before: Those of all the columns before the batch, if there were any.

        Returns:
            The raw coefficients of all the columns, the penalty on those outside the batch, and the history.
        """
        history, used, settings, in_coordinates = (
            self._history,
            self._used,
            self._settings,
            self._in_coordinates,
        )
        rates = np.concatenate(trainer.last_rates)
        shape, first_step = (len(raw), len(history.scale)), trainer.n_steps - len(rates)
        if not history.state and len(in_coordinates):  # the columns not seen yet are taken to be like these
            history.scale[:] = np.median(used.scale)
        state = history.state if first_step else initial_state(trainer.rule, shape)
        before, wide = np.zeros(shape) if before is None else before, np.empty((shape[0], shape[1] + 1))
        penalty = take_idle_steps(
            trainer.rule,
            rates,
            first_step,
            settings.l2,
            settings.l1,
            history.scale,
            state,
            before,
            wide,
            settings.n_threads,
        )
        if penalty:
            stale = wide.take(self._columns, axis=1)
            penalty -= settings.l2 / 2 * float(np.vdot(stale, stale)) + (
                settings.l1 and settings.l1 * float(np.abs(stale).sum())
            )

        _scatter(wide, self._columns, raw[:, :-1])
        wide[:, -1] = raw[:, -1]
        history.squares[in_coordinates], history.max_abs[in_coordinates], history.scale[in_coordinates] = (
            used.squares,
            used.max_abs,
            used.scale,
        )
        for array, of_batch in zip(state, trainer.state, strict=True):
            if array is not None and of_batch is not None:
                _scatter(array, in_coordinates, of_batch[:, self._layout.n_dense :])
        return wide, max(penalty, 0.0), replace(history, state=state, row_norm=used.row_norm, top=used.top)


def _scatter(table: Array, columns: Array, values: Array) -> None:
    """`table[:, columns] = values`, which NumPy does more slowly."""
    for row, of_row in zip(table, values, strict=True):
        row[columns] = of_row
