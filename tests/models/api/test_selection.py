"""Paths, and alpha chosen by cross-validation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, StratifiedKFold, TimeSeriesSplit

import fastgd
from fastgd import GLM, LinearRegression, LogisticRegression
from fastgd.data import file_source, table_file


def draw(n, p, density=1.0):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))) * (rng.random((n, p)) < density)
    signal = X[:, : p // 4 + 2] @ rng.normal(0, 2 / np.sqrt(p * density), p // 4 + 2)
    classes = (np.outer(signal, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(axis=1)
    return X, signal + rng.standard_normal(n), classes, rng.uniform(0.2, 3, n)


def assert_certified(path, model, X, y, *vectors):
    assert path.converged.all() and not (path.gaps > 1e-6).any()
    for index in (0, 1, len(path.alphas) // 2, -1):
        best = (
            clone(model).set_params(alpha=path.alphas[index], tol=1e-11).fit(X, y, *vectors).loss_curve_[-1]
        )
        assert -1e-10 < 1 - best / path.objectives[index] < np.fmin(path.gaps[index], 1e-6) + 1e-12


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize(("n", "p"), [(200, 12), (50, 600)])
def test_least_squares_matches_scikit_learns_path(n, p, l1_ratio, isa):
    X, y, _, _ = draw(n, p)
    path = LinearRegression(l1_ratio=l1_ratio).path(X, y, alphas=30)
    options = {"l1_ratio": l1_ratio, "alphas": 30, "eps": 1e-3 if n > p else 1e-2}
    alphas, coefs, _ = linear_model.enet_path(
        X - X.mean(0), y - y.mean(), tol=1e-12, max_iter=10**5, **options
    )
    np.testing.assert_allclose(path.alphas, alphas, rtol=1e-8)
    np.testing.assert_allclose(path.coefs, coefs.T, atol=1e-5)
    np.testing.assert_allclose(path.intercepts, y.mean() - path.coefs @ X.mean(0), atol=1e-6)


def test_coefficients_match_glmnets():
    """coef(glmnet(X, y, "binomial", weights = w, alpha = 0.7, lambda = c(0.1, 0.02, 0.002), thresh = 1e-20,
    penalty.factor = c(0, 2, 1, 1), upper.limits = c(Inf, Inf, 0.02, Inf)))
    """
    i = np.arange(60)
    X = np.c_[np.sin(i), 10 * np.cos(2 * i), i % 7, np.sin(i) + np.sin(3 * i)]
    y, weight = X @ [1, -0.1, 0.2, 0.8] + 2 * np.sin(5 * i * i) > 0.5, 1 + i % 3
    model = LogisticRegression(l1_ratio=0.7, standardize=True, penalty_factor=[0, 2, 1, 1])
    path = model.set_params(bounds={"x2": (None, 0.02)}).path(X, y, weight, alphas=[0.1, 0.02, 0.002])
    expected = [
        [0.0531602, 1.8469307, 0, 0.02, 0.3802343],
        [0.1056993, 1.2281346, -0.0794061, 0.02, 1.2426096],
        [0.0534147, 1.0554821, -0.1124098, 0.02, 1.671706],
    ]
    np.testing.assert_allclose(np.c_[path.intercepts, path.coefs[:, 0]], expected, atol=2e-6)


@pytest.mark.parametrize("l1_ratio", [1, 0.3, 0])
def test_every_family_with_weights_and_offsets(family, l1_ratio, simulate):
    X, y = simulate(200, 6, **family)
    vectors = np.linspace(0.5, 2, 200), np.linspace(0, 0.01, 200)
    model = GLM(**family, l1_ratio=l1_ratio)
    assert_certified(model.path(X, y, *vectors, alphas=20), model, X, y, *vectors)


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("n", "p", "density"), [(60, 500, 1), (900, 1200, 0.01), (90_000, 12, 1)])
def test_every_shape(n, p, density, n_classes, l1_ratio):
    X, _, y, _ = draw(n, p, density)
    X, y, model = (
        X if density == 1 else sparse.csr_array(X),
        y % n_classes,
        LogisticRegression(l1_ratio=l1_ratio),
    )
    path = model.path(X, y, alphas=16)
    assert_certified(path, model, X, y)
    last = path.model(path.alphas[-1])
    penalty = l1_ratio * np.abs(last.coef_).sum() + (1 - l1_ratio) / 2 * (last.coef_**2).sum()
    assert log_loss(y, last.predict_proba(X)) + last.alpha * penalty == pytest.approx(path.objectives[-1])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", [LinearRegression, LogisticRegression])
def test_the_first_alpha_is_the_least_that_zeroes_every_coefficient(kind, container):
    X, y, classes, weight = draw(300, 40, 0.3)
    X, y, model = container(X), y if kind is LinearRegression else classes, kind(l1_ratio=1)
    path = model.path(X, y, weight, alphas=3)
    assert not path.coefs[0].any()
    assert not model.set_params(alpha=path.alphas[0]).fit(X, y, weight).coef_.any()
    assert model.set_params(alpha=0.99 * path.alphas[0]).fit(X, y, weight).coef_.any()


def test_the_grid_reaches_a_column_in_small_units():
    X, y, _, _ = draw(500, 4)
    model = LinearRegression(l1_ratio=1, alpha="cv").fit(X * [1e5, 1, 1, 1], y)
    assert model.score(X * [1e5, 1, 1, 1], y) > LinearRegression().fit(X, y).score(X, y) - 0.005


def test_the_grid_is_deepened_while_the_loss_falls():
    X = draw(60, 100)[0]
    model = LinearRegression(l1_ratio=1, alpha="cv").fit(X, X[:, :3] @ [3, -2, 1])
    np.testing.assert_allclose(model.coef_[:4], [3, -2, 1, 0], atol=1e-3)


def test_mostly_empty_columns():
    X, y, _, _ = draw(100, 30, 0.3)
    wide = sparse.hstack([sparse.csr_array((100, 9000)), X], format="csr")
    model, alphas = LinearRegression(l1_ratio=1), [0.1, 0.01]
    path, expected = model.path(wide, y, alphas=alphas, cv=3), model.path(X, y, alphas=alphas, cv=3)
    np.testing.assert_allclose(path.coefs, np.c_[np.zeros((2, 9000)), expected.coefs], atol=1e-5)
    np.testing.assert_allclose(path.cv_loss, expected.cv_loss, rtol=1e-3)


@pytest.mark.parametrize("cv", [4, ShuffleSplit(3, random_state=0), TimeSeriesSplit(3)])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(("p", "density"), [(10, 1), (400, 1), (900, 0.02)])
def test_a_folds_score_is_the_weighted_deviance_of_a_fit_to_the_other_rows(p, density, family, cv):
    X, y, counts, weight = draw(240, p, density)
    X, y = X if density == 1 else sparse.csr_array(X), y if family == "gaussian" else counts
    model = GLM(family, l1_ratio=0.9, standardize=True, tol=1e-11)
    path = model.path(X, y, weight, alphas=[0.3, 0.1, 0.03], cv=cv)
    score = mean_squared_error if family == "gaussian" else mean_poisson_deviance
    for row, (train, test) in zip(path.cv_loss, (KFold(4) if cv == 4 else cv).split(X), strict=True):
        fitted = model.set_params(alpha=0.03).fit(X[train], y[train], weight[train])
        assert row[-1] == pytest.approx(
            score(y[test], fitted.predict(X[test]), sample_weight=weight[test]), 1e-4
        )


@pytest.mark.parametrize("rule", ["cv", "cv1se"])
@pytest.mark.parametrize("l1_ratio", [1, 0])
def test_the_chosen_alpha_and_the_refit(rule, l1_ratio):
    X, _, y, weight = draw(200, 20)
    model = LogisticRegression(l1_ratio=l1_ratio, alpha=rule).fit(X, y, weight)
    path = model.path_
    mean, error = path.cv_loss.mean(0), path.cv_loss.std(0, ddof=1) / 5**0.5
    limit = mean.min() + (error[mean.argmin()] if rule == "cv1se" else 0)
    assert model.alpha == rule and model.alpha_ == path.alphas[mean <= limit].max() > path.alphas[-1]
    refit = LogisticRegression(l1_ratio=l1_ratio, alpha=model.alpha_).fit(X, y, weight)
    np.testing.assert_allclose(model.predict_proba(X), refit.predict_proba(X), atol=1e-7)
    stratified = refit.path(X, y, weight, cv=StratifiedKFold(5))
    np.testing.assert_array_equal(stratified.cv_loss, path.cv_loss)
    assert not hasattr(model.set_params(alpha=1).fit(X, y), "path_") and not hasattr(model, "alpha_")


def test_a_path_is_stored_with_its_model():
    X, y, _, _ = draw(100, 5)
    model = LinearRegression(l1_ratio=1, alpha="cv").fit(X, y)
    for copy in (pickle.loads(pickle.dumps(model)), fastgd.from_json(model.to_json())):
        pd.testing.assert_frame_equal(copy.path_.to_frame(), model.path_.to_frame())
        np.testing.assert_allclose(copy.path_.model(copy.alpha_).predict(X), model.predict(X))


def test_the_result_does_not_depend_on_the_threads():
    X, _, y, _ = draw(150, 700)
    one, three = (LogisticRegression(l1_ratio=1, n_threads=n).path(X, y, alphas=20, cv=3) for n in (1, 3))
    np.testing.assert_array_equal(one.coefs, three.coefs)
    np.testing.assert_array_equal(one.cv_loss, three.cv_loss)


@pytest.fixture
def table():
    X, y, classes, weight = draw(1500, 3)
    frame = pd.DataFrame({"town": np.array(list("abcdefg"))[np.arange(1500) % 7], "a": X[:, 0], "b": X[:, 1]})
    return frame.assign(y=y + (frame.town == "c"), label=classes, w=weight, person=np.arange(1500) // 9)


@pytest.mark.parametrize("l1_ratio", [1, 0])
@pytest.mark.parametrize("place", ["parquet", "dask"])
@pytest.mark.parametrize(("kind", "y"), [(LinearRegression, "y"), (LogisticRegression, "label")])
def test_files_and_dask_give_the_path_of_a_frame(kind, y, place, l1_ratio, table, tmp_path, monkeypatch):
    table = table[["town", "a", "b", "w", "person", y]]
    if place == "dask":
        stored = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=3)
    else:
        monkeypatch.setattr(file_source, "SMALL_BYTES", 0)
        monkeypatch.setattr(table_file, "MAX_BATCH_ROWS", 400)
        table.to_parquet(tmp_path / "rows.parquet")
        stored = fastgd.scan_parquet(tmp_path / "rows.parquet")
    options = {"alphas": [0.05, 0.04, 0.03, 0.02], "cv": 3, "groups": "person"}
    path, expected = (kind(l1_ratio=l1_ratio).path(rows, y, "w", **options) for rows in (stored, table))
    np.testing.assert_allclose(path.coefs, expected.coefs, atol=1e-5)
    np.testing.assert_allclose(path.cv_loss, expected.cv_loss, rtol=1e-4)


def test_groups_and_names(table):
    X, model = table[["town", "a", "b"]], LinearRegression(l1_ratio=1)
    path = model.path(X, table.y, alphas=5, cv=3, groups=table.person.astype(str))
    by_hand = model.path(X, table.y, alphas=5, cv=GroupKFold(3).split(X, groups=table.person))
    assert path.cv_loss.shape == by_hand.cv_loss.shape == (3, 5)
    same = model.path(X, table.y, alphas=5, cv=GroupKFold(3), groups=table.person)
    np.testing.assert_array_equal(same.cv_loss, by_hand.cv_loss)
    fitted = clone(model).set_params(alpha=path.alphas[-1]).fit(X, table.y)
    np.testing.assert_allclose(path.to_frame().iloc[-1][fitted.coef_names_[-2:]], fitted.coef_[-2:])
    np.testing.assert_allclose(path.model(fitted.alpha).predict(X), fitted.predict(X), atol=1e-8)
    assert not hasattr(model, "coef_")


def test_indices_refer_to_the_rows_as_given(table):
    X, model = (
        table[["a", "b"]].mask(table.index.to_series() % 10 == 3),
        LinearRegression(l1_ratio=1, missing="drop"),
    )
    kept = X.a.notna().to_numpy()
    path = model.path(X, table.y, alphas=3, cv=[(np.arange(1000), np.arange(1000, 1500))])
    clean = model.path(X[kept], table.y[kept], alphas=3, cv=[(np.arange(900), np.arange(900, 1350))])
    np.testing.assert_allclose(path.cv_loss, clean.cv_loss)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alphas": 0}, "at least one"),
        ({"alphas": []}, "at least one"),
        ({"alphas": 0.1}, "a count, or a list"),
        ({"alphas": [1, -1]}, r"alphas\[1\] is -1"),
        ({"alphas": [1, np.nan]}, r"alphas\[1\] is nan"),
        ({"cv": 1}, "at least 2"),
        ({"cv": "five"}, "number of folds"),
        ({"cv": []}, "no folds"),
        ({"cv": KFold(3)}, "fold 0 lack the class 'a'"),
        ({"cv": [([0, 10, 20], [99])]}, "among the 30 rows"),
        ({"cv": [([0, 0, 10, 20], [1])]}, "twice"),
        ({"cv": [([0, 10, 20], [])]}, "no held-out row"),
        ({"groups": np.arange(30)}, "without cv"),
    ],
)
def test_bad_grids_and_folds_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(l1_ratio=1).path(draw(30, 4)[0], np.repeat(list("abc"), 10), **options)


def test_what_cannot_be_done_is_refused():
    X, y, _, _ = draw(30, 4)
    with pytest.raises(ValueError, match="solver='adam' does not support path"):
        LinearRegression(solver="adam").path(X, y)
    with pytest.raises(ValueError, match="does not support alpha='cv'"):
        LinearRegression(alpha="cv").partial_fit(X, y)
    with pytest.raises(ValueError, match="Every penalty_factor is 0"):
        LinearRegression(l1_ratio=1, penalty_factor=0).path(X, y)
    with pytest.raises(ValueError, match=r"nearest is alphas\[1\]"):
        LinearRegression().path(X, y, alphas=[1, 0.1]).model(0.2)
    with pytest.raises(ValueError, match="x2"):
        LinearRegression(l1_ratio=1).path(np.where(X[7, 2] == X, np.nan, X), y, cv=3)


def test_a_point_that_is_not_certified_is_reported():
    X, _, y, _ = draw(100, 30)
    with pytest.warns(ConvergenceWarning, match="of the path's"):
        assert not LogisticRegression(l1_ratio=1, max_iter=1).path(X, y, alphas=[1e-5]).converged.any()


def test_the_progress_bar_counts_every_fit(capsys):
    X, y, _, _ = draw(30, 4)
    LinearRegression(verbose=True).path(X, y, alphas=7, cv=2)
    assert "21/21" in capsys.readouterr().err
