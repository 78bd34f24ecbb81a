"""Paths and cross-validation for the robust and margin losses, and for several targets."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from fastgd import HuberRegressor, LinearRegression, LinearSVC, QuantileRegressor, scan_parquet

# Each model, its response, and twice its held-out loss.
CASES = {
    "huber": (HuberRegressor(), lambda y: y, lambda model, X, y: np.abs(y - model.predict(X))),
    "fixed huber": (HuberRegressor(scale=1.0), lambda y: y, lambda model, X, y: np.abs(y - model.predict(X))),
    "quantile": (
        QuantileRegressor(0.33),
        lambda y: y,
        lambda model, X, y: 2 * (y - model.predict(X)) * (0.33 - (y < model.predict(X))),
    ),
    "svc": (
        LinearSVC(),
        lambda y: y > 1,
        lambda model, X, y: 2 * np.maximum(1 - (2 * y - 1) * model.decision_function(X), 0) ** 2,
    ),
    "one against the rest": (
        LinearSVC(),
        lambda y: np.digitize(y, [0, 2]),
        lambda model, X, y: 2 * np.maximum(1 - (2 * np.eye(3)[y] - 1) * model.decision_function(X), 0) ** 2,
    ),
    "targets": (
        LinearRegression(),
        lambda y: np.c_[y, np.abs(y)],
        lambda model, X, y: (y - model.predict(X)) ** 2,
    ),
}


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("name", CASES)
def test_a_path_is_the_fits_at_its_alphas(name, l1_ratio, heavy_tails):
    model, response, loss = CASES[name]
    model, (X, y) = clone(model).set_params(l1_ratio=l1_ratio), heavy_tails(203, 6)
    y, first = response(y), np.arange(203) < 151
    path = model.path(X, y, alphas=6, cv=[(np.flatnonzero(first), np.flatnonzero(~first))])
    for index in (1, 4):
        alone = clone(model).set_params(alpha=path.alphas[index])
        assert_allclose(path.model(alone.alpha).coef_, alone.fit(X, y).coef_, atol=1e-5, strict=True)
        assert getattr(path.model(alone.alpha), "scale_", 0) == pytest.approx(getattr(alone, "scale_", 0))
        held_out = loss(alone.fit(X[first], y[first]), X[~first], y[~first]).sum() / 52
        assert path.cv_loss[0, index] == pytest.approx(held_out, rel=1e-4)
    if l1_ratio:
        assert np.abs(path.coefs[0]).max() < 1e-6
        assert model.set_params(alpha=0.8 * path.alphas[0]).fit(X, y).coef_.any()


@pytest.mark.parametrize("name", ["huber", "quantile", "one against the rest", "targets"])
def test_folds_of_a_file_are_those_of_an_array(name, heavy_tails, tmp_path):
    model, response, _ = CASES[name]
    model, (X, y) = clone(model).set_params(l1_ratio=1), heavy_tails(203)
    y = response(y)
    table, names = pd.DataFrame(X).add_prefix("x"), "y" if y.ndim == 1 else ["y", "z"]
    table[names] = y
    table.to_parquet(tmp_path / "rows.parquet", row_group_size=110)
    found = model.path(scan_parquet(tmp_path / "rows.parquet"), names, alphas=3, cv=2)
    assert_allclose(found.cv_loss, model.path(X, y, alphas=3, cv=2).cv_loss, rtol=1e-4)


def test_cross_validation_is_not_misled_by_outliers(heavy_tails):
    X, y = heavy_tails(100, 15)
    y[::20] = 1e6
    model = HuberRegressor(alpha="cv", l1_ratio=1, cv=2).fit(X, y)
    assert model.alpha_ == model.path_.best_alpha
    assert_allclose(model.coef_[:3], [2, 1.67, 1.33], atol=0.8)
    assert model.scale_ < 3
