"""Where an exact fit starts. On many rows, fits to samples get most of the way for a fraction of a pass."""

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.descent import Solver
from fastgd.models.exact.newton import Newton
from fastgd.models.exact.plan import prefers_newton
from fastgd.models.exact.smooth import SmoothLoss
from fastgd.models.problem.objective import Evaluation
from fastgd.models.problem.passes import Request
from fastgd.models.problem.penalty import Penalty

SAMPLE_GROWTH = 10
MOST_STEPS = 30  # on one sample


def starting_point(loss: SmoothLoss, solver: Solver, given: Array | None) -> Evaluation:
    """From the coefficients `given`, or else the best that is cheap."""
    design, stats = loss.design, loss.stats
    if given is not None and loss.unknowns.reference is not None:
        given = given - given.mean(axis=0)
    # Where the loss is not convex, a sample's fit may lie in another valley.
    may_sample = given is None and design.family.is_convex and not design.family.is_quadratic
    may_sample &= design.n_rows >= 4 * stats.sample.n_rows
    x = stats.null if given is None else given
    if not (isinstance(solver, Newton) and (solver.samples or may_sample)):
        return loss.first_usable([x, stats.null])

    null = stats.sample.differentiate(stats.null, Request(diagonal=True))
    assert null.diagonal is not None
    diagonal, weight_per_row = (
        null.diagonal / null.weight + loss.penalty.l2,
        null.weight / stats.sample.n_rows,
    )
    rcond = 0.0
    if may_sample:
        x, diagonal, rcond = _fit_samples(loss, diagonal, weight_per_row)
    solver.expect(diagonal, weight_per_row * design.n_rows, rcond)
    point = loss.evaluate(x.ravel())
    assert point.sums.hessian is not None
    if not (point.is_finite and np.isfinite(point.sums.hessian).all()):
        solver.expect(diagonal, weight_per_row * design.n_rows)
        point = loss.first_usable([x, stats.null])
    # An outlier that the samples missed can make their fit far worse than none.
    if may_sample and point.value > 2 * null.loss / null.weight:
        solver.expect(diagonal, weight_per_row * design.n_rows)
        return min(point, loss.first_usable([stats.null, x]), key=lambda start: start.value)
    return point


def _fit_samples(loss: SmoothLoss, diagonal: Array, weight_per_row: float) -> tuple[Array, Array, float]:
    """Coefficients from ever larger samples, with their Hessian's diagonal and rcond."""
    stats = loss.stats
    samples, rows = [stats.sample], loss.design.sample(loss.design.n_rows, 0)
    most = min(loss.design.n_rows // SAMPLE_GROWTH, rows.n_rows)
    while most > 3 * stats.sample.n_rows:
        samples.insert(1, rows.sample(most, 1))
        most //= SAMPLE_GROWTH
    curvature = 1.0
    if stats.design.family.estimates_dispersion:
        curvature = float((diagonal - loss.penalty.l2).sum() / (stats.mean_square.sum() or 1))

    x, rcond = stats.null.ravel(), 0.0
    for sample in samples:
        # A weak prior, worth about one row, keeps rare levels and rare events from separating the sample.
        prior = curvature * stats.max_abs**2 / (4 * sample.n_rows)
        prior[sample.layout.intercept] *= 1e-6
        stage = SmoothLoss(stats, Penalty(loss.penalty.l2 + prior), sample)
        if not prefers_newton(stage):
            continue
        newton = Newton(stage)
        newton.expect(diagonal + prior, weight_per_row * sample.n_rows, rcond)
        if (fitted := _fit_to_noise(stage, newton, x)) is None:
            break
        x, diagonal, rcond = fitted, np.maximum(newton.diagonal - prior, 0), newton.rcond
    return x, diagonal, rcond


def _fit_to_noise(stage: SmoothLoss, newton: Newton, x: Array) -> Array | None:
    """Step until the step proposed will leave less error than the sampling does."""
    family = stage.design.family
    point: Evaluation | None = stage.evaluate(x)
    for _ in range(MOST_STEPS):
        if point is None or not point.is_finite:
            break
        dispersion = family.rough_dispersion(point.mean_loss) if family.estimates_dispersion else 1.0
        if newton.decrement(point) <= (aim := 0.01 * min(dispersion, point.value)):
            return point.x + newton.direction
        point = newton.step(point, aim)
    return None
