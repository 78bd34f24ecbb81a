"""Quantile, Huber and squared hinge fits, and several targets."""

from functools import lru_cache, partial

import numpy as np
import problems
import pytest
import texts
from interpreters import R
from scipy import sparse
from sklearn import linear_model, svm

import fastgd

M = 1_000_000
slow = pytest.mark.slow


@lru_cache(1)
def heavy_tails(n, p):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    return X, X @ rng.standard_normal(p) + rng.standard_t(3, n) * (1 + 0.3 * np.abs(X[:, 0]))


@lru_cache(1)
def flight_delays():
    """Minutes late on arrival, which are whole numbers, from raw columns and two categories."""
    pd, table, _ = problems.flights()
    dummies = pd.get_dummies(table[["carrier", "origin"]], drop_first=True)
    numbers = table[["dep_delay", "distance", "sched_dep_time", "month"]]
    return np.ascontiguousarray(np.hstack([numbers, dummies]), float), table["arr_delay"].to_numpy(float)


def coefficients(model, X, y):
    model.fit(X, y)
    return np.append(model.intercept_, model.coef_)


def in_r(package, call, X, y):
    setup = f"suppressMessages(library({package})); Z <- cbind(1, X)"
    return R(setup=setup, call=call, result="list(coef = fit$coefficients)", data={"X": X, "y": y})


# The data, the quantile, quantreg's fastest method, and the target.
QUANTILES = {
    "median, 1M x 20": (partial(heavy_tails, M, 20), 0.5, "pfn", 5),
    "0.9 quantile, 1M x 20": (partial(heavy_tails, M, 20), 0.9, "pfn", 5),
    "0.9 quantile, flights, 327k x 21": (flight_delays, 0.9, "fn", 5),
    "median, 20k x 200": (partial(heavy_tails, 20_000, 200), 0.5, "fn", 2),
    "median, 2,000 x 10": (partial(heavy_tails, 2000, 10), 0.5, "fn", 1),
}


@pytest.mark.parametrize("contender", ["fastgd", "quantreg"])
@pytest.mark.parametrize("name", QUANTILES)
def test_quantile(race, name, contender):
    data, level, method, target = QUANTILES[name]
    X, y = data()
    ours = partial(coefficients, model := fastgd.QuantileRegressor(level), X, y)

    def loss(coef):
        residual = y - coef[0] - X @ coef[1:]
        return np.mean(residual * (level - (residual < 0)))

    if contender == "fastgd":
        assert loss(race(name, contender, ours)) == pytest.approx(model.loss_curve_[-1]) and model.gap_ < 1e-9
    else:
        peer = in_r("quantreg", f"suppressWarnings(rq.fit(Z, y, {level}, '{method}'))", X, y)
        theirs = race(name, f"quantreg {method}", peer, target=target)["coef"]
        assert -1e-12 < loss(theirs) / loss(ours()) - 1 < 1e-8


HUBERS = {
    "Huber, 1M x 20": (partial(heavy_tails, M, 20), 15),
    "Huber, flights, 327k x 21": (flight_delays, 10),
    "Huber, 2,000 x 10": (partial(heavy_tails, 2000, 10), 1),
}


@pytest.mark.parametrize("contender", ["fastgd", "rlm", pytest.param("scikit-learn", marks=slow)])
@pytest.mark.parametrize("name", HUBERS)
def test_huber(race, name, contender):
    data, target = HUBERS[name]
    X, y = data()
    ours = partial(coefficients, model := fastgd.HuberRegressor(), X, y)
    if contender == "rlm":
        coef = race(name, contender, in_r("MASS", "rlm(Z, y)", X, y), target=target)["coef"]
    elif contender == "fastgd":
        coef = race(name, contender, ours)
    else:  # which estimates the scale in another way, and needs standardised columns
        X = (X - X.mean(axis=0)) / X.std(axis=0)
        coef = race(name, contender, partial(coefficients, linear_model.HuberRegressor(alpha=0), X, y))
    residual = y - coef[0] - X @ coef[1:]
    ours()
    within = 0.02 if contender == "scikit-learn" else 1e-3
    assert np.median(np.abs(residual)) / 0.6745 == pytest.approx(model.scale_, rel=within)


# The data, C, and liblinear's fastest settings that come within 1e-6 of the optimum.
MARGINS = {
    "squared hinge, 1M x 20": (partial(problems.dense, M, 20), 1, {"dual": False}),
    "squared hinge, fortunes, 15k x 32k": (partial(texts.tf_idf, "fortunes"), 1, {"dual": True, "tol": 1e-2}),
    "squared hinge, fortunes, C = 100": (partial(texts.tf_idf, "fortunes"), 100, {"dual": True, "tol": 1e-3}),
    "squared hinge, gcide": (partial(texts.tf_idf, "gcide"), 1, {"dual": True, "tol": 1e-2}),
    "squared hinge, L1, fortunes": (partial(texts.tf_idf, "fortunes"), 1, {"penalty": "l1", "tol": 1e-5}),
}


@pytest.mark.parametrize("contender", ["fastgd", "liblinear"])
@pytest.mark.parametrize("name", MARGINS)
def test_squared_hinge(race, name, contender):
    """liblinear penalises the intercept, so each is judged on its own objective."""
    data, C, options = MARGINS[name]
    (X, y), is_l1 = data(), "penalty" in options
    settings = {"alpha": 1 / (C * len(y)), "l1_ratio": float(is_l1)}

    def objective(coef, intercept, penalised):
        shortfall = np.maximum(1 - (2 * y - 1) * (X @ coef + intercept), 0)
        return C * shortfall @ shortfall + (np.abs(penalised).sum() if is_l1 else penalised @ penalised / 2)

    if contender == "fastgd":
        coef = race(name, contender, partial(coefficients, fastgd.LinearSVC(**settings), X, y))
        best = coefficients(fastgd.LinearSVC(**settings, tol=1e-11), X, y)
        found, least = (objective(c[1:], c[0], c[1:]) for c in (coef, best))
    else:
        peer = svm.LinearSVC(C=C, max_iter=100_000, random_state=0, **options)
        coef = race(name, contender, partial(coefficients, peer, X, y), target=3)
        ones = np.ones((len(y), 1))
        Z = sparse.hstack([ones, X], "csr") if sparse.issparse(X) else np.hstack([ones, X])
        best = fastgd.LinearSVC(**settings, fit_intercept=False, tol=1e-11).fit(Z, y).coef_[0]
        found, least = (objective(c[1:], c[0], c) for c in (coef, best))
    assert -1e-10 < found / least - 1 < 1e-6


@pytest.mark.parametrize("contender", ["fastgd", "Ridge"])
@pytest.mark.parametrize(("n", "p", "k"), [(M, 20, 10), (100_000, 200, 100)])
def test_several_targets(race, n, p, k, contender):
    X, noise = heavy_tails(n, p)
    Y = X @ np.random.default_rng(0).standard_normal((p, k)) + noise[:, None]
    model = fastgd.LinearRegression(alpha=1 / n) if contender == "fastgd" else linear_model.Ridge()
    race(f"ridge, {n:,} x {p}, {k} targets", contender, lambda: model.fit(X, Y), target=3)
    np.testing.assert_allclose((Y - model.predict(X)).T @ X, model.coef_, atol=1e-9 * n)
