"""`partial_fit`: one epoch on each batch, at a rate that falls as the stream goes on."""

import math
from copy import replace
from dataclasses import dataclass

import numpy as np

from fastgd import schedules
from fastgd._native.blas import serial_blas
from fastgd.data.block import Array
from fastgd.errors import DivergenceError
from fastgd.models.first_order import ftrl
from fastgd.models.first_order.conditioning import MOST_PROMOTED, with_centrable_columns
from fastgd.models.first_order.ftrl import FtrlStream
from fastgd.models.first_order.setup import curvature_of, first_coefficients, raise_divergence
from fastgd.models.first_order.sparse_batch import SparseBatch
from fastgd.models.first_order.sparse_history import SparseHistory
from fastgd.models.first_order.stream import AnyStream, Stream, observe
from fastgd.models.first_order.trainer import (
    MOST_RETRIES,
    Rates,
    Trainer,
    noise_dispersion,
    rule_for,
    weight_spread,
)
from fastgd.models.problem.column_stats import column_stats, measure_finite, null_model, with_weight
from fastgd.models.problem.design import Design
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.narrowing import narrowed
from fastgd.models.problem.objective import Evaluation, PenalisedLoss
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.settings import MINI_BATCH_SOLVERS, Settings, Solution

BATCH_SIZE = 16
SAMPLE_ROWS = 1024


@dataclass(frozen=True)
class Earlier:
    """A fitted model that a batch goes on from.

    `coef` is in storage order, or None if only the stream's sparse history has it.
    """

    coef: Array | None
    intercepts: Array
    stream: AnyStream | None
    n_rows: int

    def widened(self, places: Array, n_columns: int) -> Earlier:
        """With more columns, such as levels that arrive late. The present ones go to `places`."""
        coef = None
        if self.coef is not None:
            coef = np.zeros((len(self.coef), n_columns))
            coef[:, places] = self.coef
        return replace(self, coef=coef, stream=self.stream and self.stream.widened(places, n_columns))


def fit_batch(
    design: Design, settings: Settings, earlier: Earlier | None
) -> tuple[Solution, AnyStream] | None:
    """The model after one more batch, or None if it has no weight. If this fails, nothing has changed.

    If the stream has a sparse history, the coefficients are there, and the solution has only the intercepts.
    """
    settings.require_one_penalty("partial_fit", "fit")
    design.source.blocks()  # refuses distributed data
    if design.in_memory and design.block.weight is not None and not design.block.weight.any():
        design.raise_if_not_finite()
        return None
    stream = earlier.stream if earlier else None
    if stream and stream.has_intercept != design.layout.has_intercept:
        raise ValueError("fit_intercept has changed since the last call; use a new model, or call fit.")
    if earlier and isinstance(stream, FtrlStream):
        is_edited = earlier.coef is not None and not np.array_equal(earlier.coef, stream.coefficients())
        if ftrl.is_allowed(design, settings) and not is_edited:
            return _follow_leader(design, settings, stream, earlier.intercepts.copy())
        coef = earlier.coef if is_edited else stream.coefficients()
        earlier = Earlier(coef, earlier.intercepts, None, int(stream.totals["n_rows"]))  # as from a fit
    if isinstance(stream, Stream):
        base = stream.base
    else:
        with serial_blas(design.n_rows, design.size):
            base = _first_base(design, settings)
        if not earlier and ftrl.is_allowed(design, settings) and ftrl.suits_columns(design, base):
            n_outputs = design.shape[0]
            return _follow_leader(design, settings, FtrlStream.empty(n_outputs, base), np.zeros(n_outputs))
    with serial_blas(design.n_rows, design.shape[0] * base.n_coordinates):
        return _Batch(design, settings, earlier, base).train()


def _follow_leader(
    design: Design, settings: Settings, stream: FtrlStream, intercepts: Array
) -> tuple[Solution, FtrlStream]:
    stream, value = stream.after(design, settings, intercepts)
    return Solution(intercepts[:, None], [value], False, method="ftrl"), stream


