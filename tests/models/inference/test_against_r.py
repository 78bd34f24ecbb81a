"""On the real tables that ship with statsmodels. The numbers are from R 4.5.3 and sandwich 3.1.3.

In the calls, `se <- function(v) sqrt(diag(v))`, and `glm` was run with `epsilon = 1e-14`.
"""

from functools import partial

import numpy as np
import pytest
from statsmodels import datasets

from fastgd import GLM, LinearRegression

assert_close = partial(np.testing.assert_allclose, rtol=2e-6)
FIRM_COLUMNS = ["invest", "value", "capital"]


def test_least_squares(grunfeld):
    # f <- lm(invest ~ value + capital, grunfeld)
    model = LinearRegression().fit(grunfeld[FIRM_COLUMNS], "invest")
    found = model.summary(grunfeld)
    # summary(f)[c("r.squared", "adj.r.squared", "fstatistic")]
    assert_close([found.r_squared, found.adjusted_r_squared], [0.81788703, 0.81620857])
    assert_close([found.f_test.statistic, found.f_test.df, found.f_test.df_denominator], [487.28404, 2, 217])
    # predict(f, grunfeld[c(1, 100), ], interval = "confidence", level = 0.9)
    ends = model.predict_interval(grunfeld.iloc[[0, 99]], found, level=0.9)
    assert_close(ends, [[287.13591, 342.50614], [159.36874, 213.83382]])
    # se(vcovHC(f, "HC3"))
    assert_close(model.summary(grunfeld, cov="HC3").std_errors, [12.580094, 0.0071111573, 0.058275426])


@pytest.mark.parametrize("container", ["frame", "parquet", "dask"])
def test_two_way_clusters(grunfeld, hold, container):
    model = LinearRegression().fit(grunfeld[FIRM_COLUMNS], "invest")
    found = model.summary(hold(grunfeld, container), cov="cluster", clusters=("firm", "year"))
    # se(vcovCL(lm(invest ~ value + capital, grunfeld), ~ firm + year, type = "HC1"))
    assert_close(found.std_errors, [17.423992, 0.016676471, 0.080081207])
    assert (found.cluster_counts, found.df_test) == ((11, 20), 10)


@pytest.mark.parametrize(
    ("options", "errors"),
    [
        ({}, [2.5139765, 0.0052165248, 0.012173807]),  # se(vcov(f))
        ({"cov": "HC1"}, [1.6091873, 0.0074520682, 0.0093730588]),  # se(vcovHC(f, "HC1"))
        ({"weights": "sampling"}, [1.6091873, 0.0074520682, 0.0093730588]),
        ({"cov": "HC3"}, [1.6493189, 0.0075454385, 0.0095946978]),  # se(vcovHC(f, "HC3"))
        ({"cov": "cluster", "clusters": "firm"}, [3.7350127, 0.025497495, 0.021664842]),  # vcovCL(f, ~firm)
    ],
)
def test_weighted_least_squares(grunfeld, options, errors):
    # f <- lm(invest ~ value + capital, grunfeld, weights = 1 / value)
    grunfeld["w"] = 1 / grunfeld["value"]
    model = LinearRegression().fit(grunfeld[[*FIRM_COLUMNS, "w"]], "invest", "w")
    found = model.summary(grunfeld, **options)
    assert_close(found.std_errors, errors)
    assert f"Weights: {options.get('weights', 'precision')}" in str(found)
    if not options:  # logLik(f); summary(f)
        assert_close(
            [found.loglike, found.r_squared, found.f_test.statistic], [-1134.7977, 0.78754506, 402.19651]
        )


def test_a_test_for_each_term(grunfeld):
    found = LinearRegression().fit(grunfeld[[*FIRM_COLUMNS, "firm"]], "invest").summary(grunfeld).terms()
    # drop1(lm(invest ~ value + capital + firm, grunfeld), test = "F")
    expected = [[94.985976, 1, 1.0338948e-18], [351.3347, 1, 1.7463797e-46], [49.207081, 10, 2.5879243e-49]]
    assert list(found) == ["value", "capital", "firm"]
    assert_close(found.to_frame(), expected)


