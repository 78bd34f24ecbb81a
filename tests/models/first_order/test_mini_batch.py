"""First-order training: the textbook's iterates on request, and the optimum with nothing to tune."""

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.base import clone

import fastgd
from fastgd import GLM, LinearRegression, LogisticRegression, reference, schedules

TEXTBOOK = {"precondition": False, "shuffle": False, "tol": 0}
REFERENCES = {
    "sgd": reference.SGD,
    "momentum": lambda theta, lr: reference.SGD(theta, lr, momentum=0.9),
    "nesterov": lambda theta, lr: reference.SGD(theta, lr, momentum=0.9, nesterov=True),
    "adagrad": reference.Adagrad,
    "rmsprop": reference.RMSprop,
    "adam": reference.Adam,
    "adamw": lambda theta, lr: reference.AdamW(theta, lr, weight_decay=0),
}


def classic(n=500, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 5))
    return X, (rng.random(n) < special.expit(X @ [-1, 2, -1, 0.5, -0.5])).astype(float)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("batch_size", [1, 37, 300, 500])
def test_iterates_are_the_references(rule, batch_size, dtype, isa):
    X, y = classic()
    weight, lr = np.arange(500) % 3 + 0.5, schedules.inverse_time(0.02, 0.01)
    options = {"batch_size": batch_size, "alpha": 0.1}

    model = LogisticRegression(solver=rule, lr=lr, max_iter=2, **options, **TEXTBOOK).fit(
        X.astype(dtype), y, weight
    )

    expected = reference.train(
        X, y, lambda theta: REFERENCES[rule](theta, lr), epochs=2, sample_weight=weight, **options
    )
    np.testing.assert_allclose(
        np.r_[model.coef_[0], model.intercept_], np.r_[expected], atol=1e-12 if dtype == np.float64 else 1e-5
    )


@pytest.mark.parametrize(
    ("rule", "alpha", "options"),
    [(rule, 0, {}) for rule in ("sgd", "momentum", "nesterov", "adagrad", "rmsprop")]
    + [("sgd", 0.3, {}), ("adam", 0, {"eps": 1e-30}), ("rmsprop", 0, {"momentum": 0.5, "centered": True})],
)
def test_lazy_sparse_steps_are_exact_where_the_rule_allows(rule, alpha, options, isa):
    X = sparse.random_array((400, 1500), density=0.004, rng=0, format="csr")
    y, lr = np.arange(400) % 3.0, schedules.inverse_time(0.02, 0.01)
    common = {"batch_size": 4, "alpha": alpha}

    model = LinearRegression(
        solver=rule, lr=lr, max_iter=2, solver_options=options, **common, **TEXTBOOK
    ).fit(X, y)

    expected = reference.train(
        X.toarray(),
        y,
        lambda theta: REFERENCES[rule](theta, lr, **options),
        family="gaussian",
        epochs=2,
        **common,
    )
    np.testing.assert_allclose(np.r_[model.coef_, model.intercept_], np.r_[expected], atol=1e-10)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_direct_sparse_steps_equal_lazy_ones_at_any_scale_of_column(alpha, dtype, isa):
    rng = np.random.default_rng(0)
    X = sparse.random_array((30_001, 5000), density=0.002, rng=0) @ sparse.diags_array(
        10 ** rng.uniform(-2, 2, 5000)
    )
    X, y = X.astype(dtype), rng.integers(2, size=30_001)
    model = LogisticRegression(solver="sgd", batch_size=24, max_iter=2, tol=0, alpha=alpha)
    direct = model.fit(X, y).decision_function(X)
    lazy = (
        model.set_params(solver="momentum", solver_options={"momentum": 1e-300})
        .fit(X, y)
        .decision_function(X)
    )
    np.testing.assert_allclose(direct, lazy, atol=1e-4 * np.abs(lazy).max())


def test_lazy_elastic_net_equals_stepping_every_column():
    X = sparse.random_array((400, 1500), density=0.004, rng=0, format="csr")
    model = LinearRegression(
        solver="sgd", lr=0.1, batch_size=4, max_iter=2, alpha=0.002, l1_ratio=0.5, **TEXTBOOK
    )
    lazy, eager = (clone(model).fit(data, np.arange(400) % 3.0).coef_ for data in (X, X.toarray()))
    assert 0 < np.count_nonzero(lazy) < 1200
    np.testing.assert_allclose(lazy, eager, atol=1e-13)


@pytest.mark.parametrize("p", [5, 300])
def test_automatic_full_batch_step_is_one_over_l(p):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((500, p)) + 0.1, rng.integers(2, size=500)
    Z = np.c_[X, np.ones(500)]
    lr = 1 / np.linalg.eigvalsh(Z.T @ Z / 2000)[-1]
    model = LogisticRegression(solver="gd", max_iter=7, **TEXTBOOK).fit(X, y)
    expected = reference.train(X, y, lambda theta: reference.SGD(theta, lr), epochs=7, batch_size=500)
    np.testing.assert_allclose(np.r_[model.coef_[0], model.intercept_], np.r_[expected], atol=1e-7)


