"""Quantile regression, against linear programs, optimality conditions and quantreg."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import d2_pinball_score

from fastgd import CollinearityWarning, QuantileRegressor
from fastgd.models.exact.quantile import fit as quantile_fit


def objective(model, X, y, weight=None):
    residual = y - model.predict(X)
    loss = np.average(residual * (model.quantile - (residual < 0)), weights=weight)
    penalty = (
        model.l1_ratio * np.abs(model.coef_).sum() + (1 - model.l1_ratio) * model.coef_ @ model.coef_ / 2
    )
    return loss + model.alpha * penalty


def linear_program(X, y, level, weight=None, alpha=0.0, upper=None):
    """The least objective, by HiGHS. Coefficients and residuals are split by sign."""
    (n, p), share = X.shape, np.ones(len(y)) / len(y) if weight is None else weight / weight.sum()
    X, identity = sparse.csr_array(X), sparse.eye_array(n)
    return optimize.linprog(
        np.r_[0, np.full(2 * p, alpha), level * share, (1 - level) * share],
        A_eq=sparse.hstack([np.ones((n, 1)), X, -X, identity, -identity]),
        b_eq=y,
        bounds=[(None, None)] + [(0, upper)] * p + [(0, None)] * (p + 2 * n),
    ).fun


def assert_at_a_vertex_optimum(model, X, y, weight):
    """The rows that are fitted exactly must have slopes, within their limits, that balance the rest."""
    Z, residual, level = np.c_[X, np.ones(len(y))], y - model.predict(X), model.quantile
    basis = np.argsort(np.abs(residual))[: Z.shape[1]]
    slopes = weight * (level - (residual < 0))
    slopes[basis] = 0
    balancing = np.linalg.solve(Z[basis].T, -slopes @ Z) / weight[basis]
    assert np.abs(residual[basis]).max() < 1e-8
    assert level - 1 - 1e-6 <= balancing.min() and balancing.max() <= level + 1e-6
    assert model.converged_ and model.gap_ < 1e-9


# rq(y ~ X, tau, method = "br")$coefficients, from quantreg
QUANTREG = {
    0.1: [-0.6939574722, 2.1213437221, 0.9756495222, -0.127938191, -1.304708292],
    0.5: [1.0758680022, 1.9214208819, 0.9939913163, -0.2978076316, -0.9554031077],
    0.95: [4.3336796838, 2.5336494668, 1.1614570884, -0.5677364036, -0.5393934614],
}


@pytest.mark.parametrize("level", QUANTREG)
def test_agrees_with_quantreg(level, heavy_tails, isa):
    model = QuantileRegressor(level).fit(*heavy_tails())
    assert_allclose([model.intercept_, *model.coef_], QUANTREG[level], atol=1e-8)


@pytest.mark.parametrize("level", [0.02, 0.5, 0.8])
@pytest.mark.parametrize(("p", "alpha", "upper"), [(4, 0, None), (4, 0.1, None), (4, 0, 0.5), (300, 0.03, 1)])
def test_reaches_the_linear_programs_optimum(level, p, alpha, upper, heavy_tails):
    X, y = heavy_tails(120, p)
    weight = np.arange(120) % 4 * 0.7
    bounds = None if upper is None else (None, upper)
    model = QuantileRegressor(level, alpha=alpha, l1_ratio=1, bounds=bounds).fit(X, y, weight)
    assert objective(model, X, y, weight) == pytest.approx(
        linear_program(X, y, level, weight, alpha, upper), rel=1e-9
    )
    assert model.gap_ < 1e-8
    assert np.abs(model.coef_[model.coef_ != 0]).min(initial=1) > 1e-7
    assert model.coef_.max() <= (upper or np.inf)


@pytest.mark.parametrize("level", [0.003, 0.5, 0.9])
def test_many_rows_are_solved_on_those_near_the_fit(level, heavy_tails):
    X, y = heavy_tails(60_000)
    weight = np.random.default_rng(0).lognormal(size=len(y))
    assert_at_a_vertex_optimum(QuantileRegressor(level).fit(X, y, weight), X, y, weight)


def test_a_poor_start_and_rare_levels_only_cost_more_rounds(heavy_tails, monkeypatch):
    X, y = heavy_tails(30_000, 2)
    rng = np.random.default_rng(0)
    level, weight = np.minimum(rng.zipf(2.6, len(y)), 30), rng.uniform(1, 2, len(y))
    X, y = np.c_[X, pd.get_dummies(level, drop_first=True)], y + rng.normal(0, 50, 31)[level]
    widely = quantile_fit.smoothed
    monkeypatch.setattr(quantile_fit, "smoothed", lambda *arguments: widely(*arguments[:3], 0.99))
    assert_at_a_vertex_optimum(QuantileRegressor(0.8).fit(X, y, weight), X, y, weight)


def test_every_container(fit_in_container, heavy_tails):
    X, y = heavy_tails(15_000)
    weight = 1.0 + np.arange(len(y)) % 3
    model, held, named = fit_in_container(QuantileRegressor(0.7), X, y, weight)
    expected = QuantileRegressor(0.7).fit(X, y, weight)
    assert_allclose(model.coef_, expected.coef_, atol=1e-8)
    assert model.score(held, named) > 0.2


@pytest.mark.parametrize("shape", [(200, 30), (40, 600)])
@pytest.mark.parametrize("penalty", [{"alpha": 0.2}, {"alpha": 0.1, "l1_ratio": 0.5}])
def test_the_method_for_wide_data_agrees_with_interior_points(penalty, shape, heavy_tails, monkeypatch):
    X, y = heavy_tails(*shape)
    expected = objective(QuantileRegressor(0.3, **penalty).fit(X, y), X, y)
    monkeypatch.setattr(quantile_fit, "MOST_COORDINATES", 0)
    model = QuantileRegressor(0.3, **penalty).fit(X, y)
    assert model.method_ == "method of multipliers"
    assert -1e-12 < objective(model, X, y) / expected - 1 <= model.gap_ + 1e-12 < 1e-6


def test_units_and_the_size_of_outliers_change_nothing(heavy_tails):
    X, y = heavy_tails()
    model = QuantileRegressor().fit(X, y)
    far = np.where(y - model.predict(X) > 3, 1e14, y)
    assert_allclose(QuantileRegressor().fit(X, far).coef_, model.coef_, rtol=1e-7)
    assert_allclose(QuantileRegressor().fit(X * 1e-9, y * 1e-30).coef_, model.coef_ * 1e-21, rtol=1e-8)
    assert_allclose(QuantileRegressor().fit(X + 1e5, y + 1e8).coef_, model.coef_, rtol=1e-5)


def test_ties_and_exact_fits(heavy_tails):
    X, y = heavy_tails()
    counts = np.maximum(y.round(), 0)
    model = QuantileRegressor(0.3).fit(X.round(), counts)
    assert objective(model, X.round(), counts) == pytest.approx(linear_program(X.round(), counts, 0.3))
    assert_allclose(QuantileRegressor().fit(X, X @ [1, 2, 3, 4]).coef_, [1, 2, 3, 4], rtol=1e-12)
    assert not QuantileRegressor().fit(X, np.ones(len(y))).coef_.any()


def test_a_raw_polynomial_fits_as_well_as_an_orthogonal_one(heavy_tails):
    x, y = np.linspace(1, 3, 300), heavy_tails()[1]
    raw, orthogonal = np.vander(x, 10)[:, :-1], np.polynomial.legendre.legvander(x - 2, 9)[:, 1:]
    found, expected = (objective(QuantileRegressor().fit(X, y), X, y) for X in (raw, orthogonal))
    assert found == pytest.approx(expected, rel=1e-6)


def test_a_repeated_column_shares_its_coefficient(heavy_tails):
    X, y = heavy_tails()
    with pytest.warns(CollinearityWarning, match="x0, x4"):
        model = QuantileRegressor().fit(np.c_[X, X[:, 0]], y)
    assert_allclose(model.coef_[[0, 4]], QUANTREG[0.5][1] / 2, rtol=1e-7)


def test_an_offset_is_taken_from_y(heavy_tails):
    X, y = heavy_tails()
    offset = X[:, 0] ** 2
    found = QuantileRegressor(0.8).fit(X, y, offset=offset)
    expected = QuantileRegressor(0.8).fit(X, y - offset)
    assert_allclose(found.coef_, expected.coef_, rtol=1e-9)
    assert found.score(X, y, offset=offset) == pytest.approx(expected.score(X, y - offset))


@pytest.mark.parametrize("max_iter", [1, 4, 7])
def test_a_fit_cut_short_says_so_and_its_gap_holds(max_iter, heavy_tails):
    X, y = heavy_tails()
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        model = QuantileRegressor(0.9, max_iter=max_iter).fit(X, y)
    assert 0 < 1 - linear_program(X, y, 0.9) / objective(model, X, y) <= model.gap_


@pytest.mark.parametrize("solver", ["gd", "sgd", "adam"])
def test_first_order_solvers_reach_their_tolerance(solver, heavy_tails):
    X, y = heavy_tails(5000)
    model, best = (QuantileRegressor(0.8, solver=name).fit(X * 30, y) for name in (solver, "auto"))
    assert model.converged_
    assert objective(model, X * 30, y) / objective(best, X * 30, y) - 1 <= model.gap_ + 1e-12 < 4e-4


@pytest.mark.parametrize(("size", "n", "unit"), [(16, 4000, 1), (200, 20_000, 1e6), (2000, 20_000, 1e-6)])
def test_a_stream_approaches_the_optimum(size, n, unit, heavy_tails):
    X, y = heavy_tails(n)
    model, y = QuantileRegressor(0.8), y * unit
    for start in range(0, n, size):
        model.partial_fit(X[start : start + size], y[start : start + size])
        model = pickle.loads(pickle.dumps(model)) if start == 5 * size else model
    assert objective(model, X, y) < (1.01 + 100 / n) * objective(QuantileRegressor(0.8).fit(X, y), X, y)


def test_the_score_is_the_share_of_the_pinball_loss_explained(heavy_tails):
    X, y = heavy_tails(40_001)
    model = QuantileRegressor(0.9).fit(X[:500], y[:500])
    assert model.score(X, y) == pytest.approx(d2_pinball_score(y, model.predict(X), alpha=0.9), rel=1e-9)


@pytest.mark.parametrize("level", [0, 1, 50, "0.5", np.nan])
def test_the_quantile_is_checked(level, heavy_tails):
    with pytest.raises(ValueError, match="quantile must be a number strictly between 0 and 1"):
        QuantileRegressor(level).fit(*heavy_tails())


@pytest.mark.parametrize("n", [300, 60_000])
def test_a_missing_value_is_named(n, heavy_tails):
    X, y = heavy_tails(n)
    X[123, 2] = np.nan
    with pytest.raises(ValueError, match="row 123"):
        QuantileRegressor().fit(X, y)


def test_a_start_that_fits_all_but_a_few_rows(heavy_tails):
    X, noise = np.eye(200)[:, :3], heavy_tails(200)[1]
    model = QuantileRegressor(0.9).fit(X, X @ [1, -2, 3] + 1e-6 * noise)
    assert_allclose(model.coef_, [1, -2, 3], atol=1e-4)


@pytest.mark.parametrize("n_rows", [400, 30_000])
def test_a_total_that_is_rounded_to_float32_is_collinear(n_rows):
    rng = np.random.default_rng(0)
    parts = rng.lognormal(3, 0.5, (n_rows, 3)).astype(np.float32)
    y = parts @ [1, -1, 2] + rng.standard_normal(n_rows)
    with pytest.warns(CollinearityWarning):
        model = QuantileRegressor().fit(X := np.c_[parts, parts.sum(axis=1)], y)
    assert model.converged_ and np.abs(model.coef_).max() < 2
    assert_allclose(model.predict(X), QuantileRegressor().fit(parts, y).predict(parts), atol=1e-3)


@pytest.mark.parametrize("code", [1e9, 1e20, 1e37])
def test_the_size_of_an_outlier_does_not_matter(code):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 3))
    y = X.sum(axis=1) + rng.standard_normal(500)
    near, far = (QuantileRegressor().fit(X, np.r_[first, y[1:]]) for first in (100, code))
    assert far.converged_
    assert_allclose(far.coef_, near.coef_, rtol=1e-8)
