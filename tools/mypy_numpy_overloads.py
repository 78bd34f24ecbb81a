"""A mypy plugin that infers each argument of a call into NumPy once, rather than once for each overload.

NumPy's operators, indexing and ufuncs have up to sixty overloads. mypy infers an argument anew in the context
of each, so its time is exponential in the depth of an expression: half a minute for
`np.sqrt(np.maximum(a, np.where(a > 0, a * a, np.exp(a))))`. Every overload is still tried as it is written.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from mypy import nodes
from mypy.options import Options
from mypy.plugin import Plugin
from mypy.types import Type

# Literals, displays and lambdas are left out, because their types depend on what the overload expects.
_COMPUTED = (nodes.CallExpr, nodes.OpExpr, nodes.UnaryExpr, nodes.ComparisonExpr, nodes.IndexExpr)


class InferArgumentsOnce(Plugin):
    """For each call, mypy shows a plugin all the overloads' signatures first, and then their results."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._call: nodes.Context | None = None  # the one whose signatures are being shown
        self._inferred: dict[nodes.Context, dict[nodes.Expression, Type]] = {}

    def get_function_signature_hook(self, fullname: str) -> Callable[[Any], Any] | None:
        return self._on_signature if fullname.startswith("numpy.") else None

    def get_function_hook(self, fullname: str) -> Callable[[Any], Type] | None:
        return self._on_result if fullname.startswith("numpy.") else None

    get_method_signature_hook = get_function_signature_hook
    get_method_hook = get_function_hook

    def _on_signature(self, hook: Any) -> Any:
        if hook.context is not self._call:
            checker, inferred = hook.api.expr_checker, {}
            for argument in _computed(_arguments(hook)):
                checker.type_overrides.pop(argument, None)  # from an earlier visit, as in a loop
                checker.type_overrides[argument] = inferred[argument] = checker.accept(argument)
            self._call, self._inferred[hook.context] = hook.context, inferred
        return hook.default_signature

    def _on_result(self, hook: Any) -> Type:
        self._call = None
        # mypy drops the overrides once it has tried each member of a union.
        for argument, inferred in self._inferred.get(hook.context, {}).items():
            hook.api.expr_checker.type_overrides.setdefault(argument, inferred)
        return hook.default_return_type


def _arguments(hook: Any) -> Iterable[nodes.Expression]:
    # `hook.args` has only those that this overload has a parameter for.
    return hook.context.args if isinstance(hook.context, nodes.CallExpr) else chain(*hook.args)


def _computed(expressions: Iterable[nodes.Expression]) -> Iterator[nodes.Expression]:
    for expression in expressions:
        if isinstance(expression, nodes.ListExpr | nodes.TupleExpr):
            yield from _computed(expression.items)
        elif isinstance(expression, _COMPUTED):
            yield expression


def plugin(version: str) -> type[Plugin]:
    return InferArgumentsOnce
