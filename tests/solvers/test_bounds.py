"""Bounds: never crossed, and met exactly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.optimize import Bounds, rosen, rosen_der, rosen_hess, rosen_hess_prod

import fastgd
from fastgd._native._fastgd import History, Limits

METHODS = {
    "lbfgs": {},
    "newton": {},
    "gd": {},
    "momentum": {"lr": 0.05},
    "nesterov": {"lr": 0.05},
    "adagrad": {"lr": 1.0},
    "rmsprop": {"lr": 0.05, "options": {"eps": 0.5}},
    "adam": {"lr": 0.1},
    "adamw": {"lr": 0.1, "options": {"weight_decay": 0}},
}
every_method = pytest.mark.parametrize("method", METHODS)


def fenced(function, lower, upper):
    """Fail the test at any call outside the box. `minimize` takes a ValueError for the domain's edge."""

    def checked(x, *rest):
        assert (np.asarray(lower) <= x).all() and (x <= np.asarray(upper)).all(), x
        return function(x, *rest)

    return checked


def bowl(x):
    return ((x - [2, -1, 0.5]) ** 2).sum() + x[0] * x[2] / 2


def bowl_slope(x):
    return 2 * (x - [2, -1, 0.5]) + [x[2] / 2, 0, x[0] / 2]


@every_method
@pytest.mark.parametrize("jac", [None, bowl_slope])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_call_is_outside_the_box(method, jac, dtype):
    lower, upper = [0.1, 0.1, -0.3], [0.7, np.inf, 0.9]
    result = fastgd.minimize(
        fenced(bowl, lower, upper),
        np.array([-5, 3, 0.9], dtype),
        method=method,
        jac=jac and fenced(jac, lower, upper),
        bounds=Bounds(lower, upper),
        **METHODS[method],
    )
    assert result.success, result.message
    assert_allclose(result.x, [0.7, 0.1, 0.325], atol=2e-3 if dtype == np.float32 else 1e-6)
    if dtype == np.float64:
        assert_array_equal(result.x[:2], [0.7, 0.1])


@every_method
@pytest.mark.parametrize(("last", "expected"), [((None, None), 0.25), ((3, 3), 3)])
def test_equal_bounds_fix_a_variable(method, last, expected):
    result = fastgd.minimize(
        bowl, [0, 0, 0], method=method, bounds=[(1, 1), (0.3, 0.3), last], **METHODS[method]
    )
    assert result.success, result.message
    assert_array_equal(result.x[:2], [1, 0.3])
    assert_allclose(result.x[2], expected, atol=1e-6)
    assert np.isfinite(result.jac).all()


@pytest.mark.parametrize("given", [{"hess": rosen_hess}, {"hessp": rosen_hess_prod}], ids=["hess", "hessp"])
def test_newton_with_second_derivatives(given):
    given = {name: fenced(function, -2, 0.5) for name, function in given.items()}
    common = {"fun": rosen, "x0": np.zeros(6), "jac": rosen_der, "bounds": Bounds(-2, 0.5)}
    result = fastgd.minimize(**common, method="Newton-CG", **given)
    assert result.success
    assert_allclose(result.fun, optimize.minimize(**common, method="L-BFGS-B", tol=1e-14).fun, rtol=1e-10)


@pytest.mark.parametrize("method", ["L-BFGS-B", "newton"])
@pytest.mark.parametrize("seed", range(12))
def test_random_least_squares_match_an_active_set_solver(method, seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(2, 90))
    units = 10 ** rng.uniform(-2, 2, n)
    A, b = (rng.normal(size=(2 * n, n)) + rng.normal(size=(2 * n, 1))) / units, 5 * rng.normal(size=2 * n)
    lower = np.where(rng.random(n) < 0.7, 0, -np.inf)
    upper = np.where(rng.random(n) < 0.5, units / 2, np.inf)
    both = fenced(lambda x: ((r := A @ x - b) @ r / 2, r @ A), lower, upper)
    result = fastgd.minimize(both, np.zeros(n), method=method, jac=True, bounds=Bounds(lower, upper))
    expected = optimize.lsq_linear(A * units, b, (lower / units, upper / units), method="bvls", tol=1e-14)
    assert result.success, result.message
    assert_allclose(result.x / units, expected.x, atol=1e-4)


@pytest.mark.parametrize("size", [15, 30, 100])
def test_a_minimum_that_rests_on_its_bounds_without_pressing_them(size):
    rng = np.random.default_rng(0)
    A, best = rng.normal(size=(2 * size, size)), np.maximum(rng.normal(size=size), 0)
    both = fenced(lambda x: ((r := A @ (x - best)) @ r, 2 * r @ A), 0, np.inf)
    result = fastgd.minimize(both, np.zeros(size), jac=True, bounds=Bounds(0, np.inf))
    assert result.success, result.message
    assert_allclose(result.x, best, atol=1e-6)


def test_threads_change_no_bit_of_a_bounded_run():
    signal = np.random.default_rng(0).normal(size=30_001)

    def both(x):
        jumps = np.diff(x, prepend=x[0], append=x[-1])
        return (((x - signal) ** 2).sum() + (jumps**2).sum()) / 2, x - signal - np.diff(jumps)

    one, many = (
        fastgd.minimize(both, 0 * signal, jac=True, bounds=Bounds(0, 1), options={"n_threads": n})
        for n in (1, 5)
    )
    assert one.success
    assert_array_equal(one.x, many.x)
    assert_allclose(np.clip(one.x - one.jac, 0, 1), one.x, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [3, 37, 700])
