"""The Schur solver against dense least squares on the indicator columns."""

import numpy as np
import pytest
from scipy import sparse

from fastgd._native._fastgd import BUNDLE, SparseFactor
from fastgd.models.exact.curvature.schur import SchurSolver


def chain(n_groups, size, n_levels, reach, rng):
    """Each group's rows fall in levels within `reach` of its own place along a line."""
    groups = np.repeat(np.arange(n_groups), size)
    return groups, (groups * n_levels // n_groups + rng.integers(reach + 1, size=len(groups))) % n_levels


@pytest.mark.parametrize("n_columns", [1, BUNDLE, BUNDLE + 2])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("reach", "method"), [(150, "conjugate gradients"), (1, "a sparse factor")])
def test_residuals_are_those_of_the_indicators(reach, method, is_weighted, n_columns):
    rng = np.random.default_rng(n_columns)
    groups, firms = chain(300, 6, 150, reach, rng)
    firms = np.unique(firms, return_inverse=True)[1]
    codes = np.column_stack([firms, firms.max() + 1 + rng.integers(3, size=len(groups))]).astype(np.int32)
    weights = rng.uniform(0.5, 2, len(groups)) if is_weighted else None
    columns = rng.normal(size=(n_columns, len(groups)))
    solver = SchurSolver(np.arange(0, len(groups) + 1, 6), codes, int(codes.max()) + 1, 0)
    solver.weigh(weights)
    found = solver.project(columns)

    indicators = np.hstack([np.eye(300)[groups], np.eye(solver.n_levels)[codes].sum(axis=1)])
    root = np.ones(len(groups)) if weights is None else np.sqrt(weights)
    fitted = indicators @ np.linalg.lstsq(indicators * root[:, None], (columns * root).T)[0]
    assert found.is_solved and solver.method == method
    np.testing.assert_allclose(found.residuals, columns - fitted.T, atol=1e-6)
    np.testing.assert_allclose(
        np.hstack([found.of_groups, found.of_levels]) @ indicators.T, fitted.T, atol=1e-6
    )
    np.testing.assert_allclose(found.explained, root**2 @ fitted**2, rtol=1e-9)


def test_threads_do_not_change_a_bit():
    rng = np.random.default_rng(0)
    groups, firms = chain(40_000, 5, 500, 500, rng)
    columns, results = rng.normal(size=(2, len(groups))), []
    for n_threads in (1, 2, 7):
        solver = SchurSolver(
            np.arange(0, len(groups) + 1, 5), firms.astype(np.int32)[:, None], 500, n_threads
        )
        solver.weigh(None)
        results.append(solver.project(columns).residuals.tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize("budget", [0, 500, 10**9])
def test_a_factor_is_positive_definite_and_exact_if_complete(budget):
    rng = np.random.default_rng(0)
    links = sparse.random_array((200, 120), density=0.03, rng=rng)
    matrix = sparse.csr_array(links.T @ links + 0.1 * sparse.eye_array(120))
    factor = SparseFactor(matrix, matrix.diagonal(), np.full(120, 1e-9), budget, budget)
    inverse = np.hstack([factor.solve(part) for part in np.split(np.eye(120), 120 // BUNDLE, axis=1)])
    np.testing.assert_allclose(inverse, inverse.T, atol=1e-12)
    assert np.linalg.eigvalsh(inverse).min() > 0
    assert factor.is_complete == np.allclose(matrix @ inverse, np.eye(120)) == (budget == 10**9)
