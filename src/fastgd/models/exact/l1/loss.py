"""The mean loss without its penalty, so that one evaluation serves every alpha."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastgd.data.block import Array
from fastgd.models.problem.design import Design
from fastgd.models.problem.passes import Request, Sums

# A Gram matrix stands in for a pass while the terms that cancel are at most this many times the loss.
MOST_CANCELLATION = 1e6


@dataclass(slots=True)
class Iterate:
    """Coefficients (outputs x coordinates), with the mean loss and its gradient there.

    Attributes:
        weight: The total of the rows' weights.
        curvature, diagonal: As in `Sums`, if the pass was asked for them.
    """

    coef: Array
    loss: float
    gradient: Array
    weight: float
    curvature: Array | None = None
    diagonal: Array | None = None

    @classmethod
    def of(cls, coef: Array, sums: Sums) -> Iterate:
        weight = sums.weight or math.nan
        return cls(
            coef, sums.loss / weight, sums.gradient / weight, sums.weight, sums.curvature, sums.diagonal
        )

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.loss) and bool(np.isfinite(self.gradient).all())


@dataclass
class Quadratic:
    """The mean loss of least squares, from one point and the mean of z z' over the rows.

    Its methods take one model or a stack, and return None where too many digits would cancel.
    """

    known: Iterate
    gram: Array

    @classmethod
    def of(cls, coef: Array, sums: Sums) -> Quadratic:
        """From a `GRAM` pass at `coef`."""
        assert sums.hessian is not None
        return cls(Iterate.of(coef, sums), sums.hessian[0] / sums.weight)

    def at(self, coef: Array) -> tuple[Array, Array] | None:
        """The loss and the gradient."""
        known, change = self.known, (coef - self.known.coef)[..., 0, :]
        image = change.dot(self.gram)
        loss = known.loss + np.vecdot(change, known.gradient[0] + image / 2)
        if not (known.loss + self._size_of_terms(change) <= MOST_CANCELLATION * loss).all():
            return None
        return loss, known.gradient + image[..., None, :]

    def along(self, step: Array, value: Array | float) -> tuple[Array, Array] | None:
        """Half of step' gram step, and gram step, for a model whose objective is `value`."""
        step = step[..., 0, :]
        if not (self._size_of_terms(step) <= MOST_CANCELLATION * value).all():
            return None
        image = step.dot(self.gram)
        return np.abs(np.vecdot(step, image)) / 2, image[..., None, :]

    def _size_of_terms(self, change: Array) -> Array:
        return np.abs(change).dot(self._root_diagonal) ** 2

    @cached_property
    def _root_diagonal(self) -> Array:
        return np.sqrt(self.gram.diagonal())


class MeanLoss:
    """Evaluates by a pass over the rows, or, once least squares is known as a `quadratic`, without one.

    Attributes:
        request: What a pass should also compute, for the Hessian at its point.
    """

    def __init__(self, design: Design) -> None:
        self.design = design
        self.quadratic: Quadratic | None = None
        self.request = Request()

    def at(self, coef: Array) -> Iterate:
        quadratic = self.quadratic
        if quadratic is not None and (known := quadratic.at(coef)) is not None:
            return Iterate(coef, float(known[0]), known[1], quadratic.known.weight)
        found = Iterate.of(coef, self.design.differentiate(coef, self.request))
        if quadratic is not None and found.is_finite:
            quadratic.known = found
        return found
