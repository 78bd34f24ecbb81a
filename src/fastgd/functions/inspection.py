"""The closer look that decides whether a run has found a minimum."""

import math
from typing import NamedTuple

import numpy as np

from ..solvers.objective import Point, Vector
from .convergence import Precision
from .local_model import Forecast, LocalModel
from .objective import UserObjective
from .probes import Walk
from .valley import Valley

FIRST_LENGTH = 1e-4  # of a walk, in sizes of the variables
WIDE = 100  # level ground this many first lengths across leaves a variable undetermined
CURVE = 1e3  # first lengths, that a curve of equal minima is seen to run at the least
MOST_VALLEYS = 3  # lines whose walks follow the floor, which takes a descent at each stride
MOST_SINGLY = 50  # variables that are tried off their bounds one at a time
LOPSIDED = 100  # level ground that runs this many times further one way than the other has an open side


class Ground(NamedTuple):
    """What the values show around a point that the local model takes for a minimum."""

    lower: Vector | None = None
    is_plateau: bool = False
    is_clear: bool = True  # False at a kink, and where noise hides the way along a valley


def inspect_ground(
    objective: UserObjective, point: Point, model: LocalModel, forecast: Forecast, precision: Precision
) -> Ground:
    """Walk wherever the model cannot vouch for the function."""
    negligible = precision.negligible_gain(point, forecast.gain)
    margin, ground = max(4 * objective.noise(point.value), 2 * negligible, 1e-300), Ground()
    if model.flat_lines or model.weak:
        is_noisy = margin > 2 * negligible
        ground = _walk_doubtful_lines(objective, point, model, margin, is_noisy, precision.has_fallen(point))
        if ground.lower is not None:
            return ground
    lines = _lines_off_bounds(objective, point, model, margin)
    if forecast.gain > 0 and not model.is_borne_out and (extent := objective.extent(point.x, forecast.step)):
        # At an inflection the curvature is positive all the way in, and the descent goes on beyond.
        to_rise = 4 + math.sqrt(10 * margin / forecast.gain)
        lines.append(forecast.step * min(to_rise, 1e-2 / extent))
    for line in lines:
        if (walk := Walk(objective, point, line, margin)).lower is not None:
            return Ground(walk.descent(None))
    return ground


def _walk_doubtful_lines(
    objective: UserObjective, point: Point, model: LocalModel, margin: float, is_noisy: bool, has_fallen: bool
) -> Ground:
    """Walk both ways along each flat line and unconfirmed axis: straight, then on the valley's floor."""
    flat = sorted((_first_move(objective, point, line) for line in model.flat_lines), key=point.gradient.dot)
    weak = [_first_move(objective, point, model.basis[axis]) for axis in reversed(model.weak)]
    axes = dict(enumerate(zip(model.basis, model.lengths, strict=True)))
    # A flat line has no axis, and takes a place after them among the walls once it is seen to rise.
    doubtful = [*enumerate(flat, len(axes)), *zip(reversed(model.weak), weak, strict=True)]
    straight: dict[tuple[int, int], Walk] = {}
    is_clear: dict[int, bool] = {}  # for each line; its floor has the last word
    walls, is_plateau, all_level = dict(axes), False, bool(flat) and not axes
    for on_floor, chosen in (False, doubtful), (True, doubtful[:MOST_VALLEYS]):
        for place, line in chosen:
            others = [wall for other, wall in (walls if on_floor else axes).items() if other != place]
            valley = Valley(objective, others) if others else None
            if on_floor and valley is None:
                continue
            walks = []
            for side, way in enumerate((line, -line)):
                if not on_floor:
                    walk = straight[place, side] = Walk(objective, point, way, margin)
                elif (walk := straight[place, side]).level < math.inf:
                    walk = Walk(objective, point, way, margin, valley, walk.level)
                if walk.lower is not None:
                    return Ground(walk.descent(valley))
                walks.append(walk)
            near, far = sorted(walks, key=lambda walk: walk.level)
            all_level &= near.level == math.inf
            is_plateau = is_plateau or _is_open(near, far)
            if place in axes:
                continue
            # Without a fall to go by, noise may hide the whole shape of the function.
            is_plateau |= not has_fallen and WIDE < far.level < math.inf
            # At a kink, a parabola with the same slope and rise would dip far below the margin.
            rise = min((walk.end_rise for walk in walks if walk.end_rise < math.inf), default=margin)
            is_kink = far.level == 0 and -point.gradient @ line > 10 * math.sqrt(margin * abs(rise))
            # A walk loses a floor that turns sharply, and under noise cannot tell that from its end.
            is_lost = is_noisy and (near.is_curved or far.is_curved) and near.level < CURVE
            is_clear[place] = not (is_kink or is_lost)
            if not on_floor and 0 < far.level < math.inf:
                walls[place] = line * (far.level / math.sqrt(margin)), 2 * math.sqrt(margin)
    return Ground(None, is_plateau or all_level, all(is_clear.values()))


def _is_open(near: Walk, far: Walk) -> bool:
    """Say whether level ground is the tail of a slope or a stair, and not the floor between two walls."""
    if far.level > WIDE and (near.ends_in_a_jump() or far.ends_in_a_jump()):
        return True
    return far.level > LOPSIDED * max(near.level, 1) and near.ends_in_a_tail()


def _lines_off_bounds(
    objective: UserObjective, point: Point, model: LocalModel, margin: float
) -> list[Vector]:
    """Return moves of the variables that bounds hold: together where firmly, and singly where barely."""
    if (box := objective.box) is None or model.free.all():
        return []
    ways = np.sign(box.upper - point.x) - np.sign(point.x - box.lower)
    inwards = FIRST_LENGTH * objective.sizes(point.x) * ways * ~model.free
    barely = inwards * (np.abs(point.gradient * inwards) <= margin)
    singly = barely.nonzero()[0][: MOST_SINGLY if model.is_complete else 0]
    lines = [inwards - barely, *(barely * np.eye(1, barely.size, i)[0] for i in singly), barely]
    return [line for line in lines if np.count_nonzero(line)]


def _first_move(objective: UserObjective, point: Point, line: Vector) -> Vector:
    """Return the line at a walk's first length, pointing downhill."""
    length = FIRST_LENGTH / objective.extent(point.x, line)
    return line * (-length if point.gradient @ line > 0 else length)
