"""Maximum likelihood, with standard errors from the observed information."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse
from scipy.optimize import OptimizeResult

from ..errors import warn
from ..solvers.driver import Status
from ..solvers.objective import Point, Vector
from ..solvers.vectors import conform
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
    max_iter = 200 if max_iter is None else max_iter
    result = minimize_objective(objective, "newton", tol=tol, max_iter=max_iter)
    point, n_iter, message, cov = _end_of(result), result.nit, result.message, None
    # Differences along correlated parameters can bias or stall the run; along uncorrelated axes they do not.
    polish = tol is None and not objective.has_gradient
    if result.success or (polish and result.status == Status.STALLED.value):
        with np.errstate(all="ignore"):
            peak = _survey(objective, point, max_iter - n_iter if polish else None)
        if peak is not None:
            point, cov, n_iter = peak.point, peak.axes @ peak.axes.T, n_iter + peak.n_iter
            message = Status.CONVERGED.message
        elif result.success:
            message = NOT_IDENTIFIED
    success = cov is not None
    if cov is None:
        warn(f"mle found no proper maximum. {message}", RuntimeWarning)
        cov = np.full((point.x.size, point.x.size), np.nan)
    params, std_errors = point.x.reshape(objective.shape), np.sqrt(cov.diagonal()).reshape(objective.shape)
    return LikelihoodFit(params, std_errors, cov, -point.value, success, message, n_iter)


def _negated(name: str, function: Callable[..., Any], convert: Callable[[Any], Any]) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError(f"{name} must be a function; got {function!r}")
    return lambda *arguments: -convert(function(*arguments))


def _dense(matrix: Any) -> Any:
    return matrix if sparse.issparse(matrix) else np.asarray(matrix)


def _end_of(result: OptimizeResult) -> Point:
    return Point(result.x.ravel(), result.fun, result.jac.ravel())


class _Peak(NamedTuple):
    point: Point
    axes: Vector  # each column is a move of one standard error, uncorrelated with the others
    n_iter: int


def _survey(objective: UserObjective, point: Point, max_iter: int | None) -> _Peak | None:
    """Measure the maximum near `point`, moving onto it if given `max_iter`; None if it is not a proper one.

    Inverting differences of correlated parameters magnifies their error, so they are taken again along the
    axes of the last estimate until that is confirmed.
    """
    n = point.x.size
    information, axes, n_iter, arrived = objective.hessian(point), np.eye(n), 0, max_iter is None
    for _ in range(5):
        scale = np.sqrt(np.abs(information.diagonal()))
        if not (np.isfinite(information).all() and scale.all()):
            return None
        values, vectors = linalg.eigh(information / scale / scale[:, None])
        axes = axes @ (vectors / scale[:, None] / np.sqrt(np.maximum(np.abs(values), 1e-16)))
        if arrived and (objective.has_hessian or np.allclose(information, np.eye(n), atol=0.1)):
            proper = values[0] > 4 * n * np.finfo(float).eps and not _is_flat(objective, point, axes)
            return _Peak(point, axes, n_iter) if proper else None
        # The unit that balances truncation against the rounding of the value and of x.
        units = np.maximum(max(1.0, abs(point.value)), np.abs(_inverse(axes)) @ np.abs(point.x)) ** 0.25
        local = _along(objective, point.x, axes * units)
        if max_iter is None:
            centre = local.evaluate(local.x0)
        else:
            result = minimize_objective(local, "newton", max_iter=min(max_iter - n_iter, 20))
            centre, n_iter, arrived = _end_of(result), n_iter + result.nit, result.success
            point = objective.evaluate(conform(point.x + axes * units @ centre.x, point.x))
        if objective.has_hessian:
            information = axes.T @ objective.hessian(point) @ axes
        else:
            information = local.hessian(centre) / units / units[:, None]
    return None


def _along(objective: UserObjective, origin: Vector, basis: Vector) -> UserObjective:
    """Return the objective as a function of z, where x = origin + basis z."""
    local = UserObjective(
        lambda z: value_or_nan(objective, origin + basis @ z),
        np.zeros(origin.size),
        jac=objective.has_gradient and (lambda z: objective.gradient(origin + basis @ z) @ basis),
    )
    local.eps = objective.eps
    return local


def _inverse(axes: Vector) -> Vector:
    std_errors = linalg.norm(axes, axis=1, check_finite=False)
    return np.linalg.pinv(axes / std_errors[:, None]) / std_errors


def _is_flat(objective: UserObjective, point: Point, axes: Vector) -> bool:
    """Look one standard error along each axis, and onwards from the start, for an unchanged value."""
    moves = [*axes.T, *-axes.T]
    travelled = point.x - objective.x0
    if distance := linalg.norm(_inverse(axes) @ travelled):
        moves.append(travelled / distance)
    return any(abs(value_or_nan(objective, point.x + move) - point.value) < FLAT for move in moves)
