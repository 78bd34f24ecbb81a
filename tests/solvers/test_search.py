import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastgd.solvers.driver import Status, descend
from fastgd.solvers.newton import Newton
from fastgd.solvers.objective import Point
from fastgd.solvers.search import wolfe


class Line:
    """A function of one variable that remembers every point."""

    def __init__(self, value, slope):
        self.value, self.slope, self.points = value, slope, []

    def evaluate(self, x):
        with np.errstate(all="ignore"):
            self.points.append(Point(x, float(self.value(x[0])), np.array([self.slope(x[0])], float)))
        return self.points[-1]

    def search(self, x, direction, **settings):
        result = wolfe(self, self.evaluate(np.array([x], float)), np.array([direction], float), **settings)
        assert len({point.x[0] for point in self.points}) == len(self.points)
        return result


SHAPES = [
    (lambda x: np.cosh(x - 3), lambda x: np.sinh(x - 3)),
    (lambda x: -x / (x * x + 2), lambda x: (x * x - 2) / (x * x + 2) ** 2),
    (lambda x: (x + 0.1) ** 5 - 2 * (x + 0.1) ** 4, lambda x: 5 * (x + 0.1) ** 4 - 8 * (x + 0.1) ** 3),
    (lambda x: -3 * x - np.log(1 - x), lambda x: -3 + 1 / (1 - x)),
    (lambda x: (x - 4) ** 2 + np.sin(7 * x), lambda x: 2 * (x - 4) + 7 * np.cos(7 * x)),
]


@given(st.sampled_from(SHAPES), st.floats(-8, 8), st.sampled_from([0.1, 0.9]))
def test_wolfe_meets_the_strong_conditions_from_any_first_step(shape, exponent, curvature):
    line = Line(*shape)
    end, start = line.search(0, 10**exponent, curvature=curvature), line.points[0]
    assert end.value <= start.value + 1e-4 * end.x[0] * start.gradient[0]
    assert abs(end.gradient[0]) <= curvature * abs(start.gradient[0])


@pytest.mark.parametrize("offset", [0, 1e20])
def test_a_good_unit_step_costs_one_evaluation_even_when_rounding_hides_its_gain(offset):
    line = Line(lambda x: offset + x * x, lambda x: 2 * x)
    assert line.search(1, -1) is line.points[1]
    assert len(line.points) == 2


def test_slopes_guide_the_search_when_values_cannot():
    assert abs(Line(lambda x: 1e20 + x * x, lambda x: 2 * x).search(1, -5).x[0]) < 1e-9


def test_failures_are_named():
    assert Line(lambda x: x * x, lambda x: 2 * x).search(1, 1) is Status.STALLED
    assert Line(lambda x: x * x, lambda x: -2 * x).search(1, 1) is Status.STALLED
    assert Line(lambda x: x if x >= 1 else np.nan, lambda x: 1).search(1, -1) is Status.NON_FINITE


def test_wolfe_does_not_creep_towards_a_steep_wall():
    line = Line(lambda x: np.exp(100 * (x - 0.5)) - x, lambda x: 100 * np.exp(100 * (x - 0.5)) - 1)
    assert abs(line.search(0, 1).gradient[0]) <= 0.9
    assert len(line.points) < 15


def test_the_driver_shows_every_point_with_its_direction():
    line, seen, stepped = Line(lambda x: x * x, lambda x: 2 * x), [], []
    outcome = descend(
        line,
        Newton(lambda point: -point.x / 2),
        line.evaluate(np.array([8.0])),
        max_iter=2,
        stop=lambda point, direction: seen.append((point, direction[0])),
        on_step=stepped.append,
    )
    assert seen == list(zip(line.points, [-4, -2, -1], strict=True))
    assert stepped == line.points[1:]
    assert outcome == (Status.MAX_ITER, line.points[2], [-1], 2, [64, 16, 4])