class _Batch:
    """A batch in the stream's coordinates. Of wide sparse data, it has only the columns that it uses."""

    def __init__(self, design: Design, settings: Settings, earlier: Earlier | None, base: Layout) -> None:
        self.settings, self.earlier = settings, earlier
        self.batch_size = batch_size = settings.batch_size or BATCH_SIZE
        before = self.before = earlier.stream if earlier and isinstance(earlier.stream, Stream) else None
        self.solver = settings.solver
        if self.solver not in MINI_BATCH_SOLVERS:
            self.solver = "sgd" if base.is_all_dense and not design.family.is_categorical else "adagrad"
        self.rule = rule_for(self.solver, settings)
        self.first_step = before.n_steps if before and before.rule_kind == self.rule.kind else 0

        self.sparse: SparseBatch | None = None
        if base.is_all_dense:
            dense = design = design.with_layout(base)
            moments = measure_finite(design, design)
        else:
            self.sparse = SparseBatch(design, base, self._history(base, design.shape[0]), settings)
            dense, design = self.sparse.dense, self.sparse.design
            moments = dense.measure()
            self.sparse.raise_if_not_finite(moments.sum_of_squares)
        sample, self.weight = _sample_of(design), moments.weight
        stream = observe(dense, sample, moments, settings, before or base, batch_size)
        if earlier and not before:
            stream.n_earlier_steps = earlier.n_rows // batch_size
        self.stream = stream
        # Recent batches count for more, since the fit has moved on.
        self.share = min(1.0, 4 * design.n_rows / stream.n_rows)

        if self.sparse is None:
            self.conditioner, self.design = stream.conditioner, design.with_layout(stream.conditioner.layout)
        else:
            self.conditioner = self.sparse.condition(stream, self.weight, batch_size, self.share)
            self.design = self.sparse.design
        self.sample = self.design if sample is design else sample.with_layout(self.design.layout)

    def train(self) -> tuple[Solution, Stream]:
        settings, stream = self.settings, self.stream
        penalty = Penalty.on_raw_coefficients(self.design.layout, settings.alpha, settings.l1_ratio)
        sampled = PenalisedLoss(self.sample, penalty, brief=True)
        start, rule = self._start(sampled), self.rule
        curvature = self.design.family.typical_curvature or (
            stream.curvature + self.share * (curvature_of(start.sums) - stream.curvature)
        )
        dispersion = stream.dispersion + self.share * (
            noise_dispersion(self.sample, start.mean_loss) - stream.dispersion
        )
        if rule.kind == "adagrad":  # whose sums remember the largest gradients
            dispersion = max(dispersion, stream.dispersion)
        stream.curvature, stream.dispersion = curvature, dispersion

        trainer = Trainer(
            rule, self.conditioner, penalty, settings, self.batch_size, stream.moments.weight / stream.n_rows
        )
        rate_at = _schedule(trainer, stream, self.sample, settings, self.design.n_rows)
        ceiling = (100 if settings.lr else 2) * max(start.value, dispersion / 2)
        shuffles = settings.shuffle and self.design.n_rows > self.batch_size
        for attempt in range(MOST_RETRIES):
            trainer.restart(start.x, self._state() if self.first_step else None, self.first_step)
            rng = np.random.default_rng([settings.seed, stream.n_rows]) if shuffles else None
            loss = trainer.epoch(self.design, lambda *when: rate_at(*when) / 4**attempt, rng)  # noqa: B023
            end = sampled.evaluate(trainer.coef.ravel()) if math.isfinite(loss) else None
            if end is not None and (end.value <= ceiling or end.value <= ceiling + start.noise):
                return self._result(trainer, end, loss)
            if settings.lr is not None:
                raise_divergence(settings.lr, [math.inf if end is None else end.value])
        raise DivergenceError("Training diverged on this batch at every rate tried.")

    def _history(self, base: Layout, n_outputs: int) -> SparseHistory:
        earlier = self.earlier
        if not (history := self.before and self.before.sparse):
            shape, dense_columns = (n_outputs, base.n_columns), base.columns[: base.intercept.start]
            history = SparseHistory.empty(shape, dense_columns, self.rule, self.settings, self.first_step)
        return history.ready_for(self.rule, self.settings, earlier.coef if earlier else None, self.first_step)

    def _start(self, sampled: PenalisedLoss) -> Evaluation:
        if earlier := self.earlier:
            if self.sparse is not None:
                coef = self.sparse.start(earlier.intercepts, sampled.penalty)
            else:
                assert earlier.coef is not None
                coef = self.design.layout.from_raw(
                    np.concatenate([earlier.coef, earlier.intercepts[:, None]], 1)
                )
            if math.isfinite((start := sampled.evaluate(coef.ravel())).value):
                return start
        null = null_model(self.sample)
        return sampled.first_usable([first_coefficients(self.design, self.settings, None, null), null])

    def _state(self) -> list[Array | None]:
        """A copy of the optimizer's, for the batch's coordinates."""
        if self.sparse is not None:
            return self.sparse.state(self.stream.state)
        return [None if array is None else array.copy() for array in self.stream.state]

    def _result(self, trainer: Trainer, end: Evaluation, loss: float) -> tuple[Solution, Stream]:
        value, state, history = loss / self.weight + end.value - end.mean_loss, trainer.state, None
        if self.sparse is None:
            raw = self.design.layout.to_raw(end.x)
        else:
            raw, history = self.sparse.finish(end.x, trainer)
            n_dense = self.stream.base.n_dense
            state = [None if array is None else array[:, :n_dense].copy() for array in state]
        stream = self.stream
        stream.rule_kind, stream.n_steps = trainer.rule.kind, trainer.n_steps
        stream.state, stream.sparse = state, history
        return Solution(raw, [value], False, method=self.solver), stream


