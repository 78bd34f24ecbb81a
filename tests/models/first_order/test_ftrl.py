"""partial_fit on wide sparse rows, by FTRL-Proximal."""

import copy
import pickle
import signal
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.base import clone

import fastgd
from fastgd import LinearRegression, LogisticRegression


def tokens(n=203, p=400, n_classes=2):
    """Some rows are empty."""
    rng = np.random.default_rng(0)
    X = sparse.random_array((n, p), density=5 / p, rng=rng, format="csr")
    scores = X @ rng.normal(0, 2, (p, n_classes)) + rng.gumbel(size=(n, n_classes))
    return X, scores.argmax(axis=1)


def streamed(model, X, y, size=100):
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size], classes=np.unique(y))
    return model


def by_the_equations(X, y, weight, offset, l2, l1, fit_intercept):
    """Coefficients, with the intercepts last, and the mean loss of the rows before their steps."""
    n_outputs = 1 if y.max() == 1 else y.max() + 1
    X, targets = X.toarray() * (weight > 0)[:, None], np.eye(y.max() + 1)[y][:, -n_outputs:]
    typical = np.median(np.abs(X[X != 0]))
    pull, root = np.zeros((2, n_outputs, X.shape[1]))
    intercepts, slope_squares = np.zeros((2, n_outputs))
    squares = loss = 0.0
    for start in range(0, len(y), 16):
        rows, seen = slice(start, start + 16), slice(start + 16)
        # Each entry sees its column's size as it is once that entry has been counted.
        counts = np.maximum((X[seen] != 0).cumsum(axis=0), 1)
        sizes = np.maximum(np.maximum.accumulate(np.abs(X[seen])), 2 * typical * 0.7071 ** (counts - 1))
        size, total, n = sizes[rows, None], weight[seen].sum(), np.count_nonzero(weight[seen])
        squares += ((X[rows] / sizes[rows]) ** 2).sum()
        rate = 1.8 * (1 + 3 * l2 * n / (l2 * n + 50 * typical**2)) / np.sqrt(1 + squares / n)

        def coefficients(size, pull, root, total=total, n=n, rate=rate):
            shrunk = -np.sign(pull) * np.maximum(np.abs(pull) - l1 * total, 0)
            return shrunk / ((root + size * total / n / 2) * size / rate + l2 * total)

        coef = coefficients(size, pull, root)
        eta = (coef * X[rows, None]).sum(axis=2) + intercepts + offset[rows, None]
        chances = special.expit(eta) if n_outputs == 1 else special.softmax(eta, axis=1)
        of_label = np.abs(1 - targets[rows] - chances) if n_outputs == 1 else chances * targets[rows]
        loss -= weight[rows] @ np.log(of_label.sum(axis=1))
        slopes = (chances - targets[rows]) * weight[rows, None]
        gradients = slopes[:, :, None] * X[rows, None]
        growth = np.hypot(gradients, root) - root
        pull, root = pull + (gradients - growth * size / rate * coef).sum(axis=0), root + growth.sum(axis=0)
        slope_squares += slopes.sum(axis=0) ** 2
        intercepts -= fit_intercept * 2 * slopes.sum(axis=0) / (np.sqrt(slope_squares) + total / n)
    return np.c_[coefficients(sizes[-1], pull, root), intercepts], loss / total


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("alpha", "l1_ratio", "fit_intercept"), [(0, 0, True), (0.01, 0, False), (0.01, 0.2, True)]
)
def test_the_steps_follow_the_equations(alpha, l1_ratio, fit_intercept, n_classes, isa):
    X, y = tokens(n_classes=n_classes)
    weight, offset = np.arange(len(y)) % 4 * 2.5, np.cos(np.arange(len(y))) * (n_classes == 2)
    model = LogisticRegression(alpha=alpha, l1_ratio=l1_ratio, fit_intercept=fit_intercept, shuffle=False)
    model.partial_fit(X, y, sample_weight=weight, offset=offset if n_classes == 2 else None)
    l1 = alpha * l1_ratio
    expected, loss = by_the_equations(X, y, weight, offset, alpha - l1, l1, fit_intercept)
    assert model.method_ == "ftrl"
    np.testing.assert_allclose(np.c_[model.coef_, model.intercept_], expected, atol=1e-9)
    assert alpha or model.loss_curve_ == [pytest.approx(loss)]


@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 0), (2, 1), (4, 0.5)])
def test_one_pass_nears_the_optimum(n_classes, l1_ratio, objective):
    X, y = tokens(20_000, n_classes=n_classes)
    exact = LogisticRegression(alpha=3e-4, l1_ratio=l1_ratio).fit(X, y)
    assert objective(streamed(clone(exact), X, y, 2000), X, y) <= 1.03 * objective(exact, X, y)


