"""Exact fits at default settings, and prediction."""

from functools import partial

import numpy as np
import problems
import pytest
from contenders import Fit, Model, rows
from problems import dense
from scipy import special

M = 1_000_000
FLIGHTS = 327_346


def glm(family):
    peers = {"lbfgs": {"tol": 1e-5}, "newton-cholesky": {}, "glum": {}}
    return Fit(partial(dense, M, 100, family), Model(family, 1 / M), peers, 5)


CASES = {
    "logistic, 1M x 100, clean": Fit(
        partial(dense, M, 100),
        Model(alpha=1 / M),
        {"intelex lbfgs": {"tol": 1e-5}, "lbfgs": {"tol": 1e-5}, "glum": {}, "numpy": {}},
        7,
    ),
    "logistic, 1M x 100, raw": Fit(
        partial(dense, M, 100, raw=True),
        Model(alpha=1 / M),
        {"glum": {}, "newton-cholesky": {}, "numpy": {}},
        20,
    ),
    "flights, dense, 327k x 30": Fit(
        problems.flights_dense, Model(alpha=1 / FLIGHTS), {"newton-cholesky": {}, "glum": {}, "numpy": {}}, 8
    ),
    "flights, one-hot, 327k x 14,917": Fit(
        problems.flights_one_hot, Model(alpha=1 / FLIGHTS), {"newton-cg": {"tol": 1e-7}}, 5
    ),
    "Fashion-MNIST softmax, to 0.3499": Fit(
        problems.fashion_mnist,
        Model(alpha=1 / 60_000),
        {"newton-cg": {"tol": 1e-5}},
        6,
        within=1.6e-4,
        slow=("fastgd", "newton-cg"),
    ),
    "least squares, 1M x 100": Fit(
        partial(dense, M, 100, "gaussian"),
        Model("gaussian"),
        {"intelex LinearRegression": {}, "Ridge": {}, "numpy": {}},
        5,
    ),
    "lasso, 1M x 100": Fit(
        partial(dense, M, 100, "gaussian"),
        Model("gaussian", 0.01, 1),
        {"Lasso": {"precompute": True}, "glum": {}},
        4,
    ),
    **{f"{family}, 1M x 100": glm(family) for family in ("poisson", "gamma", "tweedie")},
    "L1 logistic, 1M x 100": Fit(
        partial(dense, M, 100, n_active=20),
        Model(alpha=1e-3, l1_ratio=1),
        {"glum": {}, "newton-cd-gram": {}, "skglm": {"tol": 1e-5}, "liblinear": {"intercept_scaling": 1e3}},
        5,
    ),
    "frame, 1M x (10 numbers, 3 categories)": Fit(
        partial(problems.table, M, 10, (10, 50, 200)),
        Model(alpha=1 / M),
        {"glum": {"gradient_tol": 1e-6}, "newton-cholesky": {"tol": 1e-6}, "newton-cg": {"tol": 1e-6}},
        5,
    ),
    "logistic, 500 x 5": Fit(
        partial(dense, 500, 5),
        Model(alpha=1 / 500),
        {"lbfgs": {"tol": 1e-5}, "newton-cholesky": {}, "numpy": {}},
        2,
    ),
}


@pytest.mark.parametrize(("name", "contender"), rows(CASES))
def test_fit(race, name, contender):
    CASES[name].run(race, name, contender)


@pytest.mark.parametrize("contender", ["fastgd", "scikit-learn"])
@pytest.mark.parametrize("n", [1, M])
def test_predict_proba(race, n, contender):
    X, y = dense(M, 100)
    model = (
        Model(alpha=1e-3)
        .estimator("fastgd" if contender == "fastgd" else "lbfgs", 5000)
        .fit(X[:5000], y[:5000])
    )
    X = X[:n]
    found = race(f"predict_proba, {n:,} x 100", contender, lambda: model.predict_proba(X), target=2)
    np.testing.assert_allclose(found[:, 1], special.expit(X @ model.coef_[0] + model.intercept_), rtol=1e-10)
