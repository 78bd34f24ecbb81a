"""The Newton step from Hessian-vector products alone."""

from collections.abc import Callable

import numpy as np

from .objective import Vector
from .vectors import conform, dot, move


def conjugate_gradient(
    product: Callable[[Vector], Vector],
    gradient: Vector,
    precondition: Callable[[Vector], Vector] | None = None,
    *,
    rtol: float,
    max_iter: int,
    stop: Callable[[Vector, Vector, float], bool] | None = None,
) -> Vector:
    """Return about -H⁻¹ gradient, where `product(v)` is H v and `precondition(v)` is P v, with P near H⁻¹.

    Stops when the residual's norm sqrt(r . P r) has shrunk by `rtol`, or after `max_iter` products. It also
    stops on meeting curvature that is not positive, so the result always leads downhill. After each
    product, `stop` sees the step, the residual and the share of its norm that is left, and may end the run.
    """
    step = np.zeros_like(gradient)
    residual = -gradient
    conjugate = residual if precondition is None else conform(precondition(residual), gradient)
    size = dot(residual, conjugate)
    first, goal, flat = size, rtol * rtol * size, 0.0
    for iteration in range(max_iter):
        if size <= goal and (iteration > 0 or size == 0):
            break
        if stop and iteration and stop(step, residual, (size / first) ** 0.5):
            break
        image = conform(product(conjugate), gradient)
        curvature = dot(conjugate, image)
        if not curvature > flat * size:
            return step if iteration else conjugate
        # Curvature lost in the rounding of the largest so far would send the step far along a null space.
        flat = max(flat, float(np.finfo(gradient.dtype).eps) * curvature / size)
        step = move(step, size / curvature, conjugate)
        residual = move(residual, -size / curvature, image)
        scaled = residual if precondition is None else conform(precondition(residual), gradient)
        size, previous = dot(residual, scaled), size
        conjugate = move(scaled, size / previous, conjugate)
    return step
