"""The standard errors of Huber and quantile regression, against R's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastgd import HuberRegressor, LinearRegression, LinearSVC, QuantileRegressor

# With fit <- MASS::rlm(y ~ X, acc = 1e-13, maxit = 500): summary(fit), and sandwich::sandwich(fit)
RLM = {
    "classical": [0.0880510645, 0.089874677, 0.0913683166, 0.0896132251, 0.0880750978],
    "HC0": [0.0899652206, 0.0998473993, 0.0836476097, 0.0830500273, 0.0787908787],
}
# summary(quantreg::rq(y ~ X), se = "ker")
KERNEL = [0.1247711349, 0.1380613033, 0.1165593918, 0.12047545, 0.1140490906]


@pytest.mark.parametrize("cov", RLM)
def test_huber_agrees_with_rlm(cov, heavy_tails):
    X, y = heavy_tails()
    summary = HuberRegressor().fit(X, y).summary(X, y, cov=cov)
    assert_allclose(summary.std_errors, RLM[cov], rtol=1e-6)
    assert "HuberRegressor" in str(summary)


def test_the_median_agrees_with_quantreg(fit_in_container, heavy_tails):
    model, X, y = fit_in_container(QuantileRegressor(), *heavy_tails())
    assert_allclose(model.summary(X, y).std_errors, KERNEL, rtol=1e-6)


@pytest.mark.parametrize("model", [HuberRegressor(), QuantileRegressor(0.8)], ids=str)
def test_errors_match_the_spread_over_samples(model, heavy_tails):
    samples = [heavy_tails(1000, 2, seed) for seed in range(100)]
    summaries = [model.fit(X, y).summary(X, y, cov="HC0") for X, y in samples]
    spread = np.std([summary.params for summary in summaries], axis=0)
    assert_allclose(np.mean([summary.std_errors for summary in summaries], axis=0), spread, rtol=0.25)


@pytest.mark.parametrize("kind", [HuberRegressor, QuantileRegressor])
def test_a_formula_with_clusters_intervals_and_residuals(kind, heavy_tails):
    X, y = heavy_tails()
    table = pd.DataFrame({"y": y, "x": X[:, 0], "g": np.arange(300) % 3, "row": np.arange(300)})
    model = kind(formula="y ~ x + C(g)").fit(table)
    alone, twice = model.summary(table, cov="HC0"), pd.concat([table, table])
    paired = kind(formula="y ~ x + C(g)").fit(twice).summary(twice, cov="cluster", clusters="row")
    assert_allclose(paired.std_errors, alone.std_errors, rtol=0.15)
    assert_allclose(model.predict_interval(table, alone).mean(axis=1), model.predict(table))
    assert_allclose(model.residuals(table), y - model.predict(table))


def test_models_without_errors_say_so(heavy_tails):
    X, y = heavy_tails()
    for model, response, message in [
        (LinearSVC(), y > 0, "use LogisticRegression"),
        (LinearRegression(), np.c_[y, -y], "one target at a time"),
        (QuantileRegressor(), y > 4, "no density"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, response).summary(X, response)
