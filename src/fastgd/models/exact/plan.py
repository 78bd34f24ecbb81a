"""The choice of solver for a smooth objective, by the problem's shape."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgd.data.block import Array
from fastgd.models.exact.bound import FEWEST_ROWS, ROWS_PER_COORDINATE
from fastgd.models.exact.certificate import NO_COORDINATES
from fastgd.models.exact.curvature.costs import NEGLIGIBLE, costs_of
from fastgd.models.exact.curvature.iterative import Preconditioner
from fastgd.models.exact.curvature.least_norm import NullProjector
from fastgd.models.exact.many_classes import KroneckerLBFGS, has_many_classes
from fastgd.models.exact.matrix_free import NewtonCG, PreconditionedLBFGS
from fastgd.models.exact.newton import Newton
from fastgd.models.exact.smooth import SmoothLoss
from fastgd.models.exact.solver import Solver
from fastgd.models.problem.settings import Settings
from fastgd.solvers.factorisation import TRUSTED, Cholesky

UNPENALISED_PATIENCE = 5  # a factored Hessian is worth more then: it settles collinearity and separation too
HESSIANS_WORTH_WAITING = 4  # a matrix-free solver gives way to Newton's method once it has cost this many
BOUND_PASSES = 20  # a bound is affordable if it costs no more than a whole fit, or a fraction of a second
MEMORY = 10  # steps that L-BFGS keeps
MOST_KRONECKER_PASSES = 60  # it crawls where the classes differ much in where their curvature lies
MOST_WEAK = 1024  # coordinates that are factored apart


class Plan(NamedTuple):
    """A solver, and what was learnt in choosing it.

    Attributes:
        allowance: The passes after which the solver is to give up.
        successor: Makes the plan for what follows if it does, or if it ends uncertified.
        has_bound: Whether the Hessian of the unpenalised coordinates is affordable, as a bound needs.
        zero_columns: Found where it is not.
        collinear: Coordinates that are too many to factor, with the `projector` that found them.
        newton: The solver again, if it is Newton's method, which has cheaper ways to start.
    """

    solver: Solver
    allowance: float = math.inf
    successor: Callable[[], Plan] | None = None
    has_bound: bool = True
    zero_columns: Array = NO_COORDINATES
    collinear: Array = NO_COORDINATES
    projector: NullProjector | None = None
    newton: Newton | None = None

    @classmethod
    def by_newton(cls, loss: SmoothLoss, *, always_exact: bool = False) -> Plan:
        newton = Newton(loss, always_exact=always_exact)
        return cls(newton, newton=newton)


def make_plan(loss: SmoothLoss, settings: Settings, allowance: float) -> Plan:
    """`allowance` is the price in passes of another way to the optimum, if there is one."""
    if settings.solver == "auto" and prefers_newton(loss):
        return Plan.by_newton(loss)
    hessian = loss.costs.exact_hessian(len(loss.unknowns.outputs), loss.design.n_rows) / loss.costs.one_pass
    if settings.solver == "newton" and hessian < math.inf:
        return Plan.by_newton(loss, always_exact=True)
    if settings.solver == "auto" and has_many_classes(loss):
        solver: Solver = KroneckerLBFGS(loss, MEMORY)
        return Plan(
            solver, MOST_KRONECKER_PASSES, lambda: _plan_by_hessians(loss, settings, hessian, allowance)
        )
    return _plan_by_hessians(loss, settings, hessian, allowance)


def _plan_by_hessians(loss: SmoothLoss, settings: Settings, hessian: float, allowance: float) -> Plan:
    """`hessian` is the price of the exact one, in passes."""
    successor = (lambda: Plan.by_newton(loss)) if hessian < allowance else None
    if successor and settings.solver == "auto":
        allowance = min(allowance, loss.n_passes + HESSIANS_WORTH_WAITING * hessian)
    if _bound_is_affordable(loss):
        if len(loss.unpenalised) > 1 and not _sample_has_full_rank(loss):
            loss.hold_collinear(loss.unpenalised, loss.design.measure().weight)
        return Plan(_matrix_free(loss, settings, None), allowance, successor)

    # No Hessian will show the columns that cancel, so look for them first.
    projector = NullProjector(loss)
    null, weak = projector.probe()
    if len(weak) > MOST_WEAK:  # indicators cancel exactly, or by at least a whole row
        weak = weak[~loss.stats.is_indicator[weak]]
    if len(weak) > MOST_WEAK and successor:
        return successor()
    zero_columns = projector.coordinates[projector.moments.mean_square == 0]
    loss.held[zero_columns] = True
    suspects = np.union1d(*(found if len(found) <= MOST_WEAK else found[:0] for found in (weak, null)))
    solver = _matrix_free(loss, settings, loss.with_intercept(suspects) if len(suspects) else None)
    plan = Plan(solver, allowance, successor, False, zero_columns)
    if len(suspects):
        solver.distrust()
    if len(null) > MOST_WEAK:
        return plan._replace(collinear=null, projector=projector)
    loss.hold_collinear(loss.with_intercept(suspects), projector.moments.weight)
    return plan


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
    return price < BOUND_PASSES * loss.costs.one_pass + 250 * NEGLIGIBLE


def _sample_has_full_rank(loss: SmoothLoss) -> bool:
    sample = loss.design.sample(max(FEWEST_ROWS, ROWS_PER_COORDINATE * len(loss.unpenalised)), 0)
    gram = sample.with_layout(sample.layout.restricted(loss.unpenalised)).gram()
    return bool(gram.diagonal().all()) and Cholesky(gram).rcond >= TRUSTED


def _matrix_free(loss: SmoothLoss, settings: Settings, weak: Array | None) -> Solver:
    preconditioner, name = Preconditioner(loss, weak), settings.solver
    # On large dense data a gradient costs no more than a product, and L-BFGS needs fewer of them.
    if name == "lbfgs" or (name == "auto" and _is_dense(loss) and loss.costs.one_pass > 5 * NEGLIGIBLE):
        return PreconditionedLBFGS(loss, preconditioner, settings.options.get("memory", MEMORY))
    return NewtonCG(loss, preconditioner)


def _is_dense(loss: SmoothLoss) -> bool:
    return loss.design.shape == (1, loss.design.layout.n_dense)
