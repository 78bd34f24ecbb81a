"""`standardize`, `penalty_factor` and `bounds`, against rescaled columns and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, special

from fastgd import GLM, LinearRegression, LogisticRegression


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_standardize_is_a_fit_to_standardised_columns(l1_ratio, container, simulate):
    X, y = simulate(300, 6, "poisson")
    weight, options = np.linspace(0.1, 2, 300), {"alpha": 0.03, "l1_ratio": l1_ratio}
    spread = np.sqrt(np.cov(X.T, aweights=weight, ddof=0).diagonal())
    model = GLM("poisson", standardize=True, **options).fit(container(np.c_[X, np.ones(300)]), y, weight)
    expected = GLM("poisson", **options).fit(X / spread, y, weight).coef_
    np.testing.assert_allclose(model.coef_ * [*spread, 1], [*expected, 0], atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_factor_is_a_rescaled_column(l1_ratio, simulate):
    X, y = simulate(300, 4)
    factor, options = np.array([0, 0.5, 1, 3]), {"alpha": 0.02, "l1_ratio": l1_ratio}
    units = np.maximum(factor, 1e-16) ** (1 if l1_ratio else 0.5)
    model = LogisticRegression(penalty_factor=factor, **options).fit(X, y)
    np.testing.assert_allclose(
        model.coef_, LogisticRegression(**options).fit(X / units, y).coef_ / units, atol=1e-6
    )


@pytest.mark.parametrize(("n", "p", "density"), [(200, 20, 1), (50, 120, 1), (600, 400, 0.02)])
def test_non_negative_least_squares(n, p, density, isa):
    rng = np.random.default_rng(0)
    X, y = rng.random((n, p)) * (rng.random((n, p)) < density), rng.normal(1, 1, n)
    model = LinearRegression(bounds=(0, None), fit_intercept=False).fit(
        X if density == 1 else sparse.csr_array(X), y
    )
    assert model.converged_ and model.coef_.min() == 0
    assert np.linalg.norm(X @ model.coef_ - y) == pytest.approx(optimize.nnls(X, y)[1], 1e-8)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("seed", range(10))
def test_random_bounds_and_factors_reach_scipys_optimum(seed, n_classes):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((150, 5)) + rng.standard_normal((150, 1))
    y = (X @ rng.standard_normal((5, n_classes)) + 3 * rng.gumbel(size=(150, n_classes))).argmax(axis=1)
    lower, upper = np.sort(rng.choice([-0.2, 0, 0.1, 0.3], (2, 5)), axis=0)
    lower[rng.random(5) < 0.4], upper[rng.random(5) < 0.4] = -np.inf, np.inf
    factor, l1_ratio, k = rng.choice([0, 1, 2], 5), rng.choice([0, 0.5, 1]), 1 if n_classes == 2 else 3

    def value(theta):  # of the positive parts, the negative parts, and the intercepts
        up, down = theta[:-k].reshape(2, k, 5)
        scores = np.c_[np.zeros((150, n_classes - k)), X @ (up - down).T + theta[-k:]]
        penalty = factor * (l1_ratio * (up + down) + (1 - l1_ratio) / 2 * (up - down) ** 2)
        return 0.02 * penalty.sum() - special.log_softmax(scores, axis=1)[np.arange(150), y].mean()

    parts = np.maximum([[lower, upper]] * k + [[-upper, -lower]] * k, 0).transpose(0, 2, 1).reshape(-1, 2)
    best = optimize.minimize(value, np.zeros(11 * k), bounds=[*parts, *[(None, None)] * k], tol=1e-13).fun
    model = LogisticRegression(
        alpha=0.02, l1_ratio=l1_ratio, penalty_factor=factor, bounds=np.c_[lower, upper]
    )
    for fitted in (model.fit(X, y), model.path(X, y, alphas=[0.04, 0.03, 0.02]).model(0.02)):
        coef = fitted.coef_
        reached = value(np.r_[np.maximum(coef, 0).ravel(), np.maximum(-coef, 0).ravel(), fitted.intercept_])
        assert fitted.converged_ and (lower <= coef).all() and (coef <= upper).all()
        assert reached * (1 - fitted.gap_) <= best + 1e-13 and reached == pytest.approx(best, 1e-6)


def test_names_stand_for_columns_terms_and_levels():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"g": rng.choice(list("abc"), 200), "u": rng.random(200), "v": rng.random(200)})
    y = X.u - X.v + (X.g == "a")
    bounds = {"g[b]": (0.25, 0.25), "g": (None, 0.1), "v": (0, None)}
    model = LinearRegression(alpha=10, l1_ratio=1, penalty_factor={"u": 0, "v": 0}, bounds=bounds).fit(X, y)
    assert model.coef_[[0, 1, 2, 4]].tolist() == [0, 0.25, 0, 0] and model.coef_[3] > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": [(0, 1), (2, 1)]}, r"'x1' are \(2.0, 1.0\)"),
        ({"bounds": (np.nan, 1)}, "no number lies between"),
        ({"bounds": {"x7": (0, 1)}}, "names 'x7'"),
        ({"bounds": [(0, 1)] * 3}, "each of the 2 coefficients"),
        ({"penalty_factor": [1, -1]}, "-1.0 for 'x1'"),
        ({"penalty_factor": ["a", "b"]}, "must hold a number"),
        ({"bounds": (0, 1), "solver": "adam"}, "does not support bounds"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        LinearRegression(alpha=1, **options).fit(np.eye(4, 2), np.arange(4))
