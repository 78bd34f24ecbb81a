"""One way to fit and to judge the same model in fastgd and in each peer."""

import warnings
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special
from sklearn import linear_model, metrics
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.preprocessing import OneHotEncoder

import fastgd
from fastgd import reference

POWERS = {"gaussian": 0, "poisson": 1, "tweedie": 1.5, "gamma": 2}


@dataclass(frozen=True)
class Model:
    family: str = "binomial"  # with any number of classes
    alpha: float = 0.0
    l1_ratio: float = 0.0

    def estimator(self, contender, n_rows, **options):
        """`contender` is "fastgd", "glum", "skglm", or one of scikit-learn's solvers or classes."""
        alpha, l1_ratio, is_classifier = self.alpha, self.l1_ratio, self.family == "binomial"
        if contender == "fastgd":
            if is_classifier:
                return fastgd.LogisticRegression(alpha=alpha, l1_ratio=l1_ratio, **options)
            return fastgd.GLM(self.family, alpha=alpha, l1_ratio=l1_ratio, **options)
        if contender == "glum":
            family = {"gaussian": "normal", "tweedie": "tweedie (1.5)"}.get(self.family, self.family)
            glum = pytest.importorskip("glum")
            return glum.GeneralizedLinearRegressor(family=family, alpha=alpha, l1_ratio=l1_ratio, **options)
        if contender == "skglm":
            skglm = pytest.importorskip("skglm")
            return (skglm.SparseLogisticRegression if is_classifier else skglm.Lasso)(alpha=alpha, **options)
        if contender == "Ridge":
            return linear_model.Ridge(alpha=alpha * n_rows, **options)
        if contender == "Lasso":
            return linear_model.Lasso(alpha=alpha, **options)
        options = {"solver": contender, "max_iter": 10_000, **options}
        if is_classifier:
            C = 1 / (alpha * n_rows) if alpha else np.inf
            return linear_model.LogisticRegression(C=C, l1_ratio=l1_ratio, **options)
        return linear_model.TweedieRegressor(power=POWERS[self.family], link="log", alpha=alpha, **options)

    def fit(self, contender, X, y, **options):
        """The coefficients and intercept. For a frame, scikit-learn's time includes one-hot encoding."""
        if contender == "numpy":
            return reference.irls(X, y, family=self.family, alpha=self.alpha, tol=1e-8)
        estimator = self.estimator(contender, len(y), **options)
        with warnings.catch_warnings(action="default" if contender == "fastgd" else "ignore"):
            estimator.fit(X if contender in ("fastgd", "glum") else one_hot(X), y)
        return estimator.coef_, estimator.intercept_

    def objective(self, fit, X, y):
        coef, intercept = np.atleast_2d(fit[0]).astype(float), fit[1]
        eta = one_hot(X) @ coef.T + intercept
        if self.family != "binomial":
            mean = eta[:, 0] if self.family == "gaussian" else np.exp(eta[:, 0])
            loss = metrics.mean_tweedie_deviance(y, mean, power=POWERS[self.family]) / 2
        elif len(coef) == 1:
            loss = np.mean(np.logaddexp(0, eta[:, 0]) - y * eta[:, 0])
        else:
            loss = -special.log_softmax(eta, axis=1)[np.arange(len(y)), y].mean()
        return loss + self.alpha * (
            self.l1_ratio * np.abs(coef).sum() + (1 - self.l1_ratio) * np.sum(coef**2) / 2
        )

    def gap(self, fit, X, y):
        """How far above the optimum a fit is, relatively. A peer that comes close confirms that optimum."""
        value, best = (self.objective(f, X, y) for f in (fit, self.fit("fastgd", X, y, tol=1e-13)))
        return value / best - 1


def one_hot(X):
    """A frame's numbers and then its categories, as a matrix; anything else as it is."""
    if not hasattr(X, "columns"):
        return X
    numbers = ("passthrough", make_column_selector(dtype_exclude="category"))
    return make_column_transformer(numbers, remainder=OneHotEncoder()).fit_transform(X)


def rows(cases):
    """pytest's parameters: each case's name with fastgd, and with each of its peers."""
    return [(name, contender) for name, case in cases.items() for contender in ("fastgd", *case.peers)]


@dataclass(frozen=True)
class Fit:
    """Some data, a model, and each peer's loosest settings that come `within` of the optimum."""

    data: object
    model: Model
    peers: dict
    target: float
    within: float = 1e-8

    def run(self, race, name, contender):
        X, y = self.data()
        options = self.peers.get(contender, {})
        target = None if contender in ("fastgd", "numpy") else self.target
        fit = race(name, contender, lambda: self.model.fit(contender, X, y, **options), target=target)
        assert -1e-12 < self.model.gap(fit, X, y) < self.within
