from typing import Any

from .passes import Problem, _Doubles

def standardise(
    moments: Any, n_dense: int, has_intercept: bool, least_unit: float, n_rows: float
) -> tuple[_Doubles, _Doubles]:
    """Lines of shifts and scales; and of the means, mean squares and largest sizes that they lead to."""

def convert_coefficients(layout: Any, given: _Doubles, to_raw: bool) -> _Doubles:
    """Lines of coefficients, from a layout's coordinates to the raw columns or back."""

def easy_newton_steps(
    bound: Problem, start: _Doubles, l2: _Doubles, last_share: float
) -> tuple[_Doubles, list[float]]:
    """Take whole Newton steps for one output, for as long as they converge fast.

    Returns the last point evaluated, and the objective at each, the start included. If a decrement fell below
    `last_share` of the objective, the end of that step stands before the point, not yet evaluated.
    """
