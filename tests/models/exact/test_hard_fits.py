"""Inputs on which fitting libraries are known to fail."""

from contextlib import nullcontext

import numpy as np
import pytest
from scipy import linalg, sparse, special
from sklearn.exceptions import ConvergenceWarning

import fastgd
from fastgd import GLM, LinearRegression, LogisticRegression, reference

EXACT = ["auto", "newton", "lbfgs"]


@pytest.mark.parametrize("solver", EXACT)
def test_data_on_which_plain_irls_diverges(solver):
    x = np.repeat([0, 0.001, 100, -1], 2)[:, None]
    model = LogisticRegression(solver=solver).fit(x, [0, 1] * 4, [50, 1, 50, 0, 1, 0, 5, 10])
    np.testing.assert_allclose([model.intercept_[0], model.coef_[0, 0]], [-4.603050, -5.296345], atol=1e-6)


@pytest.mark.parametrize("n", [8, 200_000])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_quasi_separation(link, n):
    rng = np.random.default_rng(0)
    X = np.c_[np.tile([0, 0, 1, 1], n // 4), np.repeat(rng.standard_normal(n // 4), 4)]
    y = np.tile([0, 1, 1, 1], n // 4)
    with pytest.warns(fastgd.SeparationWarning, match=r"by x0\."):
        model = GLM("binomial", link).fit(X, y)
    assert model.n_iter_ < 60
    np.testing.assert_allclose(model.predict(X[:4]), [0.5, 0.5, 1, 1], atol=1e-6)


def test_poisson_level_with_only_zeros():
    X = np.repeat(np.eye(3)[:, 1:], 4, axis=0)
    with pytest.warns(fastgd.SeparationWarning, match=r"by x1\."):
        model = GLM("poisson").fit(X, [1, 2, 3, 2, 5, 4, 6, 5, 0, 0, 0, 0])
    np.testing.assert_allclose(model.predict(X[::4]), [2, 5, 0], atol=1e-7)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_complete_separation(n_classes):
    X = np.random.default_rng(0).standard_normal((300, n_classes))
    with pytest.warns(fastgd.SeparationWarning):
        model = LogisticRegression().fit(X, X.argmax(axis=1))
    assert model.predict_proba(X)[np.arange(300), X.argmax(axis=1)].min() > 1 - 1e-5


def test_one_class_separated_from_the_rest():
    from sklearn.datasets import load_iris

    X, y = load_iris(return_X_y=True)
    with pytest.warns(fastgd.SeparationWarning):
        model = LogisticRegression().fit(X, y)
    others = LogisticRegression().fit(X[50:], y[50:])
    np.testing.assert_allclose(model.predict_proba(X[50:])[:, 1:], others.predict_proba(X[50:]), atol=1e-6)


@pytest.mark.parametrize("outlier", [1e3, 1e6, 999_999_999])
def test_a_good_fit_with_an_outlier_is_not_separation(outlier):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((200, 1))
    y = rng.random(200) < special.expit(8 * x[:, 0])
    model = LogisticRegression().fit(np.r_[x, [[outlier]]], np.r_[y, True])
    np.testing.assert_allclose(model.coef_, LogisticRegression().fit(x, y).coef_, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("solver", [*EXACT, "gd", "adam"])
def test_collinear_columns_get_the_least_norm(solver, dtype, simulate):
    X, y = simulate(family="gaussian")
    X = np.c_[X, X[:, 1], np.full(len(y), 7.7), 3 * X[:, 1] - X[:, 2]]
    with pytest.warns(fastgd.CollinearityWarning, match=r"others: x1, x2, x4, x5, x6\."):
        model = LinearRegression(solver=solver).fit(X.astype(dtype), y)
    expected = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-10)[0]
    tolerance = 3e-2 if solver == "adam" else 1e-4 if solver == "gd" or dtype == np.float32 else 1e-9
    np.testing.assert_allclose(model.coef_, expected, rtol=tolerance, atol=tolerance / 10)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=tolerance)


@pytest.mark.parametrize("n", [500, 150_000])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_full_set_of_indicators(n_classes, n):
    rng = np.random.default_rng(0)
    X, y = (
        np.c_[np.eye(20)[rng.integers(20, size=n)], rng.standard_normal(n)],
        rng.integers(n_classes, size=n),
    )
    with pytest.warns(fastgd.CollinearityWarning):
        model = LogisticRegression().fit(X, y)
    np.testing.assert_allclose(model.coef_[:, :20].sum(axis=1), 0, atol=1e-10)
    np.testing.assert_allclose(
        model.predict_proba(X), LogisticRegression().fit(X[:, 1:], y).predict_proba(X[:, 1:]), atol=1e-5
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(1, 3), (5, 12), (30, 200), (40, 2500)])
def test_more_columns_than_rows(shape, container):
    rng = np.random.default_rng(0)
    X, y = (rng.standard_normal(shape) + 1) * rng.uniform(0.1, 10, shape[1]), rng.standard_normal(shape[0])
    with pytest.warns(fastgd.CollinearityWarning):
        model = LinearRegression().fit(container(X), y)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-8)
    np.testing.assert_allclose(
        model.coef_, np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-10)[0], atol=1e-8
    )


