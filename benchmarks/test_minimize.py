"""L-BFGS's own work per iteration, against SciPy's L-BFGS-B.

The function's share is taken out by replay: a first run records what the function returned, and the timed
runs, which repeat it exactly, are handed those answers in turn.
"""

import numpy as np
import pytest
from scipy import optimize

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
