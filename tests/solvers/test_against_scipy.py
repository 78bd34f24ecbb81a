"""NIST's 27 nonlinear regressions from both starts, and classic test functions; -s shows the counts."""

import numpy as np
import pytest
from scipy import optimize

import fastgd

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
MAX_ITER = 1000


def tally(problems, method, options, needs_hessian=False):
    """Count the problems solved, and the evaluations on those that both solve, for fastgd and SciPy."""
    rows = []
    for p in problems:
        given = {"fun": p.both, "x0": p.x0, "jac": True, "hess": p.hessian if needs_hessian else None}
        ours = fastgd.minimize(**given, method="newton" if needs_hessian else "lbfgs", max_iter=MAX_ITER)
        theirs = optimize.minimize(**given, method=method, options={"maxiter": MAX_ITER, **options})
        rows.append([(p.solved_by(result.fun), result.nfev) for result in (ours, theirs)])
    return summarise(rows, method)


def summarise(rows, method):
    solved, evaluations = np.array(rows).T
    both = solved.all(axis=0)
    print(
        f"\nfastgd and {method} solve {solved.sum(axis=1)} of {len(rows)} in {evaluations.sum(axis=1)} "
        f"evaluations, {evaluations @ both} on the {both.sum()} that both solve"
    )
    return solved.sum(axis=1), evaluations @ both


def test_lbfgs_solves_as_many_with_no_more_evaluations_on_those_that_both_solve(
    nist_problems, classic_problems
):
    tight = {"ftol": 0, "gtol": 1e-8}  # at its defaults L-BFGS-B stops far short on most of these
    nist, nist_cost = tally(nist_problems, "L-BFGS-B", tight)
    classic, classic_cost = tally(classic_problems, "L-BFGS-B", tight)
    assert nist[0] >= nist[1]
    assert classic[0] >= classic[1]
    ours, theirs = nist_cost + classic_cost
    assert ours <= theirs


@pytest.mark.parametrize("collection", ["nist_problems", "classic_problems"])
def test_newton_solves_as_many_as_trust_exact(request, collection):
    (ours, theirs), _ = tally(request.getfixturevalue(collection), "trust-exact", {"gtol": 1e-9}, True)
    assert ours >= theirs


def test_lbfgs_solves_every_classic_function(classic_problems):
    for problem in classic_problems:
        result = fastgd.minimize(problem.both, problem.x0, jac=True)
        assert result.success and problem.solved_by(result.fun), problem.name


def test_lbfgs_solves_as_many_within_bounds(bounded_problems):
    rows = []
    for p in bounded_problems:
        given = {"fun": p.both, "x0": p.x0, "jac": True, "bounds": p.bounds}
        results = fastgd.minimize(**given), optimize.minimize(**given, options={"ftol": 0, "gtol": 1e-8})
        least = min(result.fun for result in results)
        rows.append([(result.fun <= least + 1e-5 * abs(least) + 1e-13, result.nfev) for result in results])
    (ours, theirs), _ = summarise(rows, "L-BFGS-B")
    assert ours >= theirs
    assert np.median([row[0][1] / row[1][1] for row in rows]) < 1.25
