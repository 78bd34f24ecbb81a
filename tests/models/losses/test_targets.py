"""Several targets in `LinearRegression`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

from fastgd import CollinearityWarning, LinearRegression
from fastgd.models.problem.design import Design


def targets(n=400, p=6, k=5):
    """Each has its own level and unit."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) * np.geomspace(0.1, 10, p) + 3
    return X, (X @ rng.standard_normal((p, k)) + rng.standard_normal((n, k)) + 50) * np.geomspace(
        1e-3, 1e3, k
    )


@pytest.mark.parametrize("k", [1, 2, 5, 13])
@pytest.mark.parametrize("order", ["C", "F"])
def test_agrees_with_scikit_learn(k, order, isa):
    X, Y = targets(k=k)
    Y, weight = np.asarray(Y, order=order), np.arange(400) % 3
    ours = pickle.loads(pickle.dumps(LinearRegression().fit(X, Y, weight)))
    theirs = linear_model.LinearRegression().fit(X, Y, weight)
    assert_allclose(ours.coef_, theirs.coef_, rtol=1e-9, strict=True)
    assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-9, strict=True)
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-9, strict=True)
    assert ours.score(X, Y, weight) == pytest.approx(theirs.score(X, Y, weight))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((400, 6), {"alpha": 0.3}),
        ((400, 6), {"alpha": 0.3, "standardize": True, "fit_intercept": False}),
        ((400, 6), {"alpha": 0.3, "l1_ratio": 0.8}),
        ((400, 6), {"bounds": (0, None)}),
        ((400, 6), {"solver": "adam"}),
        ((30, 5000), {"alpha": 0.3}),
    ],
    ids=str,
)
def test_each_target_gets_its_own_fit(shape, options):
    X, Y = targets(*shape)
    offset = X[:, 0] ** 2
    model = LinearRegression(**options).fit(X, Y, offset=offset)
    alone = [LinearRegression(**options).fit(X, y, offset=offset) for y in Y.T]
    assert model.converged_
    assert_allclose(model.coef_, [one.coef_ for one in alone], rtol=1e-6, atol=1e-12)
    assert model.loss_curve_[-1] == pytest.approx(sum(one.loss_curve_[-1] for one in alone))


def test_one_pass_fits_every_target(monkeypatch):
    passes, differentiate = [], Design.differentiate
    monkeypatch.setattr(Design, "differentiate", lambda *given: passes.append(1) or differentiate(*given))
    LinearRegression().fit(*targets(20_000))
    assert len(passes) == 1


@pytest.mark.parametrize("options", [{}, {"alpha": 0.1, "l1_ratio": 1}], ids=str)
def test_every_container(fit_in_container, options):
    X, Y = targets()
    model, held, named = fit_in_container(LinearRegression(**options), X, Y)
    expected = LinearRegression(**options).fit(X, Y)
    assert_allclose(np.asarray(model.predict(held)), expected.predict(X), rtol=1e-7)
    assert model.score(held, named) == pytest.approx(expected.score(X, Y))


def test_collinear_columns_are_named():
    X, Y = targets()
    with pytest.warns(CollinearityWarning, match="x0, x6"):
        model = LinearRegression().fit(np.c_[X, X[:, 0]], Y)
    assert_allclose(2 * model.coef_[:, 6], LinearRegression().fit(X, Y).coef_[:, 0], rtol=1e-7)


def test_a_stream_fits_every_target():
    X, Y = targets(20_000)
    model = LinearRegression()
    for start in range(0, len(X), 1000):
        model.partial_fit(X[start : start + 1000], Y[start : start + 1000])
    errors = [np.mean((Y - m.predict(X)) ** 2, axis=0) for m in (model, LinearRegression().fit(X, Y))]
    assert_allclose(*errors, rtol=0.05)
