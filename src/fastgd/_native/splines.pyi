from typing import Any

from numpy.typing import NDArray

MOST_SPLINE_DEGREE: int

def spline_basis(x: NDArray[Any], knots: NDArray[Any], degree: int, has_first: bool) -> NDArray[Any]:
    """A line for each B-spline. The ends of `knots` are repeated, and the outer pieces go on past them."""