@pytest.mark.parametrize("estimator", [LogisticRegression, LinearRegression])
def test_threads_change_no_bit(estimator):
    X, y = tokens(6000, n_classes=3)
    one, *others = (estimator(alpha=1e-4, n_threads=n).partial_fit(X, y).partial_fit(X, y) for n in (1, 2, 5))
    for other in others:
        np.testing.assert_array_equal(other.coef_, one.coef_)
        assert other.loss_curve_ == one.loss_curve_


@pytest.mark.parametrize("row", [0, 70, 500, 999])
def test_a_batch_refused_at_any_row_leaves_no_trace(row):
    X, y = tokens(1000, 4000, n_classes=3)
    model, twin = (LogisticRegression(shuffle=False).partial_fit(X[:300], y[:300]) for _ in range(2))
    bad = X.tolil()
    bad[row, 7] = np.nan
    with pytest.raises(ValueError, match=f"first at row {row}"):
        model.partial_fit(bad, y)
    np.testing.assert_array_equal(model.partial_fit(X, y).coef_, twin.partial_fit(X, y).coef_)


def with_repeats(X):
    return sparse.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr), X.shape)


def with_stored_zeros(X):
    full = sparse.csr_array(np.ones(X.shape))
    full.data = X.toarray().ravel()
    return full


@pytest.mark.parametrize(
    "container", [with_repeats, with_stored_zeros, sparse.coo_array, lambda X: X.toarray()]
)
def test_storage_does_not_change_the_steps(container):
    X, y = tokens()
    expected, model = (LogisticRegression(alpha=1e-3).partial_fit(X, y) for _ in range(2))
    np.testing.assert_allclose(
        model.partial_fit(container(X), y).coef_, expected.partial_fit(X, y).coef_, atol=1e-12
    )


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_of_columns_and_weights_do_not_matter(unit):
    X, y = tokens()
    model = LogisticRegression().partial_fit(X * unit, y, sample_weight=np.full(len(y), unit))
    np.testing.assert_allclose(model.coef_ * unit, LogisticRegression().partial_fit(X, y).coef_, atol=1e-9)


def test_a_column_in_other_units_than_the_rest_is_learnt():
    X, y = tokens(30_000, 200)
    units = np.r_[1e-6, 1e6, np.ones(198)]
    plain, scaled = (streamed(LogisticRegression(), sparse.csr_array(X * u), y, 3000) for u in (1, units))
    np.testing.assert_allclose(scaled.coef_ * units, plain.coef_, atol=0.3)


def test_a_column_far_from_zero_is_left_to_steps_that_centre_it():
    X, y = tokens(4000)
    X = sparse.hstack([X, 5000 + y[:, None] + np.cos(np.arange(4000))[:, None] / 2], "csr")
    model = streamed(LogisticRegression(), X, y, 1000)
    assert model.method_ == "adagrad" and model.score(X, y) > 0.9


def test_stored_streams_go_on_and_refused_batches_leave_no_trace():
    X, y = tokens(n_classes=3)
    model = LogisticRegression(alpha=1e-3).partial_fit(X[:50], y[:50])
    stored, twin = pickle.dumps(model), fastgd.from_json(model.to_json())
    for value, message in [(np.nan, "'x7', first at row 9"), (np.inf, "'x7'"), (1e200, "x7.*too large")]:
        bad = X.tolil()
        bad[9, 7] = value
        with pytest.raises(ValueError, match=message):
            model.partial_fit(bad, y)
        assert pickle.dumps(model) == stored
    model.partial_fit(sparse.csr_array((3, 400)), y[:3])
    twin.partial_fit(sparse.csr_array((3, 400)), y[:3])
    np.testing.assert_array_equal(model.partial_fit(X, y).coef_, twin.partial_fit(X, y).coef_)
    state = copy.deepcopy(model.__getstate__())
    state["_stream"]["record_of"][0] = 10**6
    with pytest.raises(ValueError, match="damaged"):
        LogisticRegression().__setstate__(state)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
def test_an_interrupt_among_the_steps_leaves_the_model_as_it_was():
    X, y = tokens(300, n_classes=100)
    model = LogisticRegression().partial_fit(X, y, classes=range(100))
    twin, long = copy.copy(model), (sparse.vstack([X] * 5000), np.tile(y, 5000))
    handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
            model.partial_fit(*long)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
    np.testing.assert_array_equal(model.predict_proba(X), twin.predict_proba(X))
    np.testing.assert_array_equal(model.partial_fit(X, y).coef_, twin.partial_fit(X, y).coef_)


