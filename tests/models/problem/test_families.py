"""Every family and link, against statsmodels, mpmath and numerical derivatives."""

import mpmath
import numpy as np
import pytest
from sklearn import linear_model, metrics

import fastgd
from fastgd.data import Block
from fastgd.models.problem.design import Kernel
from fastgd.models.problem.families import named_family
from fastgd.models.problem.layout import Layout

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")


@pytest.mark.parametrize("solver", ["auto", "newton", "lbfgs"])
def test_matches_statsmodels_with_weights_and_offsets(family, solver, simulate, statsmodels_glm, isa):
    X, y = simulate(**family)
    rng = np.random.default_rng(1)
    weight, offset = rng.integers(1, 4, len(y)), rng.uniform(-0.1, 0.1, len(y))

    model = fastgd.GLM(**family, solver=solver).fit(X, y, weight, offset)

    ours = np.r_[model.intercept_, model.coef_]
    peer = statsmodels_glm(X, y, **family, freq_weights=weight, offset=offset)
    theirs = peer.fit(start_params=ours * 0.98, tol=1e-13, tol_criterion="params", maxiter=300)
    assert model.converged_
    np.testing.assert_allclose(ours, theirs.params, rtol=1e-8)
    np.testing.assert_allclose(model.predict(X, offset), theirs.fittedvalues, rtol=1e-8)
    assert 2 * weight.sum() * model.loss_curve_[-1] == pytest.approx(theirs.deviance, rel=1e-10)


def row_terms(family, eta, y, result="terms"):
    kind = named_family(family["family"], family["link"], family.get("power"), family.get("dispersion"))
    kernel = Kernel(kind, Layout(0, 0, False, np.empty(0), np.empty(0)), expected=False)
    return kernel.map_rows(Block(len(eta), y=np.full(len(eta), y), offset=eta), result, np.empty((1, 0)))


def exact_mean(link, eta):
    return {
        "identity": lambda: eta,
        "log": lambda: mpmath.exp(eta),
        "inverse": lambda: 1 / eta,
        "logit": lambda: 1 / (1 + mpmath.exp(-eta)),
        "probit": lambda: mpmath.ncdf(eta),
        "cloglog": lambda: -mpmath.expm1(-mpmath.exp(eta)),
    }[link]()


def exact_loss(y, eta, family, link, power=None, dispersion=None):
    y, mu = mpmath.mpf(y), exact_mean(link, eta)

    def entropy(a, b):
        return a * mpmath.log(a / b) if a else 0

    if family == "tweedie":
        a, b = 1 - mpmath.mpf(power), 2 - mpmath.mpf(power)
        return y**b / (a * b) - y * mu**a / a + mu**b / b
    return {
        "gaussian": lambda: (y - mu) ** 2 / 2,
        "binomial": lambda: entropy(y, mu) + entropy(1 - y, 1 - mu),
        "poisson": lambda: entropy(y, mu) - y + mu,
        "gamma": lambda: y / mu - 1 - mpmath.log(y / mu),
        "negative_binomial": lambda: (
            entropy(y, mu) - entropy(y + 1 / mpmath.mpf(dispersion), mu + 1 / mpmath.mpf(dispersion))
        ),
    }[family]()


def test_loss_derivatives_and_mean_match_mpmath(family, isa):
    eta = np.array([-20, -7.3, -1.1, -1e-3, 1e-3, 0.4, 2.5, 4.1, 20])
    if family["link"] == "cloglog":
        eta = eta[:-1]
    elif family["link"] == "inverse" or (family["family"], family["link"]) == ("binomial", "log"):
        eta = eta[eta > 0] if family["link"] == "inverse" else eta[eta < 0]
    positive = family["family"] == "gamma" or family.get("power", 0) > 2
    with mpmath.workdps(150):
        for y in (0.3, 1.0) if positive else (0.0, 0.3, 1.0):
            exact = [
                list(mpmath.diffs(lambda e, y=y: exact_loss(y, e, **family), mpmath.mpf(at), 2)) for at in eta
            ]
            found, exact = row_terms(family, eta, y), np.array(exact, float)
            np.testing.assert_allclose(found, exact, rtol=1e-12, atol=1e-15)
        means = [float(exact_mean(family["link"], mpmath.mpf(at))) for at in eta]
    np.testing.assert_allclose(row_terms(family, eta, 1.0, "mean")[:, 0], means, rtol=1e-13)


