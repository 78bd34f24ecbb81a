"""The inverse Hessian of a ridge fit with fewer rows than columns, from a matrix with a line for each row.

With D for the inverse of the L2 weights, and S for the roots of the rows' curvatures, Woodbury's identity
turns a solve with Z'S²Z + inv(D) into one with I + S Z D Z' S. Its steps also lie in the span of the raw
rows, as the optimum does.
"""

from copy import replace
from dataclasses import dataclass

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.curvature.costs import NEGLIGIBLE, Costs
from fastgd.models.exact.curvature.iterative import Preconditioner, Preconditioners
from fastgd.models.exact.curvature.row_gram import columns_of, gram_of_rows
from fastgd.models.problem.column_stats import ColumnStats
from fastgd.models.problem.design import Design
from fastgd.models.problem.families import GAUSSIAN
from fastgd.models.problem.objective import Evaluation, PenalisedLoss
from fastgd.models.problem.passes import Request
from fastgd.models.problem.unknowns import Unknowns
from fastgd.solvers.factorisation import Cholesky, damped_cholesky

# A coordinate's strength is its curvature over its L2 weight. The identity cancels as many digits.
STRONGEST = 1e12  # in all; beyond this, the weights are raised together until...
TYPICAL = 1e4  # ...this is about the smallest eigenvalue
TOWERING = 1e4  # times the smallest; such a coordinate, like the intercept, is solved for apart
JITTER = 1e-14
SURELY_SPENT = 250  # products under the diagonal, by least squares on dense columns


@dataclass(frozen=True)
class _Factors:
    """For one curvature of each row. `replies` are the rows' solves of the columns that are held apart."""

    root: Array
    raised: float
    of_rows: Cholesky
    replies: Array
    of_apart: Cholesky | None


