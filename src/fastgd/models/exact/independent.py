"""Outputs that share nothing but the rows: several targets, or each class against the rest."""

from copy import replace
from functools import partial
from itertools import zip_longest

import numpy as np

from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.models.exact.certificate import Certificate, conclude, why_it_stopped
from fastgd.models.exact.curvature.costs import NEGLIGIBLE, Costs
from fastgd.models.problem.column_stats import column_stats
from fastgd.models.problem.derived import derived
from fastgd.models.problem.design import Design
from fastgd.models.problem.families import GAUSSIAN
from fastgd.models.problem.passes import GRAM, Request
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.piecewise import SquaredHinge
from fastgd.models.problem.settings import Refit, Settings, Solution
from fastgd.solvers.factorisation import EPSILON, Cholesky

ILL_CONDITIONED = 1e-9  # beyond this, a single target's solver is needed to tell collinear columns from weak
MOST_PASSES = 4
CENTRING_ROWS = 2048  # no model is fitted to them, so they need not grow with the columns


def fit_independent(design: Design, settings: Settings, warm: Array | None, refit: Refit) -> Solution:
    """`refit` fits a design of one output."""
    is_direct = design.family.is_quadratic and settings.is_smooth and settings.solver in ("auto", "newton")
    if is_direct and (solution := _with_one_factor(design, settings)) is not None:
        return solution
    return joined(
        [
            refit(one_output(design, k), settings, None if warm is None else warm[k : k + 1])
            for k in range(design.shape[0])
        ]
    )


def one_output(design: Design, k: int) -> Design:
    if isinstance(design.family, SquaredHinge):
        return design.with_family(SquaredHinge(parameter=k))
    return derived(design, GAUSSIAN, partial(_with_target, k))


def _with_target(k: int, block: Block) -> Block:
    assert block.y is not None
    return replace(block, y=np.ascontiguousarray(block.y[:, k]))


def joined(parts: list[Solution]) -> Solution:
    """The objective is the sum of the outputs', and its relative gap at most their largest."""
    worst = max(parts, key=lambda part: (not part.converged, part.gap))
    ends = [part.loss_curve[-1] for part in parts]
    curve = [
        sum(end if value is None else value for value, end in zip(values, ends, strict=True))
        for values in zip_longest(*(part.loss_curve for part in parts))
    ]
    return replace(
        worst,
        raw=np.vstack([part.raw for part in parts]),
        loss_curve=curve,
        collinear=np.unique(np.concatenate([part.collinear for part in parts])),
    )


def _with_one_factor(design: Design, settings: Settings) -> Solution | None:
    """Least squares: one pass gives the Gram matrix and every target's gradient. None if that will not do."""
    settings.refuse_options_except()
    stats = column_stats(design, design.sample(CENTRING_ROWS, 0), settings.alpha)
    design, size = stats.design, stats.design.shape[1]
    costs = Costs(design, stats.entries_per_row)
    whole_gram = design.n_rows * costs.hessian_row(1) + size**3 / 3
    if not costs.can_hold(size) or whole_gram > 50 * (costs.one_pass + NEGLIGIBLE):
        return None
    penalty, coef = Penalty.of(settings, design), stats.null
    sums = design.differentiate(coef, GRAM)
    assert sums.hessian is not None
    if not (np.isfinite(sums.hessian).all() and np.isfinite(sums.loss)):
        return None
    matrix = sums.hessian[0] / sums.weight + np.diag(penalty.l2)
    factor = Cholesky(matrix)
    if factor.rcond < ILL_CONDITIONED or not matrix.diagonal().all():
        return None
    # Rounding spoils about this share of a step, which another pass can win back.
    error = 16 * EPSILON / factor.rcond
    rounding = float(np.sum((4 * EPSILON * coef) ** 2))
    curve: list[float] = []
    max_iter = min(settings.max_iter or MOST_PASSES, MOST_PASSES)
    while True:
        gradient = sums.gradient / sums.weight + penalty.l2 * coef
        step = np.array([factor.solve(line) for line in gradient])
        gain, before = float(np.vdot(gradient, step)) / 2, sums.loss / sums.weight + penalty(coef)
        coef = coef - step
        curve.append(max(before - gain, 0.0))
        gap = error**2 * gain
        is_settled = gap <= 1e-20 * curve[-1] and gain < 1e6 * curve[-1]
        if is_settled or len(curve) == max_iter:
            break
        sums = design.differentiate(coef, Request())
    rounding += float(np.sum((4 * EPSILON * coef) ** 2))
    certificate = Certificate.of(gap * (gap > rounding), curve[-1], is_bound=True)
    trouble = why_it_stopped(len(curve), max_iter)
    return conclude(design.layout.to_raw(coef), curve, "Cholesky", certificate, settings.tol, trouble)
