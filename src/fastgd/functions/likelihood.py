"""Maximum likelihood, with standard errors from the observed information."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from ..solvers.objective import Point, Vector
from ..solvers.vectors import conform
from .differences import derivative
from .minimizer import minimize_objective
from .objective import UserObjective
from .probes import value_or_nan

FLAT = 1e-3  # one standard error from the maximum, the log-likelihood should have fallen by about 1/2
NOT_IDENTIFIED = (
    "The log-likelihood is flat in some direction: the parameters are not identified, or the maximum is at "
    "infinity. Remove a parameter, or add a penalty."
)


@dataclass(frozen=True, eq=False)
class LikelihoodFit:
    """The result of `mle`. ``cov`` is over the flattened parameters; it is NaN unless ``success``."""

    params: Vector
    std_errors: Vector
    cov: Vector
    loglike: float
    success: bool
    message: str
    n_iter: int


def mle(
    loglike: Callable[..., Any],
    x0: ArrayLike,
    score: Callable[..., Any] | None = None,
    hess: Callable[..., Any] | None = None,
    *,
    args: Any = (),
    tol: float | None = None,
    max_iter: int | None = None,
) -> LikelihoodFit:
    """Maximise ``loglike(params, *args)`` by Newton-Raphson, starting from ``x0``.

    ``loglike`` returns the total, or one term for each observation. ``score`` and ``hess`` are the gradient
    and Hessian of the total, and come from finite differences if missing. The covariance is the inverse of
    the observed information, -hess at the maximum. Without a proper maximum, a RuntimeWarning gives the cause
    and the standard errors are NaN.

    >>> counts = np.array([2, 4, 3, 7])
    >>> fit = mle(lambda rate: counts * np.log(rate) - rate, 1.0)
    >>> print(fit.params.round(5), fit.std_errors.round(5))
    4.0 1.0
    """
    objective = UserObjective(
        _negated("loglike", loglike, np.sum),
        x0,
        args,
        None if score is None else _negated("score", score, np.asarray),
        None if hess is None else _negated("hess", hess, _dense),
    )
    result = minimize_objective(objective, "newton", tol=tol, max_iter=max_iter)
    cov, message = None, result.message
    if result.success:
        with np.errstate(all="ignore"):
            cov = _covariance(objective, Point(result.x.ravel(), result.fun, result.jac.ravel()))
        message = NOT_IDENTIFIED if cov is None else message
    success = cov is not None
    if cov is None:
        warnings.warn(f"mle found no proper maximum. {message}", RuntimeWarning, stacklevel=2)
        cov = np.full((result.x.size, result.x.size), np.nan)
    std_errors = np.sqrt(cov.diagonal()).reshape(objective.shape)
    return LikelihoodFit(result.x, std_errors, cov, -result.fun, success, message, result.nit)


def _negated(name: str, function: Callable[..., Any], convert: Callable[[Any], Any]) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError(f"{name} must be a function; got {function!r}")
    return lambda *arguments: -convert(function(*arguments))


def _dense(matrix: Any) -> Any:
    return matrix if sparse.issparse(matrix) else np.asarray(matrix)


def _covariance(objective: UserObjective, point: Point) -> Vector | None:
    """Return the inverse of the information, or None if the log-likelihood is flat in some direction."""
    information, axes = objective.hessian(point), np.eye(point.x.size)
    for _ in range(4):
        # Each column of `axes` becomes a move of one standard error, uncorrelated with the others.
        scale = np.sqrt(np.abs(information.diagonal()))
        if not (np.isfinite(information).all() and scale.all()):
            return None
        values, vectors = linalg.eigh(information / scale / scale[:, None])
        axes = axes @ (vectors / scale[:, None] / np.sqrt(np.maximum(np.abs(values), 1e-16)))
        if objective.has_hessian or np.allclose(information, np.eye(len(axes)), atol=0.1):
            break
        # Inverting correlated differences magnifies their error, so take them again along the axes.
        information = _information_along(objective, point, axes)
    else:
        return None
    if values[0] < 4 * len(axes) * np.finfo(float).eps or _is_flat(objective, point, axes):
        return None
    return axes @ axes.T


def _information_along(objective: UserObjective, point: Point, axes: Vector) -> Vector:
    origin = np.zeros(len(axes))
    # Rounding x moves it by this many standard errors, which differences must dwarf as well.
    blur = np.abs(np.linalg.pinv(axes)) @ np.abs(point.x)
    noise = objective.eps * np.maximum(max(1.0, abs(point.value)), blur)

    def moved(z: Vector) -> Vector:
        return conform(point.x + axes @ z, point.x)

    if objective.has_gradient:
        matrix = derivative(lambda z: objective.gradient(moved(z)) @ axes, origin, noise ** (1 / 3))
    else:
        steps = noise**0.25
        matrix = derivative(
            lambda z: derivative(lambda w: objective.value(moved(w)), z, steps), origin, steps
        )
    return (matrix + matrix.T) / 2


def _is_flat(objective: UserObjective, point: Point, axes: Vector) -> bool:
    """Look one standard error along each axis, and onwards from the start, for an unchanged value."""
    moves = [*axes.T, *-axes.T]
    travelled = point.x - objective.x0
    if distance := linalg.norm(np.linalg.pinv(axes) @ travelled):
        moves.append(travelled / distance)
    return any(abs(value_or_nan(objective, point.x + move) - point.value) < FLAT for move in moves)
