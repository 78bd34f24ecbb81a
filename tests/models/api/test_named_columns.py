"""The names given to `fit` are used again; and what `score` compares with."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import cross_val_predict

import fastgd


@pytest.fixture
def policies():
    rng, n = np.random.default_rng(0), 400
    table = pd.DataFrame(
        {"age": rng.normal(size=n), "log_years": rng.normal(1, 1, n), "w": rng.uniform(1, 3, n)}
    )
    return table.assign(claims=rng.poisson(np.exp(table["log_years"] + 0.3 * table["age"])))


def test_named_columns_are_used_again(policies):
    model = fastgd.GLM("poisson").fit(policies, "claims", "w", "log_years")
    rates = np.exp(model.intercept_ + model.coef_[0] * policies["age"])
    assert_allclose(model.predict(policies), rates * np.exp(policies["log_years"]))
    assert_allclose(model.predict(policies[["age"]], offset=0), rates)
    with pytest.raises(ValueError, match=r"offset column 'log_years'.*offset=0"):
        model.predict(policies[["age"]])
    assert model.score(policies) == model.score(policies, "claims", "w", "log_years")
    assert model.score(policies.drop(columns="w")) == pytest.approx(model.score(policies, sample_weight=1))
    assert str(model.summary(policies)) == str(model.summary(policies, "claims", "w", "log_years"))
    assert model.fit(policies[["age"]], policies["claims"]).predict(policies[["age"]]).shape == (400,)


def test_held_out_predictions_have_the_offset(policies):
    X, y = policies[["age", "log_years"]], policies["claims"]
    expected = cross_val_predict(fastgd.GLM("poisson"), X, y, params={"offset": "log_years"})
    assert np.corrcoef(expected, y)[0, 1] > 0.9


@pytest.mark.parametrize(
    ("family", "link"),
    [("poisson", "log"), ("gaussian", "identity"), ("gamma", "inverse"), ("binomial", "logit")],
)
def test_the_null_model_of_score_has_the_offset(policies, family, link):
    rng, X, w = np.random.default_rng(1), policies[["age"]].to_numpy(), policies["w"].to_numpy()
    offset, y = policies["log_years"].to_numpy(), policies["claims"].to_numpy()
    if family == "gamma":
        offset = np.exp(offset)
        y = rng.gamma(5, 0.2 / (1 + offset + 0.1 * X[:, 0]))
    y = np.minimum(y, 1) if family == "binomial" else y
    theirs = getattr(sm.families, family.title())

    def deviance(design):
        start = np.eye(design.shape[1])[0]
        return sm.GLM(y, design, theirs(), offset=offset, var_weights=w).fit(start, tol=1e-13).deviance

    with warnings.catch_warnings(action="ignore"):  # of a link that can leave its range
        expected = 1 - deviance(sm.add_constant(X)) / deviance(np.ones((len(y), 1)))
    assert fastgd.GLM(family, link).fit(X, y, w, offset).score(X, y, w, offset) == pytest.approx(
        expected, abs=1e-7
    )


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "gd", "adam"])
def test_a_table_without_features_fits_an_intercept(policies, solver):
    table = policies[["claims", "log_years"]]
    model = fastgd.GLM("poisson", solver=solver).fit(table, "claims", offset="log_years")
    rate = table["claims"].sum() / np.exp(table["log_years"]).sum()
    assert model.coef_.shape == (0,) and np.exp(model.intercept_) == pytest.approx(rate, rel=0.01)
    assert_allclose(model.predict(table), rate * np.exp(table["log_years"]), rtol=0.01)
    shares = fastgd.LogisticRegression(solver=solver).fit(labels := table[["claims"]].clip(upper=2), "claims")
    assert_allclose(shares.predict_proba(labels)[0], np.bincount(labels["claims"]) / 400, atol=0.02)


def test_a_label_that_training_lacked_is_a_miss():
    X, y = np.array([[-2.0], [-1], [1], [2]]), np.array(list("aabb"), np.dtypes.StringDType())
    model = fastgd.LogisticRegression(alpha=0.1).fit(X, y)
    assert model.score(X, ["a", "c", "b", "b"]) == 0.75 and model.score(X, y) == 1
    with pytest.raises(ValueError, match="not among the classes"):
        model.score(X, [0, 0, 1, 1])


def test_select_from_model_keeps_what_a_lasso_keeps():
    X = np.random.default_rng(1).normal(size=(200, 4))
    selector = SelectFromModel(fastgd.LinearRegression(alpha=0.1, l1_ratio=1)).fit(X, X @ [20, 0, 1, 0])
    assert selector.get_support().tolist() == [True, False, True, False]
