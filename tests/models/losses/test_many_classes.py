"""Softmax by L-BFGS from one Gram matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastgd import LogisticRegression
from fastgd.models.exact import many_classes, plan


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("passes", [150, 3])
def test_it_reaches_the_optimum_or_hands_on(passes, fit_intercept, monkeypatch):
    rng = np.random.default_rng(0)
    y, weight = rng.integers(40, size=2000), rng.integers(3, size=2000)
    X = (0.2 * rng.standard_normal((40, 50))[y] + rng.standard_normal((2000, 50)) + 1) * np.geomspace(
        0.1, 9, 50
    )
    X[:, 0] = 0
    monkeypatch.setattr(many_classes, "LEAST_CELLS", 0)
    monkeypatch.setattr(plan, "MOST_KRONECKER_PASSES", passes)
    model = LogisticRegression(alpha=0.01, fit_intercept=fit_intercept).fit(X, y, weight)
    slopes = (model.predict_proba(X) - np.eye(40)[y]) * weight[:, None] / weight.sum()
    assert model.converged_ and model.method_.startswith("lbfgs")
    assert ("+" in model.method_) == (passes == 3)
    assert_allclose(slopes.T @ X, -model.alpha * model.coef_, atol=1e-4)
