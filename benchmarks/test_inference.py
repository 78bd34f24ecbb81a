"""The negative binomial with its dispersion, and what a summary costs beside its fit."""

from functools import lru_cache

import numpy as np
import pandas as pd
import pytest
from interpreters import R
from numpy.testing import assert_allclose

import fastgd


@lru_cache(1)
def overdispersed(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns))
    mean = np.exp(1 + X @ rng.normal(0, 0.6 / n_columns**0.5, n_columns))
    return X, rng.poisson(rng.gamma(2, mean / 2)).astype(float)


@pytest.mark.parametrize("contender", ["fastgd", pytest.param("fixest", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("n_rows", "target"), [(1_000_000, 20), (20_000, None)])
def test_negative_binomial(race, contender, n_rows, target):
    X, y = overdispersed(n_rows, 20)
    group = f"negative binomial with its dispersion, {n_rows:,} x 20"
    if contender == "fastgd":
        dispersion = race(group, contender, lambda: fastgd.GLM("negative_binomial").fit(X, y)).dispersion_
    else:
        fixest = R(
            setup="""library(fixest); setFixest_nthreads(0)
                     table <- data.frame(y, X); model <- reformulate(names(table)[-1], "y")""",
            call="fenegbin(model, table)",
            result="list(theta = fit$theta)",
            data={"X": X, "y": y},
        )
        dispersion = 1 / race(group, contender, fixest, target=target)["theta"][0]
    assert_allclose(dispersion, 0.5, rtol=10 / n_rows**0.5)


@lru_cache(1)
def sales(n_rows, n_shops, n_items):
    """Counts by shop, item and price, with customers that cross the shops."""
    rng = np.random.default_rng(0)
    shop = rng.integers(n_shops, size=n_rows)
    table = pd.DataFrame(rng.standard_normal((n_rows, 4)), columns=["price", "a", "b", "c"])
    table["shop"], table["item"] = pd.Categorical(shop), pd.Categorical(rng.integers(n_items, size=n_rows))
    table["y"] = rng.poisson(np.exp(1 + rng.normal(0, 0.3, n_shops)[shop] - 0.2 * table["price"]))
    return table, rng.integers(n_rows // 10, size=n_rows)


@pytest.mark.parametrize("contender", ["fastgd", "its fit"])
@pytest.mark.parametrize("cov", ["classical", "HC1", "cluster"])
@pytest.mark.parametrize(
    ("n_rows", "family", "levels"),
    [
        (100_000, "gaussian", (3000, 12)),
        (1_000_000, "poisson", (3000, 12)),
        (100_000, "gaussian", (1500, 1500)),
    ],
)
def test_summary_with_many_levels(race, n_rows, family, levels, cov, contender):
    table, customer = sales(n_rows, *levels)
    model, clusters = fastgd.GLM(family).fit(table, "y"), customer if cov == "cluster" else None
    group = f"{cov} summary with {levels[0]:,} and {levels[1]:,} levels, {family}, {n_rows:,} rows"
    if contender == "its fit":
        assert race(group, contender, lambda: model.fit(table, "y"), target=0.5).converged_
        return
    found = race(group, contender, lambda: model.summary(table, cov=cov, clusters=clusters))
    spread = table["y"].mean() ** -0.5 if family == "poisson" else found.dispersion**0.5
    assert_allclose(found.std_errors[1], spread / n_rows**0.5, rtol=0.15)