@pytest.mark.usefixtures("isa")
def test_the_native_step_is_newtons_on_the_bfgs_matrix(dtype, size):
    rng = np.random.default_rng(size)
    curvature, zero = rng.uniform(1, 2, size), np.zeros(size, dtype)
    steps = rng.normal(size=(4, size)).astype(dtype)
    changes = (curvature * steps + steps.mean(axis=1, keepdims=True)).astype(dtype)
    gradient, history = rng.normal(size=size).astype(dtype), History(zero, 5, 1)
    for s, y in zip(steps, changes, strict=True):
        history.observe(s, y, zero, zero, 0.0, np.inf)
        history.direction(y)
    hessian = np.eye(size) * (y @ y) / (s @ y)
    for s, y in zip(steps, changes, strict=True):
        hessian += np.outer(y, y) / (s @ y) - np.outer(hessian @ s, hessian @ s) / (s @ hessian @ s)
    free = np.arange(size) % 3 > 0
    lower, upper = (
        np.where(free | (side * gradient > 0), side * np.inf, 0).astype(dtype) for side in (-1, 1)
    )
    step = history.keep_within(zero, Limits(lower, upper), gradient)
    assert not step[~free].any()
    expected = np.linalg.solve(hessian[np.ix_(free, free)], -gradient[free])
    assert_allclose(step[free], expected, atol=1e3 * np.finfo(dtype).eps)


def test_tol_ignores_the_slopes_that_bounds_hold():
    result = fastgd.minimize(bowl, [0, 0, 0], jac=bowl_slope, bounds=[(0, 1)] * 3, tol=1e-10)
    assert result.success
    assert abs(result.jac[2]) <= 1e-10 < abs(result.jac[0])


def test_a_maximum_in_a_corner_is_left():
    result = fastgd.minimize(lambda x: -x @ x, [0.0, 0.0], jac=lambda x: -2 * x, bounds=[(0, 1), (0, 2)])
    assert result.success
    assert_array_equal(result.x, [1, 2])


def test_bounds_take_the_shape_of_x0():
    result = fastgd.minimize(
        lambda x: (x * x).sum(), np.full((2, 2), 9.0), bounds=Bounds([[1, 2], [3, -4]], 10)
    )
    assert_allclose(result.x, [[1, 2], [3, 0]], atol=1e-7)


@pytest.mark.parametrize(
    ("bounds", "error", "words"),
    [
        ([(0, 1), (2, 1), (0, 1)], ValueError, "variable 1"),
        ([(0, np.nan)] * 3, ValueError, "no number lies between"),
        ([(0, 1)] * 2, ValueError, "bounds for 2 variables"),
        ([(0, 1, 2)] * 3, ValueError, "pair for each variable"),
        ([("low", 1)] * 3, TypeError, "must be numbers"),
    ],
)
def test_bad_bounds_are_named(bounds, error, words):
    with pytest.raises(error, match=words):
        fastgd.minimize(bowl, [0, 0, 0], bounds=bounds)


@pytest.mark.parametrize("bounds", [[(None, 0.5), (None, None)], Bounds([-9, -9], [0.5, 9])])
def test_inside_scipy(bounds):
    result = optimize.minimize(rosen, [0, 0], method=fastgd.scipy_method("L-BFGS-B"), bounds=bounds)
    assert result.success
    assert_allclose(result.x, [0.5, 0.25], atol=1e-6)


@pytest.mark.parametrize("gap", [-0.5, 1e-6, 1e-3, 9])
def test_mle_gives_no_standard_error_on_a_bound(gap):
    """The mean's upper bound is `gap` above the sample's."""
    data = np.random.default_rng(0).normal(3, 2, 400)
    lower, upper = [-np.inf, 1e-3], [data.mean() + gap, np.inf]
    loglike = fenced(lambda p: stats.norm.logpdf(data, *p), lower, upper)
    fit = fastgd.mle(loglike, [0, 1], bounds=Bounds(lower, upper))
    spread = np.hypot(data.std(), min(gap, 0))
    assert fit.success
    assert_array_equal(fit.at_bound, [gap < 0, False])
    assert ("parameters [0]" in fit.message) == (gap < 0)
    assert_allclose(fit.params, [data.mean() + min(gap, 0), spread], atol=1e-6)
    assert_allclose(fit.std_errors, spread / np.sqrt([np.nan if gap < 0 else 400, 800]), rtol=1e-3)


def test_mle_with_every_parameter_on_a_bound():
    fit = fastgd.mle(lambda p: 10 * np.log(p), 0.5, bounds=[(0.01, 1)])
    assert (fit.success, fit.params, fit.at_bound) == (True, 1, True)
    assert np.isnan(fit.std_errors)


def test_bounds_do_not_hide_a_likelihood_that_is_not_identified():
    data = np.random.default_rng(0).normal(1, 1, 100)
    with pytest.warns(RuntimeWarning, match="not identified"):
        fastgd.mle(lambda p: stats.norm.logpdf(data, p[0] + p[1]), [0.2, 0.3], bounds=[(0, 2)] * 2)
