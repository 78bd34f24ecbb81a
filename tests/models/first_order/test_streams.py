"""partial_fit."""

import copy
import pickle
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import fastgd
from fastgd import GLM, LinearRegression, LogisticRegression, reference
from fastgd.models.first_order import sparse_history, streaming


def feed(model, X, y, size, **options):
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size], **options)
    return model


def test_one_pass_at_the_defaults_nears_the_optimum(family, simulate, objective):
    X, y = simulate(20_000, 6, **family)
    assert objective(feed(GLM(**family), X, y, 500), X, y) <= 1.01 * objective(GLM(**family).fit(X, y), X, y)


@pytest.mark.parametrize("size", [1, 50, 5000])
def test_every_rule_learns_from_any_size_of_batch(rule, size, simulate, objective):
    X, y = simulate(600 if size == 1 else 10_000, 3)
    model = feed(LogisticRegression(solver=rule), X, y, size, classes=[0, 1])
    assert objective(model, X, y) <= (1.05 if size == 1 else 1.01) * objective(
        LogisticRegression().fit(X, y), X, y
    )


@pytest.mark.parametrize("solver", ["auto", "adam"])
def test_a_line_on_raw_values(solver):
    x = np.random.default_rng(0).uniform(0, 1000, (2000, 1))
    model = feed(LinearRegression(solver=solver), x, 2 * x[:, 0] + 1, 100)
    assert model.coef_[0] == pytest.approx(2, abs=1e-6 if solver == "auto" else 5e-2)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_column_that_first_varies_later(scale, container):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 2))
    X[:10_000, 1] = 0
    y = X @ [1, 3] + 0.1 * rng.standard_normal(20_000)
    model = feed(LinearRegression(), container(X * [1, scale]), y, 200)
    np.testing.assert_allclose(model.coef_ * [1, scale], [1, 3], atol=0.02)


def test_wide_sparse_stream(objective):
    rng = np.random.default_rng(0)
    columns = (rng.random((40_000, 5)) ** 4 * 20_000).astype(int)
    X = sparse.csr_array((np.ones(200_000), columns.ravel(), np.arange(40_001) * 5), (40_000, 20_000))
    y = (X @ rng.standard_normal(20_000) + rng.logistic(size=40_000) > 0).astype(int)
    model = feed(LogisticRegression(alpha=1e-4), X, y, 1000)
    assert objective(model, X, y) <= 1.03 * objective(clone(model).fit(X, y), X, y)


def tokens(n=240, p=900):
    """Wide sparse rows, of which some are empty."""
    X = sparse.random_array((n, p), density=3 / p, rng=0, format="csr")
    return X, np.arange(n) % 3.0


@pytest.mark.parametrize(
    ("solver", "optimizer", "alpha"),
    [
        ("sgd", reference.SGD, 0.3),
        ("momentum", partial(reference.SGD, momentum=0.9), 0),
        ("adagrad", reference.Adagrad, 0),
        ("rmsprop", reference.RMSprop, 0),
    ],
)
@pytest.mark.parametrize("size", [4, 120])
def test_columns_outside_a_batch_take_its_steps(solver, optimizer, alpha, size, isa):
    (X, y), lr = tokens(), fastgd.schedules.inverse_time(0.02, 0.01)
    options = {"batch_size": 4, "alpha": alpha}
    model = LinearRegression(solver=solver, lr=lr, precondition=False, shuffle=False, **options)
    expected = reference.train(X.toarray(), y, partial(optimizer, lr=lr), family="gaussian", **options)
    feed(model, X, y, size)
    np.testing.assert_allclose(np.r_[model.coef_, model.intercept_], np.r_[expected], atol=1e-10)


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_sparse_stream_learns_as_a_dense_one(l1_ratio, fit_intercept):
    X, y = tokens(p=70_000 if l1_ratio else 900)
    model = LogisticRegression(
        solver="sgd", lr=0.5, alpha=0.002, l1_ratio=l1_ratio, fit_intercept=fit_intercept, precondition=False
    )
    narrowed, whole = (feed(clone(model), data, y, 48) for data in (X, X.toarray()))
    np.testing.assert_allclose(narrowed.coef_, whole.coef_, atol=1e-12)
    unused = np.delete(whole.coef_, X[-48:].indices, axis=1)
    penalty = 0.002 * (l1_ratio * np.abs(unused) + (1 - l1_ratio) / 2 * unused**2).sum()
    assert narrowed.loss_curve_[-1] == pytest.approx(whole.loss_curve_[-1] - penalty, rel=1e-10)


