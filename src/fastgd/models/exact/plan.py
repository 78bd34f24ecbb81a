"""The choice of method for an exact fit, by the problem's shape."""

import numpy as np

from fastgd.models.exact.curvature.costs import NEGLIGIBLE, Costs
from fastgd.models.exact.curvature.deflation import find_twins
from fastgd.models.exact.curvature.dense import DenseHessian
from fastgd.models.exact.curvature.iterative import Preconditioners
from fastgd.models.exact.curvature.woodbury import DualPreconditioners, is_short
from fastgd.models.exact.lasso import ProximalNewton, WorkingSets
from fastgd.models.exact.matrix_free import NewtonCG, WideLBFGS
from fastgd.models.exact.quasi_newton import QuasiNewton
from fastgd.models.exact.twin_lasso import WithTwins
from fastgd.models.problem.column_stats import ColumnStats
from fastgd.models.problem.objective import PenalisedLoss
from fastgd.models.problem.unknowns import Unknowns
from fastgd.solvers.driver import Method


def choose_method(
    objective: PenalisedLoss, stats: ColumnStats, solver: str, memory: int = 10
) -> tuple[Method, DenseHessian | None]:
    """The method, and its supply of dense Hessians if it uses them."""
    design = objective.design
    costs = Costs(design, stats.entries_per_row)
    is_smooth = objective.penalty.l1 is None
    commonest = (
        int(stats.null[:, design.layout.intercept].sum(axis=1).argmax()) if design.shape[0] > 1 else None
    )
    unknowns = Unknowns(design.shape, commonest if is_smooth else None)
    n_outputs = len(unknowns.outputs)
    # Without a penalty a factored Hessian is worth more: it settles collinearity and separation too.
    patience = np.inf if solver == "newton" else 5 if objective.penalty.is_absent else 1
    is_dense = design.shape == (1, design.layout.n_dense)
    is_well_posed = objective.penalty.has_l2 or design.n_rows > 20 * design.shape[1]
    if is_dense and is_smooth and is_well_posed and not design.family.is_quadratic:
        patience /= 3  # Newton's method would need about three Hessians, and the other way at most one
    has_few_rows = is_smooth and objective.penalty.has_l2 and is_short(stats)
    prefers_rows = has_few_rows and solver != "newton" and design.shape[1] > 256
    if costs.hessian_is_cheap(n_outputs, patience) and not prefers_rows:
        supply = DenseHessian(objective, unknowns, costs, stats.max_abs, always_exact=solver == "newton")
        return (QuasiNewton if is_smooth else ProximalNewton)(supply, stats), supply
    if not is_smooth:
        return WorkingSets(objective, stats), None
    preconditioners = (DualPreconditioners if has_few_rows else Preconditioners)(objective, stats, unknowns)
    # On large dense data a gradient costs no more than a product, and L-BFGS needs fewer of them.
    is_large_and_dense = is_dense and costs.one_pass > 5 * NEGLIGIBLE
    if solver == "lbfgs" or (solver == "auto" and is_large_and_dense and not has_few_rows):
        return WideLBFGS(objective, preconditioners, memory), None
    return NewtonCG(objective, preconditioners), None


def heeding_twins(method: Method, objective: PenalisedLoss, stats: ColumnStats) -> Method:
    """The method, made to see columns that all but cancel. A factored Hessian shows them without help."""
    if isinstance(method, ProximalNewton | WorkingSets):
        twins = find_twins(stats, objective.penalty)
        return WithTwins(method, objective, twins) if twins else method
    if isinstance(method, NewtonCG | WideLBFGS) and (twins := find_twins(stats, objective.penalty)):
        method.preconditioners.heed(twins)
    return method
