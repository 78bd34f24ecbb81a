"""Values along a line, which test what derivatives cannot: a plateau, an inflection or a wrong gradient."""

import math

import numpy as np

from ..solvers.objective import Point, Vector
from ..solvers.vectors import same
from .objective import UserObjective
from .valley import Valley

STRIDE = 8.0  # the factor from one length of a walk to the next
STEEP = STRIDE**4  # margins; no smooth rise from level ground grows so much in one stride
FARTHEST = 1e6  # that a walk goes, in sizes of the variables


class Walk:
    """Goes along a line, ever further, until the value differs from the start's by more than `margin`.

    Given a valley, it bends to follow the floor. It starts beyond what is known to be `level`.

    Attributes:
        lower: A position that is lower by that much, if the walk met one.
        is_curved: Whether the valley's floor lay far below the line anywhere.
        end_rise: The rise beyond the level ground.
        level: How many times `line` the value stays within the margin; infinite if it always does.
    """

    def __init__(
        self,
        objective: UserObjective,
        point: Point,
        line: Vector,
        margin: float,
        valley: Valley | None = None,
        level: float = 0.0,
    ) -> None:
        self._objective, self._point, self._line, self._margin = objective, point, line, margin
        self._valley, self.is_curved = valley, False
        self.lower: Vector | None = None
        self._lowest = -margin
        self._noise_rate = 0.0  # the noise far out, over the factor by which the variables have grown
        self._farthest = FARTHEST / float((np.abs(line) / np.maximum(np.abs(point.x), 1)).max())
        self.level, length, rise = self._reach(margin, level, STRIDE * level or 1.0)
        # A long stride from level ground may have crossed a valley.
        for _ in range(30):
            if self.lower is not None or not 0 < self.level < math.inf or rise < STEEP * margin:
                break
            middle = (self.level + length) / 2
            if (between := self._rise(middle)) <= margin:
                self.level = middle
            else:
                length, rise = middle, between
        self._length, self.end_rise = length, rise

    def descent(self, valley: Valley | None) -> Vector:
        """Go on from `lower` while the value falls, along the floor of a valley if given; return the end."""
        assert self.lower is not None
        origin, end, fall = self._point, self.lower, self._lowest
        for _ in range(int(math.log2(max(self._farthest / self._length, 1)))):
            x = self._objective.inside(2 * end - origin.x)
            value = self._objective.value_or_nan(x)
            if valley is not None and value > origin.value + 1.5 * fall:
                x, value = valley.floor(x, origin.value + 1.5 * fall, 0.0)
            if not value - origin.value < fall:
                break
            end, fall = x, value - origin.value
        return end

    def ends_in_a_jump(self) -> bool:
        """Say whether the value rises all at once beyond the level ground, as where something overflows.

        The line goes straight on, since a descent to the valley's floor would slide along the jump's edge.
        """
        if not 0 < self.level < math.inf:
            return False
        lengths, gaps = [self.level, max(self._length, 1.001 * self.level)], []
        values = [self._point.value, self._objective.value_or_nan(self._at(lengths[1]))]
        for _ in range(24):
            gaps.append(abs(values[1] - values[0]))
            if not STEEP * self._margin_at(self._at(self.level)) <= gaps[-1] < math.inf:
                return False
            middle = sum(lengths) / 2
            value = self._objective.value_or_nan(self._at(middle))
            nearer = int(abs(value - values[1]) < abs(value - values[0]))
            lengths[nearer], values[nearer] = middle, value
        return gaps[-1] > gaps[-10] / 2

    def ends_in_a_tail(self) -> bool:
        """Say whether the rise fades into the level ground as exp(-x) or 1/x does, and never reaches it.

        Then it takes no longer to grow by a factor the second time than the first. A rise like x² or x⁴
        from a true minimum takes several times as long.
        """
        heights = self._margin * 100.0 ** np.arange(3)
        short, long = np.empty((2, 3))  # lengths between which the value passes each height
        before, after, rise = self.level, self._length, self.end_rise
        for i, height in enumerate(heights):
            if rise <= height:
                before, after, rise = self._reach(height, after, 2 * after)
            if before == math.inf:
                return i < 2
            short[i], long[i] = before, after
        for _ in range(120):
            is_tail = long[2] - short[1] < 1.8 * (short[1] - long[0])
            if is_tail or short[2] - long[1] >= 1.8 * (long[1] - short[0]):
                return bool(is_tail)
            widest = (long - short).argmax()
            middle = (short[widest] + long[widest]) / 2
            is_within, is_below = (short < middle) & (middle < long), self._rise(middle) <= heights
            if not is_within.any():
                break
            short[is_within & is_below] = long[is_within & ~is_below] = middle
        return False

    def _reach(self, height: float, short: float, long: float) -> tuple[float, float, float]:
        """Return lengths before and after the value rises by `height` or falls, and the rise there."""
        while (rise := self._rise(long)) <= height and self.lower is None:
            if (
                same(self._at(long), self._at(2 * long))
                and self._objective.room(self._point.x, self._line) < long
            ):
                return long, long, height  # the bounds end the walk
            if long > self._farthest:
                return math.inf, long, rise
            short, long = long, STRIDE * long
        return short, long, rise

    def _at(self, length: float) -> Vector:
        return self._objective.inside(self._point.x + length * self._line)

    def _rise(self, length: float) -> float:
        x, level = self._at(length), self._point.value
        rise = 0.0 if same(x, self._point.x) else self._objective.value_or_nan(x) - level
        if self._valley is not None and 0 < rise < math.inf and not self._is_level(x, rise):
            x, value = self._valley.floor(x, level, margin := self._margin_at(x))
            is_straight = self._objective.room(self._point.x, self._line) >= length  # no bound bent the line
            self.is_curved |= is_straight and value - level < rise / 2 - margin
            if self._is_level(x, rise := value - level) or rise < 0:
                self._line = (x - self._point.x) / length
        if self._is_level(x, rise):
            return 0.0
        if rise < self._lowest:
            self._lowest, self.lower = rise, x
        return math.inf if math.isnan(rise) else rise

    def _is_level(self, x: Vector, rise: float) -> bool:
        """Rounding grows with the variables, so far along a level line it would pass for a rise or a fall."""
        if abs(rise) <= self._margin_at(x):
            return True
        objective, value = self._objective, self._point.value
        growth = objective.extent(self._point.x, x)
        if growth > 1.1 and abs(rise) < math.sqrt(objective.eps) * growth * (abs(value) + objective.fall):
            self._noise_rate = max(self._noise_rate, objective.noise_at(x, value + rise) / growth)
        return abs(rise) <= self._margin_at(x)

    def _margin_at(self, x: Vector) -> float:
        growth = self._objective.extent(self._point.x, x) if self._noise_rate else 0.0
        return max(self._margin, 20 * self._noise_rate * growth)


