"""partial_fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import fastgd
from fastgd import GLM, LinearRegression, LogisticRegression, reference


def feed(model, X, y, size, **options):
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size], **options)
    return model


def test_one_pass_at_the_defaults_nears_the_optimum(family, simulate, objective):
    X, y = simulate(20_000, 6, **family)
    assert objective(feed(GLM(**family), X, y, 500), X, y) <= 1.01 * objective(GLM(**family).fit(X, y), X, y)


@pytest.mark.parametrize("size", [1, 50, 5000])
def test_every_rule_learns_from_any_size_of_batch(rule, size, simulate, objective):
    X, y = simulate(600 if size == 1 else 10_000, 3)
    model = feed(LogisticRegression(solver=rule), X, y, size, classes=[0, 1])
    assert objective(model, X, y) <= (1.05 if size == 1 else 1.01) * objective(
        LogisticRegression().fit(X, y), X, y
    )


@pytest.mark.parametrize("solver", ["auto", "adam"])
def test_a_line_on_raw_values(solver):
    x = np.random.default_rng(0).uniform(0, 1000, (2000, 1))
    model = feed(LinearRegression(solver=solver), x, 2 * x[:, 0] + 1, 100)
    assert model.coef_[0] == pytest.approx(2, abs=1e-6 if solver == "auto" else 5e-2)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_column_that_first_varies_later(scale, container):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 2))
    X[:10_000, 1] = 0
    y = X @ [1, 3] + 0.1 * rng.standard_normal(20_000)
    model = feed(LinearRegression(), container(X * [1, scale]), y, 200)
    np.testing.assert_allclose(model.coef_ * [1, scale], [1, 3], atol=0.02)


def test_wide_sparse_stream(objective):
    rng = np.random.default_rng(0)
    columns = (rng.random((40_000, 5)) ** 4 * 20_000).astype(int)
    X = sparse.csr_array((np.ones(200_000), columns.ravel(), np.arange(40_001) * 5), (40_000, 20_000))
    y = (X @ rng.standard_normal(20_000) + rng.logistic(size=40_000) > 0).astype(int)
    model = feed(LogisticRegression(alpha=1e-4), X, y, 1000)
    assert objective(model, X, y) <= 1.03 * objective(clone(model).fit(X, y), X, y)


def test_the_textbook_stream_is_the_references_epoch(simulate):
    X, y = simulate()
    options = {
        "lr": fastgd.schedules.inverse_time(1e-3, 0.1),
        "batch_size": 20,
        "precondition": False,
        "shuffle": False,
    }
    model = feed(LogisticRegression(solver="adam", **options), X, y, 100)
    expected = reference.train(X, y, lambda theta: reference.Adam(theta, options["lr"]), batch_size=20)
    np.testing.assert_allclose(np.r_[model.coef_[0], model.intercept_], np.r_[expected], rtol=1e-9)


def test_a_pickle_mid_stream_changes_nothing(rule, simulate):
    X, y = simulate()
    unbroken = feed(LogisticRegression(solver=rule), X, y, 100)
    resumed = pickle.loads(pickle.dumps(feed(LogisticRegression(solver=rule), X[:300], y[:300], 100)))
    np.testing.assert_array_equal(feed(resumed, X[300:], y[300:], 100).coef_, unbroken.coef_)


def test_refused_and_weightless_batches_leave_the_model_as_it_was(simulate):
    X, y = simulate()
    model = feed(LogisticRegression(solver="adam"), X, y, 300)
    before = pickle.dumps(model)
    model.partial_fit(X, y, sample_weight=np.zeros(len(y)))
    for bad_X, bad_y in [(np.r_[X[:-1], X[-1:] * np.nan], y), (X, y + 1), (X[:, 1:], y), (X, y[1:])]:
        with pytest.raises(ValueError):
            model.partial_fit(bad_X, bad_y)
    with pytest.raises(fastgd.DivergenceError):
        model.set_params(lr=1e6).partial_fit(X, y)
    assert pickle.dumps(model.set_params(lr="auto")) == before


def test_a_stream_goes_on_from_a_fit(simulate, objective):
    X, y = simulate(20_000)
    model = LogisticRegression().fit(X, y)
    best = objective(model, X, y)
    assert objective(model.partial_fit(X[:50], y[:50]), X, y) <= 1.005 * best


def test_declared_levels_and_classes_may_arrive_late():
    rng = np.random.default_rng(0)
    level = np.r_[rng.integers(2, size=500), rng.integers(3, size=5000)]
    X = pd.DataFrame({"kind": pd.Categorical.from_codes(level, list("abc"))})
    model = feed(LogisticRegression(), X, level, 100, classes=[0, 1, 2])
    np.testing.assert_array_equal(model.predict(X), level)
