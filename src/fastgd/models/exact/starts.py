"""Where an exact fit starts. On many rows, fits to samples get most of the way for a fraction of a pass."""

from collections.abc import Callable

import numpy as np

from fastgd._native._fastgd import easy_newton_steps
from fastgd.data.block import Array
from fastgd.models.exact.curvature.costs import NEGLIGIBLE
from fastgd.models.exact.newton import Newton
from fastgd.models.exact.plan import prefers_newton
from fastgd.models.exact.smooth import SmoothLoss
from fastgd.models.problem.objective import Evaluation
from fastgd.models.problem.passes import Request
from fastgd.models.problem.penalty import Penalty

SAMPLE_GROWTH = 10
MOST_STEPS = 30  # on one sample
MOST_UNKNOWNS = 64  # for more, LAPACK is worth its calls
LAST_SHARE = 1e-11  # of the objective; the step from such a decrement leaves about its square


def starting_point(loss: SmoothLoss, newton: Newton | None, given: Array | None) -> Evaluation:
    """From the coefficients `given`, or else the best that is cheap."""
    design, stats = loss.design, loss.stats
    if given is not None and loss.unknowns.reference is not None:
        given = given - given.mean(axis=0)
    # Where the loss is not convex, a sample's fit may lie in another valley.
    may_sample = given is None and design.family.is_convex and not design.family.is_quadratic
    may_sample &= design.n_rows >= 4 * stats.sample.n_rows
    x = stats.null if given is None else given
    if newton is None or not (newton.samples or may_sample):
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
    newton.expect(diagonal, weight_per_row * design.n_rows, rcond)
    point = loss.first_usable([x, stats.null])
    # An outlier that the samples missed can make their fit far worse than none.
    if may_sample and point.value > 2 * null.loss / null.weight:
        newton.expect(diagonal, weight_per_row * design.n_rows)
        return min(point, loss.first_usable([stats.null, x]), key=lambda start: start.value)
    return point


def easy_start(
    loss: SmoothLoss, newton: Newton | None, on_step: Callable[[float], None]
) -> Evaluation | None:
    """On small data, the end of those Newton steps that need no search, taken in native code."""
    design, family = loss.design, loss.design.family
    is_small = newton is not None and newton.is_always_exact and loss.costs.one_pass < NEGLIGIBLE
    if not (is_small and design.in_memory and design.shape[0] == 1 and design.size <= MOST_UNKNOWNS):
        return None
    if family.is_quadratic or not family.is_convex:
        return None
    points, values = easy_newton_steps(design.problem, loss.stats.null[0], loss.penalty.l2, LAST_SHARE)
    point = loss.first_usable([points[0]]) if len(points) == 1 else loss.evaluate(points[0])
    if len(points) > 1 and point.is_finite and point.value <= values[-1] + point.noise:
        values.append(point.value)
    elif len(points) > 1:
        point = loss.evaluate(points[1])
    for value in values[1:]:
        on_step(value)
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
        x, diagonal = fitted.x + newton.direction, np.maximum(newton.diagonal - prior, 0)
        rcond = newton.rcond if stage.survives_float32(fitted) else 0.0
    return x, diagonal, rcond


def _fit_to_noise(stage: SmoothLoss, newton: Newton, x: Array) -> Evaluation | None:
    """Step until the step proposed will leave less error than the sampling does."""
    family = stage.design.family
    point: Evaluation | None = stage.evaluate(x)
    for _ in range(MOST_STEPS):
        if point is None or not point.is_finite:
            break
        dispersion = family.rough_dispersion(point.mean_loss) if family.estimates_dispersion else 1.0
        if newton.decrement(point) <= (aim := 0.01 * min(dispersion, point.value)):
            return point
        point = newton.step(point, aim)
    return None
