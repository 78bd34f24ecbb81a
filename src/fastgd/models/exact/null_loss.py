"""The loss of the model that has only an intercept and the user's offset."""

import numpy as np

from fastgd.data import Block
from fastgd.models.exact.fit import fit_exact
from fastgd.models.problem.derived import derived
from fastgd.models.problem.design import Design, Kernel
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.passes import Request, Sums, differentiate
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.settings import Settings

INTERCEPT_ONLY = Layout(0, 0, True, np.array([-1.0]), np.ones(1))
NO_COLUMNS = Layout(0, 0, False, np.empty(0), np.empty(0))


def at_constant(kernel: Kernel, intercept: float, block: Block) -> Sums:
    """The loss and the weight of a block, given the intercept."""
    problem = kernel._replace(layout=INTERCEPT_ONLY).bind(_response_of(block))
    return differentiate(np.array([[intercept]]), Request(brief=True), problem)


def without_columns(design: Design) -> Design:
    return derived(design, design.family, _response_of).with_layout(INTERCEPT_ONLY)


def least_mean_loss(design: Design) -> float:
    """At the best intercept, which beside an offset takes a fit."""
    settings = Settings(
        alpha=0.0, l1_ratio=0.0, fit_intercept=True, solver="auto", lr=None, batch_size=None, max_iter=None,
        tol=None, precondition=True, shuffle=False, options={}, seed=0, n_threads=design.kernel.n_threads,
    )  # fmt: skip
    return fit_exact(without_columns(design), settings, None, Progress(False, 0, "pass", None)).loss_curve[-1]


def _response_of(block: Block) -> Block:
    return Block(block.n_rows, y=block.y, weight=block.weight, offset=block.null_offset, place=block.place)
