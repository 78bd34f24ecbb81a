"""An independent minimiser: Newton's method in NumPy, with each step found by least squares on the rows."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import linalg, sparse, special


def half_deviance(family, y, eta):
    """With its first two derivatives."""
    if family == "gaussian":
        return (eta - y) ** 2 / 2, eta - y, np.ones_like(eta)
    if family == "binomial":
        margin = np.where(y > 0, eta, -eta)
        wrong = special.expit(-margin)
        return np.logaddexp(0, -margin), np.where(y > 0, -wrong, wrong), wrong * special.expit(margin)
    if family == "poisson":
        mean = np.exp(eta)
        return mean - y + special.xlogy(y, y) - y * eta, mean - y, mean
    ratio = y * np.exp(-eta)
    return ratio - 1 - np.log(y) + eta, 1 - ratio, ratio


@dataclass
class Truth:
    """A problem with an intercept. Under an L1 penalty, `least` searches only the start's own orthant."""

    X: object
    y: np.ndarray
    family: str
    alpha: float = 0.0
    l1_ratio: float = 0.0
    weight: np.ndarray | None = None

    def __post_init__(self):
        X = np.asarray(self.X.toarray() if sparse.issparse(self.X) else self.X, float)
        self.centre = np.median(X, axis=0)
        self.Z = np.c_[np.ones(len(X)), X - self.centre]
        self.share = np.ones(len(X)) if self.weight is None else self.weight.astype(float)
        self.share /= self.share.sum()
        self.l1, self.l2 = (
            np.outer([self.l1_ratio, 1 - self.l1_ratio], np.arange(X.shape[1] + 1) > 0) * self.alpha
        )

    def point(self, model):
        coef = np.ravel(model.coef_)
        return np.r_[np.ravel(model.intercept_)[0] + coef @ self.centre, coef]

    @np.errstate(all="ignore")
    def value(self, x):
        return (
            self.share @ half_deviance(self.family, self.y, self.Z @ x)[0]
            + self.l1 @ abs(x)
            + self.l2 @ x**2 / 2
        )

    def value_of(self, model):
        return self.value(self.point(model))

    @np.errstate(all="ignore")
    def least(self, model, n_steps=50):
        """The least objective found from the model's coefficients, even past steps that gain nothing."""
        x = self.point(model)
        free, least = (x != 0) | (self.l1 == 0), self.value(x)
        for _ in range(n_steps):
            _, slope, curvature = half_deviance(self.family, self.y, self.Z @ x)
            gradient = (self.share * slope) @ self.Z + self.l1 * np.sign(x) + self.l2 * x
            root = np.vstack([np.sqrt(self.share * curvature)[:, None] * self.Z, np.diag(self.l2**0.5)])[
                :, free
            ]
            size = np.linalg.norm(root, axis=0) + 1e-150
            r = linalg.qr(np.vstack([root / size, 1e-12 * np.eye(len(size))]), mode="raw")[1]
            step = np.zeros(len(x))
            step[free] = -linalg.cho_solve((r, False), gradient[free] / size, check_finite=False) / size
            if not np.abs(self.Z @ step).max() > 1e-7:
                break
            trials = (x + step / 2**halvings for halvings in range(60))
            x = next((trial for trial in trials if self.value(trial) <= least * (1 + 1e-14)), x)
            least = min(least, self.value(x))
        return least

    def check(self, model):
        assert model.converged_
        assert self.value_of(model) <= self.least(model) * (1 + 1e-6)
        assert model.loss_curve_[-1] == pytest.approx(self.value_of(model), rel=1e-6)


@pytest.fixture(scope="session")
def truth():
    return Truth


@pytest.fixture(scope="session")
def respond():
    def draw(rng, family, eta):
        if family == "gaussian":
            return eta + rng.standard_normal(len(eta))
        if family == "binomial":
            return 1.0 * (rng.random(len(eta)) < special.expit(eta))
        return 1.0 * rng.poisson(np.exp(eta)) if family == "poisson" else rng.gamma(3, np.exp(eta) / 3)

    return draw
