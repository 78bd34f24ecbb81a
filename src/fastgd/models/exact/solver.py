"""What the loop of an exact fit needs from a solver, and what the bound needs from a Hessian."""

from typing import Protocol

from fastgd.data.block import Array
from fastgd.models.exact.curvature.dense import DenseInverse
from fastgd.models.problem.objective import Evaluation


class Inverse(Protocol):
    """The inverse of a Hessian."""

    @property
    def flat(self) -> Array:
        """The coordinates of the directions without curvature."""

    def solve(self, vector: Array, /) -> Array: ...

    def misses(self, gradient: Array, /) -> bool:
        """Whether some coefficient has a slope but no curvature, so that there is no Newton step."""


class Solver(Protocol):
    """A way to lower a smooth objective. It has no say in whether the fit has converged.

    Attributes:
        patience: The steps over which a sound run halves its decrement or lowers the objective.
        max_iter: Unless the user gives another.
    """

    name: str
    patience: int
    max_iter: int

    def decrement(self, point: Evaluation) -> float:
        """An estimate of twice the gap. It only says when a certificate is worth trying."""

    def step(self, point: Evaluation, aim: float) -> Evaluation | None:
        """A better point than the one last given to `decrement`, which need be no better than `aim`."""

    def inverse_at(self, point: Evaluation) -> DenseInverse | None:
        """The inverse of the exact Hessian, if it is at hand."""

    def distrust(self) -> None:
        """Hear that the last decrement may have been far too small."""
