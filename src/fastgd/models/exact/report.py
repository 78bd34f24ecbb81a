"""From a certified point to a solution: the least norm, the last digits, and the names of what went wrong."""

from itertools import accumulate

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.certificate import NO_COORDINATES, TOLERANCE, conclude, why_it_stopped
from fastgd.models.exact.descent import Descent, Outcome
from fastgd.models.exact.plan import Plan
from fastgd.models.exact.refinement import ILL_CONDITIONED, refined
from fastgd.models.exact.smooth import SmoothLoss
from fastgd.models.problem.objective import Evaluation
from fastgd.models.problem.passes import Request
from fastgd.models.problem.settings import Solution

NOT_SMALLEST = "Its coefficients fit these rows, but are not the smallest that do; set alpha > 0."


def report(loss: SmoothLoss, plan: Plan, descent: Descent, outcome: Outcome, tol: float | None) -> Solution:
    (point, certificate, inverse), layout = outcome, loss.design.layout
    trouble, collinear = why_it_stopped(len(descent.losses), descent.max_iter), NO_COORDINATES
    if plan.projector is not None or np.count_nonzero(loss.held):
        if len(certificate.separated):  # no finite coefficients are best, so none are worth a long search
            plan = plan._replace(projector=None)
        smallest, collinear = _smallest(loss, plan, point.x.reshape(loss.design.shape))
        if smallest is not None:
            point = _moved(loss, point, smallest)
        elif certificate.meets(tol):
            certificate, trouble = certificate._replace(gap=np.inf), NOT_SMALLEST
    raw = layout.to_raw(point.x)
    if inverse is not None and inverse.rcond < ILL_CONDITIONED and not len(collinear):
        is_least_squares = point.is_quadratic and loss.penalty.is_absent and certificate.meets(tol)
        raw = refined(loss.design, raw, inverse.solve) if is_least_squares else raw
    # A value from a pass in float32 can fall below a later one by its rounding error.
    losses = list(accumulate(reversed([*descent.losses[:-1], point.value]), max))[::-1]
    solution = conclude(raw, losses, "+".join(descent.methods), certificate, tol, trouble)
    if len(collinear) or len(certificate.separated):
        solution.collinear = layout.columns[collinear]
        solution.separated = layout.columns[certificate.separated]
    return solution


def _smallest(loss: SmoothLoss, plan: Plan, coef: Array) -> tuple[Array | None, Array]:
    """The smallest coefficients that fit as well, if they can be found; and the collinear coordinates."""
    collinear = np.union1d(plan.collinear, np.flatnonzero(loss.held))
    coef = coef.copy()
    coef[:, plan.zero_columns] = 0
    if (null_space := loss.null_space) is not None:
        among = loss.searched
        coef[:, among] = null_space.smallest(coef[:, among], loss.design.layout.restricted(among))
        return coef, np.union1d(collinear, among[null_space.coordinates])
    return coef if plan.projector is None else plan.projector.smallest(coef), collinear


def _moved(loss: SmoothLoss, point: Evaluation, coef: Array) -> Evaluation:
    """Columns that cancel only to their rounding error cannot be traded freely, so the move is checked."""
    moved = loss.evaluate_on(loss.design, coef.ravel(), Request(brief=True))
    limit = point.value * (1 + TOLERANCE / 2) + 1e3 * loss.rounding(point.x)
    return moved if moved.value <= limit else point
