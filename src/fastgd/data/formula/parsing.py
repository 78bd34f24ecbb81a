"""From a formula's text to its parts, with errors that point at the fault."""

import difflib
import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

lazy from formulaic import Formula, SimpleFormula
lazy from formulaic.errors import FormulaicError
lazy from formulaic.parser.algos import tokenize

from fastgd.data.formula.expressions import Expression
from fastgd.data.options import shown

type Product = tuple[Expression, ...]  # the variables of a term

_QUOTED_KEYWORD = re.compile(f"`({'|'.join(keyword.kwlist)})`")
_MARKED = re.compile(r"(.*?)\n\n(.*)⧛(?:\x1b\[[\d;]*m)?(.*?)(?:\x1b\[0m)?⧚(.*)", re.DOTALL)


@dataclass(frozen=True)
class Parts:
    """`response ~ terms + offsets | absorbed`."""

    response: Expression | None
    terms: tuple[Product, ...]
    offsets: tuple[Expression, ...]
    absorbed: tuple[Product, ...]
    has_intercept: bool

    @property
    def variables(self) -> list[Expression]:
        """Those of the terms and of the absorbed factors, each once."""
        return list(dict.fromkeys(variable for term in self.terms + self.absorbed for variable in term))

    def expressions(self, with_response: bool) -> list[Expression]:
        response = [self.response] if with_response and self.response else []
        return list(dict.fromkeys([*self.variables, *self.offsets, *response]))

    def columns(self, with_response: bool) -> tuple[str, ...]:
        return _columns_of(self.expressions(with_response))


def name_of_term(term: Product) -> str:
    return ":".join(variable.text for variable in term)


def calls_python(formula: str) -> bool:
    """Whether a formula holds code beyond arithmetic and the known transforms. Nothing in it is run."""
    try:
        tokens = [token.token for token in tokenize(formula) if token.kind.value == "python"]
        return any(Expression(token, True).calls_python for token in tokens)
    except FormulaicError, SyntaxError:
        return True


def parse(formula: Any, absorb: Any, names: Sequence[str], others: Sequence[str]) -> Parts:
    """The parts, for a table with these `names`. A dot stands for the `others` that have no other use."""
    if not isinstance(formula, str | None):
        raise ValueError(f"formula must be text, such as 'y ~ x + g'; got {formula!r}.")
    text = "." if formula is None else formula
    named = tuple(_absorbed_by_name(absorb, names))
    parts = _parse(text, ())
    taken = _columns_of([*parts.offsets, *(v for term in parts.absorbed + named for v in term)])
    taken += parts.response.columns if parts.response else ()
    if "." in text:
        parts = _parse(text, tuple(name for name in others if name not in taken))
    absorbed = tuple({frozenset(term): term for term in parts.absorbed + named}.values())
    parts = Parts(parts.response, parts.terms, parts.offsets, absorbed, parts.has_intercept)
    for name in parts.columns(with_response=False):
        if name not in names:
            raise unknown_column(text, name, names)
    return parts


def unknown_column(formula: str, name: str, names: Sequence[str]) -> ValueError:
    found = re.search(rf"(?<![\w.]){re.escape(name)}(?![\w(])", formula)
    pointer = _pointer(formula, *found.span()) if found else ""
    return ValueError(
        f"The formula uses the column {name!r}, which X does not have.{_hint(name, names)}{pointer}"
    )


def _hint(name: str, names: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, names, 1)
    return f" Did you mean {close[0]!r}?" if close else f" Its columns are: {shown(names)}."


def _pointer(formula: str, start: int, stop: int) -> str:
    line = re.sub(r"\s", " ", formula)
    return f"\n\n    {line}\n    {' ' * start}{'^' * max(stop - start, 1)}"


def _columns_of(expressions: Sequence[Expression]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for expression in expressions for name in expression.columns))


def _absorbed_by_name(absorb: Any, names: Sequence[str]) -> list[Product]:
    """Each item is a column's name, or several joined by colons. None of it is code."""
    items = [] if absorb is None else [absorb] if isinstance(absorb, str) else absorb
    if not isinstance(items, Sequence) or not all(isinstance(item, str) for item in items):
        raise ValueError(f"absorb must be a column's name, or a list of them; got {absorb!r}.")
    terms = [[item] if item in names else item.split(":") for item in items]
    for name in (name for term in terms for name in term if name not in names):
        raise ValueError(f"absorb names the column {name!r}, which X does not have.{_hint(name, names)}")
    return [tuple(map(Expression, term)) for term in terms]


@lru_cache(256)
def _parse(text: str, dot: tuple[str, ...]) -> Parts:
    parsed = _by_formulaic(text, dot)
    left, right = None, parsed
    if not isinstance(parsed, SimpleFormula):
        left, right = (parsed.lhs, parsed.rhs) if hasattr(parsed, "lhs") else (None, parsed.root)
    sides = right if isinstance(right, tuple) else (right,)
    if not text.strip() or len(sides) > 2 or isinstance(left, tuple):
        raise ValueError(
            f"A formula has the form 'y ~ terms' or 'y ~ terms | absorbed factors'; got {text!r}."
        )
    responses = _products(left or (), text)
    if left is not None and (len(responses) != 1 or len(responses[0]) != 1):
        raise ValueError(
            "A formula has one response. To compute it from several columns, write I(a + b)."
            + _pointer(text, 0, len(text.partition("~")[0].rstrip()))
        )
    terms, offsets = [], []
    for term in _products(sides[0], text):
        if not any(variable.is_code and variable.text.startswith("offset(") for variable in term):
            terms.append(term)
        elif len(term) == 1:
            offsets.append(term[0])
        else:
            raise ValueError(f"An offset has no coefficient, so it cannot be part of {name_of_term(term)}.")
    if responses and responses[0] in terms:
        raise ValueError(f"The response {responses[0][0].text} is also a term of {text!r}; remove it there.")
    absorbed = _products(sides[1], text) if len(sides) == 2 else []
    has_intercept = any(term.degree == 0 for term in sides[0])
    return Parts(
        responses[0][0] if responses else None, tuple(terms), tuple(offsets), tuple(absorbed), has_intercept
    )


def _by_formulaic(text: str, dot: tuple[str, ...]) -> Any:
    try:
        return Formula.from_spec(text, context={"__formulaic_variables_available__": list(dot)})
    except FormulaicError as error:
        reason, pointer = str(error), ""
        if marked := _MARKED.fullmatch(reason):
            reason, pointer = marked[1], _pointer(text, len(marked[2]), len(marked[2] + marked[3]))
        if "`**`" in reason:
            reason += " An interaction is written a:b."
    except SyntaxError as error:
        # formulaic cannot quote a name such as `class` or `return` within code.
        if (quoted := _QUOTED_KEYWORD.sub(r"Q('\1')", text)) != text:
            return _by_formulaic(quoted, dot)
        code = (error.text or "").strip()
        reason, start = f"{code} is not valid Python: {error.msg}.", text.find(code)
        pointer = _pointer(text, start, start + len(code)) if start >= 0 else ""
    raise ValueError(f"The formula is malformed. {reason}{pointer}")


def _products(terms: Any, text: str) -> list[Product]:
    products = []
    for term in terms:
        if 0 < term.degree < len(term.factors):
            raise ValueError(f"The term {term} of {text!r} multiplies by a number; write it as I(2 * x).")
        product = tuple(Expression(part.expr, part.eval_method.value == "python") for part in term.factors)
        for variable in product if term.degree else ():
            if not variable.columns:
                raise ValueError(f"The formula's {variable.text} uses no column.")
        if term.degree:
            products.append(product)
    return products