def test_reading_coef_changes_nothing_and_edits_or_another_rule_go_on_from_it():
    X, y = tokens()
    read, unread, edited, switched = (LogisticRegression().partial_fit(X, y) for _ in range(4))
    coef = read.coef_.copy()
    np.testing.assert_array_equal(read.partial_fit(X, y).coef_, unread.partial_fit(X, y).coef_)
    np.testing.assert_allclose(switched.set_params(lr=1e-12).partial_fit(X, y).coef_, coef, atol=1e-8)
    edited.coef_ += 1
    empty = sparse.csr_array((3, 400))
    np.testing.assert_allclose(edited.partial_fit(empty, y[:3]).coef_, coef + 1)


def test_training_and_predicting_touch_only_the_batchs_columns():
    X, y = tokens(p=2**20)
    model = LogisticRegression(alpha=1e-3).partial_fit(X, y)
    tracemalloc.start()
    model.partial_fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.shape[1] / 4
    eta = model.decision_function(X)
    assert "coef_" not in vars(model)
    np.testing.assert_allclose(eta, X @ model.coef_[0] + model.intercept_, atol=1e-12)


@pytest.mark.parametrize("from_files", [False, True])
def test_tables_of_categories_may_gain_levels(from_files, tmp_path):
    rng = np.random.default_rng(0)
    level = np.r_[rng.integers(200, size=3000), rng.integers(300, size=9000)]
    table = pd.DataFrame({"kind": [f"k{code}" for code in level], "y": level % 3 == 0})
    table[3000:].to_parquet(tmp_path / "rows.parquet")
    model = LogisticRegression(alpha=1e-5).partial_fit(table[:3000], "y")
    model.partial_fit(fastgd.scan_parquet(tmp_path) if from_files else table[3000:], "y")
    assert model.method_ == "ftrl" and model.score(table, "y") == 1


def amounts(n=20_000, p=400):
    X, rng = tokens(n, p)[0], np.random.default_rng(1)
    return X, X @ rng.standard_normal(p) + rng.standard_normal(n)


def regressed(model, X, y, size=2000, **vectors):
    for start in range(0, len(y), size):
        rows = slice(start, start + size)
        model.partial_fit(X[rows], y[rows], **{name: vector[rows] for name, vector in vectors.items()})
    assert model.method_ == "ftrl"
    return model


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0, 0), (3e-3, 0), (2e-3, 1)])
def test_one_pass_of_least_squares_nears_the_optimum(alpha, l1_ratio, fit_intercept, isa):
    X, y = amounts()
    weight, offset = np.arange(len(y)) % 4 * 2.5, 50 * np.cos(np.arange(len(y)))
    exact = LinearRegression(alpha=alpha, l1_ratio=l1_ratio, fit_intercept=fit_intercept).fit(X, y, weight)
    model = regressed(clone(exact), X, y + offset, sample_weight=weight, offset=offset)

    def objective(fit):
        penalty = l1_ratio * np.abs(fit.coef_).sum() + (1 - l1_ratio) / 2 * fit.coef_ @ fit.coef_
        return np.average((X @ fit.coef_ + fit.intercept_ - y) ** 2, weights=weight) / 2 + alpha * penalty

    assert objective(model) <= 1.03 * objective(exact)


@pytest.mark.parametrize(("level", "unit"), [(1e6, 1), (0, 1e-60), (-1e62, 1e60)])
def test_the_level_and_unit_of_y_do_not_matter(level, unit):
    X, y = amounts(3000)
    plain, moved = (regressed(LinearRegression(alpha=1e-3), X, values) for values in (y, level + unit * y))
    np.testing.assert_allclose(moved.coef_ / unit, plain.coef_, atol=1e-7)


def test_each_target_is_learnt_as_if_alone():
    X, y = amounts(3000)
    targets = np.c_[y, 7 - 100 * y[::-1], np.full(len(y), 3.0)]
    together = regressed(LinearRegression(), X, targets)
    alone = [regressed(LinearRegression(), X, target).predict(X) for target in targets.T]
    np.testing.assert_allclose(together.predict(X).T, alone, atol=1e-9)


@pytest.mark.parametrize("early_unit", [0, 1e-6])
def test_a_response_that_first_varies_later_is_learnt(early_unit):
    X, y = amounts()
    model = regressed(regressed(LinearRegression(), X[:500], early_unit * y[:500]), X, y)
    assert model.score(X, y) > LinearRegression().fit(X, y).score(X, y) - 0.02


def test_long_rows_of_equal_columns_do_not_blow_up_least_squares():
    rng = np.random.default_rng(0)
    level = rng.integers(5, size=5000)
    X, y = sparse.csr_array(np.eye(5).repeat(200, axis=1))[level], rng.standard_normal(5)[level]
    assert regressed(LinearRegression(), X, y, 100).score(X, y) > 0.999


def test_a_response_too_large_to_square_is_refused():
    X, y = amounts(200)
    model = regressed(LinearRegression(), X, y)
    stored = pickle.dumps(model)
    with pytest.raises(ValueError, match="too large"):
        model.partial_fit(X, 1e200 * y)
    assert pickle.dumps(model) == stored
