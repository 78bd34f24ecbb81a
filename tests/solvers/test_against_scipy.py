"""NIST's 27 nonlinear regressions from both starts, and classic test functions. Run with -s for the counts."""

import pytest
from scipy import optimize

import fastgd

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
MAX_ITER = 3000


def tally(name, problems, solve):
    """Return the number of problems solved and the evaluations spent on all of them."""
    results = [solve(problem) for problem in problems]
    solved = sum(problem.solved_by(result.fun) for problem, result in zip(problems, results, strict=True))
    evaluations = sum(result.nfev for result in results)
    print(f"{name}: {solved} of {len(problems)} solved, {evaluations} evaluations")
    return solved, evaluations


def test_lbfgs_solves_as_many_with_no_more_evaluations(nist_problems, classic_problems):
    def ours(p):
        return fastgd.minimize(p.both, p.x0, jac=True, max_iter=MAX_ITER)

    def theirs(p):  # its defaults stop far short on most of these
        options = {"ftol": 0, "gtol": 1e-8, "maxiter": MAX_ITER}
        return optimize.minimize(p.both, p.x0, jac=True, method="L-BFGS-B", options=options)

    saved = 0
    for problems in (nist_problems, classic_problems):
        (solved, cost), (their_solved, their_cost) = (
            tally("lbfgs", problems, ours),
            tally("SciPy", problems, theirs),
        )
        assert solved >= their_solved
        saved += their_cost - cost
    assert saved >= 0


def test_lbfgs_solves_every_classic_function(classic_problems):
    for problem in classic_problems:
        result = fastgd.minimize(problem.both, problem.x0, jac=True)
        assert result.success and problem.solved_by(result.fun), problem.name


@pytest.mark.parametrize("collection", ["nist_problems", "classic_problems"])
def test_newton_solves_as_many_as_trust_exact(request, collection):
    def ours(p):
        return fastgd.minimize(p.both, p.x0, jac=True, hess=p.hessian, method="newton")

    def theirs(p):
        options = {"gtol": 1e-9, "maxiter": 1000}
        return optimize.minimize(
            p.both, p.x0, jac=True, hess=p.hessian, method="trust-exact", options=options
        )

    problems = request.getfixturevalue(collection)
    assert tally("newton", problems, ours)[0] >= tally("SciPy", problems, theirs)[0]
