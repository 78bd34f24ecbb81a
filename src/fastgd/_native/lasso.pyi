import numpy as np
from numpy.typing import NDArray

from .passes import Problem, _Doubles

def evaluate_models(
    problem: Problem,
    job: str,
    n_models: int,
    trusts_curvature: bool,
    coef: _Doubles | None,
    slopes: _Doubles | None,
    gradient: _Doubles | None,
) -> _Doubles:
    """Returns the totals. See csrc/lasso/models.h."""

def steepest_slopes(terms: _Doubles, slope: _Doubles) -> _Doubles:
    """The subgradient nearest to zero, where `slope` is gradient + H step."""

def best_alone(terms: _Doubles, slope: _Doubles, diagonal: _Doubles) -> _Doubles:
    """Each unknown's best value while the others stand still. The diagonal includes the ridge."""

def gain_of_move(terms: _Doubles, slope: _Doubles, start: _Doubles | None, end: _Doubles) -> float:
    """What a move gains if the smooth terms keep their `slope`. None stands for a start at zero."""

def gram_descent(terms: _Doubles, hessian: _Doubles, slope: _Doubles, max_sweeps: int) -> bool: ...

class ActiveSet:
    """See csrc/lasso/gram.h. `factor` is that of the `members`, among n unknowns."""

    def __init__(self, n: int, members: NDArray[np.intp], factor: _Doubles, jitter: float) -> None: ...
    def pivot(self, terms: _Doubles, hessian: _Doubles, slope: _Doubles, max_pivots: int) -> bool: ...

class Columns:
    """A copy of a problem's rows by columns, with the `lengths` of these."""

    lengths: NDArray[np.int64]
    n_rows: int
    def __init__(self, problem: Problem) -> None: ...

class ColumnHessian:
    """See csrc/lasso/columns.h. It follows one step, which must start at zero."""

    diagonal: _Doubles
    def __init__(
        self,
        columns: Columns,
        chosen: NDArray[np.intp],
        curvature: _Doubles,
        inverse: _Doubles,
        intercept: int,
    ) -> None: ...
    def descend(self, terms: _Doubles, budget: float) -> float: ...
