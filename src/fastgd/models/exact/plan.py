"""The choice of solver for a smooth objective, by the problem's shape."""

from typing import NamedTuple

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.bound import FEWEST_ROWS, ROWS_PER_COORDINATE
from fastgd.models.exact.curvature.costs import NEGLIGIBLE, costs_of
from fastgd.models.exact.curvature.iterative import Preconditioner
from fastgd.models.exact.curvature.least_norm import NullProjector
from fastgd.models.exact.descent import Solver
from fastgd.models.exact.matrix_free import NewtonCG, PreconditionedLBFGS
from fastgd.models.exact.newton import Newton
from fastgd.models.exact.smooth import SmoothLoss
from fastgd.solvers.factorisation import TRUSTED, Cholesky

UNPENALISED_PATIENCE = 5  # a factored Hessian is worth more then: it settles collinearity and separation too
MOST_WEAK = 1024  # coordinates that are factored apart


class Plan(NamedTuple):
    """Attributes:
    has_bound: Whether the Hessian of the unpenalised coordinates is affordable, as a bound needs.
    collinear: Coordinates that are too many to factor, and the `projector` that found them.
    """

    solver: Solver
    has_bound: bool = True
    collinear: Array = np.empty(0, np.intp)
    projector: NullProjector | None = None


def make_plan(loss: SmoothLoss, name: str, memory: int = 10) -> Plan:
    """`name` is the user's `solver`."""
    costs, n_outputs = loss.costs, len(loss.unknowns.outputs)
    can_factor = costs.whole_hessian(n_outputs) < np.inf
    if can_factor and (name == "newton" or (name == "auto" and prefers_newton(loss))):
        return Plan(Newton(loss, always_exact=name == "newton"))
    if _bound_is_affordable(loss):
        if len(loss.unpenalised) > 1 and not _sample_has_full_rank(loss):
            loss.hold_collinear(loss.unpenalised, loss.design.measure().weight)
        return Plan(_matrix_free(loss, name, memory, None))

    # No Hessian will show the columns that cancel, so look for them first.
    projector = NullProjector(loss)
    null, weak = projector.probe()
    if len(weak) > MOST_WEAK and can_factor:
        return Plan(Newton(loss))
    suspects = weak if len(weak) <= MOST_WEAK else null if len(null) <= MOST_WEAK else null[:0]
    zero_columns = projector.coordinates[projector.moments.mean_square == 0]
    loss.held[zero_columns] = True
    if len(suspects):
        suspects = loss.with_intercept(suspects)
        loss.hold_collinear(suspects, projector.moments.weight)
    solver = _matrix_free(loss, name, memory, suspects if len(suspects) else None)
    if len(suspects):
        solver.distrust()
    return Plan(solver, False, null, projector) if len(null) > MOST_WEAK else Plan(solver, False)


def prefers_newton(loss: SmoothLoss) -> bool:
    design = loss.design
    patience = UNPENALISED_PATIENCE if loss.penalty.is_absent else 1.0
    is_well_posed = loss.penalty.has_l2 or design.n_rows > 20 * design.shape[1]
    if _is_dense(loss) and is_well_posed and not design.family.is_quadratic:
        patience /= 3  # Newton's method would need about three Hessians, and the other way at most one
    return loss.costs.hessian_is_cheap(len(loss.unknowns.outputs), patience)


def _bound_is_affordable(loss: SmoothLoss) -> bool:
    if len(loss.unpenalised) <= 1:
        return True
    price = costs_of(loss.stats, loss.unpenalised).whole_hessian(
        len(loss.unknowns.outputs), ROWS_PER_COORDINATE
    )
    return price < UNPENALISED_PATIENCE * 10 * (loss.costs.one_pass + NEGLIGIBLE)


def _sample_has_full_rank(loss: SmoothLoss) -> bool:
    sample = loss.design.sample(max(FEWEST_ROWS, ROWS_PER_COORDINATE * len(loss.unpenalised)), 0)
    gram = sample.with_layout(sample.layout.restricted(loss.unpenalised)).gram()
    return bool(gram.diagonal().all()) and Cholesky(gram).rcond >= TRUSTED


def _matrix_free(loss: SmoothLoss, name: str, memory: int, weak: Array | None) -> Solver:
    preconditioner = Preconditioner(loss, weak)
    # On large dense data a gradient costs no more than a product, and L-BFGS needs fewer of them.
    if name == "lbfgs" or (name == "auto" and _is_dense(loss) and loss.costs.one_pass > 5 * NEGLIGIBLE):
        return PreconditionedLBFGS(loss, preconditioner, memory)
    return NewtonCG(loss, preconditioner)


def _is_dense(loss: SmoothLoss) -> bool:
    return loss.design.shape == (1, loss.design.layout.n_dense)
