"""The subproblem of proximal Newton: a quadratic model of the loss, plus the penalty, on a working set."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from fastgd._native._fastgd import best_alone, gain_of_move, steepest_slopes
from fastgd.data.block import Array
from fastgd.models.problem.penalty import Penalty
from fastgd.solvers.factorisation import EPSILON


class Subproblem:
    """The arrays of `fg_subproblem` in csrc/lasso/subproblem.h, as the lines of `terms`.

    The unknowns are the working set's coordinates for the first output, then for the second, and so on. For a
    stack of models, every array has a further axis in front.
    """

    def __init__(self, coef: Array, gradient: Array, penalty: Penalty) -> None:
        """All three are of the working set alone."""
        self.coef, self.penalty = coef, penalty
        stack = coef.shape[:-2]
        self.terms = np.zeros((*stack, 8, coef.shape[-2] * coef.shape[-1]))
        lines = self.terms.swapaxes(0, -2)
        self.gradient, self.ridge, self.l1, self.kink, self.lower, self.upper, self.tolerance, self.step = (
            lines
        )
        table = lines.reshape(8, *coef.shape, copy=False)
        table[0], table[2], table[3] = gradient, penalty.l1_weights, -coef
        if penalty.has_l2:
            table[0] += penalty.l2 * coef
            table[1] = penalty.l2
        if penalty.bounds is None:
            table[4], table[5] = -np.inf, np.inf
        else:
            table[4], table[5] = penalty.bounds[0] - coef, penalty.bounds[1] - coef

    def hold_reference_class(self, diagonal: Array, noise: Array) -> None:
        """Softmax ignores a shift of all classes alike, so rounding error would drive one without limit.

        Where no bound prevents that, nor a penalty that stands out from the `noise`, one class is held still.
        Its slope is minus the sum of the others', so it gets the sum of their noise.
        """
        coef, penalty = self.coef, self.penalty
        n_classes, total = coef.shape[-2], noise.reshape(coef.shape).sum(axis=-2, keepdims=True)
        is_loose = (
            penalty.l1_weights + penalty.l2 * np.abs(coef).max(axis=-2, keepdims=True, initial=1) <= total
        )
        if penalty.bounds is not None:
            is_loose &= np.isinf(penalty.bounds).all(axis=0)
        is_held = is_loose & (np.arange(n_classes)[:, None] == diagonal.reshape(n_classes, -1).argmax(axis=0))
        noise += (is_held * n_classes * total).reshape(noise.shape)
        self.lower[is_held.reshape(noise.shape)] = self.upper[is_held.reshape(noise.shape)] = 0

    @contextmanager
    def within(self, reach: Array | float) -> Iterator[None]:
        """Meanwhile no unknown may move further than that from where it is."""
        lower, upper = self.lower.copy(), self.upper.copy()
        np.maximum(lower, self.step - reach, out=self.lower)
        np.minimum(upper, self.step + reach, out=self.upper)
        yield
        self.lower[:], self.upper[:] = lower, upper

    def steepest(self, slope: Array) -> Array:
        """The subgradient nearest to zero, where `slope` is gradient + H step."""
        return steepest_slopes(self.terms, slope)

    def is_free(self, step: Array) -> Array:
        return ((step != self.kink) | (self.l1 == 0)) & (self.lower < step) & (step < self.upper)

    @property
    def decrement(self) -> float:
        """At least the step's gain on the model, and for a Newton step twice that."""
        return gain_of_move(self.terms, self.gradient, None, self.step)

    @property
    def decrements(self) -> Array:
        """The same for a stack of models."""
        each = zip(self.terms, self.gradient, self.step, strict=True)
        return np.array([gain_of_move(terms, gradient, None, step) for terms, gradient, step in each])

    def stops(self, start: Array, direction: Array) -> Array:
        """Where each unknown would come to rest, going on from `start`: at its kink, or else at a bound."""
        bound = np.where(direction > 0, self.upper, self.lower)
        meets_kink = (self.l1 > 0) & ((start - self.kink) * direction <= 0)
        return np.where(meets_kink, np.clip(self.kink, self.lower, self.upper), bound)

    def destination(self, step: Array) -> Array:
        """The coefficients after a step. One that stops at a bound lies exactly on it."""
        step, penalty = step.reshape(self.coef.shape), self.penalty
        if penalty.bounds is None:
            return self.coef + step
        at_bound = [step <= penalty.bounds[0] - self.coef, step >= penalty.bounds[1] - self.coef]
        return np.select(at_bound, list(penalty.bounds), penalty.clip(self.coef + step))


def rough_step(
    multiply: Callable[[Array], Array], diagonal: Array, gradient: Array, l1: Array, x: Array
) -> Array:
    """A proximal Newton step from x, solved to two digits. All are flat, and hold any L2 term."""
    sub, size = Subproblem(x[None], gradient[None], Penalty(np.zeros(len(x)), l1)), np.sqrt(diagonal) + 1e-300
    sub.tolerance[:] = 0.01 * (np.abs(sub.steepest(sub.gradient)) / size).max() * size

    def propose(slope: Array, length: float) -> Array:
        return best_alone(sub.terms, slope, diagonal / length)

    descend_by_products(sub, sub.gradient.copy(), multiply, propose, 100)
    return sub.step


def descend_by_products(
    sub: Subproblem,
    slope: Array,
    multiply: Callable[[Array], Array],
    propose: Callable[[Array, float], Array],
    max_products: int,
) -> int:
    """Conjugate gradients with kinks and bounds. Updates the step and its `slope`; returns the products used.

    `propose(slope, length)` is the preconditioner: a better step by a cheap model of H, whose moves have so
    far proved best at that `length`. Each move costs one product, whether or not it frees or stops unknowns.
    """
    step, length, most_gained = sub.step, 1.0, 0.0
    gain = partial(gain_of_move, sub.terms)
    earlier = earlier_image = None
    for n_products in range(max_products):
        if (np.abs(sub.steepest(slope)) <= sub.tolerance).all():
            return n_products
        smooth, end = slope + sub.ridge * step, propose(slope, length)
        if earlier is not None and earlier_image is not None:
            conjugate = earlier * (-(end - step).dot(earlier_image) / earlier.dot(earlier_image))
            conjugate *= sub.is_free(end)
            stops = sub.stops(end, conjugate)
            further = np.where(np.abs(conjugate) < np.abs(stops - end), end + conjugate, stops)
            if gain(smooth, step, further) > 0.1 * gain(smooth, step, end):
                end = further
        # What earlier moves left of the slope may be their rounding error, which has no minimum.
        if not (gained := gain(smooth, step, end)) > EPSILON * most_gained:
            return n_products
        most_gained = max(most_gained, gained)
        move = end - step
        image = multiply(move)
        whole_image = image + sub.ridge * move
        curvature = float(move.dot(whole_image))
        best = gained / curvature if curvature > 0 else np.inf
        # The move can be lengthened until the first unknown stops, which may be at its very end.
        moving = np.flatnonzero(move)
        stops = sub.stops(end, move)[moving]
        room = (stops - step[moving]) / move[moving]
        longest = float(room.min())
        share = longest if 0.6 * longest < best < longest <= 1 else min(best, longest)
        if share == np.inf:
            return n_products + 1
        step += share * move
        step[moving[room == share]] = stops[room == share]
        slope += share * image
        length *= min(max(best, 0.1), 2.0)
        earlier, earlier_image = (move, whole_image) if curvature > 0 else (None, None)
    return max_products
