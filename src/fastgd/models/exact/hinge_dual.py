"""The squared hinge loss with a ridge on wide sparse rows, by coordinate ascent on its dual.

Rows of text are nearly orthogonal, so a few sweeps over them do the work of a hundred passes of Newton's
method. Where they are not, the ascent crawls, and hands its point on to Newton's method.
"""

import math

import numpy as np

from fastgd._native._fastgd import DUAL_ROW, HingeDual
from fastgd.data.block import Array
from fastgd.models.exact.certificate import TOLERANCE, Certificate, conclude, why_it_stopped
from fastgd.models.problem.design import Design
from fastgd.models.problem.passes import Request
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.settings import Settings, Solution

LEAST_COLUMNS = 2000
INTERCEPT_WEIGHT = 0.01  # of a row's mean squared length
PATIENCE = 30  # sweeps, after which the pace is judged
MOST_SWEEPS = 3000


def suits_dual(design: Design, settings: Settings) -> bool:
    return (
        design.family.name == "squared_hinge"
        and settings.solver == "auto"
        and settings.alpha > 0
        and not settings.varies_by_column
        and design.in_memory
        and design.block.sparse is not None
        and design.layout.n_columns >= LEAST_COLUMNS
        and design.n_rows < 2**30
    )


def fit_dual(design: Design, settings: Settings, progress: Progress) -> Solution:
    """Unless it has converged or used `max_iter`, the result is only a start for another solver."""
    settings.refuse_options_except()
    ascent, tol, max_iter = _Ascent(design, settings.alpha), settings.tol, settings.max_iter or MOST_SWEEPS
    goal, curve, gains = tol or TOLERANCE, list[float](), list[float]()
    value, certificate = ascent.null_value, Certificate(math.inf)
    gap_per_gain = 2.0
    while len(curve) < max_iter and not certificate.meets(goal):
        gains.append(gain := ascent.sweep())
        is_hopeless = not gain < math.inf or (not settings.max_iter and _crawls(gains, goal))
        if is_hopeless or len(gains) == max_iter or gain * gap_per_gain <= goal * sum(gains):
            value, least = ascent.bounds()
            certificate = Certificate.of(value - least, least, is_bound=True)
            gap_per_gain = 0.7 * (value - least) / gain if gain > 0 else 0.0
        curve.append(value)
        progress.advance(value)
        if is_hopeless:
            break
    trouble = why_it_stopped(len(curve), max_iter)
    return conclude(ascent.raw, curve, "dual coordinate ascent", certificate, tol, trouble)


def _crawls(gains: list[float], goal: float) -> bool:
    """Whether, at the pace of the last half of the sweeps, the goal would take more than MOST_SWEEPS."""
    half = len(gains) // 2
    if len(gains) % PATIENCE:
        return False
    earlier, latest = sum(gains[half - 5 : half]), sum(gains[-5:])
    if not 0 < latest < earlier:
        return True
    return half * math.log(latest / sum(gains) / goal * 100) / math.log(earlier / latest) > MOST_SWEEPS


class _Ascent:
    """The objective is `alpha` times that of csrc/linalg/hinge_dual.h."""

    def __init__(self, design: Design, alpha: float) -> None:
        block, has_intercept = design.block, design.layout.has_intercept
        assert block.sparse is not None and block.y is not None
        self._design, self._alpha, self._matrix = design, alpha, block.sparse
        self._positions = at = block.counted(np.arange(block.n_rows))
        if block.weight is not None:
            self._positions = at = at[block.weight[at] > 0]
        self._rows = rows = np.zeros(len(at), DUAL_ROW)
        weight = np.ones(len(at)) if block.weight is None else block.weight[at].astype(np.float64)
        self._sign = sign = np.where(block.y[at] == design.family.parameter, 1.0, -1.0)
        self._margin = 1.0 if block.offset is None else 1 - sign * block.offset[at]
        self._softness = alpha * weight.sum() / 2 / weight
        rows["start"], rows["end"] = self._matrix.indptr[at], self._matrix.indptr[at + 1]
        rows["sign"], rows["margin"], rows["softness"], rows["frequency"] = (
            sign,
            self._margin,
            self._softness,
            1,
        )
        self._coef = np.zeros(design.layout.n_columns + 1)
        index, value = (
            np.require(self._matrix.indices, np.int32, "C"),
            np.require(self._matrix.data, float, "C"),
        )
        self._native = HingeDual(rows, index, value[: len(index)], self._coef)
        self._native.measure()
        squares = rows["step"]
        if not math.isfinite(mean_square := float(squares.mean())):
            design.raise_if_not_finite()
        intercept_weight = INTERCEPT_WEIGHT * (mean_square + self._softness.min()) * has_intercept
        rows["step"] = 1 / (squares + self._softness + intercept_weight)
        mean_sign = float(weight @ sign / weight.sum()) * has_intercept
        self._native.start_intercept(mean_sign, intercept_weight)
        self.null_value = 1 - mean_sign**2

    @property
    def raw(self) -> Array:
        self._coef[-1] = self._native.intercept
        return self._coef[None]

    def sweep(self) -> float:
        return self._alpha * self._native.sweep()

    def bounds(self) -> tuple[float, float]:
        """The objective at `raw`, and the dual's, which is at most the optimum."""
        design, coef, amount = self._design, self._coef[:-1], self._rows["amount"].copy()
        sums = design.differentiate(design.layout.from_raw(self.raw), Request(brief=True))
        value = sums.loss / sums.weight + self._alpha / 2 * float(coef @ coef)
        if design.layout.has_intercept and (total := amount.sum()) > 0:  # the two classes' must balance
            imbalance = float(amount @ self._sign) / total
            amount *= (1 - abs(imbalance)) / np.maximum(1 + self._sign * imbalance, 1e-300)
        pulls = np.zeros(design.block.n_rows)
        pulls[self._positions] = amount * self._sign
        implied = pulls @ self._matrix
        dual = amount @ (self._margin - self._softness * amount / 2) - implied @ implied / 2
        return value, self._alpha * float(dual)
