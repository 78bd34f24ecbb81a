"""Where an exact fit starts. On many rows, fits to samples get most of the way for a fraction of a pass."""

from functools import partial

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.curvature.dense import DenseHessian
from fastgd.models.exact.plan import choose_method
from fastgd.models.problem.column_stats import ColumnStats
from fastgd.models.problem.objective import Evaluation, PenalisedLoss
from fastgd.models.problem.passes import Request
from fastgd.models.problem.penalty import Penalty
from fastgd.solvers.driver import Status, descend
from fastgd.solvers.objective import Point

SAMPLE_GROWTH = 10


def starting_point(
    objective: PenalisedLoss, stats: ColumnStats, supply: DenseHessian | None, given: Array | None
) -> Evaluation:
    """From the coefficients `given`, or else the best that is cheap."""
    design = objective.design
    may_sample = given is None and not design.family.is_quadratic and design.n_rows >= 4 * stats.sample.n_rows
    if supply is None or not (supply.samples or may_sample):
        return objective.first_usable([stats.null] if given is None else [given, stats.null])

    null = stats.sample.differentiate(stats.null, Request(diagonal=True))
    assert null.diagonal is not None
    x, diagonal = (
        given if given is not None else stats.null,
        null.diagonal / null.weight + objective.penalty.l2,
    )
    weight_per_row = null.weight / stats.sample.n_rows
    if may_sample:
        x, diagonal = _fit_samples(objective, stats, diagonal, weight_per_row)
    supply.expect(diagonal, weight_per_row * design.n_rows)
    point = objective.first_usable([x, stats.null])
    # An outlier that the samples missed can make their fit far worse than none.
    if may_sample and point.value > 2 * null.loss / null.weight:
        return min(point, objective.first_usable([stats.null, x]), key=lambda start: start.value)
    return point


def _fit_samples(
    objective: PenalisedLoss, stats: ColumnStats, diagonal: Array, weight_per_row: float
) -> tuple[Array, Array]:
    """Coefficients from ever larger samples, and their Hessian's diagonal, going on from the null model's."""
    samples, rows = [stats.sample], objective.design.sample(objective.design.n_rows, 0)
    most = min(objective.design.n_rows // SAMPLE_GROWTH, rows.n_rows)
    while most > 3 * stats.sample.n_rows:
        samples.insert(1, rows.sample(most, 1))
        most //= SAMPLE_GROWTH
    curvature = 1.0
    if stats.design.family.estimates_dispersion:
        curvature = float((diagonal - objective.penalty.l2).sum() / (stats.mean_square.sum() or 1))

    x = stats.null.ravel()
    for sample in samples:
        # A weak prior, worth about one row, keeps rare levels and rare events from separating the sample.
        prior = curvature * stats.max_abs**2 / (4 * sample.n_rows)
        prior[sample.layout.intercept] *= 1e-6
        stage = PenalisedLoss(sample, Penalty(objective.penalty.l2 + prior, objective.penalty.l1))
        method, supply = choose_method(stage, stats, "auto")
        if supply is None:
            continue
        supply.expect(diagonal + prior, weight_per_row * sample.n_rows)
        outcome = descend(
            stage, method, stage.evaluate(x), max_iter=30, stop=partial(_one_step_from_noise, stage)
        )
        if outcome.status is not Status.CONVERGED:
            break
        x = outcome.point.x + outcome.direction
        diagonal = np.maximum(supply.unknowns.diagonal(supply.matrix) - prior, 0)
    return x, diagonal


def _one_step_from_noise(stage: PenalisedLoss, point: Point, direction: Array) -> Status | None:
    """Stop when the step proposed will leave less error than the sampling does."""
    assert isinstance(point, Evaluation)
    dispersion = 2 * point.mean_loss if stage.design.family.estimates_dispersion else 1.0
    return (
        Status.CONVERGED if stage.decrement(point, direction) <= 0.01 * min(dispersion, point.value) else None
    )
