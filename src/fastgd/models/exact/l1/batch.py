"""Proximal Newton for neighbouring alphas at once, which share a Gram matrix and every pass.

Each starts from the same point and takes unit steps. There is no line search: a model that fails to gain is
left uncertified, for the caller to try again.
"""

from dataclasses import dataclass

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.l1 import models
from fastgd.models.exact.l1.gap import duality_gap, gradient_noise
from fastgd.models.exact.l1.hessians import GramHessian
from fastgd.models.exact.l1.loss import Iterate, Quadratic
from fastgd.models.exact.l1.subproblem import Subproblem
from fastgd.models.problem.design import Design
from fastgd.models.problem.penalty import Penalty

MOST_STEPS = 25


@dataclass
class WorkingSet:
    """Some of a design's coordinates as a design of their own, its Hessian, and a point in it.

    The Hessian is from all the rows, unless these are all the coordinates.
    """

    coordinates: Array
    part: Design
    hessian: GramHessian
    base: Iterate


class Batch:
    """The arrays have a first axis over the models, and are in the working set's coordinates.

    Attributes:
        step: The Newton step from `coef`.
        scale: The ratio of each model's curvature along its last step to the shared matrix's.
        decrement: As a share of the objective; NaN for a model that has failed.
    """

    def __init__(self, design: Design, working: WorkingSet, unit: Penalty, alphas: Array) -> None:
        """The penalties are `unit`, which is of all coordinates, times each of the `alphas`."""
        self._design, self._working, self._whole_unit = design, working, unit
        self._unit, self._alphas = unit.restricted(working.coordinates), alphas[:, None, None]
        base, n = working.base, len(alphas)
        self._quadratic = Quadratic(base, working.hessian.matrix) if design.family.is_quadratic else None
        self._ridge = np.tile(self._unit.l2 * np.sqrt(alphas[0] * alphas[-1]), len(base.coef))
        self.coef, self.gradient = np.repeat([base.coef], n, axis=0), np.repeat([base.gradient], n, axis=0)
        self.loss, self.step = np.full(n, base.loss), np.zeros(self.coef.shape)
        self.value = self.loss + self._penalty(self.coef, np.arange(n))
        self.scale, self.decrement, self.n_steps = np.ones((n, 1, 1)), np.full(n, np.inf), np.zeros(n, int)
        self._next, self._noise = self.coef.copy(), np.zeros(self.coef.shape)
        self._n_solves = 0

    def descend(self, aim: Array | float, precision: float) -> None:
        """Step until each decrement is below its `aim`. `precision` is a share of the L1 weights."""
        if not self._n_solves:
            self._solve(np.arange(len(self.loss)), precision)
        while len(live := np.flatnonzero(self.decrement > aim)):
            self._move(live)
            self._solve(live[~np.isnan(self.decrement[live])], precision)

    def gaps(self, chosen: Array) -> Array:
        """Some models' duality gaps, if no coordinate outside the working set would leave zero."""
        working, coef, step = self._working, self.coef[chosen], self.step[chosen] * self.scale[chosen]
        along = None if self._quadratic is None else self._quadratic.along(step, self.value[chosen])
        cost, image = along or working.hessian.anchor.shifts(coef, step, working.base.weight)
        penalties, v = map(self._unit.times, self._alphas[chosen, 0, 0]), self.gradient[chosen] + image
        gaps = map(duality_gap, coef, self.loss[chosen], penalties, v, cost, self._noise[chosen], strict=True)
        return np.fromiter(gaps, float)

    def screen(self, n_models: int, strips: list[Design]) -> tuple[Array, Array]:
        """For the first models: about the gradient in all coordinates, and which outside would leave zero."""
        working, first = self._working, slice(n_models)
        if working.part is self._design:
            return self.gradient[first], np.zeros((n_models, self._design.shape[1]), bool)
        step, anchor = (self.step * self.scale)[first], working.hessian.anchor.coef
        v = models.shifted_gradients(strips, working.part, self.coef[first], step, anchor)
        v /= working.base.weight
        entering = np.empty((n_models, v.shape[2]), bool)
        for model, alpha in enumerate(self._alphas[first, 0, 0]):
            entering[model] = self._whole_unit.pull(v[model]) > alpha * self._whole_unit.l1_weights
        entering[:, working.coordinates] = False
        return v, entering

    def _solve(self, live: Array, precision: float) -> None:
        if not len(live):
            return
        hessian, scale, value = self._working.hessian, self.scale[live], self.value[live]
        # Dividing all else by the scale keeps the matrix, and so its factor, the same for every model.
        sub = Subproblem(
            self.coef[live], self.gradient[live] / scale, self._unit.times(self._alphas[live] / scale)
        )
        sub.ridge[:] = self._ridge
        noise = gradient_noise(value[:, None], scale[:, 0] * (hessian.diagonal + self._ridge))
        sub.tolerance[:] = noise / (4 * scale[:, 0]) + precision * sub.l1
        if self.coef.shape[1] > 1:
            sub.hold_reference_class(hessian.diagonal, noise)
        hessian.solve_each(sub, in_reverse=self._n_solves % 2 == 1, share_origin=not self._n_solves)
        self._n_solves += 1
        shape = sub.coef.shape
        self.step[live], self._noise[live] = sub.step.reshape(shape), noise.reshape(shape)
        self._next[live] = sub.destination(sub.step)
        for model in live if shape[1] > 1 else ():
            self._next[model] = self._unit.least_shifted(self._next[model])
        self.decrement[live] = scale[:, 0, 0] * sub.decrements / np.maximum(value, 1e-300)

    def _move(self, live: Array) -> None:
        coef, step = self._next[live], self.step[live]
        if self._quadratic is not None and (known := self._quadratic.at(coef)) is not None:
            loss, gradient = known
        else:
            sums = models.losses(self._working.part, coef)
            loss, gradient = sums.totals / sums.weight, sums.gradient / sums.weight
        value = loss + self._penalty(coef, live)
        with np.errstate(all="ignore"):
            flat = step.reshape(len(live), -1)
            change = gradient - self.gradient[live] + self._alphas[live] * self._unit.l2 * step
            expected = np.vecdot(flat, flat.dot(self._working.hessian.matrix) + self._ridge * flat)
            scale = np.vecdot(flat, change.reshape(flat.shape)) / expected
        gains = (value <= self.value[live] * (1 + 1e-13)) & (scale > 0) & (self.n_steps[live] < MOST_STEPS)
        self.decrement[live[~gains]] = np.nan
        live = live[gains]
        self.coef[live], self.gradient[live] = coef[gains], gradient[gains]
        self.loss[live], self.value[live], self.scale[live, 0, 0] = loss[gains], value[gains], scale[gains]
        self.n_steps[live] += 1

    def _penalty(self, coef: Array, live: Array) -> Array:
        by_output = np.abs(coef).dot(self._unit.l1_weights) + (coef * coef).dot(self._unit.l2) / 2
        return self._alphas[live, 0, 0] * by_output.sum(axis=1)
