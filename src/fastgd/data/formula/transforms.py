"""The functions that a formula may call."""

import builtins
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
lazy from formulaic.transforms import TRANSFORMS, basis_spline

from fastgd._native._fastgd import MOST_SPLINE_DEGREE, spline_basis
from fastgd.data.factors import Factor
from fastgd.data.groups import number_values

# Of formulaic's. The others that it has need a frame's index, or build dense indicators.
STATEFUL = ("bs", "cc", "cr", "cs", "center", "poly", "scale", "standardize")
ROW_WISE = ("log", "log10", "log2", "exp", "exp2", "I", "Treatment", "Poly", "Sum", "Helmert", "Diff")
BUILT_IN = ("abs", "float", "int", "len", "list", "max", "min", "range", "round")
MODULES = ("np", "contr")


@dataclass(frozen=True, eq=False)
class Categorical(Factor):
    """What `C(...)` gives: a factor, with the contrasts and the order of levels that were asked for."""

    contrasts: Any = None
    levels: Any = None


def categorical(data: Any, contrasts: Any = None, *, levels: Any = None) -> Categorical:
    factor = number_values(data if isinstance(data, Factor) else np.asarray(data))
    contrasts = contrasts() if isinstance(contrasts, type) else contrasts
    return Categorical(factor.codes, factor.values, True, factor.declared, contrasts, levels)


def _basis_spline(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    *,
    _state: dict[str, Any],
    extrapolation: str = "extend",
    **bounds: float,
) -> Any:
    """formulaic's, at a tenth of the cost. As in R, the outer pieces go on past the training range."""
    x = np.ascontiguousarray(x, np.float64)

    def spline(values: Any, inner_knots: Any) -> Any:
        options = {"degree": degree, "include_intercept": include_intercept, "extrapolation": extrapolation}
        return basis_spline(values, df, inner_knots, _state=_state, **options, **bounds)

    if extrapolation != "extend" or x.ndim != 1 or not 0 < degree <= MOST_SPLINE_DEGREE:
        return spline(x, knots)
    if "knots" not in _state:
        # The quantiles of these few values are the same knots.
        n_intervals = max((df or 0) - degree - include_intercept, 0) + 1
        spline(
            np.nanquantile(x, np.linspace(0, 1, n_intervals + 1)), knots if knots is None else np.sort(knots)
        )
    all_knots = _state["knots"]
    if not (all_knots[degree] < all_knots[degree + 1] and all_knots[-degree - 2] < all_knots[-degree - 1]):
        shown = list(map(float, all_knots[degree:-degree]))
        raise ValueError(
            f"its knots must lie strictly within its range, but are {shown} with the ends. Lower df, or give "
            "knots=."
        )
    return spline_basis(x, np.array(all_knots, np.float64), degree, include_intercept).T


@cache
def functions() -> frozendict[str, Any]:
    return frozendict(
        {name: TRANSFORMS[name] for name in (*STATEFUL, *ROW_WISE, *MODULES)}
        | {name: getattr(builtins, name) for name in BUILT_IN}
        | {"C": categorical, "bs": _basis_spline, "sqrt": np.sqrt, "offset": np.asarray}
    )