def _first_base(design: Design, settings: Settings) -> Layout:
    """The dense coordinates that a stream keeps, chosen from its first batch."""
    plain, columns = design.layout, None
    if not plain.is_all_dense and (plain.n_coordinates > MOST_PROMOTED or not settings.precondition):
        design, columns = narrowed(design)
    if settings.precondition:
        stats = column_stats(design, _sample_of(design), settings.alpha)
        is_wide = columns is not None
        design = design.with_layout(
            with_centrable_columns(stats.design.layout, stats.mean, stats.mean_square, is_wide=is_wide)
        )
    return design.layout if columns is None else design.layout.dense_part(columns, plain.n_columns)


def _sample_of(design: Design) -> Design:
    return with_weight(design, design.sample(SAMPLE_ROWS, 0))


def _schedule(trainer: Trainer, stream: Stream, sample: Design, settings: Settings, n_rows: int) -> Rates:
    if (lr := settings.lr) is not None:
        return lambda counts, _: schedules.rates(lr, counts)
    rate = trainer.rate_for(1.0, stream.curvature, stream.dispersion, 4)
    if trainer.rule.kind == "adagrad":  # which shortens its own steps, column by column
        rate = 0.25 * math.sqrt(stream.dispersion / stream.curvature / (trainer.conditioner.row_norm or 1))
        rate /= math.sqrt(1 + stream.n_earlier_steps / (stream.n_steps + 1))
        return lambda counts, _: np.full(len(counts), rate)
    longest = trainer.stable_step(
        stream.top_eigenvalue + trainer.conditioner.sparse_top, weight_spread(sample)
    )
    # Decorrelated columns need no long steps to cross a narrow valley, so their steps can fall faster.
    power = 0.7 if stream.gram is not None and stream.base.is_all_dense else 0.5

    def rates(_: Array, rows_before: Array) -> Array:
        # In whole batches, since a short one takes only its share of a step.
        age = (rows_before + (stream.n_rows - n_rows)) / trainer.batch_size + (stream.n_earlier_steps + 1.0)
        return rate * np.minimum(longest * (1 + age / 30) ** -0.5, 3 * age**-power)

    return rates
