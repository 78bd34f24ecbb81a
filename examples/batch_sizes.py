"""Full-batch, mini-batch and single-row descent approach the answer of IRLS. Writes batch_sizes.png."""

import numpy as np

import fastgd

rng = np.random.default_rng(0)
X = rng.standard_normal((500, 4))
y = rng.random(500) < 1 / (1 + np.exp(1 - X @ [2, -1, 0.5, -0.5]))

# tol=0 runs every epoch, and precondition=False gives the textbook's steps.
textbook = {"max_iter": 60, "tol": 0, "precondition": False}
models = {
    "full batch": fastgd.LogisticRegression(solver="gd", **textbook),
    "batches of 32": fastgd.LogisticRegression(solver="sgd", batch_size=32, **textbook),
    "single rows": fastgd.LogisticRegression(solver="sgd", batch_size=1, **textbook),
    "IRLS": fastgd.LogisticRegression(solver="irls", precondition=False),
}
for name, model in models.items():
    model.fit(X, y)
    print(f"{name:14} {model.n_iter_:3} passes  {np.append(model.intercept_, model.coef_).round(3)}")

ax = fastgd.plot.loss_curves(models, optimum=models["IRLS"].loss_curve_[-1])
ax.figure.savefig("batch_sizes.png")
