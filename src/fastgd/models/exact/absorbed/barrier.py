"""The log-binomial model's wall at a probability of one, rounded off so that Newton's method sees it coming.

A success's loss is straight up to the wall, so plain steps run into it one row at a time, and with many
levels thousands of rows rest there at the optimum. A logarithmic barrier that fades finds them all together.
"""

import numpy as np

from fastgd._native._fastgd import sum_effects
from fastgd.data.block import Array
from fastgd.models.exact.absorbed.newton import Newton, Step
from fastgd.models.exact.absorbed.panel import Panel
from fastgd.models.exact.absorbed.slopes import Slopes

STIFFNESS = 1e8  # of the wall, and LEAST_CURVATURE before it; as in csrc/loss/losses.h and csrc/effects
LEAST_CURVATURE = 1e-8
FIRST_HEIGHT, LAST_HEIGHT, FADING = 0.1, 1e-12, 0.2


class BarrierNewton(Newton):
    """Each success pays -height * log(slack), where the slack is how far it lies from the yielding wall.

    Attributes:
        bias: How far the barrier's optimum can be above the summed loss's own.
    """

    def __init__(self, panel: Panel, slopes: Slopes) -> None:
        super().__init__(panel, slopes)
        self._rows = np.flatnonzero(panel.y >= 1)
        self._prior = np.ones(len(self._rows)) if panel.prior is None else panel.prior[self._rows]
        self._height = FIRST_HEIGHT

    @property
    def bias(self) -> float:
        return self._height * float(self._prior.sum())

    @property
    def has_faded(self) -> bool:
        return self._height == LAST_HEIGHT or not len(self._rows)

    def move_to(
        self, predictor: Array, change: Array | None = None, length: float = 0.0
    ) -> tuple[Array, float]:
        moved, loss = super().move_to(predictor, change, length)
        own, height = moved[self._rows], self._height
        force = self._force(own)
        self._set_model(force, 1 / (1 / STIFFNESS + height / force**2))
        wall = (force**2 / STIFFNESS - STIFFNESS * np.maximum(own, 0) ** 2) / 2
        return moved, loss + float(self._prior @ (wall + height * np.log(force / height)))

    def fade(self, predictor: Array) -> float:
        """Lower the barrier, and return the loss then."""
        force, height = self._force(predictor[self._rows]), self._height
        is_clear = force.max() < 0.1 * height**0.5  # no row is being drawn to the wall
        self._height = LAST_HEIGHT if is_clear else max(FADING * height, LAST_HEIGHT)
        loss = self.move_to(predictor)[1]
        # With the old curvature the next step follows the path of the optima; with the new it overshoots.
        self._set_model(self._force(predictor[self._rows]), 1 / (1 / STIFFNESS + height / force**2))
        return loss

    def change(self, step: Step) -> Array:
        """Summed from the effects, since a success's working residual is too large to subtract from."""
        solver, found = self.panel.solver, step.found
        change: Array = np.repeat(step.mix @ found.of_groups, np.diff(solver.starts))
        change += sum_effects(solver.codes, step.mix @ found.of_levels)
        change += step.coef @ self.lines[:-1]
        return change

    def _force(self, predictor: Array) -> Array:
        """The root of force * slack = height, with slack = force / STIFFNESS - predictor."""
        reach = (np.abs(predictor) + np.sqrt(predictor**2 + 4 * self._height / STIFFNESS)) / 2
        return np.where(predictor > 0, STIFFNESS * reach, self._height / reach)

    def _set_model(self, force: Array, curvature: Array) -> None:
        assert self.weights is not None
        curvature = np.maximum(curvature, LEAST_CURVATURE)
        self.weights[self._rows] = self._prior * curvature
        self.lines[-1, self._rows] = (1 - force) / curvature
