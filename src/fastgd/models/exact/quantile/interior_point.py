"""Mehrotra's predictor-corrector method for a `Program`.

Each line's r is split into `over - under`, both positive, and its slope is low + width * `place`, with
`place` and `rest` = 1 - `place` positive. At the optimum over * rest = under * place = 0. The method follows
the path on which all those products are equal, as they fall to zero.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.quantile.program import Program
from fastgd.solvers.factorisation import TRUSTED, Cholesky, whiten

TO_BOUNDARY = 0.9995  # the share of the way that a step may go


class _Inverse(NamedTuple):
    solve: Callable[[Array], Array]
    null: Array
    is_empty: Array  # whether each coordinate is in no line at all


@dataclass
class Answer:
    """Where the method ended.

    Attributes:
        slopes: Each row's, weighted.
        imbalance: The gradient that all the lines' slopes leave, which is zero at the optimum.
        repair: The most that any `place` must move to make it so.
    """

    coef: Array
    slopes: Array
    imbalance: Array
    repair: float


class InteriorPoint:
    """One solve.

    Attributes:
        null: Columns that span the steps which change no r.
    """

    def __init__(self, program: Program, uncertainty: Array) -> None:
        """`uncertainty` is the relative rounding error of each coordinate's column."""
        self.program, self._uncertainty = program, uncertainty
        self.step = np.zeros(len(program.start))
        sizes = np.abs(program.target)
        of_rows = sizes[: program.n_rows]
        typical = np.minimum(of_rows, np.quantile(of_rows, 0.9)).mean()
        self._first_product = product = max(typical, 1e-6 * of_rows.mean()) / 2 or sizes.max() or 1.0
        lesser = product * (1 + 2 * product / (np.hypot(sizes, 2 * product) + sizes))
        self.over, self.under = (
            lesser + np.maximum(-program.target, 0),
            lesser + np.maximum(program.target, 0),
        )
        self.place, self.rest = product / self.under, product / self.over

        self._unweighted = self._factor(program.width)
        identity = np.eye(len(self.step))
        self.null = np.hstack([self._unweighted.null, identity[:, self._unweighted.is_empty]])

    def run(self, tolerance: float, max_iter: int, goes_on: Callable[[Array], bool]) -> Answer:
        """`tolerance` is a share of a typical residual. `goes_on` is given each step from the start."""
        program, least = self.program, np.inf
        total_width, of_rows = float(program.width.sum()), slice(program.n_rows)
        rows_share = float(program.width[of_rows].sum()) / total_width
        for _ in range(max_iter):
            product = float(program.width @ (self.over * self.rest + self.under * self.place)) / total_width
            if product < 1e-3 * self._first_product:
                sizes = (self.over + self.under)[of_rows][:: 1 + program.n_rows // 256]
                typical = max(np.sort(sizes)[len(sizes) // 2], 1e-3 * self._first_product)
                has_stalled = 0.9 * least < product < 1e-9 * self._first_product
                if product <= tolerance * typical * rows_share or has_stalled:
                    break
            least = min(least, product)
            self._advance(product / 2, total_width)
            if not goes_on(self.step):
                break
        return self._answer()

    def _advance(self, product: float, total_width: float) -> None:
        program, over, under, place, rest = self.program, self.over, self.under, self.place, self.rest
        over_rate, under_rate = over / rest, under / place
        give = 1 / (over_rate + under_rate)
        weight = program.width * give
        solve = self._factor(weight).solve
        slopes, own = program.low + program.width * place, program.linear + program.l2 * self.step
        # Zero but for rounding error, which a detour through large values would leave behind.
        drift = over - under - (program.forward(self.step) - program.target)

        def direction(to_over: Array, to_under: Array) -> tuple[Array, Array, Array, Array]:
            """Newton's, given how `over` and `under` should change if `place` did not."""
            wanted = to_over - to_under + drift
            step = solve(program.backward(weight * wanted - slopes) - own)
            d_place = (program.forward(step) - wanted) * give
            return step, d_place, to_over + over_rate * d_place, to_under - under_rate * d_place

        def lengths(d_place: Array, d_over: Array, d_under: Array) -> tuple[float, float]:
            primal = TO_BOUNDARY / max(TO_BOUNDARY, -(d_over / over).min(), -(d_under / under).min())
            dual = TO_BOUNDARY / max(TO_BOUNDARY, (d_place / rest).max(), -(d_place / place).min())
            return (min(primal, dual),) * 2 if program.l2.any() else (primal, dual)

        _, d_place, d_over, d_under = direction(-over, -under)
        primal, dual = lengths(d_place, d_over, d_under)
        moved, d_over, d_under = dual * d_place, primal * d_over, primal * d_under
        reached = (over + d_over) * (rest - moved) + (under + d_under) * (place + moved)
        goal = product * min(float(program.width @ reached) / (2 * total_width * product), 1) ** 3
        step, d_place, d_over, d_under = direction(
            (goal + d_over * moved) / rest - over, (goal - d_under * moved) / place - under
        )
        primal, dual = lengths(d_place, d_over, d_under)
        self.step = self.step + primal * step
        over += primal * d_over
        under += primal * d_under
        place += dual * d_place
        rest -= dual * d_place

    def _factor(self, weight: Array) -> _Inverse:
        matrix = self.program.normal_matrix(weight)
        factor, is_empty = Cholesky(matrix), matrix.diagonal() == 0
        if factor.rcond >= TRUSTED:
            return _Inverse(lambda vector: factor.solve(vector * ~is_empty), matrix[:, :0], is_empty)
        # So it is for collinear columns, and near an optimum that is not unique.
        whitening = whiten(matrix, partial(self.program.multiply, weight), self._uncertainty)
        return _Inverse(whitening.solve, whitening.null, is_empty)

    def _answer(self) -> Answer:
        program, n_rows = self.program, self.program.n_rows
        slopes = program.low + program.width * self.place
        imbalance = program.backward(slopes) + program.linear + program.l2 * self.step
        repair = program.forward(self._unweighted.solve(imbalance))
        coef = program.start + self.step
        # A line whose slope is between its limits is at its kink, which the path only approaches.
        at_kink = np.maximum(self.over, self.under) < self._first_product * np.minimum(self.place, self.rest)
        at_kink = at_kink[n_rows:]
        coef[program.kinked[at_kink]] = program.kinks[at_kink]
        return Answer(coef, slopes[:n_rows], imbalance, float(np.abs(repair).max()))
