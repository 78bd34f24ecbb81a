"""What full-batch and mini-batch descent share: the set-up, and the measure of progress."""

import math
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from fastgd.data.block import Array
from fastgd.errors import DivergenceError
from fastgd.models.exact.l1.subproblem import rough_step
from fastgd.models.first_order import conditioning
from fastgd.models.first_order.conditioning import Conditioner
from fastgd.models.problem.column_stats import (
    column_stats,
    measure_finite,
    null_model,
    stored_epsilon,
    with_weight,
)
from fastgd.models.problem.design import Design
from fastgd.models.problem.objective import Evaluation, PenalisedLoss
from fastgd.models.problem.passes import Moments, Request, Sums
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.settings import Settings
from fastgd.solvers.conjugate_gradient import conjugate_gradient

SAMPLE_ROWS = 4096
WEAK = 1e-3  # an eigenvalue that a sample cannot be trusted to have measured


@dataclass(frozen=True)
class Setup:
    """A design ready for first-order steps.

    Attributes:
        sampled: The objective on a sample of the rows, without its gradient.
        start, null: Coefficients: to begin from, and of the model that uses no column.
        epsilon: The relative rounding error of the stored columns.
    """

    objective: PenalisedLoss
    sampled: PenalisedLoss
    conditioner: Conditioner
    moments: Moments
    start: Array
    null: Array
    epsilon: float


def set_up(design: Design, settings: Settings, warm: Array | None, batch_size: float) -> Setup:
    design, sample, moments = _measured(design, settings)
    layout = design.layout
    if settings.precondition:
        curvature = mean_curvature(sample, null_model(sample)) if settings.alpha else 1.0
        gram = None if settings.has_l1 else conditioning.dense_gram(sample)
        ridge = Penalty.of(settings, design).l2 / curvature
        conditioner = conditioning.condition(layout, moments, gram, ridge, batch_size)
        if conditioner.weakest < WEAK and sample.n_rows < design.n_rows:
            gram = conditioning.dense_gram(design)
            conditioner = conditioning.condition(layout, moments, gram, ridge, batch_size)
    else:
        conditioner = conditioning.identity(layout, moments)

    layout = conditioner.layout
    design, sample = design.with_layout(layout), sample.with_layout(layout)
    penalty = Penalty.of(settings, design)
    null = null_model(sample)
    start = first_coefficients(design, settings, warm, null)
    objective, sampled = PenalisedLoss(design, penalty), PenalisedLoss(sample, penalty, brief=True)
    return Setup(objective, sampled, conditioner, moments, start, null, stored_epsilon(sample.block))


def _measured(design: Design, settings: Settings) -> tuple[Design, Design, Moments]:
    """The design and a sample, roughly centred and scaled if need be, and the moments of all rows."""
    layout, sample = design.layout, design.sample(SAMPLE_ROWS, 0)
    if (
        settings.precondition
        and not layout.n_stored_dense
        and layout.n_coordinates > conditioning.MOST_PROMOTED
    ):
        # Wide sparse data seldom have a column to centre, and then their first moments are the last.
        sample, moments = with_weight(design, sample), measure_finite(design, design)
        if conditioning.with_centrable_columns(layout, moments.mean, moments.mean_square) is layout:
            return design, sample, moments
    stats = column_stats(design, sample, settings.alpha)
    if settings.precondition:
        layout = conditioning.with_centrable_columns(stats.design.layout, stats.mean, stats.mean_square)
    design = design.with_layout(layout)
    return design, stats.sample.with_layout(layout), measure_finite(design, design)


def first_coefficients(design: Design, settings: Settings, warm: Array | None, null: Array) -> Array:
    if warm is not None:
        return design.layout.from_raw(warm)
    return null if settings.precondition or design.family.has_restricted_predictor else np.zeros(design.shape)


def mean_curvature(design: Design, coef: Array) -> float:
    """The loss's second derivative in the predictor, averaged over the rows."""
    if design.family.is_quadratic:
        return 1.0
    return curvature_of(design.differentiate(coef, Request(brief=True)))


def curvature_of(brief: Sums) -> float:
    assert brief.total_curvature is not None
    curvature = float(brief.total_curvature.max()) / brief.weight
    return curvature if 1e-100 < curvature < math.inf else 1.0


def model_step(objective: PenalisedLoss, conditioner: Conditioner, point: Evaluation) -> Array:
    """A rough Newton step, whose decrement says how far the optimum is. `point` must carry its diagonal."""
    penalty = objective.penalty

    def product(vector: Array) -> Array:
        return objective.multiply(point, vector)

    if penalty.l1 is None:
        return conjugate_gradient(product, point.gradient, conditioner.precondition, rtol=0.05, max_iter=30)
    assert point.sums.diagonal is not None
    diagonal = (point.sums.diagonal / point.sums.weight + penalty.l2).ravel()
    return rough_step(product, diagonal, point.gradient, objective.flat_l1(), point.x)


def raise_divergence(lr: object, loss_curve: list[float]) -> NoReturn:
    smaller = f"lr={lr / 10:.3g}" if isinstance(lr, float) else "rates a tenth the size"
    raise DivergenceError(
        f"Training diverged: the loss rose to {loss_curve[-1]:.3g}. The learning rate is too large; "
        f"try a smaller one, such as {smaller}, or leave lr='auto'.",
        loss_curve,
    )
