"""The inverse of the observed information, and whether the maximum is a proper one."""

import numpy as np
from scipy import linalg

from ..solvers.box import Mask
from ..solvers.objective import Point, Vector
from ..solvers.vectors import norm
from .differences import parabolas, second_differences
from .local_model import PRECISE, LocalModel
from .objective import UserObjective

FLAT = 1e-3  # one standard error from the maximum, the log-likelihood should have fallen by about 1/2
MAX_ROUNDS = 5


def covariance_root(
    objective: UserObjective, point: Point, free: Mask, model: LocalModel | None
) -> Vector | None:
    """Return uncorrelated moves of one standard error, as columns; None if the maximum is not proper.

    Inverting the differences of correlated parameters magnifies their error. So they are taken along the
    axes of the last estimate, the `model`'s at first, until those are nearly uncorrelated.
    """
    n = int(free.sum())
    if n == 0:
        return np.zeros((free.size, 0))
    axes = None if model is None else model.basis.T
    if model is not None and _is_measured(point, free, model):
        return None if _is_flat(objective, point, model.basis.T, model.changes) else model.basis.T
    if objective.has_hessian:
        axes, information = np.eye(free.size)[:, free], objective.hessian(point)[np.ix_(free, free)]
    else:
        if axes is None or axes.shape[1] != n or axes[~free].any():
            objective.measured_gradient(point.x, point.value)
            axes = np.diag(np.abs(objective.differences.curvature) ** -0.5)[:, free]
            if not np.isfinite(axes).all():
                return None
        information = _information_along(objective, point, axes)
    for _ in range(MAX_ROUNDS):
        scale = np.sqrt(np.abs(information.diagonal()))
        if not (np.isfinite(information).all() and scale.all()):
            return None
        values, vectors = linalg.eigh(information / scale / scale[:, None])
        axes = axes @ (vectors / scale[:, None] / np.sqrt(np.maximum(np.abs(values), 1e-16)))
        if objective.has_hessian or (values[0] > 0.1 and (np.abs(scale - 1) < 0.1).all()):
            is_proper = values[0] > 4 * n * np.finfo(float).eps
            is_proper = is_proper and not _is_flat(objective, point, axes, _inverse(axes))
            return (
                axes
                if is_proper and (objective.has_hessian or not _has_kink(objective, point, axes))
                else None
            )
        information = _information_along(objective, point, axes)
    return None


def _is_measured(point: Point, free: Mask, model: LocalModel) -> bool:
    """Say whether the run's last look has measured the information here, as well as it would be again."""
    if not (model.error < PRECISE and np.array_equal(free, model.free)):
        return False
    moved = np.abs(model.changes @ (point.x - model.centre.x)).max()  # in standard errors
    return bool(moved < 1e-7)


def _information_along(objective: UserObjective, point: Point, axes: Vector) -> Vector:
    noise = _noise_along(objective, point, axes)
    steps = np.minimum(noise ** (1 / 3) if objective.has_gradient else 4 * noise**0.25, 0.5)
    centre = point.x.astype(np.float64)
    if (box := objective.box) is not None:
        reach = 2 * np.abs(axes * steps).max(axis=1)
        shrink = np.fmin.reduce((box.upper - box.lower) / (2 * reach), initial=1)
        steps, reach = shrink * steps, shrink * reach
        centre = np.clip(centre, box.lower + reach, box.upper - reach)  # by a sliver of a standard error
    origin = np.zeros(len(steps))
    if not objective.has_gradient:
        value = point.value if box is None else objective.value_or_nan(centre)
        return second_differences(
            lambda z: objective.value_or_nan(centre + axes @ z), origin, value, steps, None
        )
    matrix = parabolas(
        lambda z: objective.gradient(centre + axes @ z) @ axes, origin, steps, None, point.gradient @ axes
    ).slope
    return (matrix + matrix.T) / 2


def _noise_along(objective: UserObjective, point: Point, axes: Vector) -> Vector:
    """Return the noise of the value or that from rounding x, which differences must stand clear of."""
    rounding = objective.eps * np.abs(_inverse(axes)) @ np.abs(point.x)
    return np.maximum(objective.noise(max(abs(point.value), 1)), rounding)


def _has_kink(objective: UserObjective, point: Point, axes: Vector) -> bool:
    """The curvature that differences show across a kink fades as they lengthen."""
    for axis, step in zip(
        axes.T, np.minimum(16 * _noise_along(objective, point, axes) ** 0.25, 1), strict=True
    ):
        if min(objective.room(point.x, axis), objective.room(point.x, -axis)) >= step:
            rise = sum(objective.value_or_nan(point.x + t * axis) - point.value for t in (step, -step))
            if rise < step**2 / 2:
                return True
    return False


def _inverse(axes: Vector) -> Vector:
    std_errors = linalg.norm(axes, axis=1, check_finite=False)
    std_errors[std_errors == 0] = np.inf
    return np.linalg.pinv(axes / std_errors[:, None]) / std_errors


def _is_flat(objective: UserObjective, point: Point, axes: Vector, inverse: Vector) -> bool:
    """Look one standard error along each axis, and onwards from the start, for an unchanged value."""
    lines: list[tuple[Vector, ...]] = [(axis, -axis) for axis in axes.T]
    travelled = (point.x - objective.x0) * axes.any(axis=1)
    if distance := norm(inverse @ travelled):
        lines.append((travelled / distance,))
    for ways in lines:
        lengths = [min(objective.room(point.x, way), 1.0) for way in ways]
        visible = [
            (way, length)
            for way, length in zip(ways, lengths, strict=True)
            if length == 1 or length**2 > 100 * point.noise
        ]
        if len(ways) == 2 and not visible:  # the bounds leave too little room to see any curvature
            return True
        for way, length in visible:
            if abs(objective.value_or_nan(point.x + length * way) - point.value) < FLAT * length**2:
                return True
    return False