def test_weighted_gamma(grunfeld):
    # f <- glm(invest ~ value + capital, Gamma("log"), grunfeld, weights = year - 1930)
    grunfeld["w"] = grunfeld["year"] - 1930
    model = GLM("gamma").fit(grunfeld[[*FIRM_COLUMNS, "w"]], "invest", "w")
    found = model.summary(grunfeld)
    assert_close(found.std_errors, [0.069712993, 4.8557712e-05, 0.00018903105])  # se(vcov(f))
    assert_close([found.dispersion, found.deviance, found.null_deviance], [8.0211408, 2293.6888, 6240.8387])
    # se(vcovHC(f, "HC3"))
    assert_close(model.summary(grunfeld, cov="HC3").std_errors, [0.082317182, 4.4576719e-05, 0.00022097965])
    for kind, expected in {  # residuals(f, kind)[c(1, 100)]
        "deviance": [0.20896831, 0.18274164],
        "pearson": [0.21552799, 0.18502088],
        "response": [27.921276, 2.9634636],
    }.items():
        assert_close(model.residuals(grunfeld, kind=kind)[[0, 99]], expected, rtol=1e-5)


@pytest.fixture(scope="module")
def visits():
    return datasets.randhie.load_pandas().data[["mdvis", "lncoins", "idp", "disea"]]


def test_quasi_poisson(visits):
    # f <- glm(mdvis ~ lncoins + idp + disea, quasipoisson, randhie); summary(f)
    model = GLM("poisson").fit(visits, "mdvis")
    found = model.summary(visits, cov="quasi")
    assert_close(found.std_errors, [0.023191959, 0.0056102509, 0.025883862, 0.0012695248])
    assert_close([found.dispersion, found.aic], [6.4186437, np.nan])
    assert_close(found.p_values[2], 9.0368448e-26, rtol=1e-4)
    # se(vcovHC(f, "HC3"))
    assert_close(
        model.summary(visits, cov="HC3").std_errors, [0.023516303, 0.0057839486, 0.026769488, 0.0014396758]
    )


def test_negative_binomial(visits):
    # f <- MASS::glm.nb(mdvis ~ lncoins + idp + disea, randhie, epsilon = 1e-12); summary(f)
    found = GLM("negative_binomial").fit(visits, "mdvis").summary(visits)
    assert_close(found.std_errors, [0.020820091, 0.0048040214, 0.021787871, 0.0013326793])
    assert_close([found.aic, found.deviance, found.null_deviance], [87056.092, 21697.477, 23110.291])
    assert "dispersion 1.3214 (estimated)" in found.title


def test_binomial_trials():
    # f <- glm(cbind(NABOVE, NBELOW) ~ LOWINC + PERASIAN, binomial, star98)
    table = datasets.star98.load_pandas().data
    table["trials"] = table["NABOVE"] + table["NBELOW"]
    table["share"] = table["NABOVE"] / table["trials"]
    model = GLM("binomial").fit(table[["LOWINC", "PERASIAN", "share", "trials"]], "share", "trials")
    found = model.summary(table)
    assert_close([*found.std_errors, found.aic], [0.01123866, 0.00020634825, 0.0004642209, 9329.0887])
    ratios = found.to_frame(exponentiate=True)  # exp(confint.default(f))
    assert_close(ratios.loc["LOWINC", ["lower", "upper"]], [0.97019461, 0.97097969])
    # with(predict(f, star98[1, ], se.fit = TRUE), plogis(fit + qnorm(c(0.025, 0.975)) * se.fit))
    assert_close(model.predict_interval(table[:1], found), [[0.55816766, 0.566011]])
    # se(vcovHC(f, "HC3")); se(vcov(update(f, family = quasibinomial)))
    assert_close(model.summary(table, cov="HC3").std_errors, [0.091830125, 0.0021225804, 0.0044794535])
    assert_close(model.summary(table, cov="quasi").std_errors, [0.055248664, 0.0010143971, 0.0022820856])
