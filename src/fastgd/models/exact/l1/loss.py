"""The mean loss without its penalty, so that one evaluation serves every alpha."""

import math
from dataclasses import dataclass

import numpy as np

from fastgd.data.block import Array
from fastgd.models.problem.design import Design
from fastgd.models.problem.passes import Request, Sums

# A Gram matrix stands in for a pass while the terms that cancel are at most this many times the loss.
MOST_CANCELLATION = 1e6
GRAM = Request(pairs=np.zeros((1, 2), np.int32))


@dataclass(slots=True)
class Iterate:
    """Coefficients (outputs x coordinates), with the mean loss and its gradient there.

    Attributes:
        weight: The total of the rows' weights.
        curvature: Each row's, if these are kept. See `Request`.
    """

    coef: Array
    loss: float
    gradient: Array
    weight: float
    curvature: Array | None = None

    @classmethod
    def of(cls, coef: Array, sums: Sums) -> Iterate:
        return cls(coef, sums.loss / sums.weight, sums.gradient / sums.weight, sums.weight, sums.curvature)

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.loss + self.gradient.sum())


class MeanLoss:
    """Evaluates by a pass over the rows, or, for least squares whose Gram matrix is known, without one.

    Attributes:
        gram: The mean of z z' over the rows, or None.
        keeps_curvature: Whether a pass should keep the rows' curvatures.
    """

    def __init__(self, design: Design) -> None:
        self.design = design
        self.gram: Array | None = None
        self.keeps_curvature = False
        self._measured: Iterate | None = None

    def know(self, at: Iterate, gram: Array) -> None:
        self.gram, self._measured = gram, at

    def adopt(self, coef: Array, sums: Sums) -> Iterate:
        """Take the sums of a `GRAM` pass at `coef`."""
        assert sums.hessian is not None
        self.know(at := Iterate.of(coef, sums), sums.hessian[0] / sums.weight)
        return at

    def at(self, coef: Array) -> Iterate:
        if self.gram is not None and (known := self._measured) is not None:
            change = (coef - known.coef)[0]
            image = self.gram.dot(change)
            loss = known.loss + float(change.dot(known.gradient[0] + image / 2))
            if known.loss + self.terms_of(change) <= MOST_CANCELLATION * loss:
                return Iterate(coef, loss, known.gradient + image, known.weight)
        found = Iterate.of(coef, self.design.differentiate(coef, Request(curvature=self.keeps_curvature)))
        if self.gram is not None and found.is_finite:
            self._measured = found
        return found

    def terms_of(self, change: Array) -> float:
        """A bound on the size of all the terms of change' gram change."""
        assert self.gram is not None
        return float(np.abs(change).dot(np.sqrt(self.gram.diagonal()))) ** 2
