"""The public `minimize`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from .._settings import checked_number
from ..schedules import LearningRate
from ..solvers.driver import Status
from .methods import build_method, checked_name
from .objective import Derivative, UserObjective
from .run import Run

REMEDIES = {
    Status.MAX_ITER: "Raise max_iter.",
    Status.STALLED: "Check for kinks, noise or a large constant term, supply jac, or raise tol.",
    Status.NON_FINITE: "Start inside the function's domain, and give bounds if the minimum is on its edge.",
    Status.UNBOUNDED: "Check the objective's sign, or add a penalty.",
    Status.DIVERGED: "Lower lr.",
    Status.OSCILLATING: "Lower lr, or let a schedule decay it.",
    Status.BAD_GRADIENT: "fastgd.check_gradient shows which entries are off.",
    Status.SADDLE: "Start from another point.",
    Status.PLATEAU: "Start from another point. If the best value lies at infinity, add bounds or a penalty.",
}
FIXED_RATE_REMEDIES = REMEDIES | {
    Status.MAX_ITER: "Raise lr or max_iter.",
    Status.STALLED: "Raise lr or tol, or remove weight_decay.",
    Status.NON_FINITE: "Start inside the function's domain, or lower lr.",
}


def minimize(
    fun: Callable[..., Any],
    x0: ArrayLike,
    args: Any = (),
    method: str = "lbfgs",
    jac: Derivative = None,
    hess: Derivative = None,
    hessp: Derivative = None,
    bounds: Any = None,
    *,
    lr: LearningRate | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    callback: Callable[..., Any] | None = None,
    keep_path: bool = False,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResult:
    """Find a local minimum of the smooth function ``fun(x, *args)``, starting from ``x0``.

    Parameters
    ----------
    fun
        Returns a number; NaN or infinity outside its domain.
    x0
        Of any shape. Work is in float32 if it is float32, and otherwise in float64.
    method
        ``lbfgs``, ``newton``, ``gd``, ``momentum``, ``nesterov``, ``adagrad``, ``rmsprop``, ``adam`` or
        ``adamw``.
    jac
        ``jac(x, *args)`` returns the gradient; True means that ``fun`` returns (value, gradient).
    hess, hessp
        For ``newton``: ``hess(x, *args)`` returns the Hessian, or ``hessp(x, v, *args)`` its product with v.
        Derivatives that are missing come from finite differences.
    bounds
        A ``(low, high)`` pair for each variable, with None for no bound, or SciPy's ``Bounds``. No function
        is called outside them, and ``x0`` is moved inside.
    lr
        A learning rate, or a function of the step count. Without one, ``gd`` searches for each step and the
        other update rules use their optimizer's default.
    tol
        Stop when the gradient's Euclidean norm is at most this. The default test does not depend on the
        units of x or of the function.
    max_iter
        By default 1,000 for ``newton`` and 10,000 for the others.
    callback
        ``callback(x)`` or ``callback(intermediate_result)``, after each step. It may raise StopIteration.
    options
        The method's own settings: ``memory`` and ``precondition`` for ``lbfgs``, ``precondition`` for
        ``newton`` with ``hessp``, an optimizer's keyword arguments for the update rules, and ``n_threads``.

    Returns
    -------
    SciPy's ``OptimizeResult``. ``x``, ``fun`` and ``jac`` belong to the last accepted point. When ``success``
    is False, ``message`` says what happened and what to try. ``loss_curve``, and ``path`` if ``keep_path``,
    start at ``x0``.

    >>> result = minimize(lambda x: ((x - [1, 2]) ** 2).sum(), [0, 0])
    >>> result.success, result.x.round(6)
    (True, array([1., 2.]))
    """
    objective = UserObjective(fun, x0, args, jac, hess, hessp, bounds)
    return minimize_objective(objective, method, lr, tol, max_iter, callback, keep_path, options)[0]


def minimize_objective(
    objective: UserObjective,
    method: str,
    lr: LearningRate | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    callback: Callable[..., Any] | None = None,
    keep_path: bool = False,
    options: Mapping[str, Any] | None = None,
    *,
    wants_hessian: bool = False,
) -> tuple[OptimizeResult, Run]:
    """Do the work of `minimize`, for a caller that also needs what the run has measured."""
    name = checked_name(method)
    tol = None if tol is None else checked_number("tol", tol)
    max_iter = (1000 if name == "newton" else 10_000) if max_iter is None else _checked_count(max_iter)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function; got {callback!r}")
    solver, curvature = build_method(name, objective, lr, options)
    with np.errstate(all="ignore"):  # trial steps are meant to find the edge of the domain
        run = Run(objective, solver, curvature, tol, max_iter, callback, keep_path, wants_hessian)
        status, trace = run.finish(), run.trace
    remedy = (REMEDIES if run.searches else FIXED_RATE_REMEDIES).get(status, "")
    result = OptimizeResult(
        x=trace.point.x.reshape(objective.shape),
        fun=trace.point.value,
        jac=trace.point.gradient.reshape(objective.shape),
        success=status is Status.CONVERGED,
        status=status.value,
        message=f"{status.message} {remedy}".strip(),
        nit=trace.n_iter,
        nfev=objective.nfev,
        njev=objective.njev,
        nhev=objective.nhev,
        loss_curve=np.array(trace.losses),
    )
    if trace.path is not None:
        result["path"] = np.array(trace.path).reshape(-1, *objective.shape)
    return result, run


def _checked_count(max_iter: Any) -> int:
    if not (checked_number("max_iter", max_iter)).is_integer():
        raise ValueError(f"max_iter must be a whole number; got {max_iter}")
    return int(max_iter)
