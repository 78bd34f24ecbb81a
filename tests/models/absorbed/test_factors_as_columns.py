"""Ordinary fits whose large factors are poorly connected, which the Schur solver preconditions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from panels import KINDS, panel
from scipy import sparse

from fastgd import GLM, LinearRegression
from fastgd.models.exact.curvature.levels import LevelInverse
from fastgd.models.problem.settings import Settings

FACTORS = ["person", "firm", "year"]
COLUMNS = ["x1", "x2", *FACTORS]
pytestmark = pytest.mark.filterwarnings("ignore::fastgd.errors.CollinearityWarning")


@pytest.mark.parametrize("alpha", [0, 0.1])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_the_inverse_inverts(alpha, fit_intercept):
    table, rng = panel(KINDS[0], 12_000).sample(frac=1, random_state=0), np.random.default_rng(0)
    model = LinearRegression(alpha=alpha, categorical=FACTORS, fit_intercept=fit_intercept)
    settings = Settings.of(model)
    design = model._design(model._open_first(table[COLUMNS], table.y, None, None, settings), settings)
    design = design.with_layout(design.layout.promoted(np.array([design.size - 1])))
    weights, ridge, x = (
        rng.uniform(0.5, 2, len(table)),
        np.full(design.size, alpha),
        rng.normal(size=design.size),
    )
    product = design.multiply(np.zeros(design.shape), x[None], weights[None])[0] + ridge * x
    assert_allclose(LevelInverse.of(design).invert(weights, ridge)(product), x, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_least_squares_equals_the_absorbed_fit(kind):
    table = panel(kind, 60_000)
    model = LinearRegression(categorical=FACTORS).fit(table[COLUMNS], table.y)
    expected = LinearRegression(absorb=FACTORS).fit(table[COLUMNS], table.y)
    assert model.converged_
    assert_allclose(model.predict(table), expected.predict(table), atol=1e-3)


def test_collinear_factors_get_the_smallest_coefficients():
    table = panel("few movers", 60_000)
    model = LinearRegression(categorical=FACTORS).fit(table[COLUMNS], table.y)
    effects = dict(zip(model.coef_names_, model.coef_, strict=True))
    links = sparse.csr_array((np.ones(len(table)), (table.person, table.firm)))
    sets = sparse.csgraph.connected_components(sparse.block_array([[None, links], [links.T, None]]))[1]
    people = [effects.get(f"person[{level}]", 0) for level in range(links.shape[0])]
    firms = [-effects.get(f"firm[{level}]", 0) for level in range(links.shape[1])]
    # In a set without a reference level, a constant can move from its firms to its people.
    slopes = np.delete(np.bincount(sets, people + firms), [sets[0], sets[len(people)]])
    assert len(slopes) > 10
    assert_allclose(slopes, 0, atol=1e-3)  # each is a sum of hundreds of coefficients


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_faint_ridge_is_solved_to_its_optimum(kind):
    table = panel(kind, 60_000)
    model = GLM("poisson", alpha=1e-9, categorical=FACTORS).fit(table[COLUMNS], table["count"])
    residuals = (table["count"] - model.predict(table)) / len(table)
    slopes = (
        np.concatenate([np.bincount(table[name], residuals) for name in FACTORS]) - 1e-9 * model.coef_[2:]
    )
    assert model.converged_ and slopes @ slopes / 2e-9 < 1e-6 * model.loss_curve_[-1]
