"""Eliminating a factor's levels gives what a dense matrix gives, in far less memory."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

from fastgd import GLM, LinearRegression
from fastgd.models.inference import clusters, gram

COVARIANCES = {
    **{cov: {"cov": cov} for cov in ("classical", "quasi", "HC1", "HC3")},
    "cluster": {"cov": "cluster", "clusters": "broker"},
}


def sales(n_rows=3000, n_shops=210):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"region": rng.choice(list("nesw"), n_rows), "year": rng.uniform(2000, 2020, n_rows)}
    )
    table["shop"] = pd.Categorical(rng.permutation(n_rows) % n_shops)
    table["price"], table["w"] = rng.normal(size=n_rows), rng.integers(1, 4, n_rows)
    table["y"] = 1 + rng.poisson(np.exp(1 - 0.3 * table["price"]))
    return table.assign(broker=rng.integers(400, size=n_rows), week=rng.integers(300, size=n_rows))


def assert_same_as_dense(model, table, monkeypatch, data=None, **options):
    found = model.summary(table if data is None else data, **options)
    monkeypatch.setattr(gram, "FEWEST_LEVELS", 10**9)
    dense = model.summary(table, **options)
    assert len(found.covariance.levels) > 200 and not len(dense.covariance.levels)
    assert_allclose(found.std_errors, dense.std_errors, rtol=1e-6)
    assert_allclose(found.cov, dense.cov, rtol=1e-6, atol=1e-8 * np.nanmedian(dense.std_errors) ** 2)
    assert_allclose([found.rank, found.aic], [dense.rank, dense.aic])
    assert_allclose(model.predict_interval(table, found), model.predict_interval(table, dense), rtol=1e-6)


def fitted(model, table):
    return model.fit(table.drop(columns=["broker", "week"]), "y", "w")


@pytest.mark.parametrize("options", COVARIANCES.values(), ids=COVARIANCES)
@pytest.mark.parametrize(
    "model",
    [LinearRegression(), GLM("gamma"), GLM("poisson", alpha=1e-3), GLM("poisson", fit_intercept=False)],
)
def test_every_covariance(model, options, monkeypatch):
    assert_same_as_dense(fitted(model, table := sales()), table, monkeypatch, **options)


@pytest.mark.parametrize("container", ["parquet", "dask"])
@pytest.mark.parametrize("cov", ["HC3", "cluster"])
def test_containers(hold, container, cov, monkeypatch):
    model = fitted(GLM("poisson"), table := sales())
    assert_same_as_dense(model, table, monkeypatch, hold(table, container), **COVARIANCES[cov])


@pytest.mark.parametrize("options", COVARIANCES.values(), ids=COVARIANCES)
def test_a_formula_with_a_slope_for_each_region(options, monkeypatch):
    model = GLM("poisson", formula="y ~ region * price + shop + year").fit(table := sales())
    assert_same_as_dense(model, table, monkeypatch, **options)


def test_indicators_in_a_sparse_matrix():
    table = sales()
    X = pd.get_dummies(table[["price", "shop", "region"]], drop_first=True, dtype=float).to_numpy()
    found = LinearRegression().fit(X, table["y"]).summary(sparse.csr_array(X), table["y"], cov="HC1")
    assert len(found.covariance.levels) == 209
    assert_allclose(found.std_errors, sm.OLS(table["y"], sm.add_constant(X)).fit(cov_type="HC1").bse)


def test_the_factor_alone(monkeypatch):
    table = sales()[["shop", "y"]]
    assert_same_as_dense(LinearRegression(fit_intercept=False).fit(table, "y"), table, monkeypatch, cov="HC1")


@pytest.mark.filterwarnings("ignore::fastgd.SeparationWarning")
def test_a_separated_level(monkeypatch):
    table = sales()
    table.loc[table["shop"] == 5, "y"] = 0
    model = fitted(GLM("poisson"), table)
    found = model.summary(table, cov="HC1")
    monkeypatch.setattr(gram, "FEWEST_LEVELS", 10**9)
    assert_allclose(found.std_errors, model.summary(table, cov="HC1").std_errors, rtol=1e-6)
    assert np.isinf(found.std_errors[found.names.index("shop[5]")])


@pytest.mark.filterwarnings("ignore::fastgd.CollinearityWarning")
@pytest.mark.parametrize("options", COVARIANCES.values(), ids=COVARIANCES)
def test_columns_that_depend_on_the_levels(options, monkeypatch):
    table = sales()
    expected = fitted(GLM("poisson"), table).summary(table, **options).to_frame()["std_error"]
    number = table["shop"].astype(int)
    table = table.assign(area=np.sqrt(number) * (number < 100), chain=pd.Categorical(number // 100), one=1)
    model = fitted(GLM("poisson"), table)
    found = model.summary(table, **options).to_frame()["std_error"]
    assert np.isnan(found["area"]) and found["price"] == pytest.approx(expected["price"])
    assert_same_as_dense(model, table, monkeypatch, **options)


def test_a_column_that_nearly_depends_on_the_levels():
    table = sales()
    table["noise"] = np.random.default_rng(1).normal(size=len(table))
    expected = fitted(LinearRegression(), table).summary(table).std_errors[-1]
    table["noise"] = table["shop"].astype(int) + 2.0**-14 * table["noise"]
    assert_allclose(
        fitted(LinearRegression(), table).summary(table).std_errors[-1], 2**14 * expected, rtol=1e-5
    )


def test_sparse_products_of_cluster_scores(monkeypatch):
    model = fitted(GLM("poisson"), table := sales())
    expected = model.summary(table, **COVARIANCES["cluster"]).std_errors
    monkeypatch.setattr(clusters, "_is_very_sparse", lambda *_: True)
    assert_allclose(model.summary(table, **COVARIANCES["cluster"]).std_errors, expected, rtol=1e-7)
    assert_same_as_dense(model, table, monkeypatch, **COVARIANCES["cluster"])


def test_twenty_thousand_levels():
    table = sales(100_000, 20_000)[["shop", "price", "y", "broker"]]
    model = LinearRegression().fit(table.drop(columns="broker"), "y")
    tracemalloc.start()
    found, clustered = model.summary(table), model.summary(table, cov="cluster", clusters="broker")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    within = table[["price", "y"]] - table.groupby("shop")[["price", "y"]].transform("mean")
    x, residuals = within["price"], within["y"] - model.coef_[-1] * within["price"]
    scatter = ((x * residuals).groupby(table["broker"]).sum() ** 2).sum() * 400 / 399 * 99_999 / 79_999
    assert_allclose(found.std_errors[-1] ** 2, residuals @ residuals / 79_999 / (x @ x))
    assert_allclose(clustered.std_errors[-1], scatter**0.5 / (x @ x))
    assert peak < 40e6
    with pytest.raises(ValueError, match="too large to form"):
        _ = found.cov


@pytest.mark.parametrize("cov", ["classical", "HC1", "cluster"])
def test_two_large_factors_at_any_thread_count(cov):
    """Their products are large enough to be cut into slabs."""
    rng = np.random.default_rng(0)
    shop, item, broker = (rng.permutation(9000) % size for size in (600, 550, 3000))
    table = pd.DataFrame({"shop": pd.Categorical(shop), "item": pd.Categorical(item)})
    y, groups = rng.normal(size=9000) * (1 + item % 3), broker if cov == "cluster" else None
    model = LinearRegression().fit(table, y)
    alone, together = (
        model.set_params(n_threads=n).summary(table, y, cov=cov, clusters=groups).std_errors for n in (1, 3)
    )
    assert np.array_equal(alone, together)

    Z = sparse.csr_array(sm.add_constant(pd.get_dummies(table, drop_first=True)).to_numpy(float))
    bread, residuals, df = np.linalg.inv((Z.T @ Z).toarray()), y - model.predict(table), 9000 - Z.shape[1]
    scores = (
        sparse.csr_array((residuals, (np.arange(9000) if groups is None else groups, np.arange(9000)))) @ Z
    )
    meat = scores.T @ scores * (9000 if groups is None else 8999 * 3000 / 2999)
    meat = Z.T @ Z * (residuals @ residuals) if cov == "classical" else meat
    assert_allclose(alone**2, np.vecdot(bread, (meat @ bread).T) / df, rtol=1e-8)