def test_vector_exp_and_log_are_within_a_few_ulps(isa):
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(-700, 700, 300), rng.uniform(-1, 1, 300)]
    poisson, gamma = {"family": "poisson", "link": "log"}, {"family": "gamma", "link": "inverse"}
    with mpmath.workdps(40):
        exp = np.array([float(mpmath.exp(value)) for value in x])
        small = exp[exp < 0.1]  # where u - 1 - log u is mostly the logarithm
        with_log = np.array([float(mpmath.mpf(u) - 1 - mpmath.log(u)) for u in small])
    np.testing.assert_array_max_ulp(row_terms(poisson, x, 0.0, "mean")[:, 0], exp, 2)
    np.testing.assert_array_max_ulp(row_terms(gamma, small, 1.0)[:, 0], with_log, 3)
    extremes = row_terms(poisson, np.array([-1e300, -800, 800, 1e300, np.nan]), 0.0, "mean")[:, 0]
    np.testing.assert_array_equal(extremes, [0, 0, np.inf, np.inf, np.nan])


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("y", [0.0, 1.0])
def test_margins_of_900_give_finite_terms(link, y, isa):
    eta = np.array([-900.0, 900.0] if link != "cloglog" or y else [-900.0, 600.0])
    terms = row_terms({"family": "binomial", "link": link}, eta, y)
    assert np.isfinite(terms).all()
    assert terms[int(y), 0] == pytest.approx(0, abs=1e-300)
    assert terms[1 - int(y), 0] >= 900


@pytest.mark.parametrize("alpha", [0.0, 0.01])
@pytest.mark.parametrize("n_classes", [2, 3, 7])
def test_classifier_matches_scikit_learn(n_classes, alpha, simulate, isa):
    X, _ = simulate(900, 5)
    rng = np.random.default_rng(0)
    y = X / X.std(axis=0) @ rng.normal(0, 0.5, (5, n_classes)) + rng.gumbel(size=(900, n_classes))
    y = np.array(list("gfedcba"))[(y - y.mean(axis=0)).argmax(axis=1)]
    options = {"class_weight": {"g": 2.0}}
    total = len(y) + np.sum(y == "g")

    ours = fastgd.LogisticRegression(alpha=alpha, **options).fit(X, y)
    options |= {"alpha": alpha * total, "solver": "newton-cholesky", "tol": 1e-13}
    theirs = linear_model.LogisticRegression(**options).fit(X, y)

    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=1e-6)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-6)
    for method in ("predict_proba", "predict_log_proba", "decision_function"):
        np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-7)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.score(X, y) == theirs.score(X, y)


@pytest.mark.parametrize("power", [0, 1, 1.5, 2])
def test_score_is_the_deviance_explained(power, simulate):
    X, y = simulate(family="gamma")
    weight = np.arange(len(y)) % 3
    model = fastgd.GLM("tweedie", power=power).fit(X, y)
    expected = metrics.d2_tweedie_score(y, model.predict(X), sample_weight=weight, power=power)
    assert model.score(X, y, weight) == pytest.approx(expected, rel=1e-12)


def test_log_binomial_optimum_on_the_boundary():
    x = np.repeat(np.arange(5.0), 10)[:, None]
    y = (np.tile(np.arange(10), 5) < np.repeat([1, 3, 6, 10, 10], 10)).astype(float)
    model = fastgd.GLM("binomial", "log").fit(x, y)

    # With the probability at x = 4 held at one, only the slope is left to find.
    slopes = np.linspace(0.1, 0.6, 50001)[:, None]
    eta = slopes * (x[:40, 0] - 4)
    best = slopes[np.argmax((y[:40] * eta + (1 - y[:40]) * np.log(-np.expm1(eta))).sum(axis=1)), 0]
    assert model.converged_
    assert model.coef_[0] == pytest.approx(best, abs=2e-5)
    assert model.predict([[4.0]])[0] == pytest.approx(1, abs=1e-7)


def test_restricted_link_without_an_intercept(simulate):
    X, y = simulate(family="gamma", link="inverse")
    with_ones = fastgd.GLM("gamma", "inverse", fit_intercept=False).fit(np.c_[np.ones(len(y)), X], y)
    plain = fastgd.GLM("gamma", "inverse").fit(X, y)
    np.testing.assert_allclose(with_ones.coef_, np.r_[plain.intercept_, plain.coef_], rtol=1e-8)


@pytest.mark.parametrize("n_classes", [2, 3, 21])
def test_log_probabilities_keep_their_digits_at_both_ends(n_classes, isa):
    X = np.r_[np.linspace(-1, 1, 5 * n_classes), -900, -30, 30, 900][:, None]
    model = fastgd.LogisticRegression(alpha=0.01).fit(X[:-4], np.arange(n_classes).repeat(5))
    margins = model.decision_function(X).reshape(len(X), -1)
    margins = np.c_[0 * X, margins] if n_classes == 2 else margins
    expected = [
        [
            -float(mpmath.log1p(sum(mpmath.exp(other - own) for other in np.delete(row, k))))
            for k, own in enumerate(row)
        ]
        for row in margins
    ]
    np.testing.assert_allclose(model.predict_log_proba(X), expected, rtol=1e-12, atol=1e-300)
