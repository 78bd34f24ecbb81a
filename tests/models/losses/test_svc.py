"""The squared hinge loss, against liblinear and the optimality conditions."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm

from fastgd import LinearSVC


def classes(n, p, n_classes, noise=1.0):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    return X, (X @ rng.standard_normal((p, n_classes)) + noise * rng.gumbel(size=(n, n_classes))).argmax(
        axis=1
    )


def slopes_and_objective(model, X, y):
    margins = model.decision_function(X).reshape(len(y), -1)
    sign = np.where(y[:, None] == model.classes_[-margins.shape[1] :], 1, -1)
    shortfall, coef = np.maximum(1 - sign * margins, 0), model.coef_
    penalty = model.l1_ratio * np.abs(coef).sum() + (1 - model.l1_ratio) * np.sum(coef**2) / 2
    return -2 * sign * shortfall / len(y), np.sum(shortfall**2) / len(y) + model.alpha * penalty


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_agrees_with_liblinear(n_classes, penalty, isa):
    X, y = classes(300, 8, n_classes)
    y, weight = np.array(list("dcba"))[y], 1.0 + np.arange(300) % 3
    ours = LinearSVC(alpha=0.03, l1_ratio=float(penalty == "l1"), fit_intercept=False).fit(X, y, weight)
    theirs = svm.LinearSVC(
        penalty, C=1 / (0.03 * weight.sum()), fit_intercept=False, tol=1e-9, max_iter=10**5
    )
    theirs.fit(X, y, weight)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-5)
    assert ours.score(X, y) == theirs.score(X, y)


@pytest.mark.parametrize(("n", "p", "noise"), [(500, 5, 1), (500, 5, 0), (40, 300, 1), (40_000, 10, 1)])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_gradient_vanishes(n, p, noise, n_classes):
    X, y = classes(n, p, n_classes, noise)
    model = LinearSVC().fit(X + 3, y)
    slopes = slopes_and_objective(model, X + 3, y)[0]
    assert model.converged_ and model.gap_ < 1e-6
    assert_allclose(slopes.sum(axis=0), 0, atol=1e-5)
    assert_allclose(slopes.T @ (X + 3), -model.alpha * model.coef_, atol=5e-5)


def test_without_a_penalty_separable_classes_cost_nothing():
    X, y = classes(300, 5, 2, noise=0)
    model = LinearSVC(alpha=0).fit(X, y)
    assert model.converged_
    assert slopes_and_objective(model, X, y)[1] < 1e-20


def test_every_container_with_class_weights(fit_in_container):
    X, y = classes(900, 5, 3)
    model = fit_in_container(LinearSVC(class_weight={0: 3}), X, y)[0]
    assert_allclose(model.coef_, LinearSVC().fit(X, y, np.where(y == 0, 3, 1)).coef_, atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("solver", ["gd", "sgd", "adam", "stream", "sparse stream"])
def test_first_order_steps(solver, n_classes):
    X, y = classes(10_000, 5, n_classes)
    if "stream" in solver:
        model, rows = LinearSVC(), sparse.csr_array(X) if "sparse" in solver else X
        for start in range(0, len(y), 500):
            model.partial_fit(rows[start : start + 500], y[start : start + 500])
        model = pickle.loads(pickle.dumps(model))
    else:
        model = LinearSVC(solver=solver).fit(X, y)
    found, best = (slopes_and_objective(m, X, y)[1] for m in (model, LinearSVC().fit(X, y)))
    assert found / best - 1 < (0.03 if "stream" in solver else 4e-4)


def words(n=400, p=3000):
    """Rows may name a column twice, and some are empty."""
    rng = np.random.default_rng(0)
    lengths = rng.poisson(12, n) * (np.arange(n) % 50 > 0)
    columns = (p * rng.random(lengths.sum()) ** 4).astype(np.int64)
    X = sparse.csr_array((rng.random(len(columns), np.float32), columns, np.r_[0, lengths.cumsum()]), (n, p))
    return X, X @ rng.standard_normal(p) + rng.standard_normal(n) > 1


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("alpha", "max_iter"), [(1.0, None), (1e-3, None), (1e-5, None), (1e-3, 4)])
@pytest.mark.filterwarnings("ignore:The fit did not converge. It was still improving after max_iter=4")
def test_dual_ascent_is_within_its_gap_of_newtons_method(alpha, max_iter, fit_intercept):
    X, y = words()
    weight, offset = np.arange(400) % 4, np.sin(np.arange(400))
    options = {"alpha": alpha, "fit_intercept": fit_intercept, "class_weight": {True: 2}}
    model = LinearSVC(**options, max_iter=max_iter).fit(X, y, weight, offset)
    best = LinearSVC(**options, solver="lbfgs", tol=1e-12).fit(X, y, weight, offset)
    shortfall = np.maximum(1 - (2 * y - 1) * model.decision_function(X, offset), 0)
    value = np.average(shortfall**2, weights=weight * (1 + y)) + alpha * np.sum(model.coef_**2) / 2
    assert model.method_ == "dual coordinate ascent"
    assert model.converged_ == (max_iter is None)
    assert -1e-11 < value / best.loss_curve_[-1] - 1 <= model.gap_ + 1e-11


def test_a_huge_column_hands_the_fit_to_newtons_method():
    X, y = words()
    X = sparse.hstack([X, 1e4 + 1e3 * np.arange(400)[:, None]], "csr")
    model = LinearSVC().fit(X, y)
    assert model.converged_ and model.method_ != "dual coordinate ascent"


def test_a_missing_value_in_wide_rows_is_named():
    X, y = words()
    X.data[X.indptr[7]] = np.nan
    with pytest.raises(ValueError, match="row 7"):
        LinearSVC().fit(X, y)


@pytest.mark.parametrize("seed", range(8))
def test_a_hard_margin_on_wide_raw_columns_is_reached(seed):
    """In such large units the penalty is next to nothing, and so is the optimum."""
    rng = np.random.default_rng(seed)
    X, sign = rng.standard_normal((30, 26)) * 10 ** rng.uniform(2, 4, 26), rng.choice([-1, 1], 30)
    model = LinearSVC().fit(X, sign)
    assert model.converged_
    assert (sign * model.decision_function(X)).min() == pytest.approx(1, abs=1e-4)
