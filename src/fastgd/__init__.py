"""Gradient-based fitting at the speed of memory.

Importing this package loads NumPy alone; SciPy and scikit-learn load with the first name that needs them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._native.runtime import build_info
from .errors import CollinearityWarning, DivergenceError, SeparationWarning

if TYPE_CHECKING:
    import fastgd.plot
    import fastgd.reference
    import fastgd.schedules
    import fastgd.torch  # noqa: F401

    from .data import scan_parquet
    from .functions import check_gradient, minimize, mle, scipy_method
    from .models import GLM, LinearRegression, LogisticRegression
    from .optimizers import SGD, Adagrad, Adam, AdamW, RMSprop

__all__ = [
    "GLM",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "CollinearityWarning",
    "DivergenceError",
    "LinearRegression",
    "LogisticRegression",
    "RMSprop",
    "SeparationWarning",
    "build_info",
    "check_gradient",
    "minimize",
    "mle",
    "scan_parquet",
    "scipy_method",
]

_SUBMODULES = ("plot", "reference", "schedules", "torch")
_HOMES = {
    "scan_parquet": "data",
    **dict.fromkeys(("check_gradient", "minimize", "mle", "scipy_method"), "functions"),
    **dict.fromkeys(("GLM", "LinearRegression", "LogisticRegression"), "models"),
    **dict.fromkeys(("SGD", "Adagrad", "Adam", "AdamW", "RMSprop"), "optimizers"),
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f".{name}", __name__)
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