class DualInverse:
    """Call `factor`, and then `solve`."""

    def __init__(self, design: Design, l2: Array, diagonal: Array) -> None:
        """The design must be in memory. `diagonal` is that of the mean loss's Hessian."""
        self._design, self._l2 = design, l2
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            inverse = np.where(diagonal > 0, 1 / l2, 0)
            strength = diagonal * inverse
        # The strongest coordinates, one for each row, could fit anything. The rest set the least eigenvalue.
        ranked = np.sort(strength[(strength > 0) & (strength < np.inf)])
        typical = float(ranked[: max(len(ranked) - design.n_rows, 1)].sum()) / design.n_rows
        is_apart = strength > TOWERING * max(typical, STRONGEST / TOWERING / 100)
        self._apart, self._inverse = np.flatnonzero(is_apart), np.where(is_apart, 0, inverse)
        self._typical_share = typical / (float(strength[~is_apart].sum()) or 1)
        self._columns_apart = columns_of(design, self._apart)
        self._gram = gram_of_rows(design, self._inverse)
        self._factors: list[_Factors] = []

    @property
    def is_exact(self) -> bool:
        """Whether `solve` inverts the very Hessian that was factored, to several digits."""
        return self._design.shape[0] == 1 and self._factors[0].raised == 1

    def factor(self, curvature: Array) -> None:
        """`curvature` has each row's share of the mean loss's: a line for each output, or one for all."""
        self._factors.clear()
        self._factors += (self._factored(np.sqrt(np.maximum(line, 0))) for line in curvature)

    def _factored(self, root: Array) -> _Factors:
        strength, raised = float(root**2 @ self._gram.diagonal()), 1.0
        if strength > STRONGEST:
            raised = max(self._typical_share * strength / TYPICAL, strength / STRONGEST)
        matrix = self._gram * (root / raised)
        matrix *= root[:, None]
        matrix.flat[:: len(matrix) + 1] += 1
        of_rows, apart = damped_cholesky(matrix, JITTER), self._columns_apart.T * root
        replies = of_rows.solve_lines(apart) if len(apart) else apart
        reduced = replies @ apart.T + np.diag(raised * self._l2[self._apart])
        return _Factors(
            root, raised, of_rows, replies, damped_cholesky(reduced, JITTER) if len(apart) else None
        )

    def solve(self, vector: Array) -> Array:
        """For softmax the classes are solved one by one, and the step is then centred over them."""
        design = self._design
        lines = vector.reshape(-1, design.shape[1])
        design = design if len(lines) > 1 else design.with_family(GAUSSIAN)
        factors = self._factors * (len(lines) // len(self._factors))
        inverse = self._inverse / np.array([[of_line.raised] for of_line in factors])
        step = lines * inverse
        images = design.kernel.map_rows(replace(design.block, offset=None), "predictor", step)
        for k, of_line in enumerate(factors):
            image = of_line.root * images[:, k]
            by_row = of_line.of_rows.solve(image)
            if of_line.of_apart is not None:
                step[k, self._apart] = of_line.of_apart.solve(lines[k, self._apart] - of_line.replies @ image)
                by_row += step[k, self._apart] @ of_line.replies
            step[k] -= inverse[k] * _sum_of_rows(design, of_line.root * by_row)
        return (step if len(step) == 1 else step - step.mean(axis=0)).ravel()

    def unseen_part(self, vector: Array) -> Array:
        """Keeps all that lies outside the span of the rows, and little of the rest. No digits cancel."""
        return self.solve(self._factors[0].raised * self._l2 * vector)


def _sum_of_rows(design: Design, amounts: Array) -> Array:
    """Z' amounts, which is minus the gradient of least squares at zero."""
    part = design.on(replace(design.block, y=-amounts, weight=None, offset=None)).with_family(GAUSSIAN)
    return part.differentiate(np.zeros(part.shape), Request()).gradient[0]


def is_short(stats: ColumnStats) -> bool:
    """Whether there are fewer rows than columns in use, all in the sample, and room for their Gram matrix."""
    n_rows = stats.design.n_rows
    fits = Costs(stats.design, stats.entries_per_row).can_hold(n_rows)
    return fits and stats.sample.n_rows == n_rows < int(np.count_nonzero(stats.mean_square))


class DualPreconditioners(Preconditioners):
    """The diagonal suits short designs badly, since it scatters the many directions that only the penalty
    holds. The improvement here is a `DualInverse`.

    Attributes:
        keeps_to_span: Whether the penalty is too faint to undo any step out of the span of the rows.
    """

    def __init__(self, objective: PenalisedLoss, stats: ColumnStats, unknowns: Unknowns) -> None:
        super().__init__(objective, stats, unknowns)
        self._inverse: DualInverse | None = None
        self._source: Evaluation | None = None
        design, l2 = objective.design, objective.penalty.l2
        costs, n_outputs = Costs(design, stats.entries_per_row), design.shape[0]
        one_pass = costs.one_pass + NEGLIGIBLE / 20
        self._by_class = costs.can_hold(design.n_rows, n_outputs)
        factors = costs.rows_factor() * (n_outputs if self._by_class else 1) / one_pass
        self._later_price = factors / (2 + n_outputs)  # a solve adds that many passes to each product
        self.price = factors + costs.rows_gram(stats.frequency[design.layout.n_dense :]) / one_pass
        self.rough_price, self.prefers_float32 = np.inf, False
        with np.errstate(over="ignore"):
            self.keeps_to_span = (stats.mean_square[l2 > 0] / l2[l2 > 0]).sum() > 1e8
        is_direct = design.family.is_quadratic and design.layout.is_all_dense and self.price < SURELY_SPENT
        if self.keeps_to_span or is_direct:
            self.price = 0

    def at(self, point: Evaluation) -> Preconditioner:
        return super().at(point) if self._inverse is None else self._inverse.solve

    def is_exact_at(self, point: Evaluation) -> bool:
        return self._inverse is not None and self._inverse.is_exact and not self.is_stale(point)

    def is_stale(self, point: Evaluation) -> bool:
        return not point.is_quadratic and point is not self._source

    def improve(self, point: Evaluation, *, roughly: bool = False) -> None:
        if self._inverse is not None and not self.is_stale(point):
            return
        rows, sums = self._stats.sample, point.sums
        if sums.curvature is None:
            sums = rows.differentiate(point.x, Request(diagonal=True, curvature=True))
        assert sums.curvature is not None and sums.diagonal is not None
        if self._inverse is None:
            diagonal = sums.diagonal.mean(axis=0) / sums.weight
            self._inverse = DualInverse(rows, self._objective.penalty.l2, diagonal)
        curvature = sums.curvature
        if len(curvature) > 1:  # softmax keeps its probabilities
            curvature = curvature * (1 - curvature) * (1 if rows.block.weight is None else rows.block.weight)
        self._inverse.factor((curvature if self._by_class else curvature.mean(axis=0)[None]) / sums.weight)
        self._source, self.price = point, self._later_price
