"""What a stream remembers of each sparse column. A batch reads and writes only the columns that it uses."""

from copy import deepcopy, replace
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from fastgd._native._fastgd import next_ticks, read_history, write_history
from fastgd.data.block import Array
from fastgd.models.problem.settings import Settings
from fastgd.optimizers import Rule

MOST_TICKS = 4096  # calls, after which every column is brought up to date and the count starts again


class ColumnValues(NamedTuple):
    """Some columns' records as arrays, or all columns' if `columns` is None.

    Attributes:
        coef, state: With a row for each output, of which the columns take the end. The state is the rule's.
        scale: From a column's parameters to its coefficients.
        squares, max_abs: The weighted sum of its squares, and its largest size.
    """

    columns: Array | None
    coef: Array
    state: list[Array | None]
    scale: Array | None = None
    squares: Array | None = None
    max_abs: Array | None = None


@dataclass(eq=False)
class SparseHistory:
    """The coefficients of a stream that has sparse columns. See `fg_sparse_history` in csrc/sgd/history.h.

    Attributes:
        records: Too long to copy, so each call's history takes them over from the last.
        rule, l2, l1: Of the steps that `ticks` count.
        dense_coef: The raw coefficients of the columns that have dense coordinates.
        row_norm, top: Running means of what the sparse columns add to a `Conditioner`'s.
        unwritten: The last batch's columns. They wait until this history is first used, so that a call
            that fails or is interrupted leaves the one before it whole.
    """

    records: Array
    ticks: Array
    rule: Rule
    l2: float
    l1: float
    dense_columns: Array
    dense_coef: Array
    typical_scale: float = 1.0
    row_norm: float = 0.0
    top: float = 0.0
    unwritten: ColumnValues | None = None

    @classmethod
    def empty(
        cls, shape: tuple[int, int], dense_columns: Array, rule: Rule, settings: Settings
    ) -> SparseHistory:
        n_outputs, n_columns = shape
        records = _new_records(n_columns, n_outputs, rule)
        dense_coef = np.zeros((n_outputs, len(dense_columns)))
        return cls(records, np.zeros((1, 3)), rule, settings.l2, settings.l1, dense_columns, dense_coef)

    def read(self, columns: Array | None, n_threads: int, n_before: int = 0) -> ColumnValues:
        """As of now. The rows of coefficients and state begin with room for `n_before` more."""
        count = len(self.records) if columns is None else len(columns)
        shape = len(self.dense_coef), n_before + count
        state = [np.empty(shape) if name else None for name in self.rule.state_names]
        values = ColumnValues(columns, np.empty(shape), state, *np.empty((3, count)))
        read_history(self._written(n_threads), values, n_threads)
        return values

    def coefficients(self, n_threads: int, only: Array | None = None) -> Array:
        """Those of all the columns, as of now. If `only` some are asked for, the others are left unset."""
        only = None if only is None else only.astype(np.int64)
        coef = np.empty((len(self.dense_coef), len(self.records)))
        wanted = coef if only is None else np.empty((len(coef), len(only)))
        read_history(self._written(n_threads), ColumnValues(only, wanted, [None] * 3), n_threads)
        if only is not None:
            for row, of_row in zip(coef, wanted, strict=True):
                row[only] = of_row
        coef[:, self.dense_columns] = self.dense_coef
        return coef

    def ready_for(self, rule: Rule, settings: Settings, coef: Array | None, n_steps: int) -> SparseHistory:
        """One that can go on under this rule and penalty, from `coef` if the user may have changed it."""
        n_threads, penalty = settings.n_threads, (settings.l2, settings.l1)
        is_same = penalty == (self.l2, self.l1) and replace(rule, eps=self.rule.eps) == self.rule
        if coef is not None and np.array_equal(coef, self.coefficients(n_threads)):
            coef = None
        if is_same and coef is None and len(self.ticks) < MOST_TICKS:
            return self
        restarted = replace(self, rule=rule, l2=settings.l2, l1=settings.l1, unwritten=None)
        restarted.records = _new_records(len(self.records), len(self.dense_coef), rule)
        restarted.ticks = np.array([[n_steps, 0.0, 0.0]])
        values = self.read(None, n_threads)
        if rule.kind != self.rule.kind:
            values = values._replace(state=rule.new_state(values.coef.shape))
        if coef is not None:
            values, restarted.dense_coef = values._replace(coef=coef), coef[:, self.dense_columns]
        write_history(restarted, values, n_threads)
        return restarted

    def after(self, rule: Rule, rates: Array, values: ColumnValues, **changes: Any) -> SparseHistory:
        """The history after steps at these rates, which left the batch's columns with these values."""
        later = replace(self, rule=rule, unwritten=values, **changes)
        ticks = np.empty((len(self.ticks) + 1, 3))
        next_ticks(later, rates, ticks)
        later.ticks = ticks
        return later

    def widened(self, places: Array, n_columns: int) -> SparseHistory:
        records = _new_records(n_columns, len(self.dense_coef), self.rule)
        records[places] = self._written(1).records
        return replace(self, records=records, dense_columns=places[self.dense_columns])

    def to_state(self) -> dict[str, Any]:
        state = {**vars(self._written(1)), "rule": asdict(self.rule)}
        del state["unwritten"]
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> SparseHistory:
        rule = Rule(**state["rule"] | {"state_names": tuple(state["rule"]["state_names"])})
        return cls(**deepcopy(state) | {"rule": rule})  # copied, since later batches write to it

    def _written(self, n_threads: int) -> SparseHistory:
        if (values := self.unwritten) is not None:
            write_history(self, values, n_threads)
            self.unwritten = None
        return self


def _new_records(n_columns: int, n_outputs: int, rule: Rule) -> Array:
    records = np.zeros((n_columns, 3 + n_outputs * (1 + len(rule.initial_state))))
    if rule.initial_accumulator:  # Adagrad's, whose one state array comes last
        records[:, -n_outputs:] = rule.initial_accumulator
    return records
