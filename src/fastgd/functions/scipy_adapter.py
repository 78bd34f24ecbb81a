"""fastgd's methods inside `scipy.optimize.minimize`."""

from collections.abc import Callable
from typing import Any

from scipy.optimize import OptimizeResult, OptimizeWarning

from ..errors import warn
from .methods import checked_name, option_names
from .minimizer import minimize

KEYWORDS = ("lr", "tol", "max_iter", "keep_path")
SCIPY_SPELLINGS = {"maxiter": "max_iter", "gtol": "tol", "maxcor": "memory"}


def scipy_method(method: str, **defaults: Any) -> Callable[..., OptimizeResult]:
    """Return a ``method=`` for ``scipy.optimize.minimize``, and for what is built on it.

    SciPy's ``options``, and ``defaults`` below them, may hold ``lr``, ``tol``, ``gtol``, ``maxiter``,
    ``keep_path``, ``disp`` and the method's own options. As in SciPy, ``gtol`` overrides ``tol``, and an
    unknown option gives an OptimizeWarning. Constraints raise ValueError.

    >>> from scipy import optimize
    >>> adam = scipy_method("adam", lr=0.1)
    >>> optimize.minimize(lambda x: (x[0] - 3) ** 2, [0.0], method=adam).x.round(4)
    array([3.])
    """
    return _ScipyMethod(checked_name(method), defaults)


class _ScipyMethod:
    """A class rather than a closure, so that it can be pickled for worker processes."""

    def __init__(self, name: str, defaults: dict[str, Any]) -> None:
        self._name, self._defaults = name, defaults

    def __call__(
        self,
        fun: Callable[..., Any],
        x0: Any,
        args: Any = (),
        *,
        jac: Any = None,
        hess: Any = None,
        hessp: Any = None,
        bounds: Any = None,
        constraints: Any = (),
        callback: Callable[..., Any] | None = None,
        **given: Any,
    ) -> OptimizeResult:
        if constraints:
            raise ValueError(f"fastgd's {self._name} cannot honour constraints; use SciPy's SLSQP")
        options = _respelt(self._defaults) | _respelt(given)
        keywords = {key: options.pop(key) for key in KEYWORDS if key in options}
        display = options.pop("disp", False)
        known = option_names(
            self._name, keywords.get("lr"), has_product=callable(hessp) and not callable(hess)
        )
        if unknown := [key for key in options if key not in known]:
            warn(f"Unknown solver options: {', '.join(unknown)}", OptimizeWarning)
        keywords["options"] = {key: value for key, value in options.items() if key in known}
        result = minimize(fun, x0, args, self._name, jac, hess, hessp, bounds, callback=callback, **keywords)
        if display:
            print(result.message)
        return result


def _respelt(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options under fastgd's names. Where both are given, SciPy's wins."""
    ours = {key: value for key, value in options.items() if key not in SCIPY_SPELLINGS}
    return ours | {name: options[key] for key, name in SCIPY_SPELLINGS.items() if key in options}
