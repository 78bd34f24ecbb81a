"""What is worked out from each row's own curvature."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fastgd._native._fastgd import Problem
from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.models.problem.design import Design, Kernel
from fastgd.models.problem.passes import Request, differentiate

# A row may rest on a kink, and cross it by rounding error. Under a cutoff it may go this share beyond, which
# adds up to twice that share to a gap.
SLACK = 1e-9
_BY_ROW = Request(brief=True, curvature=True)


def block_hessian(design: Design, coef: Array, coordinates: Array, request: Request) -> Array:
    """The blocks that `request` asks for, over only some sorted coordinates, the intercept among them."""
    coef = coef.reshape(design.shape)
    if len(coordinates) < design.shape[1]:
        part = design.kernel._replace(layout=design.layout.restricted(coordinates))
        return design.reduce_pieces(partial(_block_hessian, design.kernel, part, coef, request))
    blocks = design.differentiate(coef, request).hessian
    assert blocks is not None
    return blocks


def least_curvature_ratio(design: Design, coef: Array, step: Array) -> float:
    """The least share of its curvature that any row keeps over a step; at most 1."""
    if design.family.is_quadratic:
        return 1.0
    start, end = coef.reshape(design.shape), (coef + step).reshape(design.shape)
    return design.reduce_pieces(partial(_least_ratio, design.kernel, start, end)).value


@dataclass(frozen=True)
class _Least:
    value: float

    def __add__(self, other: _Least) -> _Least:
        return _Least(min(self.value, other.value))


def _by_row(problem: Problem, coef: Array) -> Array:
    """Outputs x rows. For softmax these are the probabilities, which bound its curvature in the same way."""
    curvature = differentiate(coef, _BY_ROW, problem).curvature
    assert curvature is not None
    return curvature


def _block_hessian(kernel: Kernel, part: Kernel, coef: Array, request: Request, block: Block) -> Array:
    request = request._replace(brief=True, known_curvature=_by_row(kernel.bind(block), coef))
    blocks = differentiate(
        np.zeros((len(coef), part.layout.n_coordinates)), request, part.bind(block)
    ).hessian
    assert blocks is not None
    return blocks


def _least_ratio(kernel: Kernel, start: Array, end: Array, block: Block) -> _Least:
    before = _by_row(problem := kernel.bind(block), start)
    if kernel.cutoff:
        problem = kernel._replace(cutoff=0.0, family=kernel.family.loosened(SLACK)).bind(block)
    after = _by_row(problem, end)
    counts = before > 0
    with np.errstate(all="ignore"):
        if len(start) > 1:
            after /= after.sum(axis=0, where=counts)  # among the classes that a cutoff has left
            counts &= True if block.weight is None else block.counted(block.weight) > 0
        least = float((after / before).min(initial=1.0, where=counts))
    return _Least(least if least > 0 else 0.0)