@pytest.mark.parametrize("size", [1, 2000])
def test_a_wide_frame_learns_as_its_one_hot_matrix_does(size):
    rng = np.random.default_rng(0)
    n = 100 if size == 1 else 20_000
    level, age = rng.integers(500, size=n), rng.normal(5000, 10, n)
    y = rng.standard_normal(500)[level] + age / 10 + rng.standard_normal(n) / 10
    frame = pd.DataFrame({"kind": pd.Categorical.from_codes(level, range(500)), "age": age})
    matrix = sparse.csr_array(pd.get_dummies(frame["kind"]).assign(age=age).to_numpy(float))
    of_frame, of_matrix = (feed(LinearRegression(alpha=1e-6), X, y, size) for X in (frame, matrix))
    if size > 1:  # a lone first row makes its own columns look common
        np.testing.assert_allclose(of_frame.coef_, of_matrix.coef_, atol=1e-6)
    assert min(of_frame.score(frame, y), of_matrix.score(matrix, y)) > (0.9 if size > 1 else 0)


def test_a_wide_stream_survives_copies_refusals_and_empty_batches(rule):
    X, y = tokens()
    unbroken = feed(LogisticRegression(solver=rule, alpha=1e-3), X, y, 60)
    model = feed(clone(unbroken), X[:120], y[:120], 60)
    stored, coef = pickle.dumps(model), model.coef_
    feed(copy.copy(model), X[120:], y[120:], 60)
    bad = X[120:].tolil()
    bad[7, 812] = np.nan
    with pytest.raises(ValueError, match=r"'x812', first at row 7"):
        model.partial_fit(bad, y[120:])
    assert pickle.dumps(model) == stored
    np.testing.assert_array_equal(feed(pickle.loads(stored), X[120:], y[120:], 60).coef_, unbroken.coef_)
    model.partial_fit(sparse.csr_array((5, 900)), y[:5]).partial_fit(X.toarray(), y)
    np.testing.assert_array_equal(coef, pickle.loads(stored).coef_)
    assert model.score(X, y) > 0.4


@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_training_and_predicting_touch_only_the_batchs_columns(rule, alpha):
    X, y = tokens(p=2**20)
    model = feed(LinearRegression(solver=rule, alpha=alpha), X[:120], y[:120], 60)
    tracemalloc.start()
    feed(model, X[120:], y[120:], 60)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.shape[1] / 4
    predicted = model.predict(X)
    assert "coef_" not in vars(model)
    np.testing.assert_allclose(predicted, X @ model.coef_ + model.intercept_, atol=1e-12)


def test_reading_coef_changes_nothing(rule):
    X, y = tokens()
    unread = feed(LogisticRegression(solver=rule, alpha=1e-2, l1_ratio=0.1), X, y, 40)
    model = clone(unread)
    for start in range(0, 240, 40):
        assert model.partial_fit(X[start : start + 40], y[start : start + 40]).coef_.shape == (3, 900)
    np.testing.assert_array_equal(model.coef_, unread.coef_)


def test_edited_coefficients_a_new_penalty_and_a_long_stream_act_as_on_dense_rows(monkeypatch):
    monkeypatch.setattr(sparse_history, "MOST_TICKS", 4)
    (X, y), results = tokens(), []
    for data in (X, X.toarray()):
        model = feed(LinearRegression(solver="sgd", lr=0.1, alpha=0.1, precondition=False), data, y, 24)
        model.coef_[::2] = 1
        feed(model, data, y, 120).set_params(alpha=0.01, l1_ratio=0.5)
        results.append(feed(model, data, y, 120).coef_)
    np.testing.assert_allclose(*results, atol=1e-12)


