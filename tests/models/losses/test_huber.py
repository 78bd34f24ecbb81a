"""Huber regression, against R's `rlm` and its own estimating equations."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score

from fastgd import HuberRegressor

# With fit <- MASS::rlm(y ~ X, weights = w, wt.method = "case", acc = 1e-13, maxit = 500): c(coef(fit), fit$s)
RLM = {
    1: [1.1389900446, 1.9931782274, 1.0430759525, -0.3086382658, -1.0134266215, 1.3022554709],
    3: [1.1643545174, 2.0280220781, 1.0758974517, -0.3050241604, -0.9921923575, 1.3740672149],
}


def assert_solves_its_equations(model, X, y, tolerance=1e-8):
    residual, threshold = model.predict(X) - y, model.epsilon * model.scale_
    slope, coef, l1 = np.clip(residual, -threshold, threshold), model.coef_, model.alpha * model.l1_ratio
    gradient = slope @ X / len(y) + (model.alpha - l1) * coef
    violation = np.where(coef == 0, np.maximum(np.abs(gradient) - l1, 0), gradient + l1 * np.sign(coef))
    assert model.converged_
    assert np.abs([slope.mean(), *violation]).max() < tolerance * threshold
    if model.scale is None:
        assert np.median(np.abs(residual)) / 0.6745 == pytest.approx(model.scale_, rel=tolerance)


@pytest.mark.parametrize("weights", RLM)
def test_agrees_with_rlm(weights, heavy_tails, isa):
    model = HuberRegressor().fit(*heavy_tails(), 1 + np.arange(300) % weights)
    assert_allclose([model.intercept_, *model.coef_, model.scale_], RLM[weights], atol=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"epsilon": 0.3},
        {"scale": 1e-3},
        {"alpha": 0.1},
        {"alpha": 0.1, "l1_ratio": 1},
        {"solver": "lbfgs"},
    ],
    ids=str,
)
@pytest.mark.parametrize(("n", "tolerance"), [(300, 1e-6), (50_000, 3e-4)])
def test_solves_its_equations(options, n, tolerance, heavy_tails):
    X, y = heavy_tails(n, 12)
    assert_solves_its_equations(HuberRegressor(**options).fit(X, y), X, y, tolerance)


def test_levels_whose_rows_are_all_beyond_the_threshold(heavy_tails):
    X, y = heavy_tails(400, 2)
    level = np.minimum(np.arange(400) // 2, 12)
    X, y = np.c_[X, pd.get_dummies(level).iloc[:, :-1]], y + 40 * (level < 12) * (np.arange(400) % 2)
    assert_solves_its_equations(HuberRegressor().fit(X, y), X, y, 1e-6)


def test_every_container(fit_in_container, heavy_tails):
    X, y = heavy_tails(20_000)
    weight = 1.0 + np.arange(len(y)) % 3
    model = fit_in_container(HuberRegressor(), X, y, weight)[0]
    expected = HuberRegressor().fit(X, y, weight)
    assert_allclose([*model.coef_, model.scale_], [*expected.coef_, expected.scale_], atol=1e-5)


def test_units_and_the_size_of_outliers_change_nothing(heavy_tails):
    X, y = heavy_tails()
    model = HuberRegressor().fit(X, y)
    far = np.where(y - model.predict(X) > 4, 1e12, y)
    assert_allclose(HuberRegressor().fit(X, far).coef_, model.coef_, rtol=1e-6)
    assert_allclose(HuberRegressor().fit(X * 1e-9, y * 1e-30).coef_, model.coef_ * 1e-21, rtol=1e-6)
    assert_allclose(HuberRegressor().fit(X + 1e5, y + 1e8).coef_, model.coef_, rtol=1e-5)


@pytest.mark.parametrize("n_outliers", [0, 30])
def test_a_majority_that_fits_exactly_is_found(n_outliers, heavy_tails):
    X, noise = heavy_tails()
    model = HuberRegressor().fit(X, X @ [1, 2, 3, 4] + noise * (np.arange(300) < n_outliers))
    assert_allclose(model.coef_, [1, 2, 3, 4], rtol=1e-9)
    assert model.scale_ < 1e-9


@pytest.mark.parametrize("solver", ["gd", "sgd", "adam"])
def test_first_order_solvers(solver, heavy_tails):
    X, y = heavy_tails(5000)
    model, best = (HuberRegressor(solver=name).fit(X, y) for name in (solver, "auto"))
    assert model.converged_
    assert_allclose([*model.coef_, model.scale_], [*best.coef_, best.scale_], atol=0.05)


@pytest.mark.parametrize(("size", "n", "unit"), [(16, 4000, 1), (200, 20_000, 1e6), (2000, 20_000, 1e-6)])
def test_a_stream_finds_the_scale_and_ignores_outliers(size, n, unit, heavy_tails):
    X, y = heavy_tails(n)
    model, y = HuberRegressor(), np.where(np.arange(n) % 50 == 49, 1e5, y) * unit
    for start in range(0, n, size):
        model.partial_fit(X[start : start + size], y[start : start + size])
        model = pickle.loads(pickle.dumps(model)) if start == 5 * size else model
    best = HuberRegressor().fit(X, y)
    assert_allclose([*model.coef_, model.scale_], [*best.coef_, best.scale_], atol=12 * unit / n**0.5)


def test_the_score_is_r2(heavy_tails):
    X, y = heavy_tails()
    model = HuberRegressor().fit(X, y)
    assert model.score(X, y) == pytest.approx(r2_score(y, model.predict(X)))


@pytest.mark.parametrize("name", ["epsilon", "scale"])
@pytest.mark.parametrize("value", [0, -1, np.inf, "auto"])
def test_settings_are_checked(name, value, heavy_tails):
    with pytest.raises(ValueError, match=f"{name} must be a positive number"):
        HuberRegressor(**{name: value}).fit(*heavy_tails())


def test_noise_far_below_the_signal(heavy_tails):
    X, noise = heavy_tails(20_000, 25)
    signal = X @ np.arange(25)
    found, expected = HuberRegressor().fit(X, signal + 1e-6 * noise), HuberRegressor().fit(X, noise)
    assert_allclose((found.coef_ - np.arange(25)) * 1e6, expected.coef_, atol=1e-3)


@pytest.mark.parametrize(
    "options", [{"alpha": 0.01}, {"alpha": "cv"}, {"alpha": "cv", "scale": 1}, {"bounds": (0, None)}]
)
def test_the_size_of_a_fill_value_does_not_move_a_lasso_or_bounded_fit(options):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 4))
    y, is_fill = X @ [1, 0.5, 0, -2] + rng.standard_normal(600), rng.random(600) < 0.01
    modest, huge = (
        HuberRegressor(l1_ratio=1, random_state=0, **options).fit(X, np.where(is_fill, fill, y))
        for fill in (1e3, 1e37)
    )
    assert_allclose(huge.coef_, modest.coef_, atol=1e-6)