def falls_unexpectedly(objective: UserObjective, point: Point, x: Vector) -> bool:
    """Say whether `x` lies far lower than the gradient can explain, as it never does near a minimum."""
    explained = abs(float(point.gradient @ (x - point.x)))
    return objective.value_or_nan(x) < point.value - 2 * explained - point.noise


def gradient_disagrees(objective: UserObjective, point: Point) -> bool:
    """Say whether the values around `point` contradict its gradient, along an arbitrary line.

    The claimed slope must lie outside the quotients over two lengths, on opposite sides if the bounds allow,
    which allows for kinks. Three such pairs must agree, which allows for noise.
    """
    if not objective.has_gradient:
        return False
    line = objective.any_line(point.x, 3 * objective.eps ** (1 / 3) * objective.sizes(point.x))
    other = -1.0 if objective.room(point.x, -line) >= 1 else 0.5
    section, claimed, errors = objective.section(point.x, line), float(point.gradient @ line), []
    for length in (0.3, 0.1, 1.0):
        first, second = ((section(t) - point.value) / t for t in (length, other * length))
        if first == second == 0:  # the values are too coarse to tell
            return False
        bend = (first - second) / (1 - other)
        errors.append(first - bend - claimed)
        if not abs(errors[-1]) > abs(bend) + 0.01 * abs(claimed) + point.noise / length:
            return False
    return max(errors) - min(errors) < 0.1 * abs(errors[0])
