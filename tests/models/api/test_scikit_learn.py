"""The estimators as members of scikit-learn."""

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastgd import GLM, HuberRegressor, LinearRegression, LinearSVC, LogisticRegression, QuantileRegressor


@pytest.mark.filterwarnings("ignore::fastgd.SeparationWarning", "ignore::fastgd.CollinearityWarning")
@parametrize_with_checks(
    [
        LinearRegression(),
        LogisticRegression(),
        LogisticRegression(alpha=0.01),
        HuberRegressor(),
        QuantileRegressor(),
        LinearSVC(),
        GLM(),
        GLM("poisson", alpha=0.01),
    ],
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline_in_two_processes(simulate):
    X, y = simulate()
    grid = {"logisticregression__alpha": [1e-3, 100.0]}
    searches = [
        GridSearchCV(make_pipeline(StandardScaler(), LogisticRegression()), grid, n_jobs=n).fit(X, y)
        for n in (1, 2)
    ]
    assert searches[1].best_params_ == {"logisticregression__alpha": 1e-3}
    np.testing.assert_array_equal(*(search.cv_results_["mean_test_score"] for search in searches))


def test_weights_and_offsets_are_routed(simulate):
    X, y = simulate(family="poisson")
    params = {"sample_weight": np.arange(600) % 3, "offset": np.linspace(0, 1, 600)}
    with sklearn.config_context(enable_metadata_routing=True):
        model = GLM("poisson").set_fit_request(sample_weight=True, offset=True)
        model.set_score_request(sample_weight=True, offset=True)
        result = cross_validate(model, X, y, params=params, cv=2, return_estimator=True)
    direct = GLM("poisson").fit(X[300:], y[300:], **{name: values[300:] for name, values in params.items()})
    np.testing.assert_array_equal(result["estimator"][0].coef_, direct.coef_)


def test_a_label_unseen_in_training_scores_as_a_miss(simulate):
    X, y = simulate()
    model = LogisticRegression().fit(X, y)
    assert model.score(X[:4], np.r_[model.predict(X[:3]), 7]) == 0.75


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", ">i4", "f4", "f8", "U3", "O"])
def test_predicted_labels_keep_their_type(dtype, simulate):
    X, y = simulate()
    labels = y.astype(int).astype(dtype)
    model = LogisticRegression().fit(X, labels)
    expected = np.unique(labels)[(X @ model.coef_[0] + model.intercept_ > 0).astype(int)]
    assert model.predict(X).dtype == model.classes_.dtype
    np.testing.assert_array_equal(model.predict(X), expected)


def test_balanced_classes_have_equal_total_weight(simulate):
    X, y = simulate()
    weight = np.where(y == 1, 0.5 / y.mean(), 0.5 / (1 - y.mean()))
    balanced = LogisticRegression(class_weight="balanced", alpha=0.1).fit(X, y)
    np.testing.assert_allclose(
        balanced.coef_, LogisticRegression(alpha=0.1).fit(X, y, weight).coef_, rtol=1e-10
    )
