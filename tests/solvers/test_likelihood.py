import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import fastgd

every_route = pytest.mark.parametrize("n_derivatives", [0, 1, 2])


def logistic_mle(X, y, n_derivatives):
    derivatives = [
        lambda b: X.T @ (y - special.expit(X @ b)),
        lambda b: -(X.T * special.expit(X @ b) * special.expit(-X @ b)) @ X,
    ]
    return fastgd.mle(
        lambda b: special.log_expit((2 * y - 1) * (X @ b)), np.zeros(X.shape[1]), *derivatives[:n_derivatives]
    )


def logistic_data(n=400):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    return X, (rng.random(n) < special.expit(X @ [-0.5, 1, 2])).astype(float)


@every_route
@pytest.mark.parametrize(
    ("scale", "shift"), [(1, 0), ([1, 1e6, 1e-6], 0), (1, [0, 2000, 0])], ids=["plain", "scaled", "shifted"]
)
def test_logistic_regression_matches_statsmodels(n_derivatives, scale, shift):
    sm = pytest.importorskip("statsmodels.api")
    X, y = logistic_data()
    expected = sm.Logit(y, X + shift).fit(disp=False)
    fit = logistic_mle(X * scale + shift, y, n_derivatives)
    assert fit.success
    assert_allclose((fit.params * scale - expected.params) / expected.bse, 0, atol=1e-4)
    assert_allclose(fit.std_errors * scale, expected.bse, rtol=1e-5)
    assert_allclose(fit.cov * np.outer(scale, scale), expected.cov_params(), rtol=1e-4)
    assert_allclose(fit.loglike, expected.llf)


@pytest.mark.parametrize(("centre", "spread"), [(3, 2), (0, 1e-7), (1e9, 1), (5e4, 1e4)])
def test_normal_sample_has_the_closed_form(centre, spread):
    data = np.random.default_rng(1).normal(centre, spread, 500)
    fit = fastgd.mle(lambda p, x: stats.norm.logpdf(x, *p).sum(), [centre + spread, 3 * spread], args=data)
    assert_allclose((fit.params - [data.mean(), data.std()]) / spread, 0, atol=1e-5)
    assert_allclose(fit.std_errors, data.std() / np.sqrt([500, 1000]), rtol=1e-4)


@every_route
@pytest.mark.parametrize("flaw", ["duplicate", "unused", "separated", "rare level"])
def test_no_standard_errors_without_a_proper_maximum(n_derivatives, flaw):
    X, y = logistic_data(100)
    extra = {"duplicate": 3 * X[:, 1], "unused": 0 * y, "separated": y - 0.5, "rare level": y * (X[:, 1] > 1)}
    with pytest.warns(RuntimeWarning, match="no proper maximum"):
        fit = logistic_mle(np.column_stack([X, extra[flaw]]), y, n_derivatives)
    assert not fit.success
    assert np.isnan(fit.std_errors).all()


def test_a_negated_likelihood_fails():
    with pytest.warns(RuntimeWarning, match="sign"):
        assert not fastgd.mle(lambda p: p @ p, [1.0, 2.0]).success


def test_a_series_of_terms_does_not_hide_the_edge_of_the_domain():
    waits = pytest.importorskip("pandas").Series([10.0, 20.0, 30.0])
    fit = fastgd.mle(lambda rate: np.log(rate) - waits * float(rate), 0.9)
    assert_allclose([fit.params, fit.std_errors], [0.05, 0.05 / np.sqrt(3)], rtol=1e-5)


@pytest.mark.parametrize("size", [100, 101, 301])
def test_no_standard_errors_at_a_kink(size):
    data = np.random.default_rng(0).normal(size=size)
    with pytest.warns(RuntimeWarning, match="kink|plateau"):
        fit = fastgd.mle(lambda p: stats.laplace.logpdf(data, *p), [1, 1])
    assert np.isnan(fit.std_errors).all()
