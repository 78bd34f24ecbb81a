"""The methods of `minimize` by name, built from their options."""

from collections.abc import Callable, Mapping
from typing import Any

from .. import optimizers
from .._native.runtime import native_threads
from ..schedules import LearningRate
from ..solvers.driver import Method
from ..solvers.lbfgs import LBFGS
from ..solvers.newton import Newton
from ..solvers.objective import Vector
from ..solvers.search import wolfe
from ..solvers.steepest import SteepestDescent
from ..solvers.update_rule import UpdateRule
from .curvature import DenseCurvature, ProductCurvature
from .objective import UserObjective

NAMES = ("gd", "momentum", "nesterov", "adagrad", "rmsprop", "adam", "adamw", "newton", "lbfgs")
ALIASES = {"sgd": "gd", "l-bfgs": "lbfgs"}
MAX_DENSE = 20_000  # variables; their Hessian takes 3.2 GB

Curvature = DenseCurvature | ProductCurvature


def checked_name(method: str) -> str:
    """Return the standard spelling of a method's name."""
    name = ALIASES.get(str(method).lower(), str(method).lower())
    if name not in NAMES:
        raise ValueError(f"unknown method {method!r}; choose from {', '.join(NAMES)}")
    return name


def build_method(
    name: str, objective: UserObjective, lr: LearningRate | None, options: Mapping[str, Any] | None
) -> tuple[Method, Curvature]:
    """Return the method, and what it knows of the curvature."""
    options = dict(options or {})
    n_threads = options.pop("n_threads", None)
    native_threads(n_threads)
    curvature: Curvature = ProductCurvature(objective)
    if name in ("newton", "lbfgs") and lr is not None:
        raise ValueError(f"{name} finds its own step length and takes no lr")
    if name == "lbfgs":
        _refuse_others(name, options, "memory", "precondition")
        return LBFGS(options.get("memory", 10), _flat(objective, options), n_threads=n_threads), curvature
    if name == "newton":
        if objective.has_product and not objective.has_hessian:
            _refuse_others("newton with hessp", options, "precondition")
            curvature = ProductCurvature(objective, _flat(objective, options))
        else:
            _refuse_others("newton with a dense Hessian", options)
            if objective.x0.size > MAX_DENSE:
                raise ValueError(
                    f"a dense Hessian for {objective.x0.size:,} variables is too large (the limit is "
                    f"{MAX_DENSE:,}); pass hessp, or use method='lbfgs'"
                )
            curvature = DenseCurvature(objective)
        return Newton(curvature.newton_step, wolfe), curvature
    if name == "gd" and lr is None:
        _refuse_others("gd without lr", options)
        return SteepestDescent(), curvature
    rule = optimizers.resolve_method("sgd" if name == "gd" else name, options, clipping=True)
    return UpdateRule(lambda x: rule.build(x, lr, n_threads), objective.x0), curvature


def _refuse_others(name: str, options: Mapping[str, Any], *known: str) -> None:
    if unknown := [option for option in options if option not in known]:
        raise ValueError(f"{name} has no option {unknown[0]!r}; it takes {', '.join([*known, 'n_threads'])}")


def _flat(objective: UserObjective, options: Mapping[str, Any]) -> Callable[[Vector], Vector] | None:
    """Return the user's preconditioner as a function of flat vectors."""
    precondition = options.get("precondition")
    if precondition is None:
        return None
    if not callable(precondition):
        raise TypeError("precondition must be a function that multiplies a vector by an inverse Hessian")
    return lambda v: objective.received(precondition(objective.handed(v)), "the result of precondition")
