"""Published and certified answers."""

import json
import re

import numpy as np
import pytest
from scipy import sparse

import fastgd

NIST_DEGREES = {"Norris": 1, "Pontius": 2, "NoInt1": 1, "NoInt2": 1, "Filip": 10, "Longley": None}
NIST_DEGREES |= {f"Wampler{i}": 5 for i in range(1, 6)}


@pytest.mark.parametrize("name", NIST_DEGREES)
@pytest.mark.parametrize("order", range(4))
def test_nist_least_squares_is_as_exact_as_its_rounded_columns(reference_data, name, order, isa):
    path = reference_data / "nist" / "linear" / f"{name}.dat"
    certified = np.array(re.findall(r"^\s+B\d+\s+(\S+)", path.read_text(), re.M), float)
    data = np.random.default_rng(order).permutation(np.loadtxt(path, skiprows=60))
    degree, has_intercept = NIST_DEGREES[name], not name.startswith("NoInt")
    X = data[:, 1:] if degree is None else data[:, 1:] ** np.arange(1, degree + 1)

    model = fastgd.LinearRegression(fit_intercept=has_intercept).fit(X, data[:, 0])

    found = np.r_[model.intercept_, model.coef_] if has_intercept else model.coef_
    assert model.converged_
    np.testing.assert_allclose(found, certified, rtol=1e-7 if name == "Filip" else 1e-10)


def fit_textbook(reference_data, name):
    case = json.loads((reference_data / "glm" / f"{name}.json").read_text())
    X, y, trials = np.array(case["X"])[:, 1:], np.array(case["y"]), case.get("trials")
    y = y if trials is None else y / trials
    model = fastgd.GLM(case["family"], case["link"]).fit(X, y, trials)
    total_weight = len(y) if trials is None else sum(trials)
    return case, np.r_[model.intercept_, model.coef_], 2 * total_weight * model.loss_curve_[-1]


@pytest.mark.parametrize(
    "name",
    ["beetle_logit", "clotting_gamma_inverse", "clotting_gamma_log", "dobson_poisson", "heart_logbinomial"],
)
def test_textbook_glms(reference_data, name):
    case, coef, deviance = fit_textbook(reference_data, name)
    np.testing.assert_allclose(coef, case["statsmodels"]["coef"], rtol=1e-6, atol=1e-10)
    assert deviance == pytest.approx(case["statsmodels"]["deviance"], rel=1e-9)


def test_textbook_separation(reference_data):
    with pytest.warns(fastgd.SeparationWarning, match=r"by x0\."):
        case, coef, deviance = fit_textbook(reference_data, "endometrial_separation")
    np.testing.assert_allclose(np.delete(coef, 1), np.delete(case["statsmodels"]["coef"], 1), rtol=1e-7)
    assert deviance == pytest.approx(case["statsmodels"]["deviance"], rel=1e-8)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_an_ill_conditioned_polynomial_with_weights_and_an_offset(container, fit_intercept):
    x = np.arange(30.0, 60)
    X, coef, weight = x[:, None] ** np.arange(1, 7), np.arange(1.0, 7), 2.0 ** (x % 3)
    # The seventh differences of such a polynomial vanish, so these residuals leave the optimum where it is.
    residual = np.convolve(1e4 * np.sin(x[7:]).round(), np.poly(np.ones(7))) / weight
    y = X @ coef + 8 * fit_intercept + x % 4 + residual
    model = fastgd.LinearRegression(fit_intercept=fit_intercept).fit(container(X), y, weight, x % 4)
    np.testing.assert_allclose(np.r_[model.coef_, model.intercept_], [*coef, 8 * fit_intercept], rtol=1e-8)