def test_a_duplicate_among_many_sparse_columns():
    X = sparse.random_array((30_000, 5000), density=0.002, rng=0, format="csc")
    y = np.random.default_rng(0).standard_normal(30_000)
    with pytest.warns(fastgd.CollinearityWarning, match=r"others: x7, x5000\."):
        model = LinearRegression().fit(sparse.hstack([X, 2 * X[:, [7]]]), y)
    assert model.coef_[5000] == pytest.approx(2 * model.coef_[7], rel=1e-9)
    np.testing.assert_allclose(5 * model.coef_[7], LinearRegression().fit(X, y).coef_[7], atol=1e-4)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("solver", [*EXACT, "gd"])
def test_wild_scales_and_timestamps(solver, container):
    rng = np.random.default_rng(0)
    Z = rng.integers(-1000, 1000, (2000, 5)) / 512
    y = rng.random(2000) < special.expit(Z @ [1, -1, 0.5, 1, -0.5])
    scale = np.array([1e-8, 1e8, 1e-150, 1e150, 512])
    model = LogisticRegression(solver=solver).fit(container(Z * scale + [0, 0, 0, 0, 1.7e9]), y)
    np.testing.assert_allclose(
        model.coef_[0] * scale, reference.irls(Z, y)[0], rtol=1e-4 if solver == "gd" else 1e-8
    )


@pytest.mark.parametrize("order", ["shuffled", "by label", "by level"])
@pytest.mark.parametrize("intercept", [0.0, -7.0])
def test_large_fit_is_within_a_thousandth_of_a_standard_error(order, intercept):
    rng = np.random.default_rng(0)
    n = 200_000
    X = rng.standard_normal((n, 60)) + rng.standard_normal((n, 1))
    X[:, :4] = rng.random((n, 4)) < [1e-4, 3e-4, 1e-3, 0.9995]
    y = rng.random(n) < special.expit(
        intercept * (1 - X[:, :3].any(axis=1)) * X[:, 3] + X[:, 4:] @ rng.normal(0, 0.1, 56)
    )
    rows = {
        "shuffled": np.arange(n),
        "by label": np.argsort(y),
        "by level": np.argsort(X[:, :4] @ [1, 2, 4, 8]),
    }[order]

    model = LogisticRegression().fit(X[rows], y[rows])

    Z, p = np.c_[X, np.ones(n)], model.predict_proba(X)[:, 1]
    covariance = np.linalg.inv((Z.T * (p * (1 - p))) @ Z)
    assert np.abs(covariance @ (Z.T @ (p - y)) / np.sqrt(covariance.diagonal())).max() < 1e-3


@pytest.mark.parametrize("n", [2**20, pytest.param(2**25, marks=pytest.mark.huge)])
def test_many_float32_rows_lose_nothing_to_summation(n):
    rng = np.random.default_rng(0)
    x = rng.random((n, 1), np.float32) + 10
    y = 2 * x[:, 0] + rng.standard_normal(n, np.float32)
    centred = x[:, 0].astype(float) - x.mean(dtype=float)
    assert LinearRegression().fit(x, y).coef_[0] == pytest.approx(centred @ y / (centred @ centred), rel=1e-7)


@pytest.mark.huge
def test_the_last_of_over_two_billion_cells_counts():
    n = 2**31 // 8 + 3
    X, y = np.zeros((n, 8), np.uint8), np.zeros(n, np.uint8)
    X[:7, :7], X[-1, -1], y[-1] = np.eye(7), 1, 5
    np.testing.assert_allclose(LinearRegression().fit(X, y).coef_, [0] * 7 + [5], atol=1e-9)


@pytest.mark.parametrize("solver", [*EXACT, "gd", "sgd"])
def test_running_out_of_iterations_is_reported(solver, simulate):
    X, y = simulate()
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = LogisticRegression(solver=solver, max_iter=1, tol=1e-12).fit(X, y)
    assert (model.converged_, model.n_iter_) == (False, 1)


