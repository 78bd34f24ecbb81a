"""Penalised GLMs against the answers of glum 3.4.1, which has no build for this Python.

After `tools/setup-peers`, `PYTHONPATH=benchmarks python` on this file prints those answers.
"""

import numpy as np
import pytest

from fastgd import GLM

PENALTY = {"alpha": 0.03, "l1_ratio": 0.7}
# glum's name for each family, and fastgd's settings.
FAMILIES = {
    "normal": {"family": "gaussian"},
    "binomial": {"family": "binomial"},
    "poisson": {"family": "poisson"},
    "gamma": {"family": "gamma"},
    "tweedie (1.5)": {"family": "tweedie", "power": 1.5},
    "negative.binomial (0.7)": {"family": "negative_binomial", "dispersion": 0.7},
}
# The intercept, then the coefficients.
ANSWERS = {
    "normal": [0.45625106, 1.28462934, -0.64474647, 0.06005952, 0.0, 0.26206585, 0.01942479],
    "binomial": [-1.91265993, 0.50561679, -0.58610467, 0.14651741, 0.0, 0.29047607, 0.02294983],
    "poisson": [-0.68174285, 0.98049405, -0.5094272, 0.05114396, 0.0, 0.22039241, 0.01621736],
    "gamma": [-0.60019217, 1.34165245, -0.5882003, 0.05344035, 0.0, 0.16671768, 0.00736238],
    "tweedie (1.5)": [-0.74786414, 1.07676887, -0.54157405, 0.05915811, 0.0, 0.17862259, 0.01445189],
    "negative.binomial (0.7)": [-0.79251693, 0.5600359, -0.43508818, 0.06439088, 0.0, 0.18398918, 0.0213206],
}


def data(family):
    """The arguments of `fit`, with correlated columns of different sizes."""
    rng = np.random.RandomState(0)  # unlike a Generator's, its stream is the same in every NumPy
    Z = rng.uniform(-1, 1, (400, 6))
    X = (Z + 0.7 * Z[:, :1] + 1) * [0.3, 1, 10, 0.3, 1, 10]
    weight, offset = rng.uniform(0.5, 2, 400), rng.uniform(-0.3, 0.3, 400)
    positive = rng.gamma(3, np.exp(Z @ [1, -0.8, 0.5, 0, 0, 0] + offset) / 3)
    y = positive if family == "gamma" else positive > 1 if family == "binomial" else rng.poisson(positive)
    return {"X": X, "y": y.astype(float), "sample_weight": weight, "offset": offset}


@pytest.mark.parametrize("family", FAMILIES)
def test_elastic_net_with_weights_and_an_offset(family):
    model = GLM(**FAMILIES[family], **PENALTY).fit(**data(family))
    found, expected = np.r_[model.intercept_, model.coef_], np.array(ANSWERS[family])
    np.testing.assert_allclose(found, expected, atol=1e-6)
    np.testing.assert_array_equal(found == 0, expected == 0)


if __name__ == "__main__":
    from interpreters import Python

    for family in FAMILIES:
        glum = Python(
            setup="from glum import GeneralizedLinearRegressor",
            call="GeneralizedLinearRegressor(family=family, gradient_tol=1e-11, **penalty).fit(**data)",
            result="[fit.intercept_, *fit.coef_]",
            data={"family": family, "penalty": PENALTY, "data": data(family)},
        )
        print(f'    "{family}": {np.round(glum.run(), 8).tolist()},')
