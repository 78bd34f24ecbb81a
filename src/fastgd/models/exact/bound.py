"""How far a point of a smooth objective can be above the optimum.

Take a Newton step d from the Hessian of only some rows and some coordinates. If each of those rows keeps a
share ρ ≥ ½ of its curvature at twice that step, then the slopes at its end are a point of the dual problem,
and they give

    gap ≤ decrement / (2ρ) + Σ residual² / (2 l2),

where the sum is over the other coordinates, and the residual is the gradient that the step leaves there.
With no coordinates this is the ridge bound, and with all it is Newton's decrement. Fewer rows and coordinates
make it cheaper and looser, so the cheapest choices are tried first.

Rows on their way to a perfect fit always fail that test. No loss is negative, so they can be left out of
the objective, at the price of the loss that they still have. A direction that no other row sees is one of
separation.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.certificate import NO_COORDINATES, Certificate
from fastgd.models.exact.curvature.costs import NEGLIGIBLE, costs_of
from fastgd.models.exact.curvature.dense import DenseInverse
from fastgd.models.exact.curvature.iterative import IterativeInverse, strongest
from fastgd.models.exact.smooth import CLOSE, SmoothLoss
from fastgd.models.exact.solver import Inverse
from fastgd.models.problem.curvatures import SLACK, block_hessian, least_curvature_ratio
from fastgd.models.problem.design import Design
from fastgd.models.problem.objective import Evaluation
from fastgd.models.problem.passes import Request
from fastgd.models.problem.unknowns import Unknowns

FEWEST_ROWS, ROWS_PER_COORDINATE, GROWTH = 256, 3, 16  # of the subsets
BLOCKS = (64, 1024)  # unknowns
NEARLY_PERFECT = 0.01  # of the null model's loss; what gaps are a share of, if separation leaves less


class _Choice(NamedTuple):
    price: float
    n_rows: int
    coordinates: Array


class _Gap(NamedTuple):
    """In the objective's own units. `decrement` is known if it was only the rows' test that failed."""

    gap: float
    flat: Array = NO_COORDINATES
    decrement: float = math.inf


class GapBound:
    """Certifies the points of one run, and spends more on it after each failure.

    Attributes:
        is_exhausted: Whether there are bounds, and the sharpest has failed.
    """

    def __init__(self, loss: SmoothLoss, tol: float | None, *, is_affordable: bool) -> None:
        """`is_affordable` says whether the Hessian of the unpenalised coordinates is."""
        self._loss, self._tol, self._is_affordable = loss, tol, is_affordable
        self._patience = 1.0
        self.is_exhausted = False

    def at(
        self, point: Evaluation, exact: Inverse | None, estimate: float, *, at_any_price: bool = False
    ) -> Certificate:
        """`exact` inverts the whole Hessian, if the solver can; `estimate` is the solver's own decrement."""
        loss, design = self._loss, self._loss.design
        if exact is not None:
            # The rows' test costs a pass, which for files or a cluster a sample at hand may spare.
            for choice in () if design.in_memory or design.family.is_quadratic else self._choices:
                if choice.n_rows < design.n_rows:
                    certificate = self._relative(point, self._gap(point, *choice[1:]))
                    if certificate.meets(self._tol):
                        return certificate
            return self._relative(point, self._gap(point, design.n_rows, np.arange(design.shape[1]), exact))
        if not self._is_affordable:  # no bound, so either of two estimates may veto
            found = self._gap(point, design.n_rows, None)
            return self._relative(point, found._replace(gap=max(found.gap, estimate / 2)))
        budget = self._patience * (loss.n_passes * loss.costs.one_pass / 8 + NEGLIGIBLE)
        self._patience *= 4
        best = _Gap(math.inf)
        for choice in self._choices:
            if choice.price > budget and best.gap < math.inf and not at_any_price:
                return self._relative(point, best)
            best = min(self._gap(point, *choice[1:]), best, key=lambda found: found.gap)
            if (certificate := self._relative(point, best)).meets(self._tol):
                return certificate
        self.is_exhausted = True
        return self._relative(point, best)

    @cached_property
    def _choices(self) -> list[_Choice]:
        loss, n_rows = self._loss, self._loss.design.n_rows
        n_outputs, everything = len(loss.unknowns.outputs), np.arange(loss.design.shape[1])
        choices = []

        def add(coordinates: Array, rows: int) -> None:
            costs = loss.costs if len(coordinates) == len(everything) else costs_of(loss.stats, coordinates)
            passes = 4 * loss.costs.one_pass * rows / n_rows
            choices.append(_Choice(costs.exact_hessian(n_outputs, rows) + passes, rows, coordinates))

        for coordinates in (loss.unpenalised, everything)[loss.penalty.is_absent :]:
            rows = max(FEWEST_ROWS, ROWS_PER_COORDINATE * len(coordinates))
            while rows < min(n_rows / 2, loss.design.n_rows_at_hand):
                add(coordinates, rows)
                rows *= GROWTH
            add(coordinates, n_rows)
        for size in BLOCKS:
            if loss.penalty.has_l2 and 2 * size < loss.unknowns.size:
                add(np.union1d(loss.unpenalised, strongest(self._strength, size // n_outputs)), n_rows)
        return sorted(
            (choice for choice in choices if choice.price < math.inf), key=lambda choice: choice.price
        )

    @cached_property
    def _strength(self) -> Array:
        """Each coordinate's curvature over its penalty, which is how loose the ridge bound is for it."""
        loss, l2 = self._loss, self._loss.penalty.l2
        with np.errstate(over="ignore"):
            return loss.stats.mean_square / np.where(l2 > 0, l2, np.inf)

    def _gap(
        self, point: Evaluation, n_rows: int, coordinates: Array | None, inverse: Inverse | None = None
    ) -> _Gap:
        """Without `coordinates`, all are solved for by conjugate gradients, which gives no bound."""
        loss, design = self._loss, self._loss.design
        if n_rows < design.n_rows:
            found = self._from_step(point, design.sample(n_rows, 0), coordinates, None)
            return _Gap(math.inf) if len(found.flat) else found
        found = self._from_step(point, design, coordinates, inverse)
        if found.decrement == math.inf:
            return found
        if found.decrement > 10 * CLOSE * max(loss.squared_standard_error(point), CLOSE * loss.null.value):
            return found
        # A row that the step moves far has less curvature than the decrement.
        unsaturated = design.with_kernel(
            design.kernel._replace(cutoff=10 * point.sums.weight * found.decrement)
        )
        rest = loss.evaluate_on(unsaturated, point.x, Request(diagonal=coordinates is None))
        left_out = max(point.value - rest.value, 0) if design.family.is_convex else found.decrement
        found = self._from_step(rest, unsaturated, coordinates, None)
        left_out += 2 * SLACK * point.value * (design.family.greatest_slope < math.inf)
        return _Gap(found.gap + left_out, found.flat)

    def _from_step(
        self, point: Evaluation, rows: Design, coordinates: Array | None, inverse: Inverse | None
    ) -> _Gap:
        loss, gap, flat = self._loss, 0.0, NO_COORDINATES
        is_block = coordinates is not None and len(coordinates) < loss.design.shape[1]
        residual = point.gradient
        if coordinates is None or len(coordinates):
            inverse = inverse or self._invert(point, rows, coordinates)
            if inverse.misses(point.gradient):
                return _Gap(math.inf)
            step, flat = -inverse.solve(point.gradient), inverse.flat
            if not (decrement := abs(float(point.gradient.dot(step)))) < math.inf:
                return _Gap(math.inf)
            if (ratio := least_curvature_ratio(rows, point.x, 2 * step)) < 0.5:
                return _Gap(math.inf, decrement=decrement)
            gap = decrement / (2 * 0.99 * ratio)  # the 1% is for rounding in the Hessian
            residual = residual + loss.multiply(point, step, rows=rows) if is_block else residual
        if is_block:
            l2 = loss.penalty.l2.copy()
            l2[coordinates] = np.inf
            with np.errstate(over="ignore"):
                gap += float((residual.reshape(rows.shape) ** 2 / l2).sum()) / 2
        return _Gap(gap, flat[(loss.penalty.l2[flat] == 0) & rows.family.can_separate] if len(flat) else flat)

    def _invert(self, point: Evaluation, rows: Design, coordinates: Array | None) -> Inverse:
        loss = self._loss
        if coordinates is None:
            weak = self._invert(point, rows, loss.searched).solve if len(loss.searched) else None
            return IterativeInverse(loss, point, rows, weak)
        unknowns = Unknowns((rows.shape[0], len(coordinates)), loss.unknowns.reference)
        blocks = block_hessian(rows, point.x, coordinates, Request(brief=True, pairs=unknowns.pairs))
        matrix = unknowns.assemble(blocks, point.sums.weight, loss.penalty.l2[coordinates])
        inverse = DenseInverse(loss, unknowns, matrix, coordinates)
        inverse.measure_weak_directions(point, rows)
        return inverse

    def _relative(self, point: Evaluation, found: _Gap) -> Certificate:
        """As a share of the least that the optimum can be, or of what stands in for an optimum of zero."""
        is_bound = self._is_affordable and self._loss.design.family.is_convex
        gap = max(min(found.gap, point.value), 0.0)
        certificate = Certificate.of(gap, point.value - gap, is_bound, found.flat)
        if certificate.meets(self._tol):
            return certificate
        least = NEARLY_PERFECT * self._loss.null.value
        if not (len(found.flat) and self._without_penalised(point) < least):
            least = 1e6 * self._loss.rounding(point.x)
        return Certificate.of(gap, max(point.value - gap, least), is_bound, found.flat)

    def _without_penalised(self, point: Evaluation) -> float:
        """The objective with every penalised coefficient at zero. Only the others can go to infinity."""
        loss = self._loss
        x = point.x.reshape(loss.design.shape) * (loss.penalty.l2 == 0)
        return loss.evaluate_on(loss.design, x.ravel(), Request(brief=True)).value
