"""What a fit is asked for, and what it gives back."""

import math
from collections.abc import Callable, Mapping
from copy import replace
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastgd._native.runtime import native_threads
from fastgd.data.block import Array
from fastgd.models.problem.effects import Effects
lazy from fastgd.models.problem.design import Design

EXACT_SOLVERS = ("auto", "newton", "lbfgs", "gd")
MINI_BATCH_SOLVERS = ("sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adam", "adamw")


@dataclass(frozen=True)
class Settings:
    """An estimator's parameters, checked. None stands for "auto".

    Attributes:
        selection: "cv" or "cv1se" while alpha is yet to be chosen. `alpha` is then 1.
        penalty_factor, bounds: As given, since only the columns can say whether they fit. See `Penalty.of`.
    """

    alpha: float
    l1_ratio: float
    fit_intercept: bool
    solver: str
    lr: float | Callable[[Any], Any] | None
    batch_size: int | None
    max_iter: int | None
    tol: float | None
    precondition: bool
    shuffle: bool
    options: Mapping[str, Any]
    seed: int
    n_threads: int
    selection: str | None = None
    standardize: bool = False
    penalty_factor: Any = None
    bounds: Any = None

    @classmethod
    def of(cls, model: Any) -> Settings:
        solver = "newton" if model.solver == "irls" else model.solver
        if solver not in EXACT_SOLVERS + MINI_BATCH_SOLVERS:
            names = ", ".join(EXACT_SOLVERS + MINI_BATCH_SOLVERS)
            raise ValueError(f"solver must be one of {names}; got {solver!r}.")
        for name in ("fit_intercept", "precondition", "shuffle", "warm_start", "standardize"):
            if not isinstance(getattr(model, name), (bool, np.bool_)):
                raise ValueError(f"{name} must be True or False; got {getattr(model, name)!r}.")
        if not (model.solver_options is None or isinstance(model.solver_options, Mapping)):
            raise ValueError(f"solver_options must be a dict; got {model.solver_options!r}.")
        selection = model.alpha if isinstance(model.alpha, str) else None
        if selection not in (None, "cv", "cv1se"):
            raise ValueError(f"alpha must be a number, 'cv' or 'cv1se'; got {selection!r}.")
        settings = cls(
            1.0 if selection else _number("alpha", model.alpha),
            _number("l1_ratio", model.l1_ratio, most=1),
            bool(model.fit_intercept),
            solver,
            model.lr if callable(model.lr) else None if _is_auto(model.lr) else _number("lr", model.lr),
            None if _is_auto(model.batch_size) else _count("batch_size", model.batch_size),
            None if _is_auto(model.max_iter) else _count("max_iter", model.max_iter),
            None if _is_auto(model.tol) else _number("tol", model.tol),
            bool(model.precondition),
            bool(model.shuffle),
            frozendict(model.solver_options or {}),
            _seed(model.random_state),
            native_threads(model.n_threads),
            selection,
            bool(model.standardize),
            model.penalty_factor,
            model.bounds,
        )
        if settings.lr == 0:
            raise ValueError("lr must be positive; got 0.")
        if solver == "lbfgs" and not settings.is_smooth:
            raise ValueError(
                "solver='lbfgs' needs a smooth objective; for an L1 penalty or bounds use solver='auto'."
            )
        if solver in ("gd", *MINI_BATCH_SOLVERS):
            plain = replace(settings, standardize=False, penalty_factor=None)  # which they do support
            plain.require_one_penalty(f"solver={solver!r}", "solver='auto'")
        return settings

    @property
    def l1(self) -> float:
        return self.alpha * self.l1_ratio

    @property
    def l2(self) -> float:
        return self.alpha * (1 - self.l1_ratio)

    @property
    def has_l1(self) -> bool:
        return self.l1 > 0

    @property
    def is_smooth(self) -> bool:
        return not self.has_l1 and self.bounds is None

    @property
    def varies_by_column(self) -> bool:
        """Whether the penalty may differ between columns, so that `alpha > 0` need not hold every one."""
        has_factors = self.standardize or self.penalty_factor is not None
        return (has_factors and self.alpha > 0) or self.bounds is not None

    def require_exact_solver(self, what: str) -> None:
        if self.solver in ("gd", *MINI_BATCH_SOLVERS):
            raise ValueError(f"solver={self.solver!r} does not support {what}; use solver='auto'.")

    def require_one_penalty(self, method: str, remedy: str) -> None:
        """For a method that knows only a given alpha on every raw coefficient."""
        asked = {
            f"alpha={self.selection!r}": self.selection is not None,
            "standardize": self.standardize and self.alpha > 0,
            "penalty_factor": self.penalty_factor is not None and self.alpha > 0,
            "bounds": self.bounds is not None,
        }
        for name, is_asked in asked.items():
            if is_asked:
                raise ValueError(f"{method} does not support {name}; use {remedy}.")

    def refuse_options_except(self, *known: str) -> None:
        for option in self.options:
            if option not in known:
                raise ValueError(f"solver={self.solver!r} has no option {option!r}.")


# The checks name a built-in type before its abstract base, which is many times slower to test.


def _is_auto(value: object) -> bool:
    return value is None or (isinstance(value, str) and value == "auto")


def _number(name: str, value: Any, most: float = math.inf) -> float:
    if not (isinstance(value, (float, Real)) and 0 <= float(value) <= most and math.isfinite(value)):
        limits = "that is finite and not negative" if most == math.inf else f"from 0 to {most}"
        raise ValueError(f"{name} must be a number {limits}; got {value!r}.")
    return float(value)


def _count(name: str, value: Any) -> int:
    if not (isinstance(value, Integral) and int(value) > 0):
        raise ValueError(f"{name} must be a positive integer; got {value!r}.")
    return int(value)


def _seed(random_state: Any) -> int:
    if isinstance(random_state, (int, Integral)) and int(random_state) >= 0:
        return int(random_state)
    if not isinstance(random_state, np.random.RandomState | np.random.Generator | None):
        raise ValueError(f"random_state must be None, a seed or a NumPy generator; got {random_state!r}.")
    return int(np.random.default_rng(random_state).integers(2**63))


def _no_columns() -> Array:
    return np.empty(0, np.intp)


@dataclass
class Solution:
    """The result of a fit.

    Attributes:
        raw: Outputs x (columns in storage order, then the intercept).
        loss_curve: The objective after each iteration or epoch.
        trouble: Why it did not converge, with the remedy; None if it did, or if no test was asked for.
        collinear, separated: Columns, where the number of columns stands for the intercept.
        parameter: The loss's own, where the fit estimated it.
    """

    raw: Array
    loss_curve: list[float]
    converged: bool
    trouble: str | None = None
    collinear: Array = field(default_factory=_no_columns)
    separated: Array = field(default_factory=_no_columns)
    gap: float = math.nan
    method: str = "unknown"
    effects: Effects | None = None
    parameter: float = math.nan


type Refit = Callable[[Design, Settings, Array | None], Solution]  # from a warm start, if any
