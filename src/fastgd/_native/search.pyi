from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type _Floats = NDArray[np.floating[Any]]

def wolfe_search[P, S](
    evaluate: Callable[[_Floats], P],
    point: P,
    direction: _Floats,
    decrease: float,
    curvature: float,
    longest: float,
    statuses: type[S],
) -> P | S:
    """See `solvers.search.wolfe`. A failure is a member of the enumeration `statuses`."""
