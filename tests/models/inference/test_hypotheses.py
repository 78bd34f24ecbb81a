"""Wald tests, intervals for the mean, and residuals."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

from fastgd import GLM, LinearRegression, LogisticRegression

pytestmark = pytest.mark.filterwarnings("ignore:The .* link function", "ignore:::statsmodels")


@pytest.fixture
def pair(grunfeld):
    """The same summary from fastgd and statsmodels."""
    table = grunfeld[["invest", "value", "capital", "firm"]]
    X = sm.add_constant(pd.get_dummies(table.drop(columns="invest"), drop_first=True, dtype=float))
    found = LinearRegression().fit(table, "invest").summary(table, cov="HC1")
    return found, sm.OLS(table["invest"], X.to_numpy()).fit(cov_type="HC1", use_t=True)


UNIT = np.eye(13)


@pytest.mark.parametrize(
    ("given", "value", "matrix", "target"),
    [
        ("value", 0.1, UNIT[[1]], [0.1]),
        ("firm", 0, UNIT[3:], [0] * 10),
        (["value", "firm[Chrysler]"], [0.1, 0], UNIT[[1, 4]], [0.1, 0]),
        ({"value": 3, "capital": -1}, 0, [3 * UNIT[1] - UNIT[2]], [0]),
        ("3 * value = capital + 0.1", 0, [3 * UNIT[1] - UNIT[2]], [0.1]),
        ("`firm[Chrysler]` = 0, value = 0.1", 0, UNIT[[4, 1]], [0, 0.1]),
        (UNIT[1:3], 0.2, UNIT[1:3], [0.2, 0.2]),
        (["value", "capital", "value - capital"], 0, UNIT[1:3], [0, 0]),
    ],
)
def test_restrictions_in_every_form(pair, given, value, matrix, target):
    found, peer = pair[0].wald(given, value), pair[1].f_test((np.array(matrix), np.array(target)))
    assert_allclose(
        [found.statistic, found.df, found.p_value], [peer.statistic, peer.df_num, peer.pvalue], 1e-6
    )


def test_a_robust_f_statistic(pair):
    assert_allclose(
        [pair[0].f_test.statistic, pair[0].f_test.p_value], [pair[1].fvalue, pair[1].f_pvalue], 1e-6
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("valeu", "no coefficient or term named 'valeu'"),
        ({"valeu": 1}, "named 'valeu'"),
        ("value * capital = 1", "Cannot read"),
        ("value = = 1", "Cannot read"),
        ("{1 / 0} = value", "no coefficient"),
        ([1, 2], "each of the 13 coefficients"),
        (np.zeros(13), "must involve a coefficient"),
    ],
)
def test_bad_restrictions(pair, given, message):
    with pytest.raises(ValueError, match=message):
        pair[0].wald(given)


def test_tests_as_text_and_frames(pair):
    terms = pickle.loads(pickle.dumps(pair[0])).terms()
    assert repr(terms["firm"]).startswith("F(10, 207) = ") and "<th>firm</th>" in terms._repr_html_()
    assert terms.to_frame("polars")["term"].to_list() == ["value", "capital", "firm"]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_intervals_and_residuals_match_statsmodels(simulate, statsmodels_glm, family, form):
    X, y = simulate(**family)
    weight, offset = 1 + np.arange(len(y)) % 3, np.linspace(-0.05, 0.05, len(y))
    model = GLM(**family).fit(*(data := (form(X), y, weight, offset)))
    found = model.summary(*data)
    peer = statsmodels_glm(X, y, **family, var_weights=weight, offset=offset).fit(found.params, tol=1e-13)
    expected = np.sort(peer.get_prediction(sm.add_constant(X), offset=offset).conf_int(alpha=0.05))
    assert_allclose(model.predict_interval(form(X), found, offset), expected, atol=1e-6)
    for kind in ("deviance", "pearson", "response"):
        assert_allclose(model.residuals(*data, kind=kind), getattr(peer, f"resid_{kind}"), atol=1e-5)


@pytest.mark.parametrize("container", ["parquet", "dask"])
def test_containers(grunfeld, hold, container):
    model = GLM("gamma").fit(grunfeld, "invest")
    summary, data = model.summary(grunfeld), hold(grunfeld, container)
    assert_allclose(model.predict_interval(data, summary), model.predict_interval(grunfeld, summary))
    assert_allclose(model.residuals(data), model.residuals(grunfeld))


def test_dropped_rows_keep_their_places(grunfeld):
    grunfeld.loc[3, "value"] = np.nan
    model = LinearRegression(missing="drop").fit(grunfeld[["invest", "value"]], "invest")
    whole = grunfeld.dropna()
    found, expected = (model.summary(rows, cov="cluster", clusters="firm") for rows in (grunfeld, whole))
    assert_allclose(found.std_errors, expected.std_errors)
    assert_allclose(model.residuals(grunfeld), np.insert(model.residuals(whole), 3, np.nan))
    assert np.isnan(model.predict_interval(grunfeld, found)).any(axis=1).nonzero()[0].tolist() == [3]


def test_softmax(simulate):
    X, y = simulate(n=150, p=2, family="gaussian")
    y = np.digitize(y + np.random.default_rng(1).logistic(size=len(y)), [0, 1])
    model = LogisticRegression().fit(X, y)
    found, Z, chances = model.summary(X, y), sm.add_constant(X), model.predict_proba(X)

    def log_odds(params):
        return special.logit(special.softmax(Z @ np.c_[np.zeros(3), params.reshape(2, 3).T], axis=1))

    slopes = (
        np.stack([log_odds(found.params + h) - log_odds(found.params - h) for h in 1e-6 * np.eye(6)], -1)
        / 2e-6
    )
    half = stats.norm.ppf(0.975) * np.sqrt(np.einsum("ikp,pq,ikq->ik", slopes, found.cov, slopes))
    expected = special.expit(log_odds(found.params)[..., None] + half[..., None] * [-1, 1])
    assert_allclose(model.predict_interval(X, found), expected, rtol=1e-6)

    assert_allclose((model.residuals(X, y) ** 2).sum(), found.deviance)
    assert_allclose(model.residuals(X, y, kind="response"), np.eye(3)[y] - chances, atol=1e-12)
    pearson = (model.residuals(X, y, kind="pearson") ** 2).sum()
    assert_allclose(model.summary(X, y, cov="quasi").cov, found.cov * pearson / (300 - 6))
    assert found.terms()["x0"].df == 2

    # HC3 is the scatter of the Newton steps that leaving out each row would cause.
    scores = np.einsum("ik,ij->ikj", (np.eye(3)[y] - chances)[:, 1:], Z).reshape(150, 6)
    own = np.array(
        [np.kron(np.diag(p) - np.outer(p, p), np.outer(z, z)) for p, z in zip(chances[:, 1:], Z, strict=True)]
    )
    steps = np.linalg.solve(own.sum(axis=0) - own, scores[..., None])[..., 0]
    assert_allclose(model.summary(X, y, cov="HC3").cov, steps.T @ steps, rtol=1e-6)


def test_a_summary_of_another_fit_is_refused(simulate):
    X, y = simulate()
    model = LogisticRegression().fit(X, y)
    summary = model.summary(X, y)
    with pytest.raises(ValueError, match="this model's summary"):
        model.fit(X[:300], y[:300]).predict_interval(X, summary)
    with pytest.raises(ValueError, match="kind must be"):
        model.residuals(X, y, kind="working")
