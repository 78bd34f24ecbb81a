import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastgd
from fastgd import reference
from fastgd.solvers.driver import Status


def bowl(weights, x0, method="gd", **settings):
    """Minimise sum(weights * x**2)."""
    weights = np.array(weights)
    return fastgd.minimize(
        lambda x: (np.sum(weights * x**2), 2 * weights * x),
        x0,
        jac=True,
        method=method,
        keep_path=True,
        **settings,
    )


@pytest.mark.parametrize("lr", [0.01, 0.1, 0.5, 0.6, 1.0, 1.5])
def test_iterates_on_a_parabola_are_geometric(lr):
    result = bowl(1, 5.0, lr=lr, max_iter=12)
    assert_allclose(result.path, 5 * (1 - 2 * lr) ** np.arange(result.nit + 1), rtol=1e-12)
    assert_allclose(result.loss_curve, result.path**2)


def test_the_best_rate_ends_in_one_step():
    result = bowl(1, 5.0, lr=0.5)
    assert (result.success, result.nit, result.x) == (True, 1, 0)


@pytest.mark.parametrize("max_iter", [10, 101, None])
@pytest.mark.parametrize(
    ("lr", "words"),
    [
        (1e-5, "still falling. Raise lr or max_iter"),
        (1.0, "oscillating.* Lower lr"),
        (1.001, "diverged. Lower lr"),
        (1.5, "diverged. Lower lr"),
        (1e200, "lower lr|Lower lr"),
    ],
)
def test_a_bad_rate_is_named(lr, words, max_iter):
    result = bowl(1, 5.0, lr=lr, max_iter=max_iter)
    assert not result.success
    assert np.isfinite(result.fun)
    assert re.search(words, result.message)


@pytest.mark.parametrize("lr", [0, 0.001, 0.05, 0.1, 0.12, 0.199, 0.2, 0.201, 0.5])
def test_descent_converges_just_below_two_over_the_curvature(lr):
    assert bowl(5, 5.0, lr=lr, max_iter=2500).success == (0 < lr < 0.2)


def test_overshooting_that_dies_down_is_not_called_oscillation():
    assert bowl(1, 5.0, lr=0.6).success
    assert bowl(1, 5.0, lr=0.6, max_iter=6).status == Status.MAX_ITER.value


def test_iterates_in_two_dimensions():
    path = bowl([1, 2], [3, 2], lr=0.1, max_iter=3).path
    assert_allclose(path, [(3, 2), (2.4, 1.2), (1.92, 0.72), (1.536, 0.432)])


@pytest.mark.parametrize(
    ("method", "lr", "optimizer", "settings"),
    [
        ("adam", 0.1, "Adam", {}),
        ("adamw", 0.1, "AdamW", {"betas": (0.8, 0.99)}),
        ("momentum", 0.01, "SGD", {"momentum": 0.9}),
        ("nesterov", 0.01, "SGD", {"momentum": 0.95, "nesterov": True}),
        ("adagrad", 1.0, "Adagrad", {"clip_norm": 5.0}),
        ("rmsprop", lambda step: 0.2 * 0.98**step, "RMSprop", {}),
    ],
)
def test_update_rules_follow_the_reference_to_the_origin(method, lr, optimizer, settings):
    result = bowl([1, 10], [5, 5], method, lr=lr, max_iter=500, tol=0, options=settings)
    x = np.array([5.0, 5.0])
    oracle = getattr(reference, optimizer)(x, lr, **settings)
    assert result.nit == 500
    for visited in result.path:
        assert_allclose(visited, x, atol=1e-7)
        oracle.step([2, 20] * x)
    assert_allclose(result.x, 0, atol=5e-3)


@pytest.mark.parametrize("seed", range(5))
def test_descent_obeys_the_convex_and_strongly_convex_bounds(seed):
    rng = np.random.default_rng(seed)
    root, best = rng.normal(size=(12, 8)), rng.normal(size=8)
    hessian = root.T @ root
    mu, *_, smoothness = np.linalg.eigvalsh(hessian)

    def quadratic(x):
        return (x - best) @ hessian @ (x - best) / 2, hessian @ (x - best)

    gaps = fastgd.minimize(quadratic, np.zeros(8), (), "gd", True, lr=1 / smoothness, max_iter=200).loss_curve
    t = np.arange(1, len(gaps))
    assert (gaps[1:] <= smoothness * (best @ best) / (2 * t)).all()
    assert (gaps[1:] <= (1 - mu / smoothness) ** t * gaps[0]).all()


@pytest.mark.parametrize("method", ["momentum", "nesterov"])
def test_momentum_needs_fewer_steps_in_a_narrow_valley(method):
    plain, quick = (bowl([1, 100], [5, 5], name, lr=0.005) for name in ("gd", method))
    assert plain.success and quick.success
    assert quick.nit < plain.nit / 3


def test_descent_without_a_rate_searches_along_the_gradient():
    result = bowl([1, 100], [5, 5])
    assert result.success
    assert (np.diff(result.loss_curve) < 0).all()
    step, gradient = result.path[2] - result.path[1], [2, 200] * result.path[1]
    assert_allclose(step / np.linalg.norm(step), -gradient / np.linalg.norm(gradient))


def test_sign_like_steps_at_a_constant_rate_are_called_oscillation():
    assert bowl([1, 10], [5, 2], "rmsprop", lr=0.1, max_iter=2000, tol=0).status == Status.OSCILLATING.value
