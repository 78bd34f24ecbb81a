"""One way to fit and to judge the same model in fastgd and in each peer."""

import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module

import numpy as np
import pytest
from interpreters import Python
from scipy import special
from sklearn import metrics
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.preprocessing import OneHotEncoder

from fastgd import reference

POWERS = {"gaussian": 0, "poisson": 1, "tweedie": 1.5, "gamma": 2}


@dataclass(frozen=True)
class Model:
    family: str = "binomial"  # with any number of classes
    alpha: float = 0.0
    l1_ratio: float = 0.0

    def recipe(self, contender, n_rows, **options):
        """The module, the class and the settings of a contender's estimator.

        `contender` is "fastgd", "glum", "skglm", or one of scikit-learn's solvers or classes. With "intelex "
        before it, such a name stands for its counterpart in scikit-learn-intelex.
        """
        alpha, is_classifier = self.alpha, self.family == "binomial"
        penalty = {"alpha": alpha, "l1_ratio": self.l1_ratio}
        if contender == "fastgd":
            if is_classifier:
                return "fastgd", "LogisticRegression", penalty | options
            return "fastgd", "GLM", {"family": self.family} | penalty | options
        if contender == "glum":
            family = {"gaussian": "normal", "tweedie": "tweedie (1.5)"}.get(self.family, self.family)
            return "glum", "GeneralizedLinearRegressor", {"family": family} | penalty | options
        if contender == "skglm":
            return (
                "skglm",
                "SparseLogisticRegression" if is_classifier else "Lasso",
                {"alpha": alpha} | options,
            )
        name = contender.removeprefix("intelex ")
        module = "sklearn.linear_model" if name == contender else "sklearnex.linear_model"
        classes = {"LinearRegression": {}, "Ridge": {"alpha": alpha * n_rows}, "Lasso": {"alpha": alpha}}
        if name in classes:
            return module, name, classes[name] | options
        settings = {"solver": name, "max_iter": 10_000} | penalty | options
        if not is_classifier:
            return module, "TweedieRegressor", {"power": POWERS[self.family], "link": "log"} | settings
        settings["alpha"] *= n_rows
        if name != contender:  # intelex follows scikit-learn 1.9, which has only C
            settings["C"] = 1 / strength if (strength := settings.pop("alpha")) else np.inf
        return module, "LogisticRegression", settings

    def estimator(self, contender, n_rows, **options):
        module, name, settings = self.recipe(contender, n_rows, **options)
        return getattr(import_module(module), name)(**settings)

    def fit(self, contender, X, y, **options):
        """The coefficients and intercept. For a frame, scikit-learn's time includes one-hot encoding."""
        if contender == "numpy":
            return reference.irls(X, y, family=self.family, alpha=self.alpha, tol=1e-8)
        estimator = self.estimator(contender, len(y), **options)
        with warnings.catch_warnings(action="default" if contender == "fastgd" else "ignore"):
            estimator.fit(X if contender == "fastgd" else one_hot(X), y)
        return estimator.coef_, estimator.intercept_

    def entry(self, contender, X, y, **options):
        """`fit` in the form that `race` takes, in another interpreter if the contender needs one."""
        if not contender.startswith(("glum", "skglm", "intelex")):
            return partial(self.fit, contender, X, y, **options)
        module, name, settings = self.recipe(contender, len(y), **options)
        return Python(
            setup=f"from {module} import {name}",
            call=f"{name}(**settings).fit(X, y)",
            result="fit.coef_, fit.intercept_",
            data={"X": X, "y": y, "settings": settings},
        )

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

    def optimum(self, X, y):
        """The least value of the objective. A peer that comes close confirms it."""
        return self.objective(self.fit("fastgd", X, y, tol=1e-13), X, y)

    def gap(self, fit, X, y):
        """How far above the optimum a fit is, relatively."""
        return self.objective(fit, X, y) / self.optimum(X, y) - 1


def one_hot(X):
    """A frame's numbers and then its categories, as a matrix; anything else as it is."""
    if not hasattr(X, "columns"):
        return X
    numbers = ("passthrough", make_column_selector(dtype_exclude="category"))
    return make_column_transformer(numbers, remainder=OneHotEncoder()).fit_transform(X)


def rows(cases):
    """pytest's parameters: each case's name with fastgd, and with each of its peers."""
    return [
        pytest.param(name, contender, marks=case.marks(contender))
        for name, case in cases.items()
        for contender in ("fastgd", *case.peers)
    ]


@dataclass(frozen=True)
class Fit:
    """Some data, a model, and each peer's loosest settings that come `within` of the optimum.

    The fastest peer stands first. `slow` names the contenders that take over about three seconds.
    """

    data: object
    model: Model
    peers: dict
    target: float
    within: float = 1e-8
    slow: tuple = ()

    def marks(self, contender):
        is_runner_up = contender not in ("fastgd", next(iter(self.peers)))
        return [pytest.mark.slow] * (contender in self.slow) + [pytest.mark.runner_up] * is_runner_up

    @cached_property
    def optimum(self):
        return self.model.optimum(*self.data())

    def run(self, race, name, contender):
        X, y = self.data()
        entry = self.model.entry(contender, X, y, **self.peers.get(contender, {}))
        fit = race(name, contender, entry, target=None if contender in ("fastgd", "numpy") else self.target)
        assert -1e-12 < self.model.objective(fit, X, y) / self.optimum - 1 < self.within
