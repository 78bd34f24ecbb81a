"""Least squares from a Gram matrix in float32 keeps the digits of one in float64."""

import numpy as np
import pytest

from fastgd import LinearRegression

N_ROWS, N_COLUMNS = 90_000, 66


def spoil(mess, X, y, weight):
    """Spoils one row, which a sample is unlikely to hold, or else the scale of y."""
    if mess == "overflow":
        X[7, 0] = 1e25
    elif mess == "shared outlier":
        X[7, :2] = 1e6
    elif mess == "heavy row":
        weight[7] = 1e9
    elif mess == "huge response":
        y[7] = 1e15
    elif mess == "tiny y":
        y *= 1e-45
    elif mess == "exact":
        y[:] = X.sum(axis=1)


@pytest.mark.parametrize(
    "mess", ["none", "overflow", "shared outlier", "heavy row", "huge response", "tiny y", "exact"]
)
def test_tall_least_squares_has_every_digit(mess):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N_ROWS, N_COLUMNS)) + 0.5 * rng.standard_normal((N_ROWS, 1))
    y, weight = X @ rng.standard_normal(N_COLUMNS) + rng.standard_normal(N_ROWS), np.ones(N_ROWS)
    spoil(mess, X, y, weight)
    model = LinearRegression().fit(X, y, sample_weight=weight)

    rows = np.c_[X, np.ones(N_ROWS)] * np.sqrt(weight)[:, None]
    norms = np.linalg.norm(rows, axis=0)
    expected = np.linalg.lstsq(rows / norms, y * np.sqrt(weight))[0]
    error = np.r_[model.coef_, model.intercept_] * norms - expected
    assert model.converged_
    assert np.abs(error).max() < (1e-12 if mess == "none" else 1e-8) * np.abs(expected).max()
