"""Learning rates and optimizers in a narrow valley. Writes narrow_valley.png."""

import matplotlib.pyplot as plt
import numpy as np

import fastgd

CURVATURE = np.array([1.0, 100.0])  # plain descent is stable for rates below 2 / 100


def valley(x):
    return CURVATURE @ x**2 / 2


def descend(method, lr):
    return fastgd.minimize(
        valley, [-9.0, 1.0], method=method, jac=lambda x: CURVATURE * x, lr=lr, max_iter=120, keep_path=True
    )


runs = {method: descend(method, lr) for method, lr in {"gd": 0.018, "nesterov": 0.005, "adam": 0.5}.items()}
for method, result in runs.items():
    print(f"{method:9} loss {result.fun:.1e} after {result.nit} steps")

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 4.2), layout="constrained")
fastgd.plot.learning_rates(lambda lr: descend("gd", lr), [0.001, 0.018, 0.0199, 0.021], ax=left)
fastgd.plot.paths(valley, runs, ax=middle)
fastgd.plot.loss_curves(runs, ax=right)
figure.savefig("narrow_valley.png")
