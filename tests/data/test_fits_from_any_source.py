"""The estimators give one answer, whatever holds the data."""

import os
import signal
import tempfile

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import log_loss

import fastgd
from fastgd.data import streaming
from fastgd.data.dask_source import DaskSource

FEATURES = ["age", "region", "power", "fuel"]
CASES = {
    "poisson": (lambda: fastgd.GLM(family="poisson"), "count", {"offset": "log_years"}),
    "gamma": (lambda: fastgd.GLM(family="gamma"), "cost", {"sample_weight": "weight"}),
    "linear": (lambda: fastgd.LinearRegression(), "cost", {"sample_weight": "weight"}),
    "logistic": (lambda: fastgd.LogisticRegression(), "claimed", {"sample_weight": "weight"}),
    "lbfgs": (lambda: fastgd.LogisticRegression(solver="lbfgs", alpha=0.01), "claimed", {}),
    "softmax": (lambda: fastgd.LogisticRegression(class_weight="balanced"), "band", {}),
    "lasso": (lambda: fastgd.GLM(family="poisson", alpha=0.03, l1_ratio=1), "count", {"offset": "log_years"}),
}


@pytest.fixture
def table(claims):
    noise = np.random.default_rng(1).gamma(4, size=len(claims))
    return claims.assign(
        cost=noise * np.exp(claims["age"] / 50),
        claimed=np.where(claims["count"] > 1, "yes", "no"),
        band=np.minimum(claims["count"], 2),
    )


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(params=["Polars", "Arrow", "Parquet", "Dask"])
def hold(request, tmp_path, streamed):
    """Puts a pandas frame into another container."""

    def as_parquet(frame):
        folder = tmp_path / str(len(os.listdir(tmp_path)))
        dd.from_pandas(frame, npartitions=3).to_parquet(folder)
        return fastgd.scan_parquet(folder)

    containers = {"Polars": pl.from_pandas, "Arrow": pa.table, "Parquet": as_parquet}
    return containers.get(request.param, lambda frame: dd.from_pandas(frame, npartitions=3))


