"""One variable of a formula: a column's name, or a Python expression over columns."""

import ast
import re
from collections.abc import Callable, Mapping
from copy import replace
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
lazy from formulaic.utils.code import sanitize_variable_names

from fastgd.data.block import Array
from fastgd.data.factors import Column, Factor
from fastgd.data.formula.transforms import MODULES, ROW_WISE, STATEFUL, functions

type State = dict[int, Any]  # what each call of an expression learned in training, by its position

_ROW_WISE_NUMPY = frozenset(
    {"where", "clip", "isin", "round", "pi", "e", "inf", "nan", "datetime64", "timedelta64"}
)
_SUMMARIES = frozenset({"mean", "std", "var", "min", "max", "sum", "median", "quantile", "percentile"})
_CONTRASTS = frozenset({"treatment", "SAS", "sum", "helmert", "diff", "poly"})
_ARITHMETIC = (
    ast.BinOp,
    ast.UnaryOp,
    ast.Compare,
    ast.Constant,
    ast.List,
    ast.Tuple,
    ast.Name,
    ast.Expression,
)
_SYMBOLS = (ast.operator, ast.unaryop, ast.cmpop, ast.expr_context)


@dataclass(frozen=True)
class Expression:
    """`text` is code only if the formula wrote it so. A column's name is looked up, whatever it holds."""

    text: str
    is_code: bool = False

    @property
    def columns(self) -> tuple[str, ...]:
        return _compile(self.text).columns if self.is_code else (self.text,)

    @property
    def is_bare_column(self) -> bool:
        """Whether its values are a column's own, as in `g` and `C(g, ...)`."""
        return not self.is_code or bool(re.match(r"C\((\w+|`[^`]*`)[,)]", self.text))

    @property
    def needs_all_rows(self) -> bool:
        """False if each row's value surely depends on that row alone."""
        return self.is_code and not _uses_only(self.text, _is_row_wise)

    @property
    def calls_python(self) -> bool:
        """Whether it goes beyond arithmetic and the transforms that are known to do nothing else."""
        return self.is_code and not _uses_only(self.text, _is_harmless)

    def evaluate(self, columns: Mapping[str, Column], state: State, *, learn: bool = False) -> Column:
        """A factor, or an array with a row for each row. With `learn`, the rows are all the training rows."""
        if not self.is_code:
            return columns[self.text]
        program = _compile(self.text)
        n_rows = len(columns[program.columns[0]]) if program.columns else 0

        def keep(position: int, call: Callable[[], Any]) -> Any:
            """A summary of a column, such as its mean, keeps its value from training."""
            if position in state:
                return state[position]
            value = call()
            is_summary = isinstance(value, np.generic | int | float) or (
                type(value) is np.ndarray and value.shape[:1] != (n_rows,)
            )
            if learn and is_summary:
                state[position] = value
            return value

        scope = {
            **functions(),
            "__builtins__": {"__import__": __import__},  # which NumPy's methods look for
            "_column": lambda name: _as_operand(columns[name]),
            "_factor": columns.__getitem__,
            "_state": lambda position: state.setdefault(position, {}),
            "_keep": keep,
        }
        try:
            with np.errstate(all="ignore"):  # a NaN or infinity is reported with its row
                return _as_column(eval(program.code, scope), n_rows)
        except MemoryError:
            raise
        except Exception as error:
            raise ValueError(f"The formula's {self.text} cannot be evaluated: {error}") from error

    def on_numbers(self, state: State) -> Callable[[Mapping[str, float]], list[float]]:
        """A quicker `evaluate` for one row of numbers, which gives the value in each of its columns."""
        code, needs_arrays = _compile(self.text).code, self.needs_all_rows
        scope = {
            **functions(),
            "__builtins__": {"__import__": __import__},
            "_state": state.__getitem__,
            "_keep": lambda position, call: state[position] if position in state else call(),
        }

        @np.errstate(all="ignore")
        def evaluate(numbers: Mapping[str, float]) -> Any:
            if not needs_arrays:
                return [eval(code, {**scope, "_column": lambda name: np.float64(numbers[name])})]
            value = eval(code, {**scope, "_column": lambda name: np.array([numbers[name]])})
            return np.ravel(_as_column(value, 1)).tolist()  # type: ignore[arg-type]

        return evaluate


def _as_operand(column: Column) -> Array:
    """Numbers as float64, in which no power or product wraps round; and never writable."""
    values = column.decode() if isinstance(column, Factor) else column
    values = values.astype(np.float64, copy=False).view() if values.dtype.kind in "iuf" else values.view()
    values.flags.writeable = False
    return values


