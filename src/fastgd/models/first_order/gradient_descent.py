"""Full-batch gradient descent, with proximal steps under an L1 penalty."""

import itertools
import math

import numpy as np
from scipy.linalg import eigvalsh
from scipy.sparse.linalg import LinearOperator, eigsh

from fastgd.data.block import Array
from fastgd.models.first_order.referee import Referee
from fastgd.models.first_order.setup import Setup, mean_curvature, model_step, raise_divergence, set_up
from fastgd.models.problem.design import Design
from fastgd.models.problem.families import GAUSSIAN
from fastgd.models.problem.objective import Evaluation
from fastgd.models.problem.passes import Request
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.settings import Settings, Solution
from fastgd.schedules import rates
from fastgd.solvers.driver import Status, descend
from fastgd.solvers.objective import Objective, Point
from fastgd.solvers.proximal import shrink

TOLERANCE = 1e-10
MOST_ITERATIONS = 10_000
SLOW_ITERATIONS = 200


class GradientStep:
    """Steps of the rate given; or of 1 / L, halved for good whenever that proves too long."""

    def __init__(self, setup: Setup, settings: Settings) -> None:
        self._setup, self._lr = setup, settings.lr
        self._n_steps = 0
        self.rate = 1 / _lipschitz_constant(setup) if settings.lr is None else 0.0

    def direction(self, point: Point) -> Array:
        conditioner, l1 = self._setup.conditioner, self._setup.objective.penalty.l1
        if self._lr is not None:
            self.rate = float(rates(self._lr, np.array([self._n_steps]))[0])
        step = -self.rate * conditioner.precondition(point.gradient)
        if l1 is None:
            return step
        moved = (point.x + step).reshape(-1, len(l1))
        return shrink(moved, self.rate * conditioner.scale**2 * l1).ravel() - point.x

    def advance(self, objective: Objective, point: Point, direction: Array) -> Point | Status:
        self._n_steps += 1
        for _ in range(60):
            trial = objective.evaluate(point.x + direction)
            if self._lr is not None:
                return trial if math.isfinite(trial.value) else Status.DIVERGED
            if (
                trial.value
                <= point.value - self._setup.objective.decrement(point, direction) / 4 + point.noise
            ):
                return trial
            self.rate /= 2
            direction = self.direction(point)
        return Status.STALLED


def fit_gradient_descent(
    design: Design, settings: Settings, warm: Array | None, progress: Progress
) -> Solution:
    settings.refuse_options_except()
    setup = set_up(design, settings, warm, math.inf)
    objective, method = setup.objective, GradientStep(setup, settings)
    objective.request = Request(diagonal=settings.has_l1)
    start = objective.first_usable([setup.start, setup.null])
    tol, max_iter = TOLERANCE if settings.tol is None else settings.tol, settings.max_iter or MOST_ITERATIONS
    check_below, iterations = math.inf, itertools.count()
    referee = Referee(design, settings, setup, tol, start.value)

    def stop(point: Point, direction: Array) -> Status | None:
        nonlocal check_below
        assert isinstance(point, Evaluation)
        if point.value > 1e6 * start.value + start.noise:
            return Status.DIVERGED
        goal = referee.goal(point)
        gain = objective.decrement(point, direction)
        is_slow = next(iterations) == SLOW_ITERATIONS
        if tol == 0 or (gain > min(2 * goal, check_below) and not is_slow):
            return None
        # A small step may only mean a narrow valley, so measure the gap, and predict when to try again.
        step = model_step(objective, setup.conditioner, point)
        gap = objective.decrement(point, step) / 2
        check_below = gain * goal / max(gap, goal, 1e-300) / 2
        return Status.CONVERGED if referee.ends(point, gap, is_slow=is_slow) else None

    outcome = descend(
        objective,
        method,
        start,
        max_iter=max_iter,
        stop=stop,
        on_step=lambda point: progress.advance(point.value),
    )
    point, losses = outcome.point, outcome.loss_curve[1:]
    assert isinstance(point, Evaluation)
    if outcome.status is Status.DIVERGED or point.value > 3 * start.value + start.noise:
        raise_divergence(settings.lr, losses if point.value > start.value else [*losses, math.inf])
    trouble = f"After {len(losses)} steps it had not settled; raise max_iter, or use solver='auto'."
    return referee.solution(
        point.x.reshape(objective.design.shape), point.value, losses or [point.value], trouble
    )


def _lipschitz_constant(setup: Setup) -> float:
    """The largest eigenvalue that the Hessian can have; if the loss has no bound, that at the start."""
    objective, conditioner = setup.objective, setup.conditioner
    design, n = objective.design.with_family(GAUSSIAN), objective.design.layout.n_coordinates
    curvature = objective.design.family.greatest_curvature or mean_curvature(objective.design, setup.start)
    share, l2 = curvature / setup.moments.weight, objective.penalty.l2
    if n <= 256:
        hessian = share * design.gram() + np.diag(l2)
        return float(eigvalsh(conditioner.apply(conditioner.apply(hessian).T))[-1]) or 1.0

    def product(vector: Array) -> Array:
        coef = conditioner.apply(vector)
        return conditioner.apply(share * design.multiply(coef, coef) + l2 * coef).ravel()

    start = 2 + np.cos(np.arange(n))
    if not product(start).any():
        return 1.0
    return float(eigsh(LinearOperator((n, n), product, dtype=float), k=1, v0=start, tol=1e-4)[0][0])
