"""Newton steps, and directions in which the objective does not curve upwards, from a matrix or products."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ..solvers.box import Mask, Quadratic, projected_gradient, steepest_step
from ..solvers.cholesky import modified_cholesky_step, positive_definite
from ..solvers.conjugate_gradient import conjugate_gradient
from ..solvers.lapack import cholesky, interruptible
from ..solvers.objective import Point, Vector
from ..solvers.vectors import arbitrary_vector, dot, move, norm
from .objective import UserObjective

type Preconditioner = Callable[[Vector], Vector]


def diagonal_scaling(vector_squares: Vector, image_squares: Vector) -> Preconditioner:
    """Return the diagonal that best maps some images back to their vectors, or the identity if that will do.

    The arguments are sums of their squares, each over its curvature.
    """
    vectors, images = np.sqrt(vector_squares), np.sqrt(image_squares)
    if not norm(vectors) * norm(images) > 2 * dot(vectors, images):
        return lambda vector: vector
    diagonal = np.where(vectors * images > 0, vectors / images, norm(vectors) / norm(images))
    return lambda vector: diagonal * vector


def concave_direction(
    objective: UserObjective, point: Point, precondition: Preconditioner, most_products: int
) -> Vector | None:
    """Return a direction whose curvature is not positive, if conjugate gradients meet one.

    They cannot remove its part of an arbitrary right-hand side without meeting it.
    """
    found: list[Vector] = []
    free, sizes = objective.free(point), objective.sizes(point.x)
    if (box := objective.box) is not None:  # a bound that cuts a difference short would spoil the products
        free &= np.minimum(box.upper - point.x, point.x - box.lower) > objective.eps ** (1 / 3) * sizes

    def product(vector: Vector) -> Vector:
        image = objective.product(point, vector) * free
        if dot(vector, image) <= 0:
            found.append(vector)
        return image

    start, rtol = arbitrary_vector(point.x) * free / sizes, 1e-2 / math.sqrt(free.size)
    conjugate_gradient(product, start, lambda v: precondition(v) * free, rtol=rtol, max_iter=most_products)
    return found[0] if found else None


class DenseCurvature:
    """The whole Hessian."""

    def __init__(self, objective: UserObjective) -> None:
        self._objective = objective
        self._latest: tuple[Point, Vector] | None = None

    def newton_step(self, point: Point) -> Vector:
        """Return the step by Cholesky factorisation."""
        objective, hessian = self._objective, self._hessian(point)
        if not objective.has_hessian:
            # Curvature below the error of the differences would send the step far along a flat direction.
            error = objective.differences.ratio ** (-2 if objective.has_gradient else -1.5)
            hessian = hessian + np.diag(error * np.abs(hessian.diagonal()))
        if objective.box is None:
            return modified_cholesky_step(hessian, point.gradient)
        free = objective.free(point)
        block = np.ix_(free, free)
        if not (np.isfinite(hessian[block]).all() and hessian[block].any()):
            return steepest_step(point, objective.box)
        matrix = np.eye(free.size)  # a variable that a bound holds stays there for this step
        matrix[block] = positive_definite(hessian[block])

        def solve(slope: Vector, face: Mask) -> Vector:
            result = np.zeros_like(slope)
            result[face] = -modified_cholesky_step(matrix[np.ix_(face, face)], slope[face])
            return result

        return objective.box.step(point, Quadratic(matrix.dot, solve))

    def is_finite(self, point: Point) -> bool:
        """Say whether the Hessian of the free variables is."""
        free = self._objective.free(point)
        return bool(np.isfinite(self._hessian(point)[np.ix_(free, free)]).all())

    def suspect_direction(self, point: Point) -> Vector | None:
        """Return the direction of least curvature, unless that is clearly positive."""
        free = self._objective.free(point)
        hessian = self._hessian(point)[np.ix_(free, free)]
        scale = np.sqrt(np.abs(hessian.diagonal()))
        scale[scale == 0] = 1
        scaled = hessian / scale / scale[:, None]
        if cholesky(np.asfortranarray(scaled - 1e-6 * np.eye(len(scaled)))) is not None:
            return None
        _, vectors = interruptible(10 * len(hessian) ** 3, np.linalg.eigh, scaled)
        direction = np.zeros_like(point.x)
        direction[free] = vectors[:, 0] / scale
        return direction

    def preconditioner(self, point: Point) -> Preconditioner:
        """Return the inverse of the free variables' Hessian, times a vector."""
        free = self._objective.free(point)
        block = self._hessian(point)[np.ix_(free, free)]
        if not self.is_finite(point):
            return lambda slope: slope

        def solve(slope: Vector) -> Vector:
            result = np.zeros_like(slope)
            result[free] = -modified_cholesky_step(block, slope[free])
            return result

        return solve

    def _hessian(self, point: Point) -> Vector:
        if self._latest is None or self._latest[0] is not point:
            self._latest = point, self._objective.hessian(point)
        return self._latest[1]


class ProductCurvature:
    """Hessian-vector products alone.

    Without a preconditioner, it learns a diagonal one from its own products in the way that L-BFGS learns
    its initial matrix from its steps.
    """

    def __init__(self, objective: UserObjective, precondition: Preconditioner | None = None) -> None:
        self._objective = objective
        self._precondition = precondition
        self._first_norm = 0.0
        self._learnt: Preconditioner = lambda vector: vector

    def newton_step(self, point: Point) -> Vector:
        """Return the step by conjugate gradients, solved more exactly as the gradient shrinks."""
        objective, box = self._objective, self._objective.box
        gradient = projected_gradient(point, box)
        size = norm(gradient)
        self._first_norm = self._first_norm or size or 1.0
        squares = [np.zeros_like(point.x)] * 2  # of the vectors and of their images, over their curvature
        precondition = self.preconditioner(point)

        def solve(slope: Vector, free: Mask | None) -> Vector:
            def restrict(vector: Vector) -> Vector:
                return vector if free is None else vector * free

            def product(vector: Vector) -> Vector:
                image = restrict(objective.product(point, vector))
                if self._precondition is None and (curvature := dot(vector, image)) > 0:
                    squares[0] = move(squares[0], 1 / curvature, vector * vector)
                    squares[1] = move(squares[1], 1 / curvature, image * image)
                return image

            return -conjugate_gradient(
                product,
                restrict(slope),
                lambda vector: restrict(precondition(vector)),
                rtol=min(0.1, math.sqrt(size / self._first_norm)),
                max_iter=min(4 * point.x.size + 10, 1000),
            )

        if box is None:
            step = -solve(gradient, None)
        else:
            step = box.step(point, Quadratic(partial(objective.product, point), solve))
        self._learnt = diagonal_scaling(*squares)
        return step if np.isfinite(step).all() and step.any() else steepest_step(point, box)

    def preconditioner(self, point: Point) -> Preconditioner:
        """Return the user's, or else the diagonal that the last step showed."""
        return self._precondition or self._learnt
