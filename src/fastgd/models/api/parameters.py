"""The constructor parameters that every estimator has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, dataclass_transform

from sklearn.base import BaseEstimator


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(field,))
def with_parameters[T](cls: type[T]) -> type[T]:
    """Write `__init__` from the annotated attributes of a class and of the bases that are so marked.

    scikit-learn reads an estimator's parameters from that signature, so it must list them all.
    """
    return dataclass(kw_only=True, eq=False, repr=False)(cls)


@with_parameters
class Parameters(BaseEstimator):
    """`LinearRegression` documents them. A new one needs its default in `persistence._from_format_2`."""

    formula: str | None = None
    absorb: str | Sequence[str] | None = None
    categorical: str | int | Sequence[str | int] | None = None
    missing: str = "raise"
    alpha: float | str = 0.0
    l1_ratio: float = 0.0
    cv: Any = 5
    standardize: bool = False
    penalty_factor: Any = None
    bounds: Any = None
    fit_intercept: bool = True
    solver: str = "auto"
    lr: float | str | Callable[[Any], Any] = "auto"
    batch_size: int | str = "auto"
    max_iter: int | None = None
    tol: float | str = "auto"
    precondition: bool = True
    shuffle: bool = True
    solver_options: Mapping[str, Any] | None = None
    warm_start: bool = False
    random_state: Any = 0
    n_threads: int | None = None
    verbose: bool | str = "auto"
