"""`success` means a minimum, whatever the units, the constant term or the precision of the function."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.optimize import rosen, rosen_der, rosen_hess
from scipy.sparse.linalg import aslinearoperator

import fastgd
from fastgd.solvers.driver import Status

curved = pytest.mark.parametrize("method", ["lbfgs", "newton"])
either_gradient = pytest.mark.parametrize("has_gradient", [True, False])


@curved
@either_gradient
@pytest.mark.parametrize("seed", range(4))
def test_units_of_the_variables(method, has_gradient, seed):
    units = 10 ** np.random.default_rng(seed).uniform(-10, 10, 3)
    jac = has_gradient and (lambda x: rosen_der(x / units) / units)
    result = fastgd.minimize(lambda x: rosen(x / units), units / 2, method=method, jac=jac)
    assert result.success, result.message
    assert_allclose(result.x / units, 1, atol=1e-4)


@pytest.mark.parametrize("size", [2, 30, 400])
@pytest.mark.parametrize("weakest", [1e-5, 1e-9])
def test_a_variable_that_barely_matters_is_still_found(size, weakest):
    curvature = np.r_[np.linspace(1, 3, size - 1), weakest]
    result = fastgd.minimize(
        lambda x: (1 + curvature @ (x - 1) ** 2, 2 * curvature * (x - 1)), np.zeros(size), jac=True
    )
    assert result.success, result.message
    assert_allclose(result.x, 1, atol=1e-3)


@curved
@either_gradient
@pytest.mark.parametrize("constant", [-1e8, 1e8, 1e11, 1e14, 1e30])
def test_a_constant_term_costs_precision_but_not_honesty(method, has_gradient, constant):
    result = fastgd.minimize(
        lambda x: constant + rosen(x), [-1.2, 1], method=method, jac=has_gradient and rosen_der
    )
    assert result.success or constant > 1e8
    assert not result.success or rosen(result.x) < min(1e-14 * abs(constant), 1e-2)


@curved
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("handed_back", [float, np.float32, np.float64])
def test_a_float32_loss_in_any_type(method, seed, handed_back):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(300), rng.uniform(10, 90, (300, 2))])
    y = X @ [500, 20, -7] + 50 * rng.normal(size=300)
    single_X, single_y = X.astype(np.float32), y.astype(np.float32)
    result = fastgd.minimize(
        lambda b: handed_back(np.mean((single_X @ b.astype(np.float32) - single_y) ** 2)),
        np.zeros(3),
        method=method,
    )
    assert result.success, result.message
    assert_allclose(np.mean((X @ result.x - y) ** 2), np.linalg.lstsq(X, y)[1] / 300, rtol=2e-5)


@curved
@either_gradient
@pytest.mark.parametrize("rate", [3, 30, 300])
def test_a_saturated_start_is_not_the_end(method, has_gradient, rate):
    t = np.arange(1.0, 9)
    y = 200 * (1 - np.exp(-0.4 * t))

    def residuals(b):
        return b[0] * (1 - np.exp(-b[1] * t)) - y

    def jac(b):
        return 2 * np.array([1 - np.exp(-b[1] * t), b[0] * t * np.exp(-b[1] * t)]) @ residuals(b)

    result = fastgd.minimize(
        lambda b: (residuals(b) ** 2).sum(), [1, rate], method=method, jac=has_gradient and jac
    )
    assert result.success, result.message
    assert_allclose(result.x, [200, 0.4], rtol=1e-5)


@curved
@either_gradient
def test_a_best_value_at_infinity_is_a_plateau(method, has_gradient):
    jac = has_gradient and (lambda x: [2 * x[0], -np.exp(-x[1])])
    result = fastgd.minimize(lambda x: 1 + x[0] ** 2 + np.exp(-x[1]), [1.0, 0.0], method=method, jac=jac)
    assert Status(result.status) is Status.PLATEAU


@curved
@pytest.mark.parametrize(
    "fun",
    [
        lambda x: 1 + (x[0] + x[1] - 2) ** 2,
        lambda x: 1 + (x[0] * x[1] - 2) ** 2,
        lambda x: 1 + (x @ x - 4) ** 2,
        lambda x: 1 + (x[0] - 2) ** 2,
        lambda x: 1 + (x[0] - 2) ** 4 + x[1] ** 6,
    ],
    ids=["line", "hyperbola", "circle", "unused", "quartic"],
)
def test_a_minimum_need_not_be_strict(method, fun):
    result = fastgd.minimize(fun, [0.5, 0.8], method=method)
    assert result.success, result.message
    assert result.fun < 1 + 1e-11


@curved
def test_a_stair_is_a_plateau(method):
    result = fastgd.minimize(lambda x: x[0] ** 2 + np.floor(x[1]) ** 2, [1.0, 0.5], method=method)
    assert Status(result.status) is Status.PLATEAU


def test_level_ground_that_overflow_ends_is_a_plateau(nist_problems):
    """Far out, Rat43 has a level ridge, and exp overflows for one more observation at either end of it."""
    p = next(p for p in nist_problems if p.name == "Rat43-1")
    result = fastgd.minimize(lambda b: 1e6 * p.minimum + np.sum(p.residuals(b) ** 2), [673, 837, 97.3, 271.5])
    assert not result.success or p.solved_by(np.sum(p.residuals(result.x) ** 2))


def test_the_last_steps_spare_the_final_check_some_gradients():
    curvature, calls = np.linspace(1, 9, 12), []

    def fun(x):
        calls.append(x)
        return 1 + curvature @ (x - 1) ** 2, 2 * curvature * (x - 1)

    result = fastgd.minimize(fun, np.zeros(12), jac=True)
    assert result.success
    assert_allclose(result.x, 1, atol=1e-6)
    assert len(calls) - result.nit < 12


@pytest.mark.parametrize("size", [25, 150, 1500])
@pytest.mark.parametrize("weakest", [1e-9, 1e-12])
@pytest.mark.parametrize("n_weak", [1, 3])
def test_a_weak_combination_of_many_variables_is_still_found(size, weakest, n_weak):
    rng = np.random.default_rng(size)
    weak, best = np.linalg.qr(rng.normal(size=(size, n_weak)))[0], 3 * rng.normal(size=size)
    scales, curvature = np.geomspace(1, 2, size), weakest * np.geomspace(1, 30, n_weak)

    def fun(x):
        along = (offset := scales * (x - best)) @ weak
        across = offset - weak @ along
        return 1 + across @ across + curvature @ along**2, 2 * scales * (across + weak @ (curvature * along))

    result = fastgd.minimize(fun, np.zeros(size), jac=True)
    assert result.success, result.message
    assert result.fun < 1 + 1e-12


@pytest.mark.parametrize(("stiffness", "depth"), [(10, 1e-5), (1e3, 1)])
def test_a_saddle_among_many_variables_is_left(stiffness, depth):
    """The first two variables start equal, and no gradient ever parts them."""

    def fun(x):
        gap, total, chain = x[0] - x[1], x[0] + x[1] - 1, x[2:] - 1
        jumps, parting = np.diff(chain), 4 * depth * gap * (gap**2 - 1)
        value = 1 + depth * (gap**2 - 1) ** 2 + total**2 + chain @ chain + stiffness * jumps @ jumps
        pull = chain - stiffness * np.diff(jumps, prepend=0, append=0)
        return value, np.r_[2 * total + parting, 2 * total - parting, 2 * pull]

    result = fastgd.minimize(fun, np.r_[0, 0, np.random.default_rng(0).normal(size=400)], jac=True)
    assert result.success, result.message
    assert result.fun < 1 + 1e-12


@pytest.mark.parametrize(("size", "rank"), [(6, 3), (15, 8), (100, 60)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_does_not_lead_away_along_collinear_columns(size, rank, dtype):
    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(2 * size, rank)) @ rng.normal(size=(rank, size)), rng.normal(size=2 * size)
    given_A, given_b = A.astype(dtype), b.astype(dtype)
    result = fastgd.minimize(
        lambda x: ((r := given_A @ x - given_b) @ r, 2 * r @ given_A), np.zeros(size, dtype), jac=True
    )
    assert result.success, result.message
    assert_allclose(A @ result.x, A @ np.linalg.lstsq(A, b)[0], atol=1e-2 if dtype == np.float32 else 1e-6)


@pytest.mark.parametrize(
    ("name", "constant"), [("Lanczos3-2", 1e6), ("Lanczos2-2", 1e6), ("Lanczos3-1", 1e4)]
)
def test_a_curved_valley_under_a_constant_is_no_false_success(nist_problems, name, constant):
    p = next(p for p in nist_problems if p.name == name)
    result = fastgd.minimize(lambda b: constant + np.sum(p.residuals(b) ** 2), p.x0, max_iter=1000)
    assert not result.success or result.fun - constant < p.minimum + 1e-14 * constant


def test_nist_successes_are_minima(nist_problems):
    """Levenberg-Marquardt finds nothing lower from where a successful run ended."""
    for p in nist_problems:
        result = fastgd.minimize(p.both, p.x0, jac=True, max_iter=1000)
        if result.success and not p.solved_by(result.fun):
            assert 2 * optimize.least_squares(p.residuals, result.x).cost > result.fun * (1 - 1e-6), p.name


def test_scipy_gtol_overrides_tol():
    method = fastgd.scipy_method("lbfgs")
    result = optimize.minimize(rosen, [0, 0], jac=rosen_der, method=method, tol=1, options={"gtol": 1e-8})
    assert np.abs(result.jac).max() <= 1e-8


@pytest.mark.parametrize("name", ["lbfgs", "newton", "gd", "adam"])
def test_scipy_options_that_are_unknown_warn(name):
    method = fastgd.scipy_method(name)
    with pytest.warns(optimize.OptimizeWarning, match="ftol, maxls"):
        result = optimize.minimize(lambda x: x @ x, [0.1], method=method, options={"ftol": 0, "maxls": 9})
    assert_allclose(result.x, 0, atol=1e-5)


def test_hess_may_return_a_linear_operator():
    result = fastgd.minimize(
        rosen, [0, 0], method="newton", jac=rosen_der, hess=lambda x: aslinearoperator(rosen_hess(x))
    )
    assert result.success
    assert_allclose(result.x, 1, atol=1e-7)
