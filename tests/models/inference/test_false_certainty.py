"""Where the data cannot support a test, none is shown as significant, and other errors are untouched."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from fastgd import GLM, CovarianceWarning, LinearRegression, LogisticRegression


@pytest.mark.parametrize("cov", ["classical", "HC1", "HC3", "cluster"])
@pytest.mark.parametrize("family", ["gaussian", "gamma"])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_perfect_fit_finds_only_what_is_there(cov, family, unit):
    for seed in range(5):
        X = np.random.default_rng(seed).normal(size=(200, 6))
        X[:, 5] = X[:, 5] > 0
        y = unit * (np.exp if family == "gamma" else np.positive)(1 + 0.3 * X[:, 0])
        clusters = np.arange(200) % 40 if cov == "cluster" else None
        found = GLM(family).fit(X, y).summary(X, y, cov=cov, clusters=clusters)
        assert found.p_values[1] < 1e-10 and (found.p_values[2:] > 0.3).all()
        assert found.wald(["x1", "x2", "x3"]).p_value > 0.3


@pytest.mark.parametrize("types", [("f4", "f4"), ("f4", "f8"), ("f8", "f4")])
def test_a_fit_that_is_perfect_but_for_float32(types):
    for seed in range(8):
        X = np.random.default_rng(seed).normal(size=(50, 6))
        data = X.astype(types[0]), (1 + 2 * X[:, 0]).astype(types[1])
        found = LinearRegression().fit(*data).summary(*data)
        assert found.p_values[1] < 1e-10 and (found.p_values[2:] > 0.3).all()


def test_little_noise_on_large_values_is_not_a_perfect_fit():
    x, noise = np.random.default_rng(0).normal(size=(2, 100_000))
    found = (
        LinearRegression().fit(x[:, None], y := 1.7e9 + x + 1e-4 * noise).summary(x[:, None], y, cov="HC1")
    )
    assert_allclose(found.std_errors, 1e-4 / 100_000**0.5, rtol=0.02)


def shops(n_shops):
    rng = np.random.default_rng(0)
    shop = np.repeat(np.arange(n_shops), 8)
    table = pd.DataFrame({"x": rng.normal(size=len(shop)), "shop": [f"s{number:03}" for number in shop]})
    return table.assign(
        y=rng.poisson(np.exp(2 + 0.2 * table["x"])), town=shop // 2, week=np.arange(len(shop)) % 8
    )


@pytest.mark.parametrize(
    ("n_shops", "container"), [(30, "frame"), (30, "parquet"), (30, "dask"), (250, "frame")]
)
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_level_for_each_cluster(hold, n_shops, container, family):
    table = shops(n_shops)
    model = GLM(family).fit(table[["x", "shop", "y"]], "y")
    with pytest.warns(CovarianceWarning, match="single cluster"):
        found = model.summary(hold(table, container), cov="cluster", clusters="shop")
    X = sm.add_constant(pd.get_dummies(table[["x", "shop"]], drop_first=True, dtype=float))
    peer = sm.GLM(table["y"], X, sm.families.Poisson() if family == "poisson" else None)
    expected = peer.fit(cov_type="cluster", cov_kwds={"groups": np.arange(len(table)) // 8}).bse["x"]
    assert_allclose(found.std_errors, [np.nan, expected, *[np.nan] * (n_shops - 1)], rtol=1e-5)
    assert np.isnan(found.terms()["shop"].p_value) and np.isnan(model.predict_interval(table, found)).all()


@pytest.mark.parametrize("n_shops", [30, 250])
def test_levels_nested_in_clusters(n_shops):
    table = shops(n_shops)
    with pytest.warns(CovarianceWarning):
        found = (
            LinearRegression()
            .fit(table[["x", "shop", "y"]], "y")
            .summary(table, cov="cluster", clusters="town")
        )
    assert np.flatnonzero(np.isfinite(found.std_errors)).tolist() == [1]


@pytest.mark.parametrize("coding", [(0, 1), (1, 0), (2020, 2021)])
@pytest.mark.parametrize("n_levels", [0, 250])
def test_one_treated_cluster(coding, n_levels):
    rng, cluster = np.random.default_rng(0), np.arange(5000) // 100
    table = pd.DataFrame({"treated": np.take(coding, cluster == 7), "x": rng.normal(size=5000)})
    if n_levels:
        table["product"] = pd.Categorical(rng.integers(n_levels, size=5000))
    y = rng.normal(size=50)[cluster] + rng.normal(size=5000)
    with pytest.warns(CovarianceWarning, match="treated"):
        found = LinearRegression().fit(table, y).summary(table, y, cov="cluster", clusters=cluster)
    assert np.isnan(found.p_values[1]) and np.isfinite(found.p_values[2:]).all()


def test_fewer_clusters_than_coefficients_is_no_fault(simulate):
    X, y = simulate(p=20, family="gaussian")
    groups = np.arange(len(y)) % 6
    found = LinearRegression().fit(X, y).summary(X, y, cov="cluster", clusters=groups)
    peer = sm.OLS(y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert_allclose(found.std_errors, peer.bse, rtol=1e-6)
    assert np.isnan(found.f_test.p_value) and np.isnan(found.wald(found.names[:6]).p_value)
    assert_allclose(found.wald(found.names[:5]).statistic, peer.f_test(np.eye(21)[:5]).statistic, rtol=1e-6)


@pytest.mark.parametrize("cov", ["HC0", "HC3"])
def test_a_level_of_one_row(cov):
    X, y = np.random.default_rng(0).normal(size=(2, 100))
    with pytest.warns(CovarianceWarning, match="single row"):
        found = LinearRegression().fit(both := np.c_[X, np.arange(100) == 0], y).summary(both, y, cov=cov)
    expected = sm.OLS(y[1:], sm.add_constant(X[1:])).fit(cov_type=cov).bse
    assert_allclose(found.std_errors, [*expected, np.nan], rtol=1e-6)


def test_a_group_with_far_less_noise_keeps_its_small_error():
    group = np.arange(400) % 2
    y = np.random.default_rng(0).normal(size=400) * np.where(group, 1e3, 1e-2)
    found = LinearRegression().fit(group[:, None], y).summary(group[:, None], y, cov="HC1")
    assert_allclose(found.std_errors, sm.OLS(y, sm.add_constant(group)).fit(cov_type="HC1").bse, rtol=1e-5)


@pytest.mark.parametrize("alpha", [1e-10, 1e-6, 1e-4, 1e-3])
@pytest.mark.parametrize("cov", ["classical", "HC1", "cluster"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_faint_penalty_does_not_make_three_rows_significant(alpha, cov, family):
    X, y = np.r_[np.zeros(200), 1, 1, 1][:, None], np.r_[np.arange(200) % 2, 0, 0, 0]
    clusters = np.arange(203) % 67 if cov == "cluster" else None
    assert GLM(family, alpha=alpha).fit(X, y).summary(X, y, cov=cov, clusters=clusters).p_values[1] > 0.03


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_faint_penalty_on_separated_classes(n_classes):
    y = np.arange(6000) % n_classes
    X = np.eye(n_classes)[y, 1:]
    found = LogisticRegression(alpha=1e-7).fit(X, y).summary(X, y, cov="HC0")
    assert np.abs(found.statistics).max() < found.null_deviance**0.5


def test_a_faint_penalty_does_not_hide_a_level_for_each_cluster():
    table = shops(30)
    model = LinearRegression(alpha=1e-6).fit(table[["x", "shop", "y"]], "y")
    assert model.summary(table, cov="cluster", clusters="shop").p_values[2:].min() > 1e-3


def test_a_negative_two_way_variance_is_repaired():
    # A checkerboard cancels in every row and column, but in no cell.
    a, b = np.divmod(np.arange(36), 6)
    table = pd.DataFrame({"y": (-1.0) ** (a + b) + 0.1 * a + 0.1 * b})
    model = LinearRegression().fit(table, "y")
    with pytest.warns(CovarianceWarning, match="negative eigenvalue"):
        found = model.summary(table, cov="cluster", clusters=(a, b))
    assert_allclose(found.cov, sum(model.summary(table, cov="cluster", clusters=way).cov for way in (a, b)))


def test_a_negative_eigenvalue_behind_a_positive_diagonal_is_repaired():
    rng, (a, b) = np.random.default_rng(3), np.divmod(np.arange(100) % 25, 5)
    X, y = rng.normal(size=(100, 2)), rng.normal(size=100)
    raw = sm.OLS(y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds={"groups": np.c_[a, b]}).cov_params()
    assert raw.diagonal().min() > 0 > np.linalg.eigvalsh(raw)[0]
    with pytest.warns(CovarianceWarning, match="negative eigenvalue"):
        found = LinearRegression().fit(X, y).summary(X, y, cov="cluster", clusters=(a, b))
    assert np.linalg.eigvalsh(found.cov)[0] > 0 and (found.cov.diagonal() >= raw.diagonal()).all()