def assert_same_fit(model, expected):
    assert model.converged_
    np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(model.intercept_, expected.intercept_, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_fit_equals_the_one_on_a_one_hot_array(table, hold, case):
    make, y, roles = CASES[case]
    held = hold(table[[*FEATURES, y, *roles.values()]])
    model = make().fit(held, y, **roles)
    one_hot = [pd.get_dummies(table[[name]], drop_first=not model.alpha) for name in FEATURES]
    matrix = pd.concat(one_hot, axis=1).to_numpy(float)
    vectors = {role: table[name] for role, name in roles.items()}
    expected = make().fit(matrix, table[y], **vectors)
    assert_same_fit(model, expected)
    np.testing.assert_array_equal(model.coef_ == 0, expected.coef_ == 0)
    method = "predict_proba" if hasattr(model, "classes_") else "predict"
    predictions = getattr(expected, method)(matrix, vectors.get("offset"))
    np.testing.assert_allclose(getattr(model, method)(held), predictions, rtol=1e-4)
    assert model.score(held) == pytest.approx(expected.score(matrix, table[y], **vectors), abs=1e-3)


@pytest.mark.parametrize("cov", ["classical", "HC1", "cluster"])
def test_summary_equals_the_one_in_memory(table, hold, cov):
    roles = {"sample_weight": "weight", "offset": "log_years"}
    model = fastgd.GLM(family="poisson").fit(table[[*FEATURES, "count", *roles.values()]], "count", **roles)
    table = table.assign(broker="b" + table["broker"].astype(str))
    options = {"cov": cov, "clusters": "broker" if cov == "cluster" else None, **roles}
    summary, expected = (model.summary(X, "count", **options) for X in (hold(table), table))
    np.testing.assert_allclose(summary.std_errors, expected.std_errors, rtol=1e-8)
    assert summary.deviance == pytest.approx(expected.deviance)
    assert summary.null_deviance == pytest.approx(expected.null_deviance)


def test_bad_values_are_named_in_fit_and_predict(table, hold):
    table = table[[*FEATURES, "count"]]
    model = fastgd.GLM(family="poisson").fit(table, "count")
    for change, message in [
        ({"power": table["power"].mask(table.index == 7)}, r"column 'power', first at row 7\b"),
        ({"fuel": table["fuel"].mask(table.index == 7)}, r"'fuel' contains a null.* row 7\b"),
    ]:
        held = hold(table.assign(**change))
        with pytest.raises(ValueError, match=message):
            clone(model).fit(held, "count")
        with pytest.raises(ValueError, match=message):
            np.asarray(model.predict(held))


def test_unseen_level_and_changed_order_at_predict(table):
    X, y = table[FEATURES], table["cost"]
    model = fastgd.LinearRegression().fit(X, y)
    reordered = X[FEATURES[::-1]].astype({"fuel": pd.CategoricalDtype(["petrol", "electric", "diesel"])})
    np.testing.assert_array_equal(model.predict(reordered), model.predict(X))
    unseen = X[:1].assign(region="abroad", fuel="steam")
    with pytest.raises(ValueError, match="column 'region' has the level 'abroad'"):
        model.predict(unseen)
    ridge = fastgd.LinearRegression(alpha=0.1).fit(X, y)
    numbers_only = ridge.intercept_ + ridge.coef_[0] * X["age"][0] + ridge.coef_[5] * X["power"][0]
    assert ridge.predict(unseen)[0] == pytest.approx(numbers_only)


def untidy(X):
    """Each entry as two halves, in falling order of column, with 64-bit indices."""
    tidy = sparse.csr_array(X[:, ::-1])
    indices = np.repeat(X.shape[1] - 1 - tidy.indices.astype(np.int64), 2)
    return sparse.csr_array((np.repeat(tidy.data / 2, 2), indices, 2 * tidy.indptr.astype(np.int64)), X.shape)


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    X = rng.integers(-3, 4, (2000, 5)) * (rng.random((2000, 5)) < 0.5)
    return X.astype(float), X @ np.linspace(-1, 1, 5) > rng.logistic(size=2000)


@pytest.mark.parametrize(
    "container",
    [
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: np.broadcast_to(X.astype(np.int8), X.shape),
        sparse.csr_matrix,
        sparse.csc_array,
        untidy,
        pd.DataFrame,
        lambda X: da.from_array(X, ((700, 0, 1300), 3)),
        lambda X: da.from_array(X, (700, 5)).map_blocks(sparse.csr_array),
    ],
)
def test_matrices_give_one_model(problem, container):
    X, y = problem
    held = container(X)
    model, expected = fastgd.LogisticRegression().fit(held, y), fastgd.LogisticRegression().fit(X, y)
    assert_same_fit(model, expected)
    np.testing.assert_array_equal(model.predict(held), expected.predict(X))
    np.testing.assert_allclose(
        model.summary(held, y).std_errors, expected.summary(X, y).std_errors, rtol=1e-4
    )


@pytest.mark.parametrize("solver", ["sgd", "adam"])
def test_mini_batches_from_files_sorted_by_label(table, tmp_path, monkeypatch, streamed, solver):
    monkeypatch.setattr(streaming, "MIXED_BLOCK_BYTES", 100_000)
    table = pd.concat([table[[*FEATURES, "claimed"]]] * 10).sort_values("claimed", ignore_index=True)
    dd.from_pandas(table, npartitions=10).to_parquet(tmp_path)
    model = fastgd.LogisticRegression(solver=solver).fit(fastgd.scan_parquet(tmp_path), "claimed")
    best = fastgd.LogisticRegression().fit(table, "claimed")
    loss, least = (log_loss(table["claimed"], fit.predict_proba(table)) for fit in (model, best))
    assert loss < least * (1 + 1e-3)


def test_the_shuffled_copy_goes_when_the_fit_ends(table, tmp_path, monkeypatch, streamed):
    files, make = [], tempfile.SpooledTemporaryFile
    monkeypatch.setattr(tempfile, "SpooledTemporaryFile", lambda size: files.append(make(size)) or files[-1])
    table[[*FEATURES, "claimed"]].to_parquet(tmp_path / "a.parquet")
    model = fastgd.LogisticRegression(solver="adam").fit(fastgd.scan_parquet(tmp_path), "claimed")
    assert model.converged_ and {file.closed for file in files} == {True}


def test_dask_predictions_are_lazy_and_mini_batches_refused(problem):
    X, y = problem
    model, lazy = fastgd.LogisticRegression().fit(X, y), da.from_array(X, (700, 5))
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("something was computed")):
        shapes = [
            method(lazy).shape for method in (model.predict, model.predict_proba, model.decision_function)
        ]
    assert shapes == [(2000,), (2000, 2), (2000,)]
    with pytest.raises(ValueError, match=r"auto.*newton.*lbfgs.*gd"):
        fastgd.LogisticRegression(solver="adam").fit(lazy, y)


def test_fit_summary_and_predictions_on_a_cluster(table, client):
    roles = {"sample_weight": "weight", "offset": "log_years"}
    columns = [*FEATURES, "count", *roles.values()]
    results = []
    with dask.config.set(scheduler=client):
        for X in (table, dd.from_pandas(table, npartitions=3).persist()):
            model = fastgd.GLM(family="poisson").fit(X[columns], "count", **roles)
            summary = model.summary(X, "count", cov="cluster", clusters="broker", **roles)
            predictions = np.asarray(model.predict(X, offset="log_years"))
            results.append(np.concatenate([summary.params, summary.std_errors, predictions]))
    np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-5)


def test_losing_a_worker_changes_nothing(problem, client, monkeypatch):
    X, y = client.persist([da.from_array(array, 250) + 0 for array in problem])
    reduce, killed = DaskSource.reduce, []

    def lose_a_worker_first(source, function):
        if not killed:
            holder = next(holders[0] for holders in client.who_has(X).values() if holders)
            killed.append(client.run(os.getpid, workers=[holder])[holder])
            os.kill(killed[0], signal.SIGTERM)
        return reduce(source, function)

    with dask.config.set(scheduler=client):
        expected = fastgd.LogisticRegression().fit(X, y)
        monkeypatch.setattr(DaskSource, "reduce", lose_a_worker_first)
        model = fastgd.LogisticRegression().fit(X, y)
    assert killed and killed[0] not in client.run(os.getpid).values()
    np.testing.assert_array_equal(model.coef_, expected.coef_)
    assert_same_fit(model, fastgd.LogisticRegression().fit(*problem))
