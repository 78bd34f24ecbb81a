"""What holds for every method: honest statuses, isolation from user code, and clear errors."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from scipy.optimize import rosen, rosen_der

import fastgd
from fastgd.solvers.driver import Status

SEARCHING = [{"method": name} for name in ("lbfgs", "newton", "gd")]
RULES = [
    {"method": "gd", "lr": 0.1},
    {"method": "momentum", "lr": 0.05},
    {"method": "nesterov", "lr": 0.05},
    {"method": "adagrad", "lr": 1.0},
    {"method": "rmsprop", "lr": 0.05, "options": {"eps": 0.5}},
    {"method": "adam", "lr": 0.1},
    {"method": "adamw", "lr": 0.1, "options": {"weight_decay": 0}},
]


def label(settings):
    return settings["method"] + "-lr" * ("lr" in settings)


every_method = pytest.mark.parametrize("settings", SEARCHING + RULES, ids=label)
searching = pytest.mark.parametrize("settings", SEARCHING, ids=label)


def squares(x, centre=1.0):
    return np.sum((x - centre) ** 2)


def slope(x, centre=1.0):
    return 2 * (x - centre)


@every_method
@pytest.mark.parametrize("shape", [(), (3,), (2, 1, 3)])
@pytest.mark.parametrize("jac", [slope, None])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, int])
def test_any_shape_and_type(settings, shape, jac, dtype):
    centre = np.arange(1.5, 1 + math.prod(shape)).reshape(shape).astype(np.result_type(dtype, np.float32))
    x0 = np.zeros(shape, dtype, order="F")
    result = fastgd.minimize(squares, x0, (centre,), jac=jac, keep_path=True, **settings)
    assert result.success, result.message
    assert result.x.dtype == centre.dtype
    assert result.x.shape == result.jac.shape == shape
    assert result.path.shape == (result.nit + 1, *shape)
    assert_allclose(result.x, centre, atol=1e-3 if dtype == np.float32 else 1e-6)


@every_method
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_value_with_a_zero_gradient_is_no_minimum(settings, value):
    result = fastgd.minimize(lambda x: value, [1.0], jac=np.zeros_like, **settings)
    assert not result.success
    assert "non-finite" in result.message


@every_method
@pytest.mark.parametrize(
    ("fun", "jac"),
    [
        (np.sum, np.ones_like),
        (lambda x: -x @ x, lambda x: -2 * x),
        (lambda x: -np.exp(x).sum(), lambda x: -np.exp(x)),
        (lambda x: -np.log(x).sum(), lambda x: -1 / x),
    ],
)
def test_a_function_unbounded_below_fails(settings, fun, jac):
    result = fastgd.minimize(fun, [1.0, 2.0], jac=jac, max_iter=500, **settings)
    assert not result.success
    assert "unbounded" in result.message or ("lr" in settings and "still falling" in result.message)


@pytest.mark.parametrize(
    "settings", [*SEARCHING, {"method": "gd", "lr": lambda t: 0.01 if t else 9}], ids=label
)
@pytest.mark.parametrize("jac", [lambda x: 10 - 1 / x, None])
def test_a_step_out_of_the_domain_is_taken_back(settings, jac):
    values = []
    result = fastgd.minimize(
        lambda x: values.append(10 * x - np.log(x)) or values[-1], 0.9, jac=jac, **settings
    )
    assert np.isnan(values).any()
    assert result.success
    assert_allclose(result.x, 0.1, rtol=1e-6)


@every_method
def test_a_minimum_beyond_the_domain_is_not_claimed(settings):
    result = fastgd.minimize(
        lambda x: squares(x) if x[0] >= 2 else np.nan, [5.0], jac=slope, max_iter=300, **settings
    )
    assert result.status == Status.NON_FINITE.value
    assert result.fun == squares(result.x)


@every_method
@pytest.mark.parametrize(
    "jac", [lambda x: -slope(x), lambda x: slope(x) + 1, lambda x: slope(x) * [1, 0], np.zeros_like]
)
def test_a_wrong_gradient_is_named(settings, jac):
    result = fastgd.minimize(squares, [3.0, 4.0], jac=jac, max_iter=600, **settings)
    assert result.status == Status.BAD_GRADIENT.value
    assert "check_gradient" in result.message


@every_method
@pytest.mark.parametrize("x0", [[1.0, 0.0], [0.0, 0.0]])
def test_a_saddle_is_not_a_success(settings, x0):
    result = fastgd.minimize(lambda x: x[0] ** 2 - x[1] ** 2, x0, jac=lambda x: [2, -2] * x, **settings)
    assert Status(result.status) is (Status.SADDLE if "lr" in settings else Status.UNBOUNDED)


@every_method
def test_a_start_at_the_minimum_is_a_success(settings):
    result = fastgd.minimize(squares, [1.0, 1.0], jac=slope, **settings)
    assert (result.success, result.nit) == (True, 0)


@pytest.mark.parametrize("method", ["lbfgs", "newton"])
@pytest.mark.parametrize("jac", [True, False])
@pytest.mark.parametrize(("factor", "offset"), [(1e-30, 0), (1e-9, 0), (1, 1e4), (1e12, 0), (1e12, 1e12)])
def test_the_default_test_ignores_the_scale_of_the_function(method, jac, factor, offset):
    result = fastgd.minimize(
        lambda x: factor * rosen(x / np.pi) + offset,
        [-3.0, 3.0],
        method=method,
        jac=jac and (lambda x: factor * rosen_der(x / np.pi) / np.pi),
    )
    assert result.success, result.message
    assert_allclose(result.x, np.pi, rtol=1e-5)


@pytest.mark.parametrize("method", ["lbfgs", "newton"])
def test_a_function_that_works_in_float32_is_held_to_that_precision(method):
    def single(x):
        x = x.astype(np.float32)
        return float(rosen(x) + 1), rosen_der(x)

    result = fastgd.minimize(single, [-1.2, 1], jac=True, method=method)
    assert result.success
    assert_allclose(result.x, 1, atol=5e-3)


@searching
def test_differences_cope_with_a_flat_between_walls(settings):
    result = fastgd.minimize(lambda x: 1 + np.sum(np.maximum(0, abs(x) - 1) ** 2), [3, -4, 0.2], **settings)
    assert result.success
    assert_allclose(result.fun, 1)


def test_equal_starting_values_do_not_end_on_a_saddle():
    target = np.diag([3.0, 2.0, 0.0])  # rank two, where two equal factors can only reach rank one
    result = fastgd.minimize(lambda u: np.sum((u @ u.T - target) ** 2), np.ones((3, 2)))
    assert result.success
    assert result.fun < 1e-12


def test_a_small_function_at_a_small_rate_is_not_a_success():
    assert not fastgd.minimize(lambda x: 1e-9 * squares(x), [5.0], method="gd", lr=0.1, max_iter=50).success


@every_method
@pytest.mark.parametrize("tol", [1e-2, 1e-9])
def test_tol_bounds_the_gradient_norm(settings, tol):
    result = fastgd.minimize(
        lambda x: np.cosh(x).sum(), [1.0, -2.0], jac=np.sinh, tol=tol, keep_path=True, **settings
    )
    assert result.success
    assert np.linalg.norm(result.jac) <= tol < np.linalg.norm(np.sinh(result.path[:-1]), axis=1).min()


@searching
def test_a_tol_below_rounding_stalls_honestly(settings):
    result = fastgd.minimize(
        lambda x: (x * x - 2) ** 2, 3.0, jac=lambda x: 4 * x * (x * x - 2), tol=1e-30, **settings
    )
    assert result.status == Status.STALLED.value
    assert_allclose(result.x, np.sqrt(2), rtol=1e-14)


@searching
@pytest.mark.parametrize("max_iter", range(6))
def test_the_result_is_one_accepted_point(settings, max_iter):
    calls = []
    result = fastgd.minimize(
        lambda x: calls.append(x) or rosen(x), [-1.2, 1], jac=rosen_der, max_iter=max_iter, **settings
    )
    assert (result.success, result.nit, result.nfev) == (False, max_iter, len(calls))
    assert result.fun == rosen(result.x) == result.loss_curve[-1]
    assert_array_equal(result.jac, rosen_der(result.x))


@every_method
def test_user_code_may_keep_change_and_reuse_arrays(settings):
    kept, buffer = [], np.empty(2)

    def scribbling(function):
        def wrapper(*arrays):
            answer = function(*arrays)
            kept.extend(arrays)
            for array in kept:
                array[:] = np.nan
            del kept[:-6]
            if np.ndim(answer) == 1:
                buffer[:] = answer
                return buffer
            return answer

        return wrapper

    x0 = np.array([0.9, 0.8])
    functions = {"fun": rosen, "jac": rosen_der, "hessp": optimize.rosen_hess_prod, "callback": np.sum}
    common = {"x0": x0, "max_iter": 4, "keep_path": True, **settings}
    clean = fastgd.minimize(**functions, **common)
    messy = fastgd.minimize(**{name: scribbling(f) for name, f in functions.items()}, **common)
    assert_array_equal(messy.path, clean.path)
    assert_array_equal(messy.jac, clean.jac)
    assert_array_equal(x0, [0.9, 0.8])


def test_both_kinds_of_callback():
    seen = []
    result = fastgd.minimize(rosen, [0, 0], callback=seen.append, keep_path=True)
    assert_array_equal(seen, result.path[1:])

    def stop_at_three(intermediate_result):
        assert intermediate_result.fun == rosen(intermediate_result.x)
        if intermediate_result.nit == 3:
            raise StopIteration

    result = fastgd.minimize(rosen, [0, 0], callback=stop_at_three)
    assert (result.success, result.status, result.nit) == (False, 99, 3)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"method": "bfgs"}, ValueError, "choose from gd"),
        ({"x0": []}, ValueError, "x0 is empty"),
        ({"x0": [np.nan]}, ValueError, "x0 has NaN"),
        ({"x0": [1j]}, TypeError, "x0 must be real"),
        ({"fun": lambda x: x}, ValueError, "one number"),
        ({"fun": lambda x: None}, TypeError, "NoneType"),
        ({"fun": lambda x: (1.0, x)}, TypeError, "pass jac=True"),
        ({"jac": True}, TypeError, "a pair"),
        ({"jac": lambda x: x[:1]}, ValueError, r"gradient has shape \(1,\)"),
        ({"x0": np.zeros((2, 3)), "jac": np.transpose}, ValueError, r"gradient has shape \(3, 2\)"),
        ({"method": "newton", "hess": slope}, ValueError, "Hessian has shape"),
        ({"method": "newton", "x0": np.zeros(10**6)}, ValueError, "pass hessp"),
        ({"lr": 0.1}, ValueError, "takes no lr"),
        ({"method": "adam", "lr": -1}, ValueError, "lr"),
        ({"method": "adam", "options": {"beta": 1}}, ValueError, "no option 'beta'"),
        ({"options": {"betas": 1}}, ValueError, "no option 'betas'"),
        ({"options": {"memory": 0}}, ValueError, "memory"),
        ({"tol": -1}, ValueError, "tol"),
        ({"max_iter": 2.5}, ValueError, "max_iter"),
    ],
)
def test_bad_input_is_named(arguments, error, words):
    with pytest.raises(error, match=words):
        fastgd.minimize(**{"fun": squares, "x0": [0.0, 0.0], **arguments})


@every_method
def test_inside_scipy(settings):
    options = {"lr": settings.get("lr"), "maxiter": 2000, **settings.get("options", {})}
    method = pickle.loads(pickle.dumps(fastgd.scipy_method(settings["method"])))
    result = optimize.minimize(
        lambda x, c: (squares(x, c), slope(x, c)), [0, 5], (2.0,), method, True, tol=1e-8, options=options
    )
    assert result.success
    assert_array_equal(result.x, fastgd.minimize(squares, [0, 5], 2.0, jac=slope, tol=1e-8, **settings).x)


@pytest.mark.parametrize(
    "limits",
    [
        {"constraints": {"type": "eq", "fun": np.sum}},
        {"constraints": optimize.LinearConstraint([[1]], 0, 1)},
    ],
)
def test_scipy_method_refuses_constraints(limits):
    with pytest.raises(ValueError, match=next(iter(limits))):
        optimize.minimize(squares, [0.5], method=fastgd.scipy_method("adam"), **limits)
