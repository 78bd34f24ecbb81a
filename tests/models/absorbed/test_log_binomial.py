"""Absorbed log-binomial fits, in which many rows rest at a probability of one."""

import numpy as np
import pandas as pd
import pytest

from fastgd import GLM

pytestmark = pytest.mark.filterwarnings("ignore::fastgd.SeparationWarning")


def risks(seed, n_rows):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {name: rng.integers(n_rows // size, size=n_rows) for name, size in [("a", 5), ("b", 25)]}
    )
    table["x"], table["w"] = rng.standard_t(3, n_rows), rng.lognormal(size=n_rows)
    predictor = sum(rng.normal(0, 2, n_rows)[table[name]] for name in "ab") + 0.5 * table.x
    return table.assign(y=rng.logistic(size=n_rows) < predictor).astype({"y": float})


@pytest.mark.parametrize("seed", range(4))
def test_the_optimum_is_that_of_the_factors_as_columns(seed):
    table = risks(seed, 300)
    absorbed, expanded = (
        GLM("binomial", "log", formula=formula).fit(table, sample_weight="w")
        for formula in ("y ~ x | a + b", "y ~ x + C(a) + C(b)")
    )
    assert absorbed.converged_
    assert (absorbed.predict(table) > 1 - 1e-6).sum() > 20
    assert absorbed.score(table, sample_weight="w") > expanded.score(table, sample_weight="w") - 1e-7


def test_steps_do_not_grow_with_the_rows_at_the_wall():
    model = GLM("binomial", "log", formula="y ~ x | a + b").fit(risks(0, 5000))
    assert model.converged_
    assert model.n_iter_ < 100
