"""Fewer rows than columns, against the singular value decomposition and optimality conditions."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastgd
from fastgd import GLM, LinearRegression, LogisticRegression

KINDS = ["plain", "raw", "huge", "timestamps", "smooth", "repeated rows"]


def short(kind, n=220, p=700):
    """X, and a signal from it."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    if kind == "smooth":  # like spectra
        X = rng.standard_normal((n, n)) * np.geomspace(0.3, 1e-6, n) @ X
    if kind == "repeated rows":
        X[n // 2 :] = X[: n // 2]
    signal = X @ rng.normal(0, p**-0.5, p) + rng.normal(0, 0.5, n)
    if kind == "raw":
        X = (X + rng.uniform(-5, 5, p)) * 10 ** rng.uniform(-2, 3, p)
    if kind == "huge":
        X = (X + 3) * 1e6 * rng.uniform(0.3, 3, p)
    if kind == "timestamps":
        X[:, :3] = 1.7e9 + 1e7 * X[:, :3]
    return X, signal


def by_svd(X, y, alpha):
    u, s, v = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    return (s > 1e-12 * s[0]) * s / (s * s + len(y) * alpha) * ((y - y.mean()) @ u) @ v


def assert_near(found, expected, rtol=1e-7):
    assert np.linalg.norm(found - expected) < rtol * np.linalg.norm(expected)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sparse.csr_array])
@pytest.mark.parametrize("kind", KINDS)
def test_ridge(kind, container):
    X, y = short(kind)
    model = LinearRegression(alpha=0.01).fit(container(X), y)
    assert_near(model.coef_, by_svd(X, y, 0.01))
    assert model.n_iter_ < 12


@pytest.mark.parametrize("kind", ["raw", "smooth"])
def test_ridge_with_more_columns_than_a_hessian_may_have(kind):
    X, y = short(kind, 300, 5000)
    models = [LinearRegression(alpha=0.003, n_threads=n).fit(X, y) for n in (1, 3)]
    assert_near(models[0].coef_, by_svd(X, y, 0.003))
    np.testing.assert_array_equal(models[0].coef_, models[1].coef_)


@pytest.mark.parametrize("p", [230, 700])
@pytest.mark.parametrize("kind", KINDS)
def test_least_norm(kind, p):
    X, y = short(kind, p=p)
    with pytest.warns(fastgd.CollinearityWarning, match=f"and {p - 20} more|and {p - 23} more"):
        model = LinearRegression().fit(X, y)
    assert_near(model.coef_, by_svd(X, y, 0))


def test_a_column_that_two_rows_determine_is_not_called_collinear():
    X, y = short("plain", 20, 80)
    X[1, 1:] = X[0, 1:]
    with pytest.warns(fastgd.CollinearityWarning, match="others: x1, x2, .* and 59 more"):
        model = LinearRegression().fit(X, y)
    assert model.coef_[0] == pytest.approx((y[1] - y[0]) / (X[1, 0] - X[0, 0]))


def test_least_norm_of_raw_sparse_columns():
    rng = np.random.default_rng(0)
    X = sparse.random_array((1000, 2500), density=0.005, rng=rng) * 10 ** rng.uniform(-2, 3, 2500)
    y = rng.standard_normal(1000)
    with pytest.warns(fastgd.CollinearityWarning):
        model = LinearRegression().fit(X, y)
    assert_near(model.coef_, by_svd(X.toarray(), y, 0), 1e-6)


@pytest.mark.parametrize("kind", ["plain", "huge"])
def test_weights_act_as_repeats_and_a_warm_start_leaves_no_trace(kind):
    (X, y), rng = short(kind), np.random.default_rng(1)
    repeats = rng.integers(0, 3, len(y))
    model = LinearRegression(alpha=0.01, warm_start=True).fit(X[:, ::-1], y).fit(X, y, repeats)
    assert_near(model.coef_, by_svd(X.repeat(repeats, axis=0), y.repeat(repeats), 0.01))


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kind", ["raw", "huge", "smooth"])
def test_a_classifier_that_can_fit_every_row_reaches_its_optimum(kind, n_classes, solver):
    X, signal = short(kind)
    y = np.digitize(signal, np.linspace(-1, 1, n_classes + 1)[1:-1])
    model = LogisticRegression(alpha=0.01, solver=solver).fit(X, y)
    # Each true class's residual is found from the others', which keep their digits.
    residual = model.predict_proba(X)
    residual[np.arange(len(y)), y] = 0
    residual[np.arange(len(y)), y] = -residual.sum(axis=1)
    slope = residual[:, -len(model.coef_) :].T @ (X - X.mean(axis=0)) / len(y)
    assert_near(-slope / 0.01, model.coef_, 1e-6 if solver == "auto" else 1e-2)


def test_raw_columns_beside_categories():
    (X, signal), rng = short("raw"), np.random.default_rng(1)
    codes, y = rng.permutation(len(X)) % 50, rng.poisson(np.exp(signal))
    frame = pd.DataFrame(X).add_prefix("x").assign(group=pd.Categorical(codes))
    expected = GLM("poisson", alpha=0.01, solver="newton").fit(np.c_[X, np.eye(50)[codes]], y)
    assert_near(GLM("poisson", alpha=0.01).fit(frame, y).coef_, expected.coef_, 1e-6)
