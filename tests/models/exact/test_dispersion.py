"""The negative binomial's dispersion, against R and a direct search of the likelihood."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.datasets import randhie

import fastgd
from fastgd import GLM


def counts(n, dispersion, level=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    return X, rng.poisson(rng.gamma(1 / dispersion, dispersion * np.exp(level + X @ [0.4, -0.2])))


def likeliest_dispersion(y, mean, weight=1):
    def loss(log):
        return -np.sum(weight * stats.nbinom.logpmf(y, np.exp(-log), 1 / (1 + np.exp(log) * mean)))

    return np.exp(optimize.minimize_scalar(loss, bounds=(-12, 8), options={"xatol": 1e-9}).x)


def test_doctor_visits_match_glm_nb():
    # f <- MASS::glm.nb(mdvis ~ lncoins + idp + disea, randhie, epsilon = 1e-12); coef(f); f$theta
    table = randhie.load_pandas().data[["mdvis", "lncoins", "idp", "disea"]]
    model = GLM("negative_binomial").fit(table, "mdvis")
    assert_allclose(
        [model.intercept_, *model.coef_],
        [0.7008793513, -0.07304307202, -0.2553595714, 0.04340222743],
        rtol=1e-6,
    )
    assert_allclose(1 / model.dispersion_, 0.7567978841, rtol=1e-6)


@pytest.mark.parametrize(("dispersion", "level"), [(1e-3, 8), (0.05, 2), (1, -2), (40, 3)])
@pytest.mark.parametrize("settings", [{}, {"alpha": 0.01}, {"alpha": 0.01, "l1_ratio": 1}])
def test_the_dispersion_and_coefficients_are_each_best_for_the_other(dispersion, level, settings):
    X, y = counts(2000, dispersion, level)
    weight, offset = np.arange(2000) % 3, np.linspace(-0.01, 0.01, 2000)
    model = GLM("negative_binomial", **settings).fit(X, y, weight, offset)
    given = GLM("negative_binomial", dispersion=model.dispersion_, **settings).fit(X, y, weight, offset)
    assert model.converged_
    assert_allclose(model.dispersion_, likeliest_dispersion(y, model.predict(X, offset), weight), rtol=1e-4)
    assert_allclose(model.coef_, given.coef_, atol=1e-5)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_path_has_one_estimated_dispersion(l1_ratio):
    X, y = counts(2000, 0.1, level=2)
    path = GLM("negative_binomial", l1_ratio=l1_ratio).path(X, y, alphas=10)
    first, last = (path.model(alpha) for alpha in path.alphas[[0, -1]])
    assert first.dispersion_ == last.dispersion_ == pytest.approx(0.1, rel=0.15)
    chosen = GLM("negative_binomial", alpha="cv", l1_ratio=l1_ratio, cv=2).fit(X, y)
    refit = GLM("negative_binomial", alpha=chosen.alpha_, l1_ratio=l1_ratio).fit(X, y)
    assert_allclose([chosen.dispersion_, *chosen.coef_], [refit.dispersion_, *refit.coef_], rtol=1e-4)


def test_many_rows_start_from_a_sample_and_end_at_the_optimum():
    X, y = counts(170_000, 0.3)
    model = GLM("negative_binomial").fit(X, y)
    assert_allclose(model.dispersion_, likeliest_dispersion(y, model.predict(X)), rtol=1e-5)


def test_counts_that_vary_too_little_are_poisson():
    X, _ = counts(500, 1)
    y = np.round(np.exp(2 + 0.3 * X[:, 0]))
    model, poisson = GLM("negative_binomial").fit(X, y), GLM("poisson").fit(X, y)
    assert model.dispersion_ == 0
    assert_allclose(model.summary(X, y).conf_int, poisson.summary(X, y).conf_int, rtol=1e-6)


@pytest.mark.parametrize("solver", ["lbfgs", "gd", "adam"])
def test_other_solvers_find_it(solver):
    X, y = counts(5000, 0.5)
    exact = GLM("negative_binomial").fit(X, y).dispersion_
    assert_allclose(GLM("negative_binomial", solver=solver).fit(X, y).dispersion_, exact, rtol=0.01)


@pytest.mark.parametrize("container", ["parquet", "dask"])
def test_containers_agree(container, tmp_path):
    X, y = counts(3000, 0.5)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}).sort_values("y", ignore_index=True)
    if container == "parquet":
        table.to_parquet(tmp_path / "counts.parquet", row_group_size=700)
        data = fastgd.scan_parquet(tmp_path)
    else:
        data = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=3)
    found, expected = (GLM("negative_binomial").fit(rows, "y") for rows in (data, table))
    assert_allclose([found.dispersion_, *found.coef_], [expected.dispersion_, *expected.coef_], rtol=1e-5)


def test_the_estimate_is_stored_and_is_no_parameter():
    model = GLM("negative_binomial").fit(*counts(500, 0.5))
    assert pickle.loads(pickle.dumps(model)).dispersion_ == model.dispersion_
    assert model.get_params()["dispersion"] is None
    assert not hasattr(GLM("poisson").fit(*counts(500, 0.5)), "dispersion_")


def test_a_stream_must_be_given_one():
    with pytest.raises(ValueError, match="dispersion="):
        GLM("negative_binomial").partial_fit(*counts(100, 0.5))
    assert GLM("negative_binomial", dispersion=0.5).partial_fit(*counts(100, 0.5)).dispersion_ == 0.5


@pytest.mark.parametrize(
    ("family", "setting"), [("poisson", "dispersion"), ("tweedie", "dispersion"), ("gamma", "power")]
)
def test_a_setting_that_the_family_lacks_is_refused(family, setting):
    with pytest.raises(ValueError, match=f"{family} family .* no {setting}"):
        GLM(family, **{setting: 1.5}).fit([[0], [1], [2]], [1, 2, 4])
