"""The methods of `minimize` by name, built from their options."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from .. import optimizers
from .._native.runtime import native_threads
from ..schedules import LearningRate
from ..solvers.bounded_lbfgs import BoundedLBFGS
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
ALIASES = {"sgd": "gd", "l-bfgs": "lbfgs", "l-bfgs-b": "lbfgs", "newton-cg": "newton"}
MAX_DENSE = 20_000  # variables; their Hessian takes 3.2 GB

Curvature = DenseCurvature | ProductCurvature


def checked_name(method: str) -> str:
    """Return the standard spelling of a method's name."""
    name = ALIASES.get(str(method).lower(), str(method).lower())
    if name not in NAMES:
        raise ValueError(f"unknown method {method!r}; choose from {', '.join(NAMES)}")
    return name


def option_names(name: str, lr: LearningRate | None, *, has_product: bool) -> list[str]:
    """Return the keys that `options` may have. `has_product`: there is a `hessp` and no `hess`."""
    if name == "lbfgs":
        return ["memory", "precondition", "n_threads"]
    if name == "newton" or (name == "gd" and lr is None):
        return ["precondition", "n_threads"] if name == "newton" and has_product else ["n_threads"]
    return list(inspect.signature(optimizers.METHODS["sgd" if name == "gd" else name][0]).parameters)


def build_method(
    name: str, objective: UserObjective, lr: LearningRate | None, options: Mapping[str, Any] | None
) -> tuple[Method, Curvature]:
    """Return the method, and what it knows of the curvature."""
    options = dict(options or {})
    has_product = objective.has_product and not objective.has_hessian
    if name in ("newton", "lbfgs") or (name == "gd" and lr is None):
        known = option_names(name, lr, has_product=has_product)
        if unknown := [option for option in options if option not in known]:
            case = {"gd": " without lr", "newton": " with hessp" if has_product else " with a dense Hessian"}
            raise ValueError(
                f"{name}{case.get(name, '')} has no option {unknown[0]!r}; it takes {', '.join(known)}"
            )
    n_threads = options.pop("n_threads", None)
    native_threads(n_threads)
    box = objective.box
    curvature: Curvature = ProductCurvature(objective)
    if name in ("newton", "lbfgs") and lr is not None:
        raise ValueError(f"{name} finds its own step length and takes no lr")
    if name == "lbfgs":
        memory, precondition = options.get("memory", 10), _flat(objective, options)
        if box is None:
            return LBFGS(memory, precondition, n_threads=n_threads), curvature
        return BoundedLBFGS(box, memory, precondition, n_threads), curvature
    if name == "newton":
        if has_product:
            curvature = ProductCurvature(objective, _flat(objective, options))
        else:
            if objective.x0.size > MAX_DENSE:
                raise ValueError(
                    f"a dense Hessian for {objective.x0.size:,} variables is too large (the limit is "
                    f"{MAX_DENSE:,}); pass hessp, or use method='lbfgs'"
                )
            curvature = DenseCurvature(objective)
        return Newton(curvature.newton_step, wolfe if box is None else box.search), curvature
    if name == "gd" and lr is None:
        return SteepestDescent(box), curvature
    rule = optimizers.resolve_method("sgd" if name == "gd" else name, options, clipping=True)
    return UpdateRule(lambda x: rule.build(x, lr, n_threads), objective.x0, box), curvature


def _flat(objective: UserObjective, options: Mapping[str, Any]) -> Callable[[Vector], Vector] | None:
    """Return the user's preconditioner as a function of flat vectors."""
    precondition = options.get("precondition")
    if precondition is None:
        return None
    if not callable(precondition):
        raise TypeError("precondition must be a function that multiplies a vector by an inverse Hessian")
    return lambda v: objective.received(precondition(objective.handed(v)), "the result of precondition")
