"""What one bound block contributes to each kind of pass. The results add up over blocks with `+`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgd._native._fastgd import Problem
from fastgd.data.block import Array


class Request(NamedTuple):
    """What a pass should compute beyond the loss and gradient. See `fg_derivatives` in csrc/pass/pass.h."""

    brief: bool = False  # each output's total curvature, in place of the gradient
    diagonal: bool = False
    curvature: bool = False  # for each row, so only for data in memory
    pairs: Array | None = None  # of outputs, whose blocks of the Hessian are wanted
    importance: Array | None = None  # makes those blocks a sampled estimate
    single: bool = False  # compute in float32
    known_curvature: Array | None = None  # from another pass over the same rows, in place of coefficients

    @property
    def is_whole_hessian(self) -> bool:
        return self.pairs is not None and self.importance is None and not self.single


GRAM = Request(pairs=np.zeros((1, 2), np.int32))  # with the Hessian of a single output


@dataclass(slots=True)
class Sums:
    """Weighted sums over rows. A brief pass has an empty `gradient`, and any other no `total_curvature`."""

    loss: float
    weight: float
    total_curvature: Array | None
    gradient: Array
    diagonal: Array | None
    hessian: Array | None
    curvature: Array | None

    def __add__(self, other: Sums) -> Sums:
        return Sums(
            self.loss + other.loss,
            self.weight + other.weight,
            None if self.total_curvature is None else self.total_curvature + other.total_curvature,
            self.gradient + other.gradient,
            None if self.diagonal is None else self.diagonal + other.diagonal,
            None if self.hessian is None else self.hessian + other.hessian,
            None,
        )


@dataclass(slots=True)
class Moments:
    """For each coordinate, the weighted sums of z and z², and z's range, which if it is sparse includes 0."""

    weight: float
    sum: Array
    sum_of_squares: Array
    highest: Array
    lowest: Array

    def __add__(self, other: Moments) -> Moments:
        return Moments(
            self.weight + other.weight,
            self.sum + other.sum,
            self.sum_of_squares + other.sum_of_squares,
            np.maximum(self.highest, other.highest),
            np.minimum(self.lowest, other.lowest),
        )

    def __getitem__(self, coordinates: slice) -> Moments:
        return Moments(
            self.weight,
            self.sum[coordinates],
            self.sum_of_squares[coordinates],
            self.highest[coordinates],
            self.lowest[coordinates],
        )

    @property
    def mean(self) -> Array:
        return self.sum / self.weight

    @property
    def mean_square(self) -> Array:
        return self.sum_of_squares / self.weight

    @property
    def max_abs(self) -> Array:
        """The largest size of z."""
        max_abs = np.negative(self.lowest)
        return np.maximum(np.maximum(max_abs, self.highest, out=max_abs), 0, out=max_abs)


def differentiate(coef: Array, request: Request, problem: Problem) -> Sums:
    """`coef` is outputs x coordinates."""
    n_outputs, n_coordinates = coef.shape
    totals = np.zeros(n_outputs) if request.brief else None
    gradient = np.zeros(0 if request.brief else coef.shape)
    diagonal = np.zeros(coef.shape) if request.diagonal else None
    hessian = None if request.pairs is None else np.zeros((len(request.pairs), n_coordinates, n_coordinates))
    curvature = np.empty((n_outputs, problem.n_rows)) if request.curvature else None
    loss, weight = problem.differentiate(
        coef,
        totals,
        None if request.brief else gradient,
        diagonal,
        curvature,
        hessian,
        request.pairs,
        request.importance,
        request.single,
        request.known_curvature,
    )
    return Sums(loss, weight, totals, gradient, diagonal, hessian, curvature)


def gram(n_coordinates: int, weight: Array | None, problem: Problem) -> Array:
    """The sum of z z' times `weight`, or else the rows' own weights, for a least-squares problem."""
    blocks = np.zeros((1, n_coordinates, n_coordinates))
    zero = np.zeros(n_coordinates)
    problem.differentiate(zero, None, None, None, None, blocks, GRAM.pairs, None, False, weight)
    return blocks[0]


def multiply(
    coef: Array, curvature: Array | None, directions: Array, single: bool, problem: Problem
) -> Array:
    """The Hessian at `coef` times each row of `directions`."""
    products = np.zeros(directions.shape)
    for direction, product in zip(directions, products, strict=True):
        problem.multiply(coef, curvature, direction, product, single)
    return products


def measure(n_coordinates: int, problem: Problem) -> Moments:
    rows = np.zeros((4, n_coordinates))
    rows[2:] = -np.inf
    weight = problem.measure(rows)
    return Moments(weight, rows[0], rows[1], rows[2], np.negative(rows[3], out=rows[3]))


def weighted_totals(values: Array, weight: Array | None) -> Array:
    """The weighted sum of `values`, and the sum of the weights."""
    if weight is None:
        return np.array([values.sum(dtype=np.float64), len(values)])
    return np.array([np.multiply(values, weight, dtype=np.float64).sum(), weight.sum(dtype=np.float64)])
