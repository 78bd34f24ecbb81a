"""Shows that an installed fastgd trains: with an optimizer, an exact fit and mini-batches."""

import platform

import numpy as np

import fastgd

x = np.full(100, 5.0)
optimizer = fastgd.Adam(x, lr=0.1)
for _ in range(500):
    optimizer.step(2 * x)
np.testing.assert_allclose(x, 0, atol=1e-6)

rng = np.random.default_rng(0)
X, coef = rng.normal(size=(50_000, 5)), np.array([-1, 2, -1, 0.5, -0.5])
y = X @ coef + rng.logistic(size=len(X)) > 0
for solver in ("auto", "adam"):
    np.testing.assert_allclose(fastgd.LogisticRegression(solver=solver).fit(X, y).coef_[0], coef, atol=0.1)

print(f"fastgd {fastgd.__version__} trains on Python {platform.python_version()}: {fastgd.build_info()}")