@pytest.mark.parametrize("solver", ["auto", "adagrad"])
def test_an_interrupt_after_the_steps_leaves_a_wide_model_as_it_was(solver, monkeypatch):
    X, y = tokens()
    model = feed(LogisticRegression(alpha=1e-3, solver=solver), X, y, 120)
    twin = copy.copy(model)

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(streaming, "Solution", interrupt)
        model.partial_fit(X, y)
    np.testing.assert_array_equal(model.partial_fit(X, y).coef_, twin.partial_fit(X, y).coef_)


def test_the_textbook_stream_is_the_references_epoch(simulate):
    X, y = simulate()
    options = {
        "lr": fastgd.schedules.inverse_time(1e-3, 0.1),
        "batch_size": 20,
        "precondition": False,
        "shuffle": False,
    }
    model = feed(LogisticRegression(solver="adam", **options), X, y, 100)
    expected = reference.train(X, y, lambda theta: reference.Adam(theta, options["lr"]), batch_size=20)
    np.testing.assert_allclose(np.r_[model.coef_[0], model.intercept_], np.r_[expected], rtol=1e-9)


def test_a_pickle_mid_stream_changes_nothing(rule, simulate):
    X, y = simulate()
    unbroken = feed(LogisticRegression(solver=rule), X, y, 100)
    resumed = pickle.loads(pickle.dumps(feed(LogisticRegression(solver=rule), X[:300], y[:300], 100)))
    np.testing.assert_array_equal(feed(resumed, X[300:], y[300:], 100).coef_, unbroken.coef_)


def test_refused_and_weightless_batches_leave_the_model_as_it_was(simulate):
    X, y = simulate()
    model = feed(LogisticRegression(solver="adam"), X, y, 300)
    before = pickle.dumps(model)
    model.partial_fit(X, y, sample_weight=np.zeros(len(y)))
    for bad_X, bad_y in [(np.r_[X[:-1], X[-1:] * np.nan], y), (X, y + 1), (X[:, 1:], y), (X, y[1:])]:
        with pytest.raises(ValueError):
            model.partial_fit(bad_X, bad_y)
    with pytest.raises(fastgd.DivergenceError):
        model.set_params(lr=1e6).partial_fit(X, y)
    assert pickle.dumps(model.set_params(lr="auto")) == before


def test_a_stream_goes_on_from_a_fit(simulate, objective):
    X, y = simulate(20_000)
    model = LogisticRegression().fit(X, y)
    best = objective(model, X, y)
    assert objective(model.partial_fit(X[:50], y[:50]), X, y) <= 1.005 * best


def test_single_rows_teach_as_much_as_batches():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1500, 4))
    y = X @ [1, -2, 3, 0.5] + rng.standard_normal(1500) / 10
    np.testing.assert_allclose(feed(LinearRegression(), X, y, 1).coef_, [1, -2, 3, 0.5], atol=0.02)


@pytest.mark.parametrize(
    "setting", [{"standardize": True}, {"penalty_factor": [1, 0]}, {"bounds": (0, 1)}, {"alpha": "cv"}]
)
def test_penalties_that_a_stream_cannot_keep_are_refused(setting, simulate):
    with pytest.raises(ValueError, match=f"partial_fit does not support {next(iter(setting))}"):
        LogisticRegression(**{"alpha": 0.1} | setting).partial_fit(*simulate(100, 2))


@pytest.mark.parametrize("n_levels", [4, 400])
@pytest.mark.parametrize("estimator", [LinearRegression, LogisticRegression])
def test_a_penalised_stream_learns_levels_that_arrive_later(estimator, n_levels):
    rng, n = np.random.default_rng(0), 40_000
    level = (rng.random(n) * n_levels * np.clip(np.arange(n) / 15_000, 0.5, 1)).astype(int)
    side, age = rng.integers(1 + (np.arange(n) > 3000), size=n), rng.normal(40, 10, n)
    table = pd.DataFrame(
        {"kind": [f"k{-code % 401}" for code in level], "age": age, "side": np.array(["a", "b"])[side]}
    )
    y = rng.standard_normal(n_levels)[level] + (age - 40) / 10 + side + rng.standard_normal(n)
    y = y if estimator is LinearRegression else y > 0
    exact = estimator(alpha=1e-4).fit(table, y)
    model = pickle.loads(pickle.dumps(feed(clone(exact), table[:10_000], y[:10_000], 500)))
    feed(model, table[10_000:], y[10_000:], 500)
    assert sorted(model.coef_names_) == sorted(exact.coef_names_)
    assert model.score(table, y) > exact.score(table, y) - 0.015


