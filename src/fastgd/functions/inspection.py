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
MOST_VALLEYS = 3  # flat lines whose walks follow the floor, which takes a descent at each stride
LOPSIDED = 100  # level ground that runs this many times further one way than the other has an open side


class Ground(NamedTuple):
    """What the values show around a point that the local model takes for a minimum."""

    lower: Vector | None = None
    is_plateau: bool = False
    is_smooth: bool = True  # False if a slope leads nowhere, as at a kink


def inspect_ground(
    objective: UserObjective, point: Point, model: LocalModel, forecast: Forecast, precision: Precision
) -> Ground:
    """Walk wherever the model cannot vouch for the function."""
    negligible = precision.negligible_gain(point, forecast.gain)
    margin = max(4 * objective.noise(point.value), 10 * negligible, 1e-300)
    sizes = objective.sizes(point.x)

    def first_move(line: Vector) -> Vector:
        return line * (FIRST_LENGTH / np.abs(line / sizes).max())

    lines = [
        first_move(line) for line in model.flat_lines + [a.line for a in model.axes if not a.is_confirmed]
    ]
    lines = [-line if point.gradient @ line > 0 else line for line in lines]
    slopes = np.array([-point.gradient @ line for line in lines[: len(model.flat_lines)]])
    routes: list[tuple[int, Valley | None]] = [(index, None) for index in range(len(lines))]
    steepest = np.argsort(-slopes)[:MOST_VALLEYS].tolist()
    floor = Valley(objective, model) if model.axes and lines else None
    if floor is not None:
        routes += [(index, floor) for index in steepest]
    is_plateau, is_smooth, all_level = False, True, bool(model.flat_lines) and not model.axes
    for index, valley in routes:
        walks = []
        for way in lines[index], -lines[index]:
            walks.append(walk := Walk(objective, point, way, margin, valley))
            if walk.lower is not None:
                return Ground(walk.descent(floor))
        near, far = sorted(walks, key=lambda walk: walk.level)
        all_level &= near.level == math.inf
        if not is_plateau and far.level > LOPSIDED * max(near.level, 1):
            is_plateau = near.ends_in_a_tail()
        elif (
            not is_plateau and valley is None and index in steepest and 0 < near.level <= far.level < math.inf
        ):
            is_plateau = near.ends_in_a_tail() != far.ends_in_a_tail()  # overflow may wall the open side
        if index < len(slopes) and not precision.has_fallen(point):
            is_plateau |= WIDE < far.level < math.inf  # noise may hide the whole shape of the function
        if index < len(slopes) and far.level == 0 and slopes[index] > 10 * margin:
            is_smooth = False

    # At an inflection the curvature is positive all the way in, and the descent goes on beyond.
    onwards = []
    if forecast.gain > 0 and forecast.step.any() and not model.is_borne_out:
        to_rise = 4 + math.sqrt(10 * margin / forecast.gain)
        onwards.append(forecast.step * min(to_rise, 1e-2 / np.abs(forecast.step / sizes).max()))
    if (box := objective.box) is not None:
        inwards = sizes * ~model.free * (np.sign(box.upper - point.x) - np.sign(point.x - box.lower))
        weak = np.abs(point.gradient * inwards) * FIRST_LENGTH <= margin
        groups = [inwards * ~weak]
        if model.is_complete:
            groups += [inwards * np.eye(1, weak.size, i)[0] for i in np.flatnonzero(weak)]
        else:
            groups.append(inwards * weak)
        onwards += [first_move(line) for line in groups if line.any()]
    for line in onwards:
        if (walk := Walk(objective, point, line, margin)).lower is not None:
            return Ground(walk.descent(None))
    return Ground(None, is_plateau or all_level, is_smooth)
