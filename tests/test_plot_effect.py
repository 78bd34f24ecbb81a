"""`plot.effect` draws the model's own predictions for a typical row."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastgd

pytest.importorskip("matplotlib").use("Agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pytest.importorskip("matplotlib.pyplot").close("all")


@pytest.fixture
def table():
    rng, n = np.random.default_rng(0), 1001
    table = pd.DataFrame({"age": rng.uniform(20, 70, n), "years": rng.uniform(0.5, 1, n)}, index=np.zeros(n))
    table["region"] = pd.Categorical(rng.choice(["north", "$outh"], n, p=[0.3, 0.7]), ["north", "$outh"])
    table["month"] = rng.integers(1, 13, n)
    return table.assign(claims=rng.poisson(table["years"] * np.exp(1 + np.sin(table["age"] / 10))))


def band(ax):
    """The lowest and highest point of the band at each x."""
    corners = pd.DataFrame(ax.collections[0].get_paths()[0].vertices)
    return corners.groupby(0)[1].agg(["min", "max"])


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_spline_with_its_band(table, library):
    data = table if library == "pandas" else pa.table(table.reset_index(drop=True))
    data = pl.from_arrow(data) if library == "polars" else data
    model = fastgd.GLM("poisson", formula="claims ~ bs(age, df=4) + region + offset(np.log(years))").fit(data)
    ax = fastgd.plot.effect(model, data, "age")
    age, mean = ax.lines[0].get_data()
    rows = pd.DataFrame({"age": age, "region": "$outh", "years": table["years"].median()})
    assert (age[0], age[-1]) == (table["age"].min(), table["age"].max())
    assert_allclose(mean, model.predict(rows))
    assert_allclose(band(ax), model.predict_interval(rows, model.summary(data)))


@pytest.mark.parametrize(
    ("name", "ticks"), [("region", ["north", r"\$outh"]), ("month", [*map(str, range(1, 13))])]
)
def test_a_factor_has_an_interval_at_each_level(table, name, ticks):
    model = fastgd.LinearRegression(formula="claims ~ region + C(month)").fit(table)
    ax = fastgd.plot.effect(model, table, name)
    assert [label.get_text() for label in ax.get_xticklabels()] == ticks
    means, effects = ax.lines[0].get_ydata(), model.coef_[:1] if name == "region" else model.coef_[1:]
    assert_allclose(means[1:] - means[0], effects)
    assert_allclose([segment[:, 1].mean() for segment in ax.collections[0].get_segments()], means)


def test_absorbed_effects_give_the_band_of_a_difference(table):
    model = fastgd.LinearRegression(formula="claims ~ age | month").fit(table)
    ends, summary = band(fastgd.plot.effect(model, table, "age")), model.summary(table)
    assert_allclose(
        np.ptp(ends, axis=1), np.abs(ends.index - table["age"].median()) * np.ptp(summary.conf_int)
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classes_from_an_array(table, n_classes):
    X, y = table[["years", "age"]].to_numpy(), np.minimum(table["claims"], n_classes - 1)
    model = fastgd.LogisticRegression().fit(X, y)
    ax = fastgd.plot.effect(model, X, "x1", model.summary(X, y))
    age = ax.lines[0].get_xdata()
    chances = model.predict_proba(np.c_[np.full(len(age), np.median(X[:, 0])), age])
    assert_allclose([line.get_ydata() for line in ax.lines], chances.T[n_classes == 2 :])
    with pytest.raises(ValueError, match="no column named 'age'"):
        fastgd.plot.effect(model, X, "age")
