import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen, rosen_der

import fastgd
from fastgd.solvers.lbfgs import LBFGS
from fastgd.solvers.objective import Point
from fastgd.solvers.vectors import dot, move


class Bowl:
    """A smooth, strictly convex function whose curvatures span a factor of `spread`."""

    def __init__(self, size, spread=3.0):
        self.weights = np.geomspace(1, spread, size)

    def evaluate(self, x):
        value = self.weights @ (x**2 / 2 + x**4 / 4)
        return Point(x, float(value), (self.weights * (x + x**3)).astype(x.dtype))


def two_loops(gradient, pairs, diagonal, rescale=True):
    """The textbook's recursion, over pairs (s, y, bend) where the textbook's bend is 1."""
    q, alphas = -gradient.astype(float), []
    for s, y, _ in reversed(pairs):
        alphas.append(s @ q / (s @ y))
        q -= alphas[-1] * y
    s, y, bend = pairs[-1]
    q *= diagonal * (s @ y / (y @ (diagonal * y)) / bend if rescale else 1)
    for s, y, bend in pairs:
        q += (alphas.pop() / bend - y @ q / (s @ y)) * s
    return q


def walk(method, objective, x, n_steps=6):
    """Yield each point after the first, its direction, and all pairs so far."""
    point, pairs = objective.evaluate(x), []
    direction = method.direction(point)
    for _ in range(n_steps):
        last, point = point, method.advance(objective, point, direction)
        s, y = (point.x - last.x).astype(float), (point.gradient - last.gradient).astype(float)
        cubic = 2 * (last.value - point.value) + (last.gradient + point.gradient) @ s
        bends = method.precondition is None and abs(cubic) > 100 * last.noise
        pairs.append((s, y, np.clip(1 + 3 * cubic / (s @ y), 1 / 3, 3) if bends else 1))
        direction = method.direction(point)
        yield point, direction, pairs


def start(size, dtype=np.float64):
    return np.random.default_rng(size).uniform(1, 3, size).astype(dtype)


def assert_same_direction(ours, expected):
    assert_allclose(ours, expected, rtol=0, atol=3000 * np.finfo(ours.dtype).eps * abs(expected).max())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rescale", [False, True])
def test_directions_equal_the_two_loop_recursion(isa, dtype, rescale):
    for size in [*range(2, 35), 255, 513, 30_001]:
        diagonal, memory = np.linspace(0.1, 0.3, size), 1 + size % 6
        method = LBFGS(memory, diagonal.__mul__, rescale=rescale)
        for point, direction, pairs in walk(method, Bowl(size), start(size, dtype), 7):
            assert_same_direction(direction, two_loops(point.gradient, pairs[-memory:], diagonal, rescale))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [5, 37, 30_001])
def test_the_diagonal_is_learnt_once_scales_differ(isa, dtype, size):
    steps, changes, uneven, used = 0, 0, False, []
    for point, direction, pairs in walk(LBFGS(3), Bowl(size, 1e5), start(size, dtype), 15):
        s, y, _ = pairs[-1]
        steps, changes = 0.9 * steps + s * s / (s @ y), 0.9 * changes + y * y / (s @ y)
        diagonal = np.sqrt(steps / changes) if uneven else 1
        assert_same_direction(direction, two_loops(point.gradient, pairs[-3:], diagonal))
        used.append(uneven)
        uneven = np.sqrt(steps.sum() * changes.sum()) > 2 * np.sqrt(steps * changes).sum()
    assert any(used) and not all(used)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_threads_change_no_bit(dtype):
    runs = [
        [d for _, d, _ in walk(LBFGS(n_threads=n), Bowl(100_003, 1e3), start(100_003, dtype))]
        for n in (1, 2, 7)
    ]
    assert_array_equal(runs[0], runs[1])
    assert_array_equal(runs[0], runs[2])


def test_a_point_of_another_objective_forms_no_pair():
    method = LBFGS(precondition=lambda v: v)
    *_, (point, _, pairs) = walk(method, Bowl(9), start(9), 3)
    foreign = Bowl(9, 50).evaluate(point.x + 1)
    assert_same_direction(method.direction(foreign), two_loops(foreign.gradient, pairs, 1))


def test_an_exact_preconditioner_solves_a_quadratic_in_one_step():
    weights = np.logspace(0, 8, 6).reshape(2, 3)
    result = fastgd.minimize(
        lambda x: (np.sum(weights * x**2) / 2, weights * x),
        np.ones((2, 3)),
        jac=True,
        options={"precondition": lambda v: v / weights},
    )
    assert (result.success, result.nit) == (True, 1)


@pytest.mark.parametrize("memory", [1, 3, 50])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rosenbrock(memory, dtype):
    result = fastgd.minimize(rosen, np.zeros(6, dtype), jac=rosen_der, options={"memory": memory})
    assert result.success
    assert result.x.dtype == result.jac.dtype == dtype
    assert_allclose(result.x, 1, atol=1e-3 if dtype == np.float32 else 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vector_kernels_at_every_length_and_offset(isa, dtype):
    a, b = np.random.default_rng(0).normal(size=(2, 1100)).astype(dtype)
    for size in [*range(66), 1025]:
        x, y = a[1 : 1 + size], b[3 : 3 + size]
        assert_allclose(dot(x, y), x.astype(float) @ y, atol=200 * np.finfo(dtype).eps)
        assert_array_equal(move(x, 0.3, y), x + 0.3 * y)


@pytest.mark.parametrize(
    "other", [np.ones(3), np.ones(4, np.float32), np.ones(4, int), np.ones(8)[::2], None]
)
def test_vector_kernels_refuse_a_mismatch(other):
    with pytest.raises((TypeError, ValueError)):
        dot(np.ones(4), other)
