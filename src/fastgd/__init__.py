"""Gradient-based fitting at the speed of memory.

Importing this package loads NumPy alone; SciPy and scikit-learn load with the first name that needs them.
"""

from importlib import import_module
from typing import Any

from ._native.runtime import build_info
from .errors import CollinearityWarning, CovarianceWarning, DivergenceError, SeparationWarning
lazy from .data import scan_csv, scan_parquet
lazy from .functions import check_gradient, minimize, mle, scipy_method
lazy from .models import (
    GLM,
    HuberRegressor,
    LinearRegression,
    LinearSVC,
    LogisticRegression,
    QuantileRegressor,
)
lazy from .models.api.json_form import from_json
lazy from .optimizers import SGD, Adagrad, Adam, AdamW, RMSprop, Rows

__all__ = [
    "GLM",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "CollinearityWarning",
    "CovarianceWarning",
    "DivergenceError",
    "HuberRegressor",
    "LinearRegression",
    "LinearSVC",
    "LogisticRegression",
    "QuantileRegressor",
    "RMSprop",
    "Rows",
    "SeparationWarning",
    "build_info",
    "check_gradient",
    "from_json",
    "minimize",
    "mle",
    "scan_csv",
    "scan_parquet",
    "scipy_method",
]


def __getattr__(name: str) -> Any:
    # As lazy imports, `plot` and `torch` would break `inspect.getmembers` where their extras are missing.
    if name in ("plot", "reference", "schedules", "torch"):
        return import_module(f".{name}", __name__)
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
