"""fastgd's methods inside `scipy.optimize.minimize`."""

from collections.abc import Callable
from typing import Any

from scipy.optimize import OptimizeResult

from .methods import checked_name
from .minimizer import minimize

KEYWORDS = ("lr", "tol", "max_iter", "keep_path")
SCIPY_SPELLINGS = {"maxiter": "max_iter", "gtol": "tol", "maxcor": "memory"}


def scipy_method(method: str, **defaults: Any) -> Callable[..., OptimizeResult]:
    """Return a ``method=`` for ``scipy.optimize.minimize``, and for what is built on it.

    SciPy's ``options``, and ``defaults`` below them, may hold ``lr``, ``tol``, ``maxiter``, ``keep_path``,
    ``disp`` and the method's own options. Bounds and constraints raise ValueError.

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
        if bounds is not None or constraints:
            refused = "constraints" if bounds is None else "bounds"
            raise ValueError(f"fastgd's {self._name} cannot honour {refused}; use SciPy's L-BFGS-B or SLSQP")
        settings = [*self._defaults.items(), *given.items()]
        options = {SCIPY_SPELLINGS.get(key, key): value for key, value in settings}
        keywords = {key: options.pop(key) for key in KEYWORDS if key in options}
        display = options.pop("disp", False)
        result = minimize(
            fun, x0, args, self._name, jac, hess, hessp, callback=callback, options=options, **keywords
        )
        if display:
            print(result.message)
        return result
