"""Maximum likelihood, with standard errors from the observed information."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from ..errors import warn
from ..solvers.driver import Status
from ..solvers.objective import Vector
from .covariance import covariance_root
from .minimizer import minimize_objective
from .objective import UserObjective

MEMORY = 30  # of L-BFGS; a likelihood costs far more than a long history does
NOT_IDENTIFIED = (
    "The log-likelihood is flat or kinked in some direction: the parameters are not identified, the maximum "
    "is at infinity, or it is not smooth. Remove a parameter, or add a penalty."
)


@dataclass(frozen=True, eq=False)
class LikelihoodFit:
    """The result of `mle`.

    ``cov`` is over the flattened parameters. It is NaN unless ``success``, and for those ``at_bound``.
    """

    params: Vector
    std_errors: Vector
    cov: Vector
    loglike: float
    success: bool
    message: str
    n_iter: int
    at_bound: NDArray[np.bool_]


def mle(
    loglike: Callable[..., Any],
    x0: ArrayLike,
    score: Callable[..., Any] | None = None,
    hess: Callable[..., Any] | None = None,
    *,
    args: Any = (),
    bounds: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
) -> LikelihoodFit:
    """Maximise ``loglike(params, *args)``, starting from ``x0``.

    ``loglike`` returns the total, or one term for each observation. ``score`` and ``hess`` are the gradient
    and Hessian of the total, and come from finite differences if missing. The covariance is the inverse of
    the observed information, -hess at the maximum. Without a proper maximum, a RuntimeWarning gives the cause
    and the standard errors are NaN.

    ``bounds``, ``tol`` and ``max_iter`` are as in `minimize`. A parameter that ends on a bound is marked in
    ``at_bound`` and has no standard error; those of the others treat it as known.

    >>> counts = np.array([2, 4, 3, 7])
    >>> fit = mle(lambda rate: counts * np.log(rate) - rate, 1.0)
    >>> print(fit.params.round(5), fit.std_errors.round(5))
    4.0 1.0
    """
    objective = UserObjective(
        _negated("loglike", loglike, _total),
        x0,
        args,
        None if score is None else _negated("score", score, np.asarray),
        None if hess is None else _negated("hess", hess, _dense),
        bounds=bounds,
    )
    method, options = ("lbfgs", {"memory": MEMORY}) if hess is None else ("newton", None)
    result, run = minimize_objective(
        objective, method, tol=tol, max_iter=max_iter, options=options, wants_hessian=True
    )
    point, message, root = run.trace.point, result.message, None
    at_bound = np.zeros(point.x.size, bool) if objective.box is None else objective.box.touches(point.x)
    if result.success:
        with np.errstate(all="ignore"):
            root = covariance_root(objective, point, ~at_bound, run.model)
    if root is None:
        cov = np.full((point.x.size, point.x.size), np.nan)
        message = NOT_IDENTIFIED if result.success or result.status == Status.PLATEAU.value else message
        warn(f"mle found no proper maximum. {message}", RuntimeWarning)
    else:
        cov = root @ root.T
        if at_bound.any():
            cov[at_bound] = cov[:, at_bound] = np.nan
            message += (
                f" On a bound, without a standard error: parameters {np.flatnonzero(at_bound).tolist()}."
            )
    std_errors, at_bound = np.sqrt(cov.diagonal()).reshape(objective.shape), at_bound.reshape(objective.shape)
    return LikelihoodFit(
        result.x, std_errors, cov, -result.fun, root is not None, message, result.nit, at_bound
    )


def _negated(name: str, function: Callable[..., Any], convert: Callable[[Any], Any]) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError(f"{name} must be a function; got {function!r}")
    return lambda *arguments: -convert(function(*arguments))


def _dense(matrix: Any) -> Any:
    return matrix if sparse.issparse(matrix) else np.asarray(matrix)


def _total(terms: Any) -> Any:
    """A pandas Series would skip the NaN that marks parameters outside the domain."""
    return terms if isinstance(terms, float) else np.asanyarray(terms).sum(dtype=np.float64)
