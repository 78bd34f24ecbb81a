"""Single penalised logistic fits to real text, as TF-IDF, with alpha = 1 / (C * rows)."""

from functools import cache

import pytest
import texts
from contenders import Model
from sklearn.linear_model import LogisticRegression

# The corpus, C and l1_ratio; the peer's loosest settings that come within 2e-5 of the optimum; the target.
CASES = {
    "fortunes, L1, C = 1": ("fortunes", 1, 1, {"tol": 1e-4}, 5),
    "fortunes, L1, C = 10": ("fortunes", 10, 1, {"tol": 1e-4}, 3),
    "fortunes, L1, C = 100": ("fortunes", 100, 1, {"tol": 1e-6}, 3),
    "foldoc, L1, C = 1": ("foldoc", 1, 1, {"tol": 1e-4}, 5),
    "foldoc, L1, C = 10": ("foldoc", 10, 1, {"tol": 1e-4}, 3),
    "gcide, L1, C = 1": ("gcide", 1, 1, {"tol": 1e-4}, 5),
    "fortunes, ridge, C = 1": ("fortunes", 1, 0, {"tol": 1e-6}, 3),
    "fortunes, ridge, C = 100": ("fortunes", 100, 0, {"solver": "newton-cg", "tol": 1e-7}, 3),
}


@cache
def problem(name):
    corpus, C, l1_ratio, _, _ = CASES[name]
    X, y = texts.tf_idf(corpus)
    model = Model(alpha=1 / (C * len(y)), l1_ratio=l1_ratio)
    return X, y, model, model.objective(model.entry("fastgd", X, y, tol=1e-8)(), X, y)


@pytest.mark.parametrize("contender", ["fastgd", "scikit-learn"])
@pytest.mark.parametrize("name", CASES)
def test_text(race, name, contender):
    (X, y, model, optimum), (_, C, l1_ratio, options, target) = problem(name), CASES[name]
    options = {"solver": "liblinear", "max_iter": 10_000, "random_state": 0} | options

    def peer():
        # liblinear penalises its intercept, but less the larger this scaling is.
        fitted = LogisticRegression(alpha=1 / C, l1_ratio=l1_ratio, intercept_scaling=100, **options).fit(
            X, y
        )
        return fitted.coef_, fitted.intercept_

    if contender == "fastgd":
        fit, within = race(name, contender, model.entry(contender, X, y)), 1e-6
    else:
        fit, within = race(name, options["solver"], peer, target=target), 2e-5
    assert -1e-8 < model.objective(fit, X, y) / optimum - 1 < within
