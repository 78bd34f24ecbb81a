"""Least-squares test problems with known minima."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from numpy import arctan, cos, exp, inf, pi, sin, sqrt
from scipy.optimize import Bounds, least_squares


@dataclass
class Problem:
    """A sum of squares. Its residuals take complex input, which gives derivatives exact to rounding."""

    name: str
    residuals: Callable
    x0: np.ndarray
    minimum: float = 0.0

    def both(self, x):
        with np.errstate(all="ignore"):
            r = np.array(self.residuals(x))
            jacobian = np.array([self.residuals(row) for row in x + 1e-100j * np.eye(x.size)]).imag * 1e100
            return r @ r, 2 * jacobian @ r

    def hessian(self, x):
        steps = np.diag(1e-6 * np.where(x == 0, 1, abs(x) + 1e-3 * abs(self.x0) + 1e-3 * (self.x0 == 0)))
        with np.errstate(all="ignore"):
            rows = np.array([(self.both(x + h)[1] - self.both(x - h)[1]) / (2 * h.sum()) for h in steps])
        return np.nan_to_num(rows + rows.T, posinf=0, neginf=0) / 2

    def solved_by(self, value):
        return value <= self.minimum * (1 + 1e-5) + 1e-13


def chwirut(b, x):
    return exp(-b[0] * x) / (b[1] + b[2] * x)


def saturation(b, x):
    return b[0] * (1 - exp(-b[1] * x))


def gauss(b, x):
    return b[0] * exp(-b[1] * x) + sum(b[i] * exp(-(((x - b[i + 1]) / b[i + 2]) ** 2)) for i in (2, 5))


def lanczos(b, x):
    return sum(b[i] * exp(-b[i + 1] * x) for i in (0, 2, 4))


def rational(b, x):
    n = len(b) // 2
    return np.polyval(b[n::-1], x) / (1 + x * np.polyval(b[:n:-1], x))


def enso(b, x):
    cycles = [(12, b[1], b[2]), b[3:6], b[6:9]]
    return b[0] + sum(c * cos(2 * pi * x / period) + s * sin(2 * pi * x / period) for period, c, s in cycles)


NIST_MODELS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "ENSO": enso,
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x1, x2: b[0] - b[1] * x1 * exp(-b[2] * x2),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
    **dict.fromkeys(["BoxBOD", "Misra1a"], saturation),
    **dict.fromkeys(["Chwirut1", "Chwirut2"], chwirut),
    **dict.fromkeys(["Gauss1", "Gauss2", "Gauss3"], gauss),
    **dict.fromkeys(["Hahn1", "Kirby2", "Thurber"], rational),
    **dict.fromkeys(["Lanczos1", "Lanczos2", "Lanczos3"], lanczos),
}


def read_nist(path):
    text = path.read_text()
    starts = np.array(re.findall(r"^ *b\d+ *= *(\S+) +(\S+)", text, re.MULTILINE), dtype=float).T
    minimum = float(re.search(r"Residual Sum of Squares: *(\S+)", text)[1])
    y, *columns = np.loadtxt(path, skiprows=60).T
    model, y = NIST_MODELS[path.stem], np.log(y) if path.stem == "Nelson" else y
    return [
        Problem(f"{path.stem}-{i}", lambda b: model(b, *columns) - y, start, minimum)
        for i, start in enumerate(starts, 1)
    ]


def helical_valley(x):
    turn = arctan(x[1] / x[0]) / (2 * pi) + 0.5 * (x[0].real < 0)
    return [10 * (x[2] - 10 * turn), 10 * (sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]]


def wood(x):
    valleys = [10 * (x[1] - x[0] ** 2), 1 - x[0], sqrt(90) * (x[3] - x[2] ** 2), 1 - x[2]]
    return [*valleys, sqrt(10) * (x[1] + x[3] - 2), (x[1] - x[3]) / sqrt(10)]


def powell_singular(x):
    a, b, c, d = x.reshape(4, -1)
    return np.concatenate([a + 10 * b, sqrt(5) * (c - d), (b - 2 * c) ** 2, sqrt(10) * (a - d) ** 2])


def rosenbrock(x):
    return np.concatenate([10 * (x[1:] - x[:-1] ** 2), 1 - x[:-1]])


def box(x, t=np.arange(1, 11) / 10):  # noqa: B008
    return exp(-t * x[0]) - exp(-t * x[1]) - x[2] * (exp(-t) - exp(-10 * t))


def brown_dennis(x, t=np.arange(1, 21) / 5):  # noqa: B008
    return (x[0] + t * x[1] - exp(t)) ** 2 + (x[2] + x[3] * sin(t) - cos(t)) ** 2


def variably_dimensioned(x):
    total = np.arange(1, x.size + 1) @ (x - 1)
    return [*(x - 1), total, total**2]


def broyden_tridiagonal(x):
    return (3 - 2 * x) * x - np.r_[0, x[:-1]] - 2 * np.r_[x[1:], 0] + 1


CLASSICS = [
    ("Rosenbrock", rosenbrock, [-1.2, 1]),
    ("Rosenbrock-10", rosenbrock, np.zeros(10)),
    ("Rosenbrock-30", rosenbrock, np.zeros(30)),
    ("Beale", lambda x: [1.5, 2.25, 2.625] - x[0] * (1 - x[1] ** np.arange(1, 4)), [1, 1]),
    ("Booth", lambda x: [x[0] + 2 * x[1] - 7, 2 * x[0] + x[1] - 5], [0, 0]),
    ("Himmelblau", lambda x: [x[0] ** 2 + x[1] - 11, x[0] + x[1] ** 2 - 7], [0, 0]),
    ("Powell badly scaled", lambda x: [1e4 * x[0] * x[1] - 1, exp(-x[0]) + exp(-x[1]) - 1.0001], [0, 1]),
    ("Brown badly scaled", lambda x: [x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2], [1, 1]),
    ("helical valley", helical_valley, [-1, 0, 0]),
    ("Wood", wood, [-3, -1, -3, -1]),
    ("Powell singular", powell_singular, [3, -1, 0, 1]),
    ("Powell singular-20", powell_singular, np.repeat([3, -1, 0, 1], 5)),
    ("Box", box, [0, 10, 20]),
    ("Brown-Dennis", brown_dennis, [25, 5, -5, -1], 85822.2),
    ("penalty", lambda x: [*(sqrt(1e-5) * (x - 1)), x @ x - 0.25], np.arange(1, 11), 7.08765e-5),
    ("variably dimensioned", variably_dimensioned, 1 - np.arange(1, 11) / 10),
    ("Broyden tridiagonal", broyden_tridiagonal, -np.ones(20)),
]


def hs25(x, i=np.arange(1, 100)):  # noqa: B008
    return -0.01 * i + exp(-((25 + (-50 * np.log(0.01 * i)) ** (2 / 3) - x[1]) ** x[2]) / x[0])


def hs110(x):
    return (np.log(x - 2) ** 2 + np.log(10 - x) ** 2).sum() - x.prod() ** 0.2


def torsion(x, side=10):
    """A membrane under even load. Its bounds are the distance from the edge."""
    grid = np.pad(x.reshape(side, side), 1)
    return sum((np.diff(grid, axis=axis) ** 2).sum() for axis in (0, 1)) / 2 - 5 * x.sum() / (side + 1) ** 2


def squared(residuals):
    return lambda x: (np.array(residuals(x)) ** 2).sum()


@dataclass
class BoundedProblem:
    """Any function that takes complex input, within bounds."""

    name: str
    function: Callable
    x0: np.ndarray
    bounds: Bounds

    def both(self, x):
        with np.errstate(all="ignore"):
            slopes = [self.function(row).imag for row in x + 1e-100j * np.eye(x.size)]
            return self.function(x), np.array(slopes) * 1e100


EDGE = np.minimum(np.arange(1, 11), np.arange(10, 0, -1)) / 11
DISTANCE = np.minimum.outer(EDGE, EDGE).ravel()
# Hock and Schittkowski's problems that have bounds alone, and two larger ones.
BOUNDED = [
    ("HS1", squared(rosenbrock), [-2, 1], [-inf, -1.5], inf),
    ("HS2", squared(rosenbrock), [-2, 1], [-inf, 1.5], inf),
    ("HS3", lambda x: x[1] + 1e-5 * (x[1] - x[0]) ** 2, [10, 1], [-inf, 0], inf),
    ("HS4", lambda x: (x[0] + 1) ** 3 / 3 + x[1], [1.125, 0.125], [1, 0], inf),
    ("HS5", lambda x: sin(x.sum()) + (x[0] - x[1]) ** 2 + x @ [-1.5, 2.5] + 1, [0, 0], [-1.5, -3], [4, 3]),
    ("HS25", squared(hs25), [100, 12.5, 3], [0.1, 0, 0], [100, 25.6, 5]),
    ("HS38", squared(wood), [-3, -1, -3, -1], -10, 10),
    ("HS45", lambda x: 2 - x.prod() / 120, [2] * 5, 0, np.arange(1, 6)),
    ("HS110", hs110, [9] * 10, 2.001, 9.999),
    ("torsion", torsion, np.zeros(100), -DISTANCE, DISTANCE),
    ("Rosenbrock-25", squared(rosenbrock), [3] * 25, np.resize([1, -100], 25), 100),
]


@pytest.fixture(scope="session")
def bounded_problems(classic_problems):
    """Those above, and each classic with every other variable stopped short of its minimum."""
    problems = [BoundedProblem(n, f, np.array(x0, float), Bounds(*sides)) for n, f, x0, *sides in BOUNDED]
    for p in classic_problems:
        best = least_squares(lambda x, p=p: np.array(p.residuals(x)), p.x0, method="lm").x
        wall, is_walled = best + 0.1 * (p.x0 - best) + 0.1 * (p.x0 == best), np.arange(best.size) % 2 == 0
        lower, upper = (
            np.where(is_walled & side, wall, end) for side, end in [(wall > best, -inf), (wall < best, inf)]
        )
        problems.append(BoundedProblem(f"walled {p.name}", squared(p.residuals), p.x0, Bounds(lower, upper)))
    return problems


@pytest.fixture(scope="session")
def nist_problems(reference_data):
    return [p for name in NIST_MODELS for p in read_nist(reference_data / "nist/nonlinear" / f"{name}.dat")]


@pytest.fixture(scope="session")
def classic_problems():
    return [Problem(name, residuals, np.array(x0, float), *rest) for name, residuals, x0, *rest in CLASSICS]
