"""`partial_fit` on batches of 1,000 rows of 2^20 hashed columns."""

from functools import cache

import numpy as np
import problems
import pytest
import texts
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.metrics import log_loss

import fastgd

BATCH_ROWS, MOST_BATCHES = 1000, 50
DATA = {"Zipf tokens": lambda: problems.hashed(60_000, 2**20, 30), "GCIDE": lambda: texts.hashed("gcide")}


@cache
def batches_and_held_out(name):
    X, y = DATA[name]()
    rows = np.random.default_rng(0).permutation(len(y))
    batches = rows[: BATCH_ROWS * MOST_BATCHES].reshape(-1, BATCH_ROWS)
    return [(X[batch], y[batch]) for batch in batches], (X[rows[-10_000:]], y[rows[-10_000:]])


def trained(contender, alpha, batches):
    if contender == "fastgd":
        model = fastgd.LogisticRegression(alpha=alpha)
    else:  # whose alpha also sets its rate
        model = SGDClassifier(
            "log_loss", penalty="l2" if alpha else None, alpha=alpha or 1e-4, random_state=0
        )
    for X, y in batches:
        model.partial_fit(X, y, classes=[0, 1])
    return model


@pytest.mark.parametrize("contender", ["fastgd", "SGDClassifier"])
@pytest.mark.parametrize("alpha", [0, 1e-5])
@pytest.mark.parametrize("name", DATA)
def test_wide_stream(race, name, alpha, contender):
    batches, (X, y) = batches_and_held_out(name)
    group = f"partial_fit, {MOST_BATCHES} batches of {BATCH_ROWS:,} x 2^20, {name}, alpha {alpha:g}"
    target = None if contender == "fastgd" else 1.5
    model = race(group, contender, lambda: trained(contender, alpha, batches), target=target)
    peer = trained("SGDClassifier", alpha, batches)
    assert log_loss(y, model.predict_proba(X)) <= log_loss(y, peer.predict_proba(X))


@pytest.mark.parametrize("contender", ["fastgd", "SGDRegressor"])
@pytest.mark.parametrize("name", DATA)
def test_wide_regression_stream(race, name, contender):
    batches, (X, y) = batches_and_held_out(name)

    def regressed(estimator):
        model = estimator(alpha=1e-5)
        for batch in batches:
            model.partial_fit(*batch)
        return model

    group = f"partial_fit, {MOST_BATCHES} batches of {BATCH_ROWS:,} x 2^20, {name}, least squares"
    estimator, target = (fastgd.LinearRegression, None) if contender == "fastgd" else (SGDRegressor, 1.5)
    model = race(group, contender, lambda: regressed(estimator), target=target)
    assert contender != "fastgd" or model.score(X, y) >= regressed(SGDRegressor).score(X, y)