@pytest.mark.parametrize("solver", ["gd", "adam"])
def test_zero_tol_runs_exactly_max_iter(solver, simulate):
    model = LogisticRegression(solver=solver, max_iter=25, tol=0).fit(*simulate())
    assert model.n_iter_ == len(model.loss_curve_) == 25


@pytest.mark.parametrize("solver", EXACT)
def test_zero_tol_goes_on_until_no_step_gains(solver, simulate):
    X, y = simulate()
    assert LogisticRegression(solver=solver, max_iter=3, tol=0).fit(X, y).n_iter_ == 3
    model = LogisticRegression(solver=solver, max_iter=1000, tol=0).fit(X, y)
    assert model.n_iter_ == len(model.loss_curve_) < 200
    assert model.gap_ < 1e-15


@pytest.mark.parametrize("solver", [*EXACT, "gd"])
def test_a_smaller_tol_goes_further(solver, simulate, objective):
    X, y = simulate()
    best = objective(LogisticRegression().fit(X, y), X, y)
    for tol in (1e-3, 1e-8, 1e-14):
        assert objective(LogisticRegression(solver=solver, tol=tol).fit(X, y), X, y) <= best * (
            1 + tol + 1e-15
        )


@pytest.mark.parametrize("solver", ["auto", "gd", "adam"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_x_is_named(bad, container, solver, simulate):
    X, y = simulate(60_000)
    X[41_234, 2] = bad
    model = LogisticRegression(solver=solver).fit(X[:300], y[:300])
    before = model.coef_
    for call in (lambda X: model.fit(X, y), lambda X: model.partial_fit(X, y), model.predict):
        with pytest.raises(ValueError, match=r"(?s)(?=.*(x2|column 2))(?=.*41234)"):
            call(container(X))
    assert model.coef_ is before


@pytest.mark.parametrize(
    ("model", "y", "weight", "message"),
    [
        (GLM("poisson"), [1, -2, 3], None, "-2 in row 1"),
        (GLM("gamma"), [1, 2, 0], None, "row 2.*tweedie"),
        (GLM("binomial"), [0, 3, 1], None, "row 1.*proportions"),
        (LogisticRegression(), [1, 1, 1], None, "one class"),
        (LogisticRegression(), [0.5, 1.2, 3.3], None, "continuous"),
        (LogisticRegression(class_weight={"a": 2}), [0, 1, 1], None, "class_weight names 'a'"),
        (LinearRegression(), [1, 2, 3], [0, 0, 0], "weights are all zero"),
        (LinearRegression(), [1, 2, 3], [1, -1, 1], "row 1"),
        (LinearRegression(), [1, np.nan, 3], None, "row 1"),
        (LinearRegression(alpha=-1), [1, 2, 3], None, "alpha must"),
        (LinearRegression(solver="lbfg"), [1, 2, 3], None, "solver must"),
        (LinearRegression(solver="sgd", batch_size=0), [1, 2, 3], None, "batch_size must"),
        (LinearRegression(solver="adam", solver_options={"beta": 1}), [1, 2, 3], None, "no option 'beta'"),
        (LinearRegression(solver="lbfgs", alpha=1, l1_ratio=1), [1, 2, 3], None, "smooth"),
        (GLM("poisson", "logit"), [1, 2, 3], None, "link must"),
        (GLM("tweedie", power=0.5), [1, 2, 3], None, "power must"),
    ],
)
def test_bad_input_is_named(model, y, weight, message):
    with pytest.raises(ValueError, match=message):
        model.fit([[1.0], [2.0], [4.0]], y, weight)


@pytest.mark.parametrize("solver", ["auto", "gd"])
def test_weight_in_only_a_few_of_many_rows(solver, simulate):
    X, y = simulate(200_000, 1, "gaussian")
    weight = np.isin(np.arange(len(y)), [77, 91_234, 150_001])
    model = LinearRegression(solver=solver).fit(X, y, weight)
    np.testing.assert_allclose(model.coef_, np.polyfit(X[weight, 0], y[weight], 1)[:1], rtol=1e-4)


@pytest.mark.parametrize(("family", "dispersion"), [("poisson", None), ("negative_binomial", 1e-12)])
def test_counts_in_the_billions(family, dispersion):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((300, 1))
    model = GLM(family, dispersion=dispersion).fit(x, rng.poisson(1e10 * np.exp(x[:, 0])))
    assert model.coef_[0] == pytest.approx(1, abs=1e-5)
    assert model.loss_curve_[-1] == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_separated_levels_among_thousands(solver):
    rng = np.random.default_rng(0)
    level = np.arange(30_000) // 6
    y = np.tile([0, 1, 0, 1, 0, 0], 5000) | (rng.random(30_000) < 0.3) * (np.arange(30_000) % 6 > 0)
    y[level == 1234], y[level == 4321] = 1, 0
    X = sparse.csr_array((np.ones(30_000), level, np.arange(30_001)))[:, 1:]
    with pytest.warns(fastgd.SeparationWarning, match=r"by x1233, x4320\."):
        model = LogisticRegression(solver=solver).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X)[::6, 1], y.reshape(-1, 6).mean(axis=1), atol=1e-4)


