"""What a stream remembers of each sparse column. A batch reads and writes only the columns that it uses."""

from copy import replace
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from fastgd._native._fastgd import next_ticks, read_history, write_history
from fastgd.data.block import Array
from fastgd.models.problem.settings import Settings
from fastgd.optimizers import Rule

STAMP, MAX_ABS = 0, 2  # fields of a record
MOST_TICKS = 4096  # calls, after which every column is brought up to date and the count starts again


class ColumnValues(NamedTuple):
    """Some columns' records as arrays.

    Attributes:
        coef, state: With a row for each output, of which the columns take the end. The state is the rule's.
        scale: From a column's parameters to its coefficients.
        squares, max_abs: The weighted sum of its squares, and its largest size.
    """

    columns: Array
    coef: Array
    state: list[Array | None]
    scale: Array | None = None
    squares: Array | None = None
    max_abs: Array | None = None


@dataclass(eq=False)
class SparseHistory:
    """The coefficients of a stream that has sparse columns. See `fg_sparse_history` in csrc/sgd/history.h.

    Attributes:
        records, record_of: Too long to copy, so each call's history takes them over from the last.
        rule, l2, l1: Of the steps that `ticks` count.
        dense_coef: The raw coefficients of the columns that have dense coordinates.
        row_norm, top: Running means of what the sparse columns add to a `Conditioner`'s.
        unwritten: The last batch's columns. They wait until this history is first used, so that a call
            that fails or is interrupted leaves the one before it whole.
    """

    records: Array
    n_records: int
    record_of: Array
    ticks: Array
    rule: Rule
    l2: float
    l1: float
    dense_columns: Array
    dense_coef: Array
    row_norm: float = 0.0
    top: float = 0.0
    unwritten: ColumnValues | None = None

    @classmethod
    def empty(
        cls, shape: tuple[int, int], dense_columns: Array, rule: Rule, settings: Settings, n_steps: int
    ) -> SparseHistory:
        n_outputs, n_columns = shape
        blank = np.r_[1, 0, 0, np.repeat([0, *rule.initial_state.values()], n_outputs)]
        return cls(
            with_room(blank[None], n_columns),
            1,
            np.zeros(n_columns, np.int32),
            np.array([[n_steps, 0.0, 0.0]]),
            rule,
            settings.l2,
            settings.l1,
            dense_columns,
            np.zeros((n_outputs, len(dense_columns))),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense_coef), len(self.record_of)

    def read(self, columns: Array, n_threads: int, n_before: int = 0) -> ColumnValues:
        """As of now. The rows of coefficients and state begin with room for `n_before` more."""
        shape = len(self.dense_coef), n_before + len(columns)
        state = [np.empty(shape) if name else None for name in self.rule.state_names]
        values = ColumnValues(columns, np.empty(shape), state, *np.empty((3, len(columns))))
        read_history(self._written(), values, n_threads)
        return values

    def coefficients(self, n_threads: int, only: Array | None = None) -> Array:
        """Those of all the columns, as of now. If `only` some are asked for, the others are left unset."""
        coef = np.zeros(self.shape) if only is None else np.empty(self.shape)
        columns = np.flatnonzero(self._written().record_of != 0) if only is None else only.astype(np.int64)
        wanted = np.empty((len(coef), len(columns)))
        read_history(self._written(), ColumnValues(columns, wanted, [None] * 3), n_threads)
        coef[:, columns] = wanted
        coef[:, self.dense_columns] = self.dense_coef
        return coef

    def ready_for(self, rule: Rule, settings: Settings, coef: Array | None, n_steps: int) -> SparseHistory:
        """One that can go on under this rule and penalty, from `coef` if the user may have changed it."""
        is_same_rule = vars(rule) | {"eps": self.rule.eps} == vars(self.rule)
        is_same = is_same_rule and (settings.l2, settings.l1) == (self.l2, self.l1)
        if coef is not None and np.array_equal(coef, self.coefficients(settings.n_threads)):
            coef = None
        if is_same and coef is None and len(self.ticks) < MOST_TICKS:
            return self
        restarted = self.empty(self.shape, self.dense_columns, rule, settings, n_steps)
        restarted.row_norm, restarted.top, restarted.dense_coef = self.row_norm, self.top, self.dense_coef
        record_of = self._written().record_of
        columns = np.flatnonzero(record_of if coef is None else record_of | coef.any(axis=0))
        values = self.read(columns[record_of[columns].argsort(kind="stable")], settings.n_threads)
        if rule.kind != self.rule.kind:
            values = values._replace(state=rule.new_state(values.coef.shape))
        if coef is not None:
            values = values._replace(coef=coef.take(values.columns, axis=1))
            restarted.dense_coef = coef[:, self.dense_columns]
        write_history(restarted, values)
        return restarted

    def assume_scale(self, scale: float) -> None:
        """For the columns that have been in no batch, which may have coefficients from an earlier fit."""
        records = self.records[: self.n_records]
        records[records[:, MAX_ABS] == 0, STAMP] = scale

    def after(self, rule: Rule, rates: Array, values: ColumnValues, **changes: Any) -> SparseHistory:
        """The history after steps at these rates, which left the batch's columns with these values."""
        changes |= {"rule": rule, "unwritten": values}
        later = SparseHistory(**vars(self) | changes)
        ticks = np.empty((len(self.ticks) + 1, 3))
        next_ticks(later, rates, ticks)
        later.ticks = ticks
        return later

    def widened(self, places: Array, n_columns: int) -> SparseHistory:
        record_of = np.zeros(n_columns, np.int32)
        record_of[places] = self._written().record_of
        records = self.records
        if len(records) <= n_columns:
            records = with_room(records[: self.n_records], 2 * n_columns)
        return replace(self, records=records, record_of=record_of, dense_columns=places[self.dense_columns])

    def to_state(self) -> dict[str, Any]:
        state = dict(vars(self._written()))
        del state["unwritten"], state["n_records"]
        return state | {"records": self.records[: self.n_records], "rule": asdict(self.rule)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> SparseHistory:
        """What later batches write to is copied."""
        records = state["records"]
        record_of = checked_record_of(state["record_of"], len(records))
        rule = Rule(**state["rule"] | {"state_names": tuple(state["rule"]["state_names"])})
        state = {
            **state,
            "records": with_room(records, len(record_of)),
            "record_of": record_of,
            "rule": rule,
        }
        return cls(**state, n_records=len(records))

    def _written(self) -> SparseHistory:
        if (values := self.unwritten) is not None:
            write_history(self, values)
            self.unwritten = None
        return self


def checked_record_of(stored: Array, n_records: int) -> Array:
    record_of = np.array(stored, np.int32)
    n_written = np.count_nonzero(record_of)
    if n_records != 1 + n_written or not 0 <= record_of.min() <= record_of.max() <= n_written:
        raise ValueError("The stored stream is damaged: its columns do not match its records.")
    return record_of


def with_room(records: Array, n_columns: int) -> Array:
    """Room that is never used costs no memory."""
    longer = np.zeros((1 + n_columns, records.shape[1]))
    longer[: len(records)] = records
    return longer