def _as_column(value: Any, n_rows: int) -> Column:
    value = getattr(value, "__wrapped__", value)  # formulaic's transforms return proxies
    if isinstance(value, dict):
        value = np.stack(list(value.values())).T
    column = value if isinstance(value, Factor) else np.asarray(value)
    shape = column.codes.shape if isinstance(column, Factor) else column.shape
    if shape[:1] != (n_rows,) or len(shape) > 2:
        raise ValueError(f"it must give a value for each of the {n_rows} rows, but its shape is {shape}.")
    return column


class _Program(NamedTuple):
    code: CodeType
    columns: tuple[str, ...]


def _syntax(text: str) -> tuple[ast.Expression, dict[str, str]]:
    """The tree, and the column that each stand-in for a name in backticks means."""
    aliases: dict[str, str] = {}
    return ast.parse(sanitize_variable_names(text, {}, aliases, template="_quoted_{}"), mode="eval"), aliases


@lru_cache(1024)
def _compile(text: str) -> _Program:
    tree, aliases = _syntax(text)
    rewriter = _Rewriter(aliases)
    code = compile(ast.fix_missing_locations(rewriter.visit(tree)), "<formula>", "eval")
    return _Program(code, tuple(dict.fromkeys(rewriter.columns)))


def _call(function: str, *arguments: Any) -> ast.Call:
    nodes = [value if isinstance(value, ast.expr) else ast.Constant(value) for value in arguments]
    return ast.Call(ast.Name(function), nodes)


class _Rewriter(ast.NodeTransformer):
    """Makes columns look-ups, and gives each call its own state, even if two are written alike."""

    def __init__(self, aliases: dict[str, str]) -> None:
        self._aliases, self._n_calls = aliases, 0
        self.columns: list[str] = []

    def _look_up(self, name: str) -> ast.Call:
        self.columns.append(name)
        return _call("_column", name)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._look_up(self._aliases.get(node.id, node.id))

    def visit_BitXor(self, node: ast.BitXor) -> ast.AST:
        raise ValueError("In a formula's expressions, write a power as x**2, and exclusive or as a != b.")

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        is_module = isinstance(node.value, ast.Name) and node.value.id in MODULES
        return node if is_module else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = node.func.id if isinstance(node.func, ast.Name) else None
        match node.args:
            case [ast.Constant(str(column))] if name == "Q":
                return self._look_up(column)
            case [ast.Name(kind)] if name is None and kind in ("int", "float"):  # as in x.astype(int)
                return ast.Call(self.visit(node.func), node.args)
        if name is not None and name not in functions():
            raise ValueError(
                f"A formula has no function {name!r}. It has {', '.join(sorted(functions()))}. "
                "For anything else, add a column to the table."
            )
        position, n_columns = self._n_calls, len(self.columns)
        self._n_calls += 1
        is_bare = name == "C" and node.args and isinstance(node.args[0], ast.Name)
        function = node.func if name else self.visit(node.func)
        arguments = [
            argument if name == "C" and index and isinstance(argument, ast.Name) else self.visit(argument)
            for index, argument in enumerate(node.args)
        ]
        call = ast.Call(function, arguments, list(map(self.visit, node.keywords)))
        if is_bare:
            arguments[0].func = ast.Name("_factor")  # type: ignore[union-attr]
        if name in STATEFUL:
            return replace(call, keywords=[*call.keywords, ast.keyword("_state", _call("_state", position))])
        if len(self.columns) == n_columns:
            return call
        return _call("_keep", position, ast.Lambda(ast.arguments(), call))


@lru_cache(1024)
def _uses_only(text: str, is_allowed: Callable[[str | None, str], bool]) -> bool:
    """Whether it is arithmetic and calls, and `is_allowed(module, name)` for each function and attribute."""
    for node in ast.walk(_syntax(text)[0]):
        match node:
            case ast.Call(func=ast.Name(name)):
                is_fine = is_allowed("", name)
            case ast.Attribute(value=value, attr=name):
                is_module = isinstance(value, ast.Name) and value.id in MODULES
                is_fine = is_allowed(value.id if is_module else None, name)  # type: ignore[attr-defined]
            case ast.Call(func=function):
                is_fine = isinstance(function, ast.Attribute)
            case ast.keyword(arg=name):
                is_fine = name is not None and not name.startswith("_")
            case _:
                is_fine = isinstance(node, _ARITHMETIC + _SYMBOLS)
        if not is_fine:
            return False
    return True


def _is_row_wise(module: str | None, name: str) -> bool:
    if module == "np":
        function = vars(np).get(name)
        return name in _ROW_WISE_NUMPY or (isinstance(function, np.ufunc) and function.signature is None)
    if module == "contr":
        return name in _CONTRASTS
    return module == "" and name in (*ROW_WISE, "C", "Q", "offset", "sqrt", "abs")


def _is_harmless(module: str | None, name: str) -> bool:
    if module == "":
        return name == "Q" or name in functions()
    return _is_row_wise(module, name) or (module != "contr" and name in _SUMMARIES)