def test_separable_digits():
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    with pytest.warns(fastgd.SeparationWarning), pytest.warns(fastgd.CollinearityWarning):
        model = LogisticRegression().fit(X, y)
    assert model.n_iter_ < 60
    assert model.score(X, y) == 1


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("repeats", [1, 2])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_ridge_with_few_rows_and_many_columns(n_classes, repeats, fit_intercept):
    rng = np.random.default_rng(0)
    X, y = (rng.standard_normal((30, 400)) + 0.5).repeat(repeats, axis=0), np.arange(30 * repeats) % n_classes
    weight = rng.uniform(0.5, 2, len(y))
    model = LogisticRegression(alpha=0.1, fit_intercept=fit_intercept).fit(X, y, weight)
    residual = ((model.predict_proba(X) - np.eye(n_classes)[y]).T * weight / weight.sum())[
        -len(model.coef_) :
    ]
    np.testing.assert_allclose(residual @ X, -0.1 * model.coef_, atol=1e-10)
    np.testing.assert_allclose(residual.sum(axis=1) * fit_intercept, 0, atol=1e-10)


@pytest.mark.parametrize("solver", ["gd", "sgd", "adam"])
@pytest.mark.parametrize(("y", "expected"), [([0, 1, 1, 1], [0.5, 1]), ([0, 0, 1, 1], [0, 1])])
def test_first_order_solvers_name_separation_and_stop_early(solver, y, expected):
    with pytest.warns(fastgd.SeparationWarning, match=r"by x0\."):
        model = LogisticRegression(solver=solver).fit([[0], [0], [1], [1]] * 50, y * 50)
    assert model.n_iter_ <= 200
    np.testing.assert_allclose(model.predict_proba([[0], [1]])[:, 1], expected, atol=1e-6)


@pytest.mark.parametrize("is_collinear", [False, True])
def test_wide_correlated_columns_are_solved_and_their_collinearity_found(is_collinear):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((12_000, 1100)).cumsum(axis=1)
    X[:, 7] = X[:, 5] - X[:, 900] if is_collinear else X[:, 7]
    y = X[:, 3] + rng.standard_normal(12_000)
    with (
        pytest.warns(fastgd.CollinearityWarning, match=r": x5, x7, x900\.") if is_collinear else nullcontext()
    ):
        model = LinearRegression(solver="lbfgs").fit(X, y)
    centred = X - X.mean(axis=0)
    expected = linalg.pinvh(centred.T @ centred) @ (centred.T @ y)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1.0}, {"solver": "adam", "max_iter": 3, "tol": 0}])
def test_empty_sparse_columns_change_nothing(options):
    X = sparse.random_array((500, 400), density=0.02, rng=0, format="csr")
    y, wide = np.arange(500) % 3, sparse.csr_array((X.data, 1000 * X.indices, X.indptr), (500, 400_000))
    model = LogisticRegression(alpha=1e-3, **options)
    expected, coef = model.fit(X, y).coef_, model.fit(wide, y).coef_
    np.testing.assert_allclose(coef[:, ::1000], expected, atol=1e-6)
    assert np.count_nonzero(coef) == np.count_nonzero(expected)
    wide.data[0] = np.nan
    with pytest.raises(ValueError, match=f"'x{wide.indices[0]}'"):
        model.fit(wide, y)


def test_rare_large_sparse_values_do_not_stall_the_steps():
    rng = np.random.default_rng(0)
    X = sparse.random_array((8000, 8000), density=0.002, rng=rng, data_sampler=rng.standard_exponential)
    y = X @ rng.normal(0, 0.3, 8000) + rng.logistic(size=8000) > 0
    X = X.tocsr() * 10 ** rng.uniform(-2, 3, 8000)
    model = LogisticRegression(alpha=1 / 8000).fit(X, y)
    slope = (model.predict_proba(X)[:, 1] - y) @ X / 8000 + model.coef_[0] / 8000
    assert model.n_iter_ < 60
    assert slope @ slope * 8000 / 2 < 1e-4 * model.loss_curve_[-1]  # a bound on the gap
