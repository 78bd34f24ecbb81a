"""From a table to coefficients and their errors: absorbed effects with two-way clusters, and a formula."""

import warnings
from functools import cache, lru_cache

import numpy as np
import pytest
from interpreters import Python, R
from panels import KINDS, flights, panel, policies

import fastgd

N_ROWS = 1_000_000
WAGES, COUNTS = (f"{y} ~ x1 + x2 | person + firm + year" for y in ("y", "count"))
BY_PERSON_AND_FIRM = ("person", "firm")
CASES = {  # the table, the family, the formula and the clusters
    **{kind: (kind, "gaussian", WAGES, BY_PERSON_AND_FIRM) for kind in KINDS},
    "random firms, shuffled rows": ("shuffled", "gaussian", WAGES, BY_PERSON_AND_FIRM),
    "flights, four factors": (
        "flights",
        "gaussian",
        "arr_delay ~ dep_delay + air_time | tailnum + dest + origin + time_hour",
        ("tailnum", "time_hour"),
    ),
    **{f"Poisson, {kind}": (kind, "poisson", COUNTS, BY_PERSON_AND_FIRM) for kind in KINDS[:2]},
}


@lru_cache(1)
def table_of(name):
    if name == "shuffled":
        return panel(KINDS[0], N_ROWS).sample(frac=1, random_state=0, ignore_index=True)
    return flights() if name == "flights" else panel(name, N_ROWS)


def by_fastgd(table, family, formula, clusters):
    model = fastgd.LinearRegression() if family == "gaussian" else fastgd.GLM(family)
    with warnings.catch_warnings(action="ignore", category=fastgd.SeparationWarning):
        model.set_params(formula=formula).fit(table)
    summary = model.summary(table, cov="cluster", clusters=clusters)
    return {"coef": summary.params, "se": summary.std_errors}


def by_fixest(table, family, formula, clusters):
    function = "feols" if family == "gaussian" else "fepois"
    return R(
        setup="library(fixest); setFixest_nthreads(0); setFixest_notes(FALSE)",
        call=f"{function}({formula}, table, vcov = ~ {' + '.join(clusters)})",
        result="list(coef = coef(fit), se = se(fit))",
        data={"table": table},
    )


def by_pyfixest(table, family, formula, clusters, demeaner=""):
    function, vcov = "feols" if family == "gaussian" else "fepois", {"CRV1": "+".join(clusters)}
    options = f"vcov={vcov}, copy_data=False, store_data=False, lean=True, {demeaner}"
    return Python(
        setup="import warnings; import pyfixest as pf; warnings.simplefilter('ignore')",
        call=f"pf.{function}({formula!r}, table, {options})",
        result="{'coef': fit.coef().to_numpy(), 'se': fit.se().to_numpy()}",
        data={"table": table},
    )


def by_pyfixest_lsmr(*case):
    return by_pyfixest(*case, "demeaner=pf.LsmrDemeaner(preconditioner='additive')")


PEERS = {"fixest": by_fixest, "pyfixest": by_pyfixest, "pyfixest, LSMR": by_pyfixest_lsmr}


def contenders():
    for case, (name, family, *_) in CASES.items():
        is_hard = name in KINDS[1:]
        yield pytest.param(case, "fastgd")
        for peer in PEERS:
            if is_hard and peer == "pyfixest":  # whose alternating projections take minutes
                continue
            is_slow = (is_hard and peer == "fixest") or (family == "poisson" and peer != "fixest")
            is_behind = is_slow and not (is_hard and peer != "fixest")
            yield pytest.param(
                case, peer, marks=[pytest.mark.slow] * is_slow + [pytest.mark.runner_up] * is_behind
            )


@cache
def expected(case):
    return by_fastgd(table_of(CASES[case][0]), *CASES[case][1:])


@pytest.mark.parametrize(("case", "contender"), list(contenders()))
def test_absorbed_effects(race, case, contender):
    name, *model = CASES[case]
    table = table_of(name)
    if contender == "fastgd":
        found = race(case, contender, lambda: by_fastgd(table, *model))
        if name != "flights":
            truth = np.array([1, -0.5]) * (1 if model[0] == "gaussian" else 0.3)
            assert (np.abs(found["coef"] - truth) < 4 * found["se"]).all()
    else:
        found = race(
            case, contender, PEERS[contender](table, *model), target=4 if model[0] == "gaussian" else 5
        )
    np.testing.assert_allclose(found["coef"], expected(case)["coef"], rtol=1e-4)
    np.testing.assert_allclose(found["se"], expected(case)["se"], rtol=1e-3)


TERMS = "claims ~ bs(age, df=6) + region * fuel + brand + power * fuel"


@pytest.mark.parametrize("contender", ["fastgd", pytest.param("glum", marks=pytest.mark.slow)])
def test_formula(race, contender):
    table, group = policies(N_ROWS), "Poisson formula with splines and interactions, to the summary"

    def fit():
        model = fastgd.GLM("poisson", formula=TERMS).fit(table, offset="exposure")
        return model, model.summary(table, cov="HC1")

    glum = Python(
        setup=f"""
            from glum import GeneralizedLinearRegressor
            def fit_glum():
                model = GeneralizedLinearRegressor(family="poisson", drop_first=True, formula={TERMS!r})
                model.fit(table, offset=table.exposure, store_covariance_matrix=True)
                return model.coef_table()
            """,
        call="fit_glum()",
        result="fit.loc['power', ['coef', 'se']].to_numpy(float)",
        data={"table": table},
    )
    summary = (race(group, contender, fit) if contender == "fastgd" else fit())[1]
    at = summary.names.index("power")
    assert abs(summary.params[at] - 1 / 300) < 4 * summary.std_errors[at]
    if contender == "glum":
        found = race(group, contender, glum, target=5)
        np.testing.assert_allclose(found, [summary.params[at], summary.std_errors[at]], rtol=1e-3)
