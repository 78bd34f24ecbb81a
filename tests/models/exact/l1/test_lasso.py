"""L1 and elastic-net penalties, against optimality conditions and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from sklearn import linear_model

from fastgd import GLM, LinearRegression, LogisticRegression
from fastgd.models.exact.l1.subproblem import rough_step


def assert_optimal(model, X, residual, tolerance):
    coef = np.atleast_2d(model.coef_)
    residual = residual.reshape(X.shape[0], -1)
    slope = (X.T @ residual).T / X.shape[0] + model.alpha * (1 - model.l1_ratio) * coef
    l1 = model.alpha * model.l1_ratio
    assert model.converged_
    assert 0 < np.count_nonzero(coef) < coef.size
    np.testing.assert_allclose(residual.mean(axis=0), 0, atol=tolerance * l1)
    np.testing.assert_allclose(slope[coef != 0], -l1 * np.sign(coef[coef != 0]), rtol=tolerance)
    assert np.abs(slope[coef == 0]).max() <= l1 * (1 + tolerance)


def wide_data(n, p, density, n_classes=2):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
    X = X if density == 1 else sparse.random_array((n, p), density=density, rng=rng, format="csr")
    signal = X @ (rng.standard_normal((p, n_classes)) * (rng.random((p, 1)) < (0.1 if density == 1 else 1)))
    return X, signal + rng.gumbel(size=signal.shape)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("solver", ["auto", "newton", "gd"])
def test_least_squares_matches_scikit_learn(solver, l1_ratio, simulate, isa):
    X, y = simulate(400, 12, "gaussian")
    penalty = {"alpha": 0.02, "l1_ratio": l1_ratio}
    ours = LinearRegression(solver=solver, **penalty).fit(X, y)
    theirs = linear_model.ElasticNet(**penalty, tol=1e-14, max_iter=100_000).fit(X, y)
    np.testing.assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=2e-3 if solver == "gd" else 1e-8)


@pytest.mark.parametrize(("n", "p", "density", "alpha"), [(60, 2000, 1, 0.2), (3000, 6000, 0.003, 1e-4)])
def test_wide_lasso_is_optimal(n, p, density, alpha):
    X, y = wide_data(n, p, density)
    model = LinearRegression(alpha=alpha, l1_ratio=1).fit(X, y[:, 0])
    assert_optimal(model, X, model.predict(X) - y[:, 0], 1e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("n", "p", "density", "alpha"),
    [(500, 30, 1, 0.02), (100_000, 40, 1, 0.01), (100, 1500, 1, 0.05), (6000, 6000, 0.003, 5e-5)],
)
def test_l1_logistic_is_optimal(n, p, density, alpha, n_classes):
    X, y = wide_data(n, p, density, n_classes)
    y = y.argmax(axis=1)
    model = LogisticRegression(alpha=alpha, l1_ratio=1).fit(X, y)
    residual = model.predict_proba(X) - np.eye(n_classes)[y]
    assert_optimal(model, X, residual if n_classes > 2 else residual[:, 1], 2e-3)


def test_duplicate_columns_do_not_stall_the_lasso(simulate):
    X, y = simulate(400, 12, "gaussian")
    X = np.c_[X, X[:, :6], np.ones(400)]
    model = LinearRegression(alpha=0.02, l1_ratio=1).fit(X, y)
    assert_optimal(model, X, model.predict(X) - y, 1e-6)


def test_a_large_penalty_leaves_only_the_intercept(simulate):
    X, y = simulate(family="poisson")
    model = GLM("poisson", alpha=1e4, l1_ratio=1).fit(X, y)
    assert not model.coef_.any()
    assert model.intercept_ == pytest.approx(np.log(y.mean()))


def test_a_warm_path_takes_fewer_iterations():
    X, y = wide_data(500, 30, 1)
    y, warm = y.argmax(axis=1), LogisticRegression(l1_ratio=1, warm_start=True)
    saved = 0
    for alpha in np.geomspace(0.05, 0.001, 12):
        cold = LogisticRegression(alpha=alpha, l1_ratio=1).fit(X, y)
        np.testing.assert_allclose(warm.set_params(alpha=alpha).fit(X, y).coef_, cold.coef_, atol=1e-8)
        saved += cold.n_iter_ - warm.n_iter_
    assert saved >= 12


def test_a_log_binomial_lasso_whose_optimum_has_a_probability_of_one():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 6))
    y = 1.0 * (2 * X[:, 0] + rng.logistic(size=300) > 0)
    model = GLM("binomial", "log", alpha=0.05, l1_ratio=1).fit(X, y)

    def value(theta):  # of the coefficients' positive and negative parts, and the intercept
        eta = X @ (theta[:6] - theta[6:12]) + theta[12]
        return (
            -np.mean(y * eta + (1 - y) * np.log(-np.expm1(np.minimum(eta, -1e-12)))) + 0.05 * theta[:12].sum()
        )

    best = optimize.minimize(
        value,
        np.r_[np.zeros(12), -1],
        method="SLSQP",
        bounds=[(0, None)] * 12 + [(None, None)],
        constraints=optimize.LinearConstraint(np.c_[X, -X, np.ones(300)], ub=0),
        tol=1e-13,
    ).x
    assert model.converged_ and model.predict(X).max() == pytest.approx(1)
    np.testing.assert_allclose(model.coef_, best[:6] - best[6:12], atol=1e-5)
    np.testing.assert_array_equal(model.coef_ == 0, np.abs(best[:6] - best[6:12]) < 1e-7)


def test_a_wide_lasso_that_keeps_most_columns():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((5000, 1500))
    y = X @ rng.normal(0, 0.05, 1500) + rng.standard_normal(5000)
    model = LinearRegression(alpha=0.005, l1_ratio=1).fit(X, y)
    np.testing.assert_allclose(model.coef_, linear_model.Lasso(0.005, tol=1e-9).fit(X, y).coef_, atol=1e-5)


def test_a_softmax_lasso_with_many_classes():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((6000, 30))
    y = (X @ rng.normal(0, 0.3, (30, 150)) + rng.gumbel(size=(6000, 150))).argmax(axis=1)
    model = LogisticRegression(alpha=1e-3, l1_ratio=1).fit(X, y)
    assert_optimal(model, X, model.predict_proba(X) - (y[:, None] == model.classes_), 1e-3)


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize(("n", "p", "decades"), [(300, 5000, 0), (150, 2000, 3), (60, 200, 3)])
def test_a_lasso_that_keeps_a_column_for_nearly_every_row(n, p, decades, l1_ratio, isa):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    y = X @ rng.normal(0, 2 * p**-0.5, p) + rng.standard_normal(n)
    X *= 10 ** rng.uniform(0, decades, p)
    model = LinearRegression(alpha=0.002, l1_ratio=l1_ratio).fit(X, y)
    assert_optimal(model, X, model.predict(X) - y, 1e-5)


def test_steps_from_products_gain_where_the_hessian_is_singular():
    rng = np.random.default_rng(0)
    Z, y, l1 = rng.standard_normal((30, 90)), rng.standard_normal(30), np.full(90, 0.01)
    x = np.linalg.lstsq(Z, y)[0]
    values = []
    for _ in range(3):
        values.append(np.sum((Z @ x - y) ** 2) / 2 + l1 @ np.abs(x))
        x = x + rough_step(lambda v: Z @ v @ Z, np.sum(Z * Z, axis=0), (Z @ x - y) @ Z, l1, x)
    assert (np.diff(values) < 0).all()


@pytest.mark.parametrize("p", [30, 3000])
def test_a_coefficient_comes_back_from_where_its_rows_have_no_curvature(p):
    X, scores = wide_data(2000, p, 3 / p, 3)
    y = scores.argmax(axis=1)
    X = sparse.hstack([(y == 0)[:, None] * (np.arange(2000)[:, None] < 100), X], "csr", float)
    model = LogisticRegression(alpha=2e-4, l1_ratio=1, warm_start=True).fit(X, y)
    model.coef_[0, 0] = 2000
    model.fit(X, y)
    assert_optimal(model, X, model.predict_proba(X) - np.eye(3)[y], 1e-2)


def test_nested_categories_with_thousands_of_levels():
    rng = np.random.default_rng(0)
    town = rng.integers(6000, size=60_000)
    y = rng.normal(0, 0.5, 6000)[town] + rng.standard_normal(len(town))
    frame = pd.DataFrame({"town": pd.Categorical(town), "county": pd.Categorical(town // 10)})
    model = LinearRegression(alpha=1e-5, l1_ratio=0.9).fit(frame, y)
    X = sparse.csr_array(pd.get_dummies(frame, sparse=True, dtype=float).sparse.to_coo())
    assert_optimal(model, X, model.predict(frame) - y, 0.05)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_text_like_columns_with_duplicates_and_nearly_separable_rows(n_classes, objective):
    rng = np.random.default_rng(n_classes)
    words = np.minimum(rng.zipf(1.3, (1500, 12)), 2500) - 1
    X = sparse.csr_array((np.ones(words.size), (np.arange(1500).repeat(12), words.ravel())), (1500, 2500))
    X = sparse.hstack([X, X[:, :300]], format="csr")
    y = (X @ rng.standard_normal((2800, n_classes)) + rng.gumbel(size=(1500, n_classes))).argmax(axis=1)
    model = LogisticRegression(alpha=1e-4, l1_ratio=1).fit(X, y)
    best = LogisticRegression(alpha=1e-4, l1_ratio=1, tol=1e-10).fit(X[:, :2500], y)
    excess = 1 - objective(best, X[:, :2500], y) / objective(model, X, y)
    assert model.converged_ and -1e-9 < excess <= model.gap_ + 1e-14 and model.n_iter_ < 40


@pytest.mark.parametrize("seed", range(20))
def test_the_gap_bounds_the_excess_wherever_the_fit_stops(seed, objective):
    rng = np.random.default_rng(seed)
    X, scores = wide_data(200, 40, rng.choice([1, 0.1]), rng.choice([2, 3]))
    y, options = scores.argmax(axis=1), {"alpha": 10 ** rng.uniform(-4, -2), "l1_ratio": rng.choice([0.5, 1])}
    best = objective(LogisticRegression(**options).fit(X, y), X, y)
    for max_iter in (1, 2, 4, 6):
        model = LogisticRegression(**options, max_iter=max_iter, tol=0).fit(X, y)
        assert 1 - best / objective(model, X, y) <= model.gap_ + 1e-14


@pytest.mark.parametrize("n_classes", [2, 3])
def test_rare_columns_that_share_their_rows_are_fitted(n_classes):
    """As in text, where a faint penalty leaves many columns with all their curvature in one row."""
    rng = np.random.default_rng(0)
    n, p = 3000, 12_000
    columns = np.exp(rng.uniform(0, np.log(p), 15 * n)).astype(int)
    X = sparse.csr_array((rng.uniform(0.1, 0.5, 15 * n), (np.arange(15 * n) // 15, columns)), (n, p))
    y = (X @ rng.normal(0, 2, (p, n_classes)) + rng.gumbel(size=(n, n_classes))).argmax(axis=1)
    model = LogisticRegression(alpha=0.02 / n, l1_ratio=1).fit(X, y)
    residual = model.predict_proba(X) - np.eye(n_classes)[y]
    assert_optimal(model, X, residual[:, 1:] if n_classes == 2 else residual, 2e-3)