@pytest.mark.parametrize(
    "options", [{"solver": "gd"}, {"solver": "sgd", "batch_size": 32}, {"solver": "sgd", "batch_size": 1}]
)
def test_every_batch_size_approaches_irls(options):
    X, y = classic()
    model = LogisticRegression(**options).fit(X, y)
    assert model.converged_
    np.testing.assert_allclose(
        np.r_[model.coef_[0], model.intercept_], np.r_[reference.irls(X, y)], atol=0.08
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("n", [20, 1000, 50_000])
def test_a_line_on_raw_values(rule, n, dtype):
    x = np.random.default_rng(0).uniform(0, 1000, (n, 1)).astype(dtype)
    model = LinearRegression(solver=rule).fit(x, 2 * x[:, 0] + 1)
    assert model.converged_
    assert (model.coef_[0], model.intercept_) == pytest.approx((2, 1), abs=5e-3)


@pytest.mark.parametrize("solver", ["gd", "sgd", "nesterov", "adagrad", "adam"])
def test_defaults_reach_the_optimum_for_every_family(family, solver, simulate, objective):
    X, y = simulate(3000, 6, **family)
    model = GLM(**family, solver=solver).fit(X, y)
    assert objective(model, X, y) <= 1.001 * objective(GLM(**family).fit(X, y), X, y)


@pytest.mark.parametrize("order", ["in time", "by label"])
def test_defaults_reach_the_optimum_on_raw_flights(rule, order, flights, objective):
    X, y = flights
    rows = np.argsort(y, kind="stable") if order == "by label" else slice(None)
    model = LogisticRegression(solver=rule).fit(X[rows], y[rows])
    assert objective(model, X, y) <= 1.001 * objective(LogisticRegression().fit(X, y), X, y)


@pytest.mark.parametrize("l1_ratio", [0, 0.9])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_defaults_reach_the_optimum_on_wide_sparse_data(rule, n_classes, l1_ratio, objective):
    rng = np.random.default_rng(0)
    columns = (rng.random((2000, 4)) ** 4 * 3000).astype(int)
    X = sparse.csr_array((np.ones(8000), columns.ravel(), np.arange(2001) * 4), (2000, 3000))
    y = (X @ rng.standard_normal((3000, n_classes)) + rng.gumbel(size=(2000, n_classes))).argmax(axis=1)
    penalty = {"alpha": 1e-3, "l1_ratio": l1_ratio}
    model, exact = (
        LogisticRegression(solver=rule, **penalty).fit(X, y),
        LogisticRegression(**penalty).fit(X, y),
    )
    assert objective(model, X, y) <= 1.001 * objective(exact, X, y)
    assert np.count_nonzero(model.coef_) <= 1.3 * np.count_nonzero(exact.coef_)


@pytest.mark.parametrize("solver", ["gd", "sgd", "momentum", "adam"])
@pytest.mark.parametrize("estimator", [LinearRegression, LogisticRegression])
@pytest.mark.parametrize("precondition", [True, False])
def test_too_large_a_rate_is_reported(estimator, solver, precondition):
    model = estimator(solver=solver, lr=1000.0, precondition=precondition, max_iter=20)
    with pytest.raises(fastgd.DivergenceError, match="smaller"):
        model.fit(*classic())
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize(("n", "batch_size"), [(1, 1), (97, 8), (300_001, 256)])
def test_a_shuffled_epoch_visits_each_row_once(n, batch_size):
    # At a vanishing rate the summed gradient is all that moves the intercept.
    y = np.random.default_rng(0).integers(1, 1000, n).astype(float)
    lr = schedules.exponential(1e-16, 1)
    model = LinearRegression(
        solver="sgd", lr=lr, batch_size=batch_size, precondition=False, tol=0, max_iter=1
    )
    model.fit(np.zeros((n, 3)), y)
    assert model.loss_curve_[0] == pytest.approx(np.mean(y**2) / 2, rel=1e-11)


def test_the_seed_sets_the_order():
    first, again, other = (
        LogisticRegression(solver="sgd", random_state=seed).fit(*classic()).coef_ for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_warm_start_goes_on_from_the_last_fit():
    model = LogisticRegression(solver="sgd", lr=0.1, batch_size=50, max_iter=2, warm_start=True, **TEXTBOOK)
    unbroken = clone(model).set_params(max_iter=4).fit(*classic())
    np.testing.assert_allclose(model.fit(*classic()).fit(*classic()).coef_, unbroken.coef_, rtol=1e-13)


@pytest.mark.parametrize("solver", ["gd", "sgd", "adam"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
@pytest.mark.parametrize("p", [5, 1500])
def test_each_column_gets_its_own_penalty(solver, l1_ratio, p):
    rng = np.random.default_rng(0)
    X = sparse.random_array((3000, p), density=3 / p, rng=rng, format="csr")
    y = X @ rng.standard_normal(p) + rng.standard_normal(3000)
    X = sparse.csr_array(X * rng.uniform(0.2, 5, p))
    factors = np.r_[0, rng.uniform(0.2, 3, p - 1)]
    options = {"alpha": 0.05, "l1_ratio": l1_ratio, "standardize": True, "penalty_factor": factors}
    weights = X.toarray().std(axis=0)

    def objective(model):
        sizes = np.abs(model.coef_) * weights
        penalty = factors @ (l1_ratio * sizes + (1 - l1_ratio) / 2 * sizes**2)
        return np.mean((model.predict(X) - y) ** 2) / 2 + 0.05 * penalty

    model = LinearRegression(solver=solver, tol=1e-3, **options).fit(X, y)
    assert model.converged_ and model.method_ == solver
    assert objective(model) == pytest.approx(objective(LinearRegression(**options).fit(X, y)), rel=1e-3)


def test_bounds_are_refused(simulate):
    with pytest.raises(ValueError, match="solver='adam' does not support bounds"):
        LogisticRegression(solver="adam", bounds=(0, None)).fit(*simulate())
