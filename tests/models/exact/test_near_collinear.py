"""Columns that all but cancel, against fits to the same data with the differences taken beforehand."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn import linear_model

from fastgd import GLM, LinearRegression, LogisticRegression
from fastgd.models.problem.penalty import Penalty

DURATION = 10.0  # seconds, between times that are spread over a year


def trips(n, p, kind="pair"):
    """X, the plain columns that span the same space, and a signal that depends on the duration."""
    rng = np.random.default_rng(0)
    plain = rng.standard_normal((n, p))
    plain[:, 1] = 0.6 * plain[:, 1] + 0.8 * plain[:, 5]
    X = plain.copy()
    X[:, 0] = 1.7e9 + 1e7 * plain[:, 0]
    X[:, 1] = X[:, 0] + DURATION * plain[:, 1]
    if kind == "sum":
        X[:, 2] *= 3e6
        X[:, 1] += X[:, 2]
    if kind == "chain":
        X[:, 2] = X[:, 1] + DURATION * plain[:, 2]
    if kind == "standardised":
        X = (X - X.mean(axis=0)) / X.std(axis=0)
    return X, plain, plain[:, 1] - plain[:, 2] / 2 + plain @ rng.normal(0, 0.5 * p**-0.5, p)


def noisy(signal):
    return signal + np.random.default_rng(1).standard_normal(len(signal))


def labels(signal, n_classes):
    noise = np.random.default_rng(1).gumbel(size=(len(signal), n_classes))
    return (np.outer(signal, np.linspace(-1, 1, n_classes)) + noise).argmax(axis=1)


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
@pytest.mark.parametrize("kind", ["pair", "sum", "chain", "standardised"])
def test_wide_ridge(kind, solver):
    X, plain, signal = trips(3000, 600, kind)
    y = noisy(signal)
    expected = linear_model.LinearRegression().fit(plain, y).predict(plain)
    found = LinearRegression(alpha=1e-20, solver=solver).fit(X, y).predict(X)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_wide_logistic_with_weights(container):
    X, plain, signal = trips(4000, 400)
    y, weight = labels(signal, 2), np.arange(4000) % 3
    model = LogisticRegression(alpha=1e-3, solver="lbfgs").fit(container(X), y, sample_weight=weight)
    pull = (model.predict_proba(container(X))[:, 1] - y) * weight / weight.sum()
    along = 1e-3 * (model.coef_[0, 1] - model.coef_[0, 0]) / DURATION
    assert model.coef_[0, 1] * DURATION > 1
    assert abs(pull @ plain[:, 1] + along) < 1e-5


@pytest.mark.parametrize("n_classes", [2, 3, 4])
@pytest.mark.parametrize("kind", ["pair", "sum", "chain"])
def test_lasso(kind, n_classes):
    X, plain, signal = trips(3000, 12, kind)
    y = labels(signal, n_classes)
    expected = linear_model.LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10).fit(plain, y)
    found = LogisticRegression(alpha=1e-7, l1_ratio=1).fit(X, y)
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(plain), atol=1e-4)


def test_wide_lasso_pays_for_both_twins():
    X, plain, signal = trips(3000, 900)
    y = noisy(signal)
    plain[:, :2] *= [1e7, DURATION / 2]
    expected = linear_model.Lasso(0.02, tol=1e-12).fit(plain, y)
    found = LinearRegression(alpha=0.02, l1_ratio=1).fit(X, y)
    np.testing.assert_allclose(found.predict(X), expected.predict(plain), atol=1e-3)


@pytest.mark.parametrize("solver", ["gd", "sgd", "adam"])
def test_first_order_solvers(solver):
    X, plain, signal = trips(5000, 8)
    y = np.random.default_rng(1).poisson(special.expit(signal) * 5)
    found = GLM("poisson", alpha=1e-6, solver=solver, random_state=0).fit(X, y)
    assert found.score(X, y) == pytest.approx(GLM("poisson").fit(plain, y).score(plain, y), abs=1e-3)


@pytest.mark.parametrize("n_classes", [3, 4, 7])
@pytest.mark.parametrize("l2", [0, 0.3, 30])
def test_no_other_shift_of_the_classes_costs_less(l2, n_classes):
    coef = np.random.default_rng(0).normal(1, 2, (n_classes, 20))
    for column in coef.T[:, :, None]:
        penalty = Penalty(np.full(1, l2), np.ones(1))
        shifted = penalty.least_shifted(column)
        assert np.ptp(shifted - column) < 1e-12
        assert penalty(shifted) <= min(penalty(shifted + t) for t in (-1e-3, 1e-3)) + 1e-12
