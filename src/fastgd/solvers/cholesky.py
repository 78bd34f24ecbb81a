"""The Newton step from a dense Hessian that may be indefinite or singular."""

import numpy as np
from scipy import linalg

from .lapack import cholesky, interruptible
from .objective import Vector
from .vectors import conform, unit

FLATTEST = 1e-12  # curvature below this share of the largest is taken for rounding error


def modified_cholesky_step(hessian: Vector, gradient: Vector) -> Vector:
    """Return -H⁻¹ gradient if H is positive definite, and otherwise -|H|⁻¹ gradient, which leads downhill.

    |H| has the eigenvectors of H and the magnitudes of its eigenvalues, so it turns the step away from a
    saddle point. A Hessian that is zero or not finite gives steepest descent.
    """
    if not (np.isfinite(hessian).all() and hessian.any()):
        return -unit(gradient)
    if (factor := _factor(hessian)) is not None:
        step = linalg.lapack.dpotrs(factor, gradient, lower=True)[0]
    else:
        values, vectors = _magnitudes(hessian)
        step = vectors @ (gradient @ vectors / values)
    step = conform(-step, gradient)
    return step if np.isfinite(step).all() else -unit(gradient)


def positive_definite(hessian: Vector) -> Vector:
    """Return the matrix with which `modified_cholesky_step` solves: H if it can, and otherwise |H|."""
    if _factor(hessian) is not None:
        return hessian
    values, vectors = _magnitudes(hessian)
    return vectors * values @ vectors.T


def _factor(hessian: Vector) -> Vector | None:
    return cholesky(np.array(hessian.T, np.float64, order="F"))


def _magnitudes(hessian: Vector) -> tuple[Vector, Vector]:
    values, vectors = interruptible(10 * len(hessian) ** 3, np.linalg.eigh, hessian, "U")
    values = np.abs(values)
    return np.maximum(values, FLATTEST * values.max()), vectors
