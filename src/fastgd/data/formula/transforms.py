"""The functions that a formula may call."""

import builtins
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
lazy from formulaic.transforms import TRANSFORMS, basis_spline, stateful_transform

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


def _basis_spline(x: Any, *args: Any, _state: dict[str, Any], **keywords: Any) -> Any:
    """As in R, the outer pieces go on past the training range, so that held-out rows can be predicted."""
    return basis_spline(x, *args, _state=_state, **{"extrapolation": "extend"} | keywords)


@cache
def functions() -> frozendict[str, Any]:
    return frozendict(
        {name: TRANSFORMS[name] for name in (*STATEFUL, *ROW_WISE, *MODULES)}
        | {name: getattr(builtins, name) for name in BUILT_IN}
        | {"C": categorical, "bs": stateful_transform(_basis_spline), "sqrt": np.sqrt, "offset": np.asarray}
    )