def late_levels(n_levels, n=30_000):
    rng = np.random.default_rng(0)
    level = (rng.random(n) * n_levels * np.clip(np.arange(n) / 8000, 0.5, 1)).astype(int)
    side, x = rng.integers(1 + (np.arange(n) > 3000), size=n), rng.standard_normal(n)
    effects = rng.standard_normal((3, n_levels))[:, level]
    y = effects[0] + effects[1] * side + effects[2] * x + rng.standard_normal(n)
    return pd.DataFrame({"kind": [f"k{-code % 401}" for code in level], "side": side, "x": x, "y": y})


@pytest.mark.parametrize("n_levels", [4, 150])
@pytest.mark.parametrize("terms", ["kind + x", "C(side) * kind + x", "kind * x + kind:C(side)"])
def test_a_penalised_formula_learns_levels_and_combinations_that_arrive_later(terms, n_levels):
    table = late_levels(n_levels)
    exact = LinearRegression(formula=f"y ~ {terms}", alpha=1e-4).fit(table)
    model = clone(exact)
    for start in range(0, len(table), 2000):
        model = fastgd.from_json(model.partial_fit(table[start : start + 2000]).to_json())
    assert sorted(model.coef_names_) == sorted(exact.coef_names_)
    assert model.score(table) > exact.score(table) - 0.05


def test_new_levels_leave_a_formulas_coefficients_under_their_names():
    table = late_levels(150, 9000)
    model = LinearRegression(formula="y ~ kind * x + C(side):kind", alpha=1e-4).partial_fit(table[:2000])
    before = dict(zip(model.coef_names_, model.coef_, strict=True))
    model.set_params(lr=1e-14).partial_fit(table[2000:])
    after = dict(zip(model.coef_names_, model.coef_, strict=True))
    assert len(after) > len(before)
    assert after == pytest.approx(dict.fromkeys(after, 0) | before, abs=1e-6)


@pytest.mark.parametrize("case", ["contrasts", "slopes of a fit", "files"])
def test_late_levels_that_a_formula_cannot_learn_are_refused(case, tmp_path):
    table = late_levels(4, 9000)
    terms = "C(kind, Sum)" if case == "contrasts" else "x + kind:x"
    model, later = LinearRegression(formula=f"y ~ {terms}", alpha=1e-4), table[2000:]
    (model.fit if case == "slopes of a fit" else model.partial_fit)(table[:2000])
    if case == "files":
        later.to_parquet(tmp_path / "rows.parquet")
        later = fastgd.scan_parquet(tmp_path)
    with pytest.raises(ValueError, match=r"has the level 'k39.*Declare all the levels"):
        model.partial_fit(later)


def test_declared_levels_and_classes_may_arrive_late():
    rng = np.random.default_rng(0)
    level = np.r_[rng.integers(2, size=500), rng.integers(3, size=5000)]
    X = pd.DataFrame({"kind": pd.Categorical.from_codes(level, list("abc"))})
    model = feed(LogisticRegression(), X, level, 100, classes=[0, 1, 2])
    np.testing.assert_array_equal(model.predict(X), level)


@pytest.mark.parametrize("precondition", [True, False])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_wide_stream_may_start_with_empty_rows_and_change_its_rule(fit_intercept, precondition):
    (X, _), empty = tokens(), sparse.csr_array((3, 900))
    y = X @ np.arange(900.0) / 900
    model = LinearRegression(fit_intercept=fit_intercept, precondition=precondition)
    model.partial_fit(empty, y[:3]).partial_fit(X, y).partial_fit(empty, y[:3])
    for solver in ["adam", "sgd"] + ["adagrad"] * 20:
        model.set_params(solver=solver).partial_fit(X, y)
    assert model.score(X, y) > 0.5


