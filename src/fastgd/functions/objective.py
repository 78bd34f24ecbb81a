"""The user's functions as an objective: shapes, copies, counts and missing derivatives."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ..solvers.objective import Point, Vector
from ..solvers.vectors import norm
from .differences import Differences, derivative

Derivative = Callable[..., Any] | str | bool | None
FLOAT32_EPS = float(np.finfo(np.float32).eps)


class _MeasuredPoint(Point):
    __slots__ = ("rounding",)
    rounding: float

    @property
    def noise(self) -> float:
        return self.rounding


class UserObjective:
    """Calls the user's code on arrays of the shape of `x0`, and shows the solvers flat ones.

    Every array is copied on the way in and on the way out, so user code may keep, change or reuse them.
    """

    def __init__(
        self,
        fun: Callable[..., Any],
        x0: ArrayLike,
        args: Any = (),
        jac: Derivative = None,
        hess: Derivative = None,
        hessp: Derivative = None,
    ) -> None:
        if not callable(fun):
            raise TypeError(f"the function must be callable; got {type(fun).__name__}")
        start = _checked_start(x0)
        self.x0, self.shape, self._dtype = start.ravel(), start.shape, start.dtype
        self._fun, self._args = fun, args if isinstance(args, tuple) else (args,)
        self._returns_both = jac is True
        self._jac = None if jac is True else _supplied("jac", jac)
        self._hess, self._hessp = _supplied("hess", hess), _supplied("hessp", hessp)
        self.has_gradient = self._returns_both or self._jac is not None
        self.has_hessian, self.has_product = self._hess is not None, self._hessp is not None
        self.differences = Differences(self.value, start.size)
        self.nfev = self.njev = self.nhev = 0
        self.eps = float(np.finfo(start.dtype).eps)  # float32's too if the user's code returns that type
        self.typical = (
            math.nan
        )  # the size of the first value, at most 1: what "near zero" is measured against

    def value(self, x: Vector) -> float:
        """Return the value alone."""
        return self._call(x)[0]

    def evaluate(self, x: Vector) -> Point:
        """Return the value and gradient. Outside the domain the gradient is not asked for."""
        value, gradient = self._call(x)
        if math.isnan(self.typical):
            self.typical = min(1.0, abs(value))
        if not math.isfinite(value):
            gradient = np.full_like(x, np.nan)
        else:
            self.njev += 1
            if self._jac is not None:
                gradient = self._jac(self.handed(x), *self._args)
            elif not self._returns_both:
                gradient = self.measured_gradient(x, value)
            if self.njev == 1 and getattr(gradient, "dtype", None) == np.float32:
                self.eps = FLOAT32_EPS
            gradient = self.received(gradient, "the gradient")
        point = _MeasuredPoint(x, value, gradient)
        # A value near zero may be the difference of larger terms, and carry their rounding error.
        point.rounding = self.eps**0.7 * abs(value) + 4 * self.eps * self.typical
        return point

    def gradient(self, x: Vector) -> Vector:
        """Return the gradient alone."""
        if self._jac is None:
            return self.evaluate(x).gradient
        self.njev += 1
        return self.received(self._jac(self.handed(x), *self._args), "the gradient")

    def measured_gradient(self, x: Vector, value: float) -> Vector:
        """Return the gradient by finite differences."""
        return self.differences.gradient(x, value, self.eps, self.typical)

    def hessian(self, point: Point) -> Vector:
        """Return the symmetric matrix of second derivatives, in float64."""
        self.nhev += 1
        x, n = point.x, point.x.size
        if self._hess is not None:
            given = self._hess(self.handed(x), *self._args)
            matrix = _real(given.toarray() if sparse.issparse(given) else given, "the Hessian", np.float64)
            if matrix.size != n * n:
                raise ValueError(f"the Hessian has shape {matrix.shape}, but {n} variables need {(n, n)}")
            matrix = matrix.reshape(n, n)
        elif self.has_gradient:
            self.measured_gradient(x, point.value)  # to learn the steps
            matrix = derivative(self.gradient, x, self.differences.steps(x, self.eps), point.gradient)
        else:
            steps = self.differences.steps(x, self.eps) * self.eps ** (-1 / 12)
            matrix = derivative(lambda z: derivative(self.value, z.astype(x.dtype), steps), x, steps)
        return (matrix + matrix.T) / 2

    def product(self, point: Point, vector: Vector) -> Vector:
        """Return the Hessian times `vector`."""
        if self._hessp is None:
            step = self.eps ** (1 / 3) * max(1.0, float(np.abs(point.x).max())) / (norm(vector) or 1.0)
            return (self.gradient(point.x + step * vector) - point.gradient) / step
        self.nhev += 1
        result = self._hessp(self.handed(point.x), self.handed(vector), *self._args)
        return self.received(result, "the result of hessp")

    def handed(self, vector: Vector) -> Vector:
        """Return a copy for user code."""
        return vector.astype(self._dtype).reshape(self.shape)

    def received(self, result: Any, what: str) -> Vector:
        """Return a flat copy of a vector from user code, which may be flat or shaped like `x0`."""
        array = _real(result, what, self._dtype)
        if array.shape != self.shape:
            shape = array.squeeze().shape
            if array.size != self.x0.size or (
                len(shape) > 1 and shape != tuple(n for n in self.shape if n > 1)
            ):
                raise ValueError(f"{what} has shape {array.shape}, but x0 has shape {self.shape}")
        return array.ravel()

    def _call(self, x: Vector) -> tuple[float, Any]:
        self.nfev += 1
        value, gradient = self._fun(self.handed(x), *self._args), None
        if self._returns_both:
            if not isinstance(value, tuple | list) or len(value) != 2:
                raise TypeError("with jac=True the function must return a pair: its value and its gradient")
            value, gradient = value
        if not isinstance(value, float):
            if isinstance(value, tuple):
                raise TypeError("the function returned a tuple; if that is (value, gradient), pass jac=True")
            array = _real(value, "the function's value", None)
            if array.size != 1:
                raise ValueError(f"the function must return one number, not an array of shape {array.shape}")
            if array.dtype == np.float32:
                self.eps = FLOAT32_EPS
            value = array.item()
        return float(value), gradient


def _real(given: Any, what: str, dtype: Any) -> Vector:
    array = np.asarray(given)
    if array.dtype.kind not in "fiub":
        kind = type(given).__name__ if array.dtype == object else array.dtype
        raise TypeError(f"{what} must be real numbers; got {kind}")
    return np.array(array, dtype, order="C")


def _checked_start(x0: ArrayLike) -> Vector:
    array = np.asarray(x0)
    start = _real(x0, "x0", np.float32 if array.dtype == np.float32 else np.float64)
    if start.size == 0:
        raise ValueError("x0 is empty")
    if not np.isfinite(start).all():
        raise ValueError("x0 has NaN or infinite entries")
    return start


def _supplied(name: str, given: Derivative) -> Callable[..., Any] | None:
    """Return a derivative's function, or None for any of SciPy's ways to ask for finite differences."""
    if callable(given):
        return given
    if given is None or given is False or (isinstance(given, str) and given in ("2-point", "3-point")):
        return None
    raise TypeError(f"{name} must be a function, or None for finite differences; got {given!r}")
