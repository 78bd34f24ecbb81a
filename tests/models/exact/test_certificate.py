"""`converged_` and `gap_` on messy data, against an independent minimiser."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning

import fastgd
from fastgd import GLM, LinearRegression, LogisticRegression

FAMILIES = ["gaussian", "binomial", "poisson", "gamma"]


def messy(seed, respond):
    """Columns in any units, some spoilt in the ways that real ones are."""
    rng = np.random.default_rng(seed)
    n, p = rng.choice([60, 400, 3000, 40_000], p=[0.3, 0.4, 0.25, 0.05]), rng.integers(4, 9)
    X = rng.standard_normal((n, p))
    eta = X @ rng.normal(0, 0.25, p)
    X *= 10 ** rng.uniform(-3, 6, p)
    for column in rng.choice(np.arange(1, p), 2, replace=False):
        hidden = rng.standard_normal(n)
        X[:, column] = rng.choice(
            [
                X[:, :column].sum(axis=1) + 1e-6 * np.abs(X[:, :column]).max() * hidden,
                np.sinh(4 * hidden),
                1.8e9 + np.round(1e3 * hidden),
                hidden > 1.6,
                X[:, column],
            ]
        )
        eta += 0.3 * hidden
    family = FAMILIES[seed % 4]
    y = respond(rng, family, eta)
    for _ in range(rng.integers(3)):
        X[rng.integers(n), rng.integers(p)] = rng.choice([-9999, 9_999_999, -1e10])
    alpha, l1_ratio = [(0, 0), (0, 0), (1e-7, 0), (1e-2, 0), (1e-3, 1)][seed % 5]
    return X, y, family, alpha, l1_ratio, rng.exponential(size=n) if seed % 3 == 0 else None


def fit_quietly(model, *data):
    with warnings.catch_warnings(action="ignore"):
        return model.fit(*data)


@pytest.mark.parametrize("seed", range(120))
def test_default_fits_are_optimal_and_no_gap_is_understated(seed, truth, respond):
    X, y, family, alpha, l1_ratio, weight = messy(seed, respond)
    problem, settings = truth(X, y, family, alpha, l1_ratio, weight), {"alpha": alpha, "l1_ratio": l1_ratio}
    container = [np.asarray, sparse.csr_array, pd.DataFrame][seed % 7 % 3]
    model = fit_quietly(GLM(family, **settings), container(X), y, weight)
    problem.check(model)
    assert model.gap_ <= 1e-6

    least = problem.least(model)
    early = [{"max_iter": steps} for steps in (1, 2, 4, 8)] + [{"tol": 1e-2}, {"tol": 1e-4}]
    early += [] if l1_ratio else [{"solver": "lbfgs", "max_iter": 6}, {"solver": "lbfgs", "tol": 1e-3}]
    for options in early:
        stopped = fit_quietly(GLM(family, **settings, **options), X, y, weight)
        gap = problem.value_of(stopped) / least - 1
        assert stopped.gap_ >= gap - 1e-9, options
        assert not stopped.converged_ or gap <= options.get("tol", 1e-6), options


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "adam"])
@pytest.mark.parametrize("sentinel", [-99_999, -1e9, -1e13])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_sentinel_in_a_row_that_can_be_fitted_changes_nothing(family, sentinel, solver, respond):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 3))
    y = respond(rng, family, X @ [0.6, -0.4, 0] - 1)
    expected = GLM(family).fit(X, y).coef_
    model = GLM(family, solver=solver, random_state=0).fit(np.r_[X, [[sentinel, 0, 0]]], np.r_[y, 0])
    np.testing.assert_allclose(model.coef_, expected, atol=0.05 if solver == "adam" else 1e-4)


def test_a_sentinel_that_saturates_only_some_classes():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 2))
    y = (np.outer(X[:, 0], [0, 1, -1]) + rng.gumbel(size=(500, 3))).argmax(axis=1)
    model = LogisticRegression().fit(np.r_[X, [[1e9, 0]]], np.r_[y, 0])
    # That row forbids class 1 a greater slope than class 0, and leaves class 2 free.
    slopes = model.coef_[:, 0]
    assert slopes[1] == pytest.approx(slopes[0], abs=1e-6)
    assert slopes[2] < slopes[0] - 1


@pytest.mark.parametrize("alpha", [0, 1e-5])
@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_a_fee_between_a_total_and_many_parts(solver, alpha, truth, respond):
    rng = np.random.default_rng(0)
    X, fee = rng.exponential(1e5, (1500, 500)), rng.uniform(-2, 2, 1500)
    X[:, 0] = X[:, 1:40].sum(axis=1) + fee
    y = respond(rng, "gaussian", fee)
    model = LinearRegression(alpha=alpha, solver=solver).fit(X, y)
    truth(X, y, "gaussian", alpha).check(model)
    assert model.coef_[0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("alpha", [0, 1e-4])
def test_rare_start_and_end_times_among_too_many_columns_to_factor(alpha):
    rng, n = np.random.default_rng(0), 30_000
    level = sparse.csr_array((np.ones(n), np.arange(n) % 5000, np.arange(n + 1)))[:, 1:]
    times, rows = np.zeros((n, 2)), rng.choice(n, 40, replace=False)
    times[rows] = rng.uniform(1e9, 2e9, (40, 1)) + [0, 1] * rng.uniform(0, 600, (40, 1))
    y = (times[:, 1] - times[:, 0]) / 10 + rng.standard_normal(n)
    model = LinearRegression(alpha=alpha).fit(sparse.hstack([level, times], format="csr"), y)
    np.testing.assert_allclose(model.coef_[-2:], [-0.1, 0.1], rtol=0.02)
    assert np.isnan(model.gap_) == (alpha == 0)


@pytest.mark.parametrize("unit", [1e-12, 1e-6, 1e8])
@pytest.mark.parametrize("options", [("gaussian", "log"), ("poisson",), ("gamma",), ("tweedie",)])
def test_the_unit_of_y_does_not_matter(options, unit, simulate):
    X, y = simulate(family="gamma")
    np.testing.assert_allclose(GLM(*options).fit(X, y * unit).coef_, GLM(*options).fit(X, y).coef_, rtol=1e-6)


@pytest.mark.parametrize("options", [("gaussian",), ("gaussian", "log"), ("poisson",), ("gamma",)])
def test_a_perfect_fit_converges(options):
    X = np.random.default_rng(0).uniform(0, 100, (300, 3))
    eta = X @ [0.01, -0.02, 0.005] + 3
    model = GLM(*options).fit(X, eta if options == ("gaussian",) else np.exp(eta))
    np.testing.assert_allclose(model.coef_, [0.01, -0.02, 0.005], rtol=1e-9)


def test_float32_columns_that_share_only_a_sentinel_are_independent(truth, respond):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 4), np.float32)
    y = respond(rng, "gaussian", X[:, 0] - X[:, 1])
    X[:5, :2], X[:, 3] = -1e8, X[:, 2]
    with pytest.warns(fastgd.CollinearityWarning, match=r"others: x2, x3\."):
        model = LinearRegression().fit(X, y)
    np.testing.assert_allclose(model.coef_[:2], [1, -1], atol=0.1)


def test_only_unpenalised_coefficients_can_be_infinite():
    X = np.random.default_rng(0).standard_normal((50, 2))
    with pytest.warns(fastgd.SeparationWarning, match="by the intercept"):
        GLM("poisson", alpha=1).fit(X, np.zeros(50))
    assert LogisticRegression(alpha=1e-12).fit(X, X[:, 0] > 0).gap_ < 1e-6


def test_a_loss_that_is_not_convex_reports_no_gap(simulate):
    model = GLM("gaussian", "log").fit(*simulate(family="gaussian", link="log"))
    assert model.converged_
    assert np.isnan(model.gap_)


@pytest.mark.parametrize("solver", ["newton", "lbfgs", "gd", "adam"])
def test_method_names_what_ran_and_the_gap_bounds_it(solver, simulate, truth):
    X, y = simulate()
    model, problem = GLM("binomial", solver=solver, random_state=0).fit(X, y), truth(X, y, "binomial")
    assert model.method_ == solver
    assert problem.value_of(model) / problem.least(model) - 1 - 1e-14 <= model.gap_ <= 3e-4


def test_steps_that_stand_still_are_not_called_converged():
    rng = np.random.default_rng(0)
    X = rng.normal(0, 1, (500, 1)) + [0, 1e-7] * rng.standard_normal((500, 1))
    y = (X[:, 1] - X[:, 0]) * 1e7 + rng.standard_normal(500)
    with pytest.warns(ConvergenceWarning):
        model = LinearRegression(solver="gd", precondition=False, max_iter=300).fit(X, y)
    assert model.gap_ > 0.5


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize(("options", "sentinel"), [({"link": "log"}, -99_999), ({"power": 3}, 1e9)])
def test_a_bounded_loss_gives_up_on_an_extreme_row_only_if_that_is_better(
    options, sentinel, l1_ratio, container
):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 3))
    y = rng.gamma(20, np.exp(X @ [0.5, -0.3, 0]) / 20)
    family = "tweedie" if "power" in options else "gaussian"
    model = GLM(family, alpha=1e-6, l1_ratio=l1_ratio, **options)
    expected = model.fit(X, y).coef_
    X, y = container(np.r_[X, [[sentinel, 0, 0]]]), np.r_[y, 1]
    np.testing.assert_allclose(model.fit(X, y).coef_, expected, atol=1e-4)
    assert abs(model.fit(X, y, np.r_[np.ones(1000), 1e4]).coef_[0]) < 1e-4


@pytest.mark.parametrize("n", [200, 100_000])
@pytest.mark.parametrize(("n_rare", "label"), [(1, 1), (3, 1), (1, 0)])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_rare_level_with_one_outcome_is_named_under_every_link(link, n_rare, label, n):
    rng = np.random.default_rng(0)
    X, y = np.c_[rng.standard_normal(n), np.arange(n) < n_rare], 1.0 * (rng.random(n) < 0.4)
    y[:n_rare] = label
    with pytest.warns(fastgd.SeparationWarning, match=r"by x1\."):
        model = GLM("binomial", link).fit(X, y)
    assert model.converged_ and model.n_iter_ < 15
    others = GLM("binomial", link).fit(X[n_rare:, :1], y[n_rare:])
    assert model.coef_[0] == pytest.approx(others.coef_[0], abs=1e-5)


def test_a_log_binomial_fit_with_many_probabilities_of_one_is_the_constrained_optimum():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 12))
    y = rng.random(400) < np.exp(np.minimum(X @ rng.normal(0, 0.6, 12) - 0.5, 0))
    model = GLM("binomial", "log").fit(X, y)
    eta, rows = X @ model.coef_ + model.intercept_, np.c_[X, np.ones(400)]
    at_one = eta > -1e-6
    assert model.converged_ and at_one.sum() >= 5 and eta.max() < 1e-5
    slope = np.full(400, -1.0)
    slope[~y] = 1 / np.expm1(-eta[~y])
    _, unbalanced = optimize.nnls(rows[at_one].T, -rows.T @ slope)  # Karush-Kuhn-Tucker multipliers
    assert unbalanced < 1e-3


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_a_count_whose_mean_underflows_still_pulls_with_its_weight(family):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 1))
    y = rng.poisson(np.exp(X[:, 0]))
    options = {"dispersion": 0.1} if family == "negative_binomial" else {}
    expected = GLM(family, **options).fit(X, y).coef_
    weight = np.r_[np.ones(3000), 1e-9]
    model = GLM(family, **options).fit(np.r_[X, [[-9999]]], np.r_[y, 1], sample_weight=weight)
    assert model.converged_
    np.testing.assert_allclose(model.coef_, expected, atol=1e-4)
