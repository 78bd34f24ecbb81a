"""Coefficients, errors and tests on real tables, against fixest 0.14's for the call that each case quotes."""

from functools import cache

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from panels import flights

import fastgd
from fastgd import GLM, LinearRegression, LogisticRegression

pytestmark = pytest.mark.filterwarnings("ignore::fastgd.errors.SeparationWarning")


@cache
def grunfeld():
    return sm.datasets.grunfeld.load_pandas().data


@cache
def february():
    table = flights().query("month == 2")
    return table.assign(late=table.arr_delay > 15, minutes=table.arr_delay.clip(lower=0))


def summarise(model, table, clusters=None, cov=None, **vectors):
    return model.fit(table, **vectors).summary(table, cov="cluster" if clusters else cov, clusters=clusters)


def check(summary, n_obs, params, std_errors, rtol=1e-5):
    assert summary.n_obs == n_obs
    assert_allclose(summary.params, params, rtol=1e-6)
    assert_allclose(summary.std_errors, std_errors, rtol=rtol)


def test_weights():
    """feols(log(invest) ~ log(value) | firm, weights = ~capital, vcov = ~year)"""
    model = LinearRegression(formula="log(invest) ~ log(value) | firm")
    summary = summarise(model, grunfeld(), "year", sample_weight="capital")
    check(summary, 220, [1.0298324], [0.10161474])
    assert_allclose([summary.r_squared, summary.within_r_squared], [0.94830423, 0.4168032], rtol=1e-7)


def test_gamma():
    """feglm(invest ~ log(value) | firm + year, family = Gamma("log"), vcov = "iid", glm.tol = 1e-12)"""
    summary = summarise(GLM("gamma", formula="invest ~ log(value) | firm + year"), grunfeld())
    # fixest multiplies by (n - 1) / (n - k) once more than R's glm does.
    check(summary, 220, [0.4950386], [0.09277339 * np.sqrt(189 / 219)])


@pytest.mark.parametrize("from_file", [False, True])
def test_singletons_and_two_way_clusters(from_file, tmp_path):
    """feols(arr_delay ~ dep_delay + air_time | tailnum + dest^origin + time_hour,
    vcov = ~tailnum + time_hour)"""
    table = february()
    if from_file:
        table.to_parquet(tmp_path / "flights.parquet", row_group_size=5000)
        table = fastgd.scan_parquet(tmp_path)
    model = LinearRegression(formula="arr_delay ~ dep_delay + air_time | tailnum + dest:origin + time_hour")
    summary = summarise(model, table, ("tailnum", "time_hour"))
    check(summary, 23187, [0.99188741, 1.0435491], [0.0031152861, 0.0092791432])
    assert model.n_singletons_ == len(february()) - 23187
    assert_allclose([summary.r_squared, summary.within_r_squared], [0.94376724, 0.91955269], rtol=1e-7)


def test_poisson():
    """fepois(minutes ~ dep_delay + air_time | tailnum + dest, vcov = ~tailnum + dest, glm.tol = 1e-12)"""
    model = GLM("poisson", formula="minutes ~ dep_delay + air_time | tailnum + dest")
    summary = summarise(model, february(), ("tailnum", "dest"))
    check(summary, 22082, [0.019217947, 0.038827027], [0.00062925774, 0.0014614712])


def test_logit():
    """feglm(late ~ air_time | tailnum + dest + time_hour, binomial(), vcov = ~dest, glm.tol = 1e-12)"""
    model = LogisticRegression(formula="late ~ air_time | tailnum + dest + time_hour")
    # fixest keeps 19,337 rows, of which several factors together predict four perfectly.
    check(summarise(model, february(), "dest"), 19337 - 4, [0.08236054], [0.0038521989], rtol=1e-3)


def test_negative_binomial():
    """fenegbin(minutes ~ air_time | carrier + dest)"""
    model = GLM("negative_binomial", formula="minutes ~ air_time | carrier + dest").fit(february())
    assert_allclose([*model.coef_, 1 / model.dispersion_], [0.025082169, 0.13325327], rtol=1e-5)


def test_columns_without_an_estimate_have_no_test():
    table = february().assign(route=lambda rows: np.sqrt(rows.dest) + rows.origin)
    table["spared"] = (table.minutes == 0) & (table.index % 40 == 0)
    with pytest.warns(fastgd.CollinearityWarning, match="route"):
        summary = summarise(
            GLM("poisson", formula="minutes ~ air_time + route + spared | dest + origin"), table, "tailnum"
        )
    rest = summarise(
        GLM("poisson", formula="minutes ~ air_time | dest + origin"), table[~table.spared], "tailnum"
    )
    assert summary.n_obs == rest.n_obs
    assert_allclose(summary.std_errors, [rest.std_errors[0], np.nan, np.inf], rtol=1e-4)
