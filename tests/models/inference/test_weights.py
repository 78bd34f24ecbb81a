"""The three kinds of weight, rows that count for nothing, and labels with an order."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

from fastgd import GLM, LinearRegression, LogisticRegression

pytestmark = pytest.mark.filterwarnings("ignore:The .* link function", "ignore:::statsmodels")


def test_precisions_match_statsmodels(simulate, statsmodels_glm, family):
    X, y = simulate(**family)
    weight = 1 + np.arange(len(y)) % 5
    found = GLM(**family).fit(X, y, weight).summary(X, y, weight)
    peer = statsmodels_glm(X, y, **family, var_weights=weight).fit(start_params=found.params, tol=1e-13)
    assert_allclose(found.std_errors, peer.bse, rtol=1e-5)
    assert_allclose(
        [found.deviance, found.dispersion, found.df_resid], [peer.deviance, peer.scale, 595], 1e-6
    )
    if family.get("power") == 3:
        mean, scale = peer.fittedvalues, peer.scale / weight
        assert_allclose(found.loglike, stats.invgauss.logpdf(y, mean * scale, scale=1 / scale).sum(), 1e-6)
    else:
        assert_allclose(found.loglike, peer.llf, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "options"),
    [("gaussian", {}), ("gamma", {}), ("poisson", {"cov": "quasi"}), ("binomial", {"weights": "sampling"})],
)
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_relative_weights_changes_no_error(simulate, name, options, unit):
    X, y = simulate(family=name)
    weight = np.random.default_rng(1).uniform(0.2, 3, len(y))
    found, expected = (GLM(name).fit(X, y, w).summary(X, y, w, **options) for w in (unit * weight, weight))
    assert_allclose([*found.std_errors, found.loglike], [*expected.std_errors, expected.loglike], rtol=1e-6)


def test_frequencies_are_repeats_in_hc3(simulate):
    X, y = simulate(n=60, family="poisson")
    weight = np.arange(60) % 4
    rows = np.repeat(np.arange(60), weight)
    model = GLM("poisson").fit(X, y, weight)
    found = model.summary(X, y, weight, cov="HC3", weights="frequency")
    assert_allclose(found.cov, model.summary(X[rows], y[rows], cov="HC3").cov, rtol=1e-6)
    assert found.weights == "frequency" and model.summary(X[rows], y[rows]).weights is None


@pytest.mark.parametrize("cov", ["classical", "HC1", "HC3", "cluster"])
@pytest.mark.parametrize("absent", ["weight", "exposure"])
def test_rows_without_weight_or_exposure_are_not_observations(simulate, cov, absent):
    name = "gamma" if absent == "weight" else "poisson"
    X, y = simulate(n=200, family=name)
    weight, offset, groups = np.ones(200), np.linspace(0, 1, 200), np.arange(200) // 5.0
    groups[:10] = np.nan if absent == "weight" else 0
    y[:50] = 0
    weight[:50], offset[:50] = (0, 0) if absent == "weight" else (1, -np.inf)

    def summary(rows):
        data = X[rows], y[rows], weight[rows], offset[rows]
        return (
            GLM(name).fit(*data).summary(*data, cov=cov, clusters=groups[rows] if cov == "cluster" else None)
        )

    found, expected = summary(slice(None)), summary(slice(50, None))
    assert_allclose([*found.std_errors, found.aic], [*expected.std_errors, expected.aic], rtol=1e-6)
    assert (found.n_obs, found.n_clusters) == (150, expected.n_clusters)


def test_a_count_without_exposure_is_refused():
    with pytest.raises(ValueError, match="row 1"):
        GLM("poisson").fit([[0], [1], [2], [3]], [1, 2, 0, 3], offset=[0, -np.inf, 0, 0])


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_the_intercept_alone_has_the_error_of_a_mean(cov):
    table = pd.DataFrame({"y": [2.0, 3, 5, 7, 11]})
    found = LinearRegression().fit(table, "y").summary(table, cov=cov)
    assert_allclose([*found.params, *found.std_errors], [5.6, stats.sem(table["y"])])
    assert "intercept" in str(found) and not found.terms()


@pytest.mark.parametrize("order", [["low", "high"], ["low", "medium", "high"]])
def test_ordered_labels_are_compared_with_the_first(simulate, order):
    X, signal = simulate(family="gaussian")
    noisy = signal + np.random.default_rng(1).logistic(size=len(X))
    rank = np.digitize(noisy, [0, 1][: len(order) - 1])
    y = pd.Series(pd.Categorical.from_codes(rank, order, ordered=True))
    model = LogisticRegression().fit(X, y)
    found, peer = model.summary(X, y), sm.MNLogit(rank, sm.add_constant(X)).fit(disp=False)
    others = [order.index(label) - 1 for label in model.classes_ if label != "low"]
    assert list(model.classes_) == sorted(order) and found.title.endswith("against low")
    assert_allclose(found.params, peer.params.T[others].ravel(), rtol=1e-6)
    assert_allclose(found.std_errors, peer.bse.T[others].ravel(), rtol=1e-6)
    chances = model.predict_proba(X)
    centres = special.expit(special.logit(model.predict_interval(X, found)).mean(axis=-1))
    assert_allclose(centres, chances[:, 1] if len(order) == 2 else chances)
