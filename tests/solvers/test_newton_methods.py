import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import rosen, rosen_der, rosen_hess, rosen_hess_prod

import fastgd
from fastgd.solvers.conjugate_gradient import conjugate_gradient
from fastgd.solvers.driver import Status


def newton(fun, x0, jac, hessian, route="hess", **settings):
    """Run Newton's method with the curvature supplied in one of the four ways."""
    given = {
        "hess": {"jac": jac, "hess": hessian},
        "hessp": {"jac": jac, "hessp": lambda x, v: np.dot(hessian(x), v)},
        "jac": {"jac": jac},
        "nothing": {},
    }[route]
    return fastgd.minimize(fun, x0, method="newton", keep_path=True, **given, **settings)


def double_well(x0, route="hess", **settings):
    return newton(
        lambda x: x**4 - 4 * x**2 + 4,
        x0,
        lambda x: 4 * x**3 - 8 * x,
        lambda x: 12 * x**2 - 8,
        route,
        **settings,
    )


every_route = pytest.mark.parametrize("route", ["hess", "hessp", "jac", "nothing"])


@every_route
def test_full_steps_converge_quadratically(route):
    result = double_well(2.5, route)
    assert result.success
    assert_allclose(result.path[1:4], [1.865672, 1.538439, 1.427802], atol=1e-6)
    errors = abs(result.path[:6] - np.sqrt(2))
    hessian_error = 1e-4 if route == "nothing" else 0
    assert (errors[1:] < errors[:-1] * (1.2 * errors[:-1] + hessian_error)).all()


@every_route
@pytest.mark.parametrize("x0", [0.1, 0.0, np.sqrt(2 / 3)])
def test_a_start_by_the_maximum_or_the_inflection_reaches_a_minimum(x0, route):
    result = double_well(x0, route)
    assert result.success
    assert_allclose(abs(result.x), np.sqrt(2), atol=1e-7)
    assert (np.diff(result.loss_curve) < 1e-14).all()


def test_a_maximum_is_named_when_no_step_is_left():
    assert double_well(0.0, max_iter=0).status == Status.SADDLE.value


@every_route
@pytest.mark.parametrize("x0", [[1, 0], [0, 0]])
def test_a_saddle_is_left_behind(x0, route):
    result = newton(
        lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2,
        x0,
        lambda x: [2 * x[0], 4 * x[1] * (x[1] ** 2 - 1)],
        lambda x: np.diag([2, 12 * x[1] ** 2 - 4]),
        route,
    )
    assert result.success
    assert_allclose(abs(result.x), [0, 1], atol=1e-7)


@every_route
@pytest.mark.parametrize("x0", [1.0, 0.0])
def test_an_inflection_is_no_minimum(x0, route):
    assert not newton(lambda x: x**3, x0, lambda x: 3 * x**2, lambda x: 6 * x, route).success


@every_route
def test_singular_hessians(route):
    trough = newton(
        lambda x: (x.sum() - 1) ** 2,
        [3, 2],
        lambda x: 2 * (x.sum() - 1) + 0 * x,
        lambda x: np.full((2, 2), 2),
        route,
    )
    assert trough.success
    assert_allclose(trough.x.sum(), 1)
    assert abs(trough.x).max() < 10
    quartic = newton(lambda x: x**4, 1.0, lambda x: 4 * x**3, lambda x: 12 * x**2, route)
    assert quartic.success
    assert abs(quartic.x) < 1e-3


def test_a_sparse_hessian_is_accepted():
    result = newton(rosen, [-1.2, 1], rosen_der, lambda x: sparse.csr_array(rosen_hess(x)))
    assert_allclose(result.x, 1)


def test_products_alone_solve_a_long_chain():
    result = fastgd.minimize(rosen, np.full(100, 0.8), method="newton", jac=rosen_der, hessp=rosen_hess_prod)
    assert result.success
    assert_allclose(result.x, 1)


def test_preconditioners_given_or_learnt_save_products():
    weights = np.logspace(0, 6, 300)

    def products(**options):
        result = fastgd.minimize(
            lambda x: (weights @ x**2 / 2, weights * x),
            np.ones(300),
            method="newton",
            jac=True,
            hessp=lambda x, v: weights * v,
            options=options,
        )
        assert result.success
        return result.nhev

    plain = products(precondition=lambda v: v)
    assert products(precondition=lambda v: v / weights) < plain / 5
    assert products() < plain / 5


@pytest.mark.parametrize("preconditioned", [False, True])
def test_conjugate_gradients_solve_the_system(preconditioned):
    rng = np.random.default_rng(0)
    root, gradient = rng.normal(size=(40, 20)), rng.normal(size=20)
    hessian = root.T @ root
    precondition = (lambda v: v / hessian.diagonal()) if preconditioned else None
    step = conjugate_gradient(hessian.dot, gradient, precondition, rtol=1e-12, max_iter=100)
    assert_allclose(step, -np.linalg.solve(hessian, gradient), rtol=1e-8)


@pytest.mark.parametrize("diagonal", [[-1, -2, -3], [5, 1, -1], [0, 0, 0], [1, 2, 0], [np.nan, 1, 1]])
def test_conjugate_gradients_lead_downhill_whatever_the_curvature(diagonal):
    step = conjugate_gradient(lambda v: diagonal * v, np.ones(3), rtol=1e-12, max_iter=50)
    assert -1e3 < step.sum() < 0
