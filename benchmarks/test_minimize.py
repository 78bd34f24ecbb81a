"""`minimize` and `mle` against SciPy's L-BFGS-B: the work of an iteration, and whole runs.

For the iteration, the function's share is taken out by replay: a first run records what the function
returned, and the timed runs, which repeat it exactly, are handed those answers in turn.
"""

import numpy as np
import pytest
from scipy import optimize, special
from statsmodels.tools.numdiff import approx_hess

import fastgd

ITERATIONS = 40
TARGETS = {10: 1, 1_000: 4, 1_000_000: 4}

SOLVERS = {
    "fastgd": lambda fun, x0: fastgd.minimize(fun, x0, jac=True, tol=0, max_iter=ITERATIONS),
    "scipy": lambda fun, x0: optimize.minimize(
        fun, x0, jac=True, method="L-BFGS-B", options={"ftol": 0, "gtol": 0, "maxiter": ITERATIONS}
    ),
}


@pytest.mark.parametrize("contender", SOLVERS)
@pytest.mark.parametrize("size", TARGETS)
def test_lbfgs_iterations(race, size, contender):
    solve, x0 = SOLVERS[contender], np.random.default_rng(0).uniform(-1, 0.5, size)
    answers = []

    def recording(x):
        answers.append((optimize.rosen(x), optimize.rosen_der(x)))
        return answers[-1]

    def replay():
        remaining = iter(answers)
        return solve(lambda x: next(remaining), x0)

    recorded = solve(recording, x0)
    group = f"{ITERATIONS} L-BFGS iterations outside the function, {size:,} variables"
    result = race(group, contender, replay, target=TARGETS[size] if contender == "scipy" else None)
    assert result.nit == ITERATIONS
    assert np.array_equal(result.x, recorded.x)
    assert optimize.rosen(result.x) < optimize.rosen(x0) / 20


WITHOUT_GRADIENT = {
    "fastgd": lambda x0: fastgd.minimize(optimize.rosen, x0),
    # SciPy's default, forward differences, takes half the calls but cannot come this close.
    "scipy": lambda x0: optimize.minimize(
        optimize.rosen, x0, jac="3-point", method="L-BFGS-B", options={"ftol": 1e-15, "gtol": 1e-6}
    ),
}


@pytest.mark.parametrize("contender", WITHOUT_GRADIENT)
def test_without_gradient(race, contender):
    solve, group = WITHOUT_GRADIENT[contender], "Rosenbrock without a gradient, 10 variables"
    result = race(group, contender, lambda: solve(np.zeros(10)), target=1 if contender == "scipy" else None)
    assert result.fun < 1e-14


def torsion(side):
    """Elastic-plastic torsion: a loaded membrane, bounded by the distance from its edge."""
    edge = np.minimum(np.arange(1, side + 1), np.arange(side, 0, -1)) / (side + 1)
    distance, load = np.minimum.outer(edge, edge).ravel(), 5 / (side + 1) ** 2

    def both(x):
        grid = np.pad(x.reshape(side, side), 1)
        pull = 4 * x - (grid[2:, 1:-1] + grid[:-2, 1:-1] + grid[1:-1, 2:] + grid[1:-1, :-2]).ravel()
        return (x * (pull / 2 - load)).sum(), pull - load

    return both, np.zeros(side * side), optimize.Bounds(-distance, distance)


def smoothing(size):
    """A noisy wave, smoothed and kept between 0 and 1."""
    signal = np.sin(np.arange(size) / 50) + np.random.default_rng(0).normal(size=size)

    def both(x):
        jumps = np.diff(x, prepend=x[0], append=x[-1])
        return (((x - signal) ** 2).sum() + 20 * (jumps**2).sum()) / 2, x - signal - 20 * np.diff(jumps)

    return both, np.zeros(size), optimize.Bounds(0, 1)


def rosenbrock(size):
    return lambda x: (optimize.rosen(x), optimize.rosen_der(x)), np.zeros(size), optimize.Bounds(-1, 0.8)


BOUNDED = {
    "Rosenbrock, 10 variables": lambda: rosenbrock(10),
    "torsion, 900 variables": lambda: torsion(30),
    "torsion, 22,500 variables": lambda: torsion(150),
    "smoothing, 200,000 variables": lambda: smoothing(200_000),
}


@pytest.mark.parametrize("contender", SOLVERS)
@pytest.mark.parametrize("case", BOUNDED)
def test_bounded(race, case, contender):
    both, x0, bounds = BOUNDED[case]()
    solve = fastgd.minimize if contender == "fastgd" else optimize.minimize
    settings = {} if contender == "fastgd" else {"options": {"ftol": 1e-14, "gtol": 0}}
    result = race(
        f"bounded {case}",
        contender,
        lambda: solve(both, x0, method="L-BFGS-B", jac=True, bounds=bounds, **settings),
        target=1 if contender == "scipy" else None,
    )
    assert np.abs(np.clip(result.x - result.jac, bounds.lb, bounds.ub) - result.x).max() < 1e-3
    assert result.success


@pytest.mark.parametrize("contender", SOLVERS)
@pytest.mark.parametrize("size", [3, 18, 50])
def test_short_run(race, size, contender):
    """A logistic loss that takes few steps, so that the final check is much of the work."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(200, size))
    X[rng.random(200) > special.expit(X.mean(axis=1))] *= -1

    def both(b):
        margins = X @ b
        return -special.log_expit(margins).sum(), -special.expit(-margins) @ X

    solve = fastgd.minimize if contender == "fastgd" else optimize.minimize
    settings = {} if contender == "fastgd" else {"options": {"ftol": 1e-14, "gtol": 0}}
    result = race(
        f"short run with a gradient, {size} variables",
        contender,
        lambda: solve(both, np.zeros(size), method="L-BFGS-B", jac=True, **settings),
        target=1 if contender == "scipy" else None,
    )
    assert np.abs(result.jac).max() < 1e-4


@pytest.mark.parametrize("contender", SOLVERS)
@pytest.mark.parametrize("size", [5, 40])
def test_likelihood(race, size, contender):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, size))
    X[rng.random(2000) > special.expit(X.mean(axis=1))] *= -1

    def loglike(b):
        return special.log_expit(X @ b).sum()

    def ours():
        fit = fastgd.mle(loglike, np.zeros(size))
        return fit.params, fit.cov

    def theirs():
        b = optimize.minimize(
            lambda b: -loglike(b), np.zeros(size), method="L-BFGS-B", options={"ftol": 1e-14}
        ).x
        return b, np.linalg.inv(-approx_hess(b, loglike))

    group = f"likelihood without derivatives, {size} parameters"
    solve, target = (ours, None) if contender == "fastgd" else (theirs, 1)
    b, cov = race(group, contender, solve, target=target)
    information = X.T * (special.expit(X @ b) * special.expit(-X @ b)) @ X
    assert np.abs(cov @ information - np.eye(size)).max() < 1e-2
    assert np.abs(cov @ (special.expit(-X @ b) @ X)).max() < 1e-5
