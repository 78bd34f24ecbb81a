"""Linear, logistic and Poisson regression as one would write them in NumPy, on dense arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .optimizers import Array, Optimizer

# For each family, the mean from the linear predictor, and the variance from the mean.
_FAMILIES: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "gaussian": (lambda eta: eta, np.ones_like),
    "binomial": (lambda eta: 0.5 + 0.5 * np.tanh(0.5 * eta), lambda mean: mean * (1 - mean)),
    "poisson": (np.exp, lambda mean: mean),
}


def train(
    X: Array,
    y: Array,
    optimizer: Callable[[Array], Optimizer],
    *,
    family: str = "binomial",
    epochs: int = 1,
    batch_size: int = 256,
    alpha: float = 0.0,
    sample_weight: Array | None = None,
    seed: int | None = None,
) -> tuple[Array, float]:
    """Mini-batch descent from zero, shuffled if there is a seed. Returns the coefficients and the intercept.

    ``optimizer`` makes one from the parameters, as ``lambda theta: Adam(theta, lr=0.01)`` does.
    """
    mean, _ = _FAMILIES[family]
    theta = np.zeros(X.shape[1] + 1, X.dtype)
    gradient, step = np.empty_like(theta), optimizer(theta).step
    weight = None if sample_weight is None else sample_weight / sample_weight.mean()
    rng = np.random.default_rng(seed)
    for _epoch in range(epochs):
        order = None if seed is None else rng.permutation(len(X))
        for start in range(0, len(X), batch_size):
            rows: Any = (
                slice(start, start + batch_size) if order is None else order[start : start + batch_size]
            )
            batch = X[rows]
            residual = (mean(batch @ theta[:-1] + theta[-1]) - y[rows]) / len(batch)
            if weight is not None:
                residual *= weight[rows]
            gradient[:-1] = residual @ batch + alpha * theta[:-1]
            gradient[-1] = residual.sum()
            step(gradient)
    return theta[:-1], float(theta[-1])


def irls(
    X: Array, y: Array, *, family: str = "binomial", alpha: float = 0.0, tol: float = 1e-10
) -> tuple[Array, float]:
    """The coefficients and intercept by Newton's method from zero, until a step gains under ``tol``."""
    mean, variance = _FAMILIES[family]
    Z = np.column_stack([X, np.ones(len(X))])
    theta, ridge = np.zeros(Z.shape[1]), np.r_[np.full(X.shape[1], alpha), 0]
    for _ in range(100):
        fitted = mean(Z @ theta)
        gradient = Z.T @ (fitted - y) / len(Z) + ridge * theta
        hessian = (Z.T * variance(fitted)) @ Z / len(Z) + np.diag(ridge)
        step = np.linalg.solve(hessian, gradient)
        theta -= step
        if gradient @ step < tol:
            break
    return theta[:-1], float(theta[-1])
