"""Mehrotra's predictor-corrector method for a `Program`.

Each line's r is split into `over - under`, both positive, and its slope is low + width * `place`, with
`place` and `rest` = 1 - `place` positive. At the optimum over * rest = under * place = 0. The method follows
the path on which all those products are equal, as they fall to zero. A line that is wider than the mean row
gets a smaller product in proportion, or else its barrier would drown the rows'.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fastgd._native._fastgd import CentralPath
from fastgd.data.block import Array
from fastgd.models.exact.quantile.program import Program
from fastgd.models.problem.residuals import weighted_quantile
from fastgd.solvers.factorisation import TRUSTED, Cholesky, whiten


class _Inverse(NamedTuple):
    solve: Callable[[Array], Array]
    null: Array
    is_empty: Array  # whether each coordinate is in no line at all
    is_ill_conditioned: bool = False


@dataclass
class Answer:
    """Where the method ended.

    Attributes:
        slopes: Each row's, weighted.
        imbalance: The gradient that all the lines' slopes leave, which is zero but for rounding.
        excess: The furthest that any `place` lies beyond its limits.
    """

    coef: Array
    slopes: Array
    imbalance: Array
    excess: float


class InteriorPoint:
    """One solve.

    Attributes:
        null: Columns that span the steps which change no r.
    """

    def __init__(self, program: Program, uncertainty: Array) -> None:
        """`uncertainty` is the relative rounding error of each coordinate's column."""
        self.program, self._uncertainty = program, uncertainty
        self._weight = program.width
        self._inverse = inverse = self._factor(self._weight)
        self.step = np.zeros(len(program.start))
        identity = np.eye(len(self.step))
        self.null = np.hstack([inverse.null, identity[:, inverse.is_empty]])
        self.is_ill_conditioned = inverse.is_ill_conditioned or bool(self.null.size)

        r = -program.target
        self._first_product = product = _product_for(r, program)
        # Least squares is a nearer start, unless outliers have dragged it away.
        step = inverse.solve(program.backward(program.width * program.target))
        if program.value(step, moved := r + program.forward(step)) < program.value(self.step, r):
            self.step, r = step, moved
            product = max(_product_for(r, program), 1e-3 * product)
        self._shares = np.minimum(program.width[: program.n_rows].mean() / program.width, 1)
        # The optimum may pass through an outlier, and no step goes far beyond the products' size.
        products = np.clip(np.abs(r[: program.n_rows]).max() / 20, product, 1e9 * product) * self._shares
        lesser = products * (1 + 2 * products / (np.hypot(r, 2 * products) + np.abs(r)))
        over, under = lesser + np.maximum(r, 0), lesser - np.minimum(r, 0)
        states = np.column_stack([over, under, products / under, products / over])
        self.over, self.under, self.place, self.rest = states.T
        self._path = CentralPath(states, program.target, program.low, program.width, bool(program.l2.any()))

    def run(self, tolerance: float, max_iter: int, goes_on: Callable[[Array], bool]) -> Answer:
        """`tolerance` is a share of a typical residual. `goes_on` is given each step from the start."""
        program, least = self.program, np.inf
        total_width = float(program.width @ self._shares)
        rows_share = float(program.width[: program.n_rows].sum()) / total_width
        gap, sampled = self._path.gap(), slice(0, program.n_rows, 1 + program.n_rows // 256)
        for _ in range(max_iter):
            product = gap / total_width
            if product < 1e-3 * self._first_product:
                sizes = self.over[sampled] + self.under[sampled]
                typical = max(np.sort(sizes)[len(sizes) // 2], 1e-3 * self._first_product)
                has_stalled = 0.9 * least < product < 1e-9 * self._first_product
                if product <= tolerance * typical * rows_share or has_stalled:
                    break
            least = min(least, product)
            gap = self._advance(gap, product / 2)
            if not goes_on(self.step):
                break
        return self._answer()

    def _advance(self, gap: float, product: float) -> float:
        """Take one step, and return the new gap. `product` is the mean of those in the `gap`."""
        program, path = self.program, self._path
        path.aim_at_optimum(program.forward(self.step))
        self._weight, self._inverse = path.weight, self._factor(path.weight)
        solve, own = self._inverse.solve, program.linear + program.l2 * self.step
        path.follow(program.forward(solve(program.backward(path.pull) - own)))
        path.aim_at_path(product * min(path.gap() / gap, 1) ** 3 * self._shares)
        step = solve(program.backward(path.pull) - own)
        self.step = self.step + path.follow(program.forward(step)) * step
        return path.gap(moves=True)

    def _factor(self, weight: Array) -> _Inverse:
        matrix = self.program.normal_matrix(weight)
        factor, is_empty = Cholesky(matrix), matrix.diagonal() == 0
        if factor.rcond >= TRUSTED:
            return _Inverse(lambda vector: factor.solve(vector * ~is_empty), matrix[:, :0], is_empty)
        # So it is for collinear columns, and near an optimum that is not unique.
        whitening = whiten(matrix, partial(self.program.multiply, weight), self._uncertainty)
        return _Inverse(whitening.solve, whitening.null, is_empty, is_ill_conditioned=True)

    def _answer(self) -> Answer:
        program, n_rows = self.program, self.program.n_rows
        slopes, own = program.low + program.width * self.place, program.linear + program.l2 * self.step
        # The slopes must balance. The last step's weights leave that to the lines with room to move.
        repair = self._weight * program.forward(self._inverse.solve(program.backward(slopes) + own))
        slopes -= repair
        excess = max(
            (repair / program.width - self.place).max(), (-repair / program.width - self.rest).max(), 0
        )
        coef = program.start + self.step
        # A line whose slope is between its limits is at its kink, which the path only approaches.
        at_kink = np.maximum(self.over, self.under) < self._first_product * np.minimum(self.place, self.rest)
        at_kink = at_kink[n_rows:]
        coef[program.kinked[at_kink]] = program.kinks[at_kink]
        return Answer(coef, slopes[:n_rows], program.backward(slopes) + own, float(excess))


def _product_for(r: Array, program: Program) -> float:
    """Half the size of a typical row's r."""
    sizes = np.abs(r[: program.n_rows])
    typical = np.minimum(sizes, weighted_quantile(sizes, None, 0.9)).mean()
    # Where most rows fit, that is rounding error. The mean is no guide to it if some y is huge.
    least = 1e-6 * min(sizes.mean(), np.abs(program.start).max())
    return (max(typical, least) or 1e-6 * sizes.mean()) / 2 or np.abs(r).max() or 1.0