def test_a_wide_stream_from_files_learns_as_one_in_memory(tmp_path):
    rng = np.random.default_rng(0)
    level = rng.integers(300, size=6000)
    table = pd.DataFrame({"kind": [f"k{code}" for code in level], "y": rng.standard_normal(300)[level]})
    table.to_parquet(tmp_path / "rows.parquet")
    scores = [
        LinearRegression(alpha=1e-5).partial_fit(X, "y").partial_fit(X, "y").score(table, "y")
        for X in (table, fastgd.scan_parquet(tmp_path))
    ]
    assert scores[0] > 0.9 and scores[1] == pytest.approx(scores[0], abs=0.02)


@pytest.mark.parametrize("solver", ["auto", "adam", "sgd"])
def test_a_sparse_column_first_seen_with_a_tiny_value_does_not_blow_up_later(solver):
    rng = np.random.default_rng(0)
    values = rng.standard_normal(30_000) ** 3 / 10
    X = sparse.csr_array((values, rng.integers(20_000, size=30_000), np.arange(3001) * 10), (3000, 20_000))
    model = feed(GLM("poisson", solver=solver), X, rng.poisson(2, 3000), 500)
    assert max(model.loss_curve_) < 10 * model.loss_curve_[0]


def test_a_rare_column_in_far_smaller_units_than_the_others_is_learnt():
    rng = np.random.default_rng(0)
    X = sparse.random_array((40_000, 300), density=0.02, rng=rng, format="csr")
    y = X @ np.ones(300) + rng.standard_normal(40_000) / 10
    units = np.r_[1e-6, np.ones(299)]
    model = feed(LinearRegression(), sparse.csr_array(X * units), y, 500)
    assert model.coef_[0] * 1e-6 == pytest.approx(feed(LinearRegression(), X, y, 500).coef_[0], rel=0.1)


@pytest.mark.parametrize("n_rows", [1, 7, 1500])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("index_type", "dtype"), [(np.int32, np.float32), (np.int64, np.float64)])
def test_a_narrowed_batch_takes_the_steps_of_a_whole_one(index_type, dtype, fit_intercept, n_rows, isa):
    """Dense rows are not narrowed. One column is far from zero, and most rows have no weight."""
    X, y = tokens(1600, 300)
    X = sparse.hstack([X[:, :9], 50 + np.arange(1600)[:, None] % 7, X[:, 9:]], "csr", dtype)
    X.indices, X.indptr = X.indices.astype(index_type), X.indptr.astype(index_type)
    weight = (np.arange(n_rows) % 500 == 0) * np.float32(2.5)
    model = LogisticRegression(alpha=1e-12, fit_intercept=fit_intercept).partial_fit(X[-100:], y[-100:])
    narrowed, whole = (
        copy.copy(model).partial_fit(rows, y[:n_rows], sample_weight=weight).coef_
        for rows in (X[:n_rows], X[:n_rows].toarray())
    )
    np.testing.assert_allclose(narrowed, whole, atol=1e-7)


def test_a_stream_stored_as_json_goes_on_and_a_damaged_one_is_refused():
    X, y = tokens()
    model = feed(LogisticRegression(alpha=1e-3, solver="adagrad"), X, y, 120)
    resumed, state = fastgd.from_json(model.to_json()), copy.deepcopy(model.__getstate__())
    np.testing.assert_array_equal(resumed.partial_fit(X, y).coef_, model.partial_fit(X, y).coef_)
    state["_stream"]["sparse"]["record_of"][0] = 10**6
    with pytest.raises(ValueError, match="damaged"):
        LogisticRegression().__setstate__(state)


@pytest.mark.parametrize("p", [2, 900])
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_a_sparse_stream_may_go_on_with_dense_rows(container, p):
    X, y = sparse.random_array((240, p), density=0.3, rng=0, format="csr"), np.arange(240) % 3.0
    expected, model = (LinearRegression().partial_fit(X, y) for _ in range(2))
    np.testing.assert_allclose(
        model.partial_fit(container(X.toarray()), y).coef_, expected.partial_fit(X, y).coef_, atol=1e-12
    )
