"""The manual's objective in NumPy, and a slow minimiser of it that shares nothing with fastgd.

Each Newton step is a bounded least-squares problem, solved by SciPy within one orthant. Every value reported
is the objective at a feasible point, and so is never below the optimum.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, optimize, special

# A loss takes y and the predictors, both rows x outputs, and gives its values, slopes and curvatures.


def squared(y, eta):
    return (eta - y) ** 2 / 2, eta - y, np.ones_like(eta)


def logistic(y, eta):
    sign = 2 * y - 1
    wrong = special.expit(-sign * eta)
    return np.logaddexp(0, -sign * eta), -sign * wrong, wrong * special.expit(sign * eta)


def softmax(y, eta):
    """y holds indicators. The probabilities stand in for the curvatures."""
    log_p = special.log_softmax(eta, axis=1)
    others = np.exp(log_p) * (1 - y)
    return np.where(y, -log_p, 0), others - y * others.sum(axis=1, keepdims=True), np.exp(log_p)


def poisson(y, eta):
    mean = np.exp(eta)
    return mean - y + special.xlogy(y, y) - y * eta, mean - y, mean


def gamma(y, eta):
    ratio = y * np.exp(-eta)
    return ratio - 1 - np.log(y) + eta, 1 - ratio, ratio


def tweedie(y, eta):
    """Of power 1.5."""
    rising, falling = np.exp(eta / 2), np.where(y > 0, y * np.exp(-eta / 2), 0)
    return 2 * (rising + falling) - 4 * np.sqrt(y), rising - falling, (rising + falling) / 2


def negative_binomial(dispersion, y, eta):
    if dispersion == 0:
        return poisson(y, eta)
    odds, size = eta + np.log(dispersion), y + 1 / dispersion
    value = special.xlogy(y, y) - y * eta + size * (np.logaddexp(0, odds) - np.log1p(dispersion * y))
    return value, size * special.expit(odds) - y, size * special.expit(odds) * special.expit(-odds)


def squared_hinge(y, eta):
    sign = 2 * y - 1
    shortfall = np.maximum(1 - sign * eta, 0)
    return shortfall**2, -2 * sign * shortfall, 2.0 * (shortfall > 0)


def huber(threshold, y, eta):
    slope = np.clip(eta - y, -threshold, threshold)
    return slope * (eta - y - slope / 2), slope, 1.0 * (np.abs(slope) < threshold)


@dataclass(frozen=True)
class Pinball:
    """With its kink rounded over some `width`."""

    quantile: float
    width: float = 0.0

    def __call__(self, y, eta):
        size, tilt = np.hypot(eta - y, self.width), 0.5 - self.quantile
        return size / 2 + tilt * (eta - y), (eta - y) / size / 2 + tilt, self.width**2 / size**3 / 2


@dataclass
class Objective:
    """A point has a row for each output and a column for each of X's. `l1` to `high` are by column."""

    X: np.ndarray
    y: np.ndarray
    loss: Callable
    share: np.ndarray
    offset: np.ndarray
    l1: np.ndarray
    l2: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def predictors(self, point):
        return self.X @ point.T + self.offset[:, None]

    @np.errstate(all="ignore")
    def __call__(self, point):
        rows = self.loss(self.y, self.predictors(point))[0].sum(axis=1)
        value = self.share @ rows + np.sum(self.l1 * np.abs(point) + self.l2 * point**2 / 2)
        return np.inf if np.isnan(value) else value

    @np.errstate(all="ignore")
    def rounding(self, point):
        """How far rounding in the predictors can move the objective."""
        eta, blur = self.predictors(point), 4 * np.finfo(float).eps * np.abs(self.X) @ np.abs(point).T
        change = self.loss(self.y, eta + blur)[0] - self.loss(self.y, eta)[0]
        return np.linalg.norm(self.share * np.abs(change).sum(axis=1))

    def least(self, start):
        """The best point that is found from `start`."""
        if not isinstance(self.loss, Pinball):
            return self._newton(start, 100)
        best = point = start
        for width in self(start) * 0.1 ** np.arange(1, 10):
            point = replace(self, loss=replace(self.loss, width=width))._newton(point, 12)
            best = min(best, point, key=self)
        return best

    @np.errstate(all="ignore")
    def _newton(self, point, n_steps):
        """It goes on while any predictor moves, since one far row can make the gain of a step tiny."""
        value, n_idle = self(point), 0
        for _ in range(n_steps if np.isfinite(value) else 0):
            step = self._step(point)
            for length in 0.25 ** np.arange(25):
                trial = np.clip(point + length * step, self.low, self.high)
                if (reached := self(trial)) <= value * (1 + 1e-14):
                    break
            else:
                break
            moves = np.abs(self.X @ (trial - point).T) / (1 + np.abs(self.predictors(point)))
            point, value, gain = trial, reached, value - reached
            n_idle = n_idle + 1 if gain <= 1e-12 * value else 0
            if n_idle == 20 or (n_idle and moves.max() < 1e-5):
                break
        return point

    def _step(self, point):
        _, slope, curvature = self.loss(self.y, self.predictors(point))
        gradient = (self.share * slope.T) @ self.X + self.l2 * point
        sign = np.where(point != 0, np.sign(point), -np.sign(gradient))
        low = np.where((self.l1 > 0) & (sign >= 0), np.maximum(self.low, 0), self.low) - point
        high = np.where((self.l1 > 0) & (sign <= 0), np.minimum(self.high, 0), self.high) - point
        free, step = low < high, np.zeros(point.shape)
        root = self._hessian_root(curvature)[:, free.ravel()]
        size = np.linalg.norm(root, axis=0) + 1e-12 * np.broadcast_to(self._typical, point.shape)[free]
        r = np.linalg.qr(np.vstack([root / size, 1e-10 * np.eye(len(size))]), mode="r")
        target = linalg.solve_triangular(r, -(gradient + self.l1 * sign)[free] / size, trans="T")
        scaled, limits = linalg.solve_triangular(r, target), (low[free] * size, high[free] * size)
        if np.any((scaled < limits[0]) | (scaled > limits[1])):
            scaled = optimize.lsq_linear(r, target, limits, method="bvls", tol=1e-15).x
        step[free] = scaled / size
        for limit in (low, high):
            step = np.where(np.isclose(step, limit, rtol=1e-12, atol=0), limit, step)
        return step

    def _hessian_root(self, curvature):
        """A matrix whose Gram matrix is the Hessian."""
        n_outputs = curvature.shape[1]
        mix = np.eye(n_outputs) - (curvature[:, None, :] if self.loss is softmax else 0)
        rows = np.einsum("ikl,ij->iklj", np.sqrt(self.share[:, None] * curvature)[:, :, None] * mix, self.X)
        return np.vstack([rows.reshape(curvature.size, -1), np.diag(np.tile(np.sqrt(self.l2), n_outputs))])

    @cached_property
    def _typical(self):
        return np.abs(self.X).mean(axis=0) + 1e-100
