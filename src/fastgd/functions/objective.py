"""The user's functions as an objective: shapes, copies, counts, noise and missing derivatives."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from .._native._fastgd import relative_extent
from ..solvers.box import Mask
from ..solvers.objective import Point, Vector
from ..solvers.vectors import arbitrary_vector, conform
from .bounds import checked_box
from .differences import Differences, parabolas
from .noise import Section, measure_noise, scatter

type Derivative = Callable[..., Any] | str | bool | None

DRIFT = 1e3  # a change in the value by this factor outdates the measured noise


class _MeasuredPoint(Point):
    __slots__ = ("noise",)
    noise: float

    def __init__(self, x: Vector, value: float, gradient: Vector, noise: float) -> None:
        self.x, self.value, self.gradient, self.noise = x, value, gradient, noise


class UserObjective:
    """Calls the user's code on arrays of the shape of `x0`, and shows the solvers flat ones.

    Every array is copied on the way in and on the way out, so user code may keep, change or reuse them.

    Attributes:
        fall: How far the run has lowered the value so far.
        one_sided_run: How many gradients may come from one-sided differences after each central one.
    """

    def __init__(
        self,
        fun: Callable[..., Any],
        x0: ArrayLike,
        args: Any = (),
        jac: Derivative = None,
        hess: Derivative = None,
        hessp: Derivative = None,
        bounds: Any = None,
    ) -> None:
        if not callable(fun):
            raise TypeError(f"the function must be callable; got {type(fun).__name__}")
        start = _checked_start(x0)
        self.x0, self.shape, self._dtype = start.ravel(), start.shape, start.dtype
        self.box = checked_box(bounds, start)
        self.x0 = self.inside(self.x0)
        self._fun, self._args = fun, args if isinstance(args, tuple) else (args,)
        self._returns_both = jac is True
        self._jac = None if jac is True else _supplied("jac", jac)
        self._hess, self._hessp = _supplied("hess", hess), _supplied("hessp", hessp)
        self.has_gradient = self._returns_both or self._jac is not None
        self.has_hessian, self.has_product = self._hess is not None, self._hessp is not None
        self.nfev = self.njev = self.nhev = 0
        self.eps = float(np.finfo(start.dtype).eps)
        self._assumed_noise = self.eps**0.75  # as a share of the value
        self.fall, self.one_sided_run, self._n_one_sided = 0.0, 0, math.inf
        self._first_sizes = np.abs(self.x0) + (self.x0 == 0)
        self._least_sizes = np.minimum(self._first_sizes, 1)
        self._measured: tuple[float, float] | None = None  # the noise, and the size of the value there
        self._latest_hessian: tuple[Point, Any] | None = None

    @cached_property
    def differences(self) -> Differences:
        """The finite differences of the value."""
        return Differences(self.value, self._first_sizes, self.box)

    def sizes(self, x: Vector) -> Vector:
        """Return each variable's size. One that nears zero keeps the size that it started with, up to 1."""
        return np.maximum(np.abs(x), self._least_sizes)

    def extent(self, x: Vector, line: Vector) -> float:
        """Return how far `line` moves any variable from `x`, in its own size."""
        return relative_extent(line, x, self._least_sizes)

    def inside(self, x: Vector) -> Vector:
        """Return the nearest position at which user code may be called."""
        return x.astype(self._dtype, copy=False) if self.box is None else self.box.clip(x)

    def room(self, x: Vector, line: Vector) -> float:
        """Return the largest multiple of `line` that the bounds allow."""
        return math.inf if self.box is None else self.box.room(x, line)

    def free(self, point: Point) -> Mask:
        """Say which variables no bound keeps from going downhill."""
        return np.ones(point.x.size, bool) if self.box is None else ~self.box.holds(point.x, point.gradient)

    @property
    def knows_noise(self) -> bool:
        """Whether the noise has been measured."""
        return self._measured is not None

    def noise(self, value: float) -> float:
        """Return a bound on the error of a value. Until measured, it allows for a long sum's rounding."""
        if self._measured is None:
            return self._assumed_noise * abs(value)
        return max(self._measured[0], self.eps * abs(value))

    def measure_noise(self, x: Vector, value: float) -> None:
        """Measure the noise near `x`, where the function is `value`."""
        section = self._any_section(x, np.where(x == 0, self._first_sizes, np.abs(x)))
        self._measured = measure_noise(section, value, self.fall), abs(value)

    def noise_at(self, x: Vector, value: float) -> float:
        """Return the scatter of the values around a position that is far from those of the run."""
        return scatter(self._any_section(x, self.sizes(x)), value, 1e3 * self.eps).noise

    def follow_noise(self, point: Point) -> None:
        """Keep the measured noise up to date as the value changes by orders of magnitude."""
        if self._measured is None:
            return
        (noise, level), size = self._measured, abs(point.value)
        if level / DRIFT <= size <= DRIFT * level:
            return
        self._n_one_sided = math.inf
        if self.has_gradient and noise <= self._assumed_noise * level:
            self._measured = None  # it was no more than is assumed anyway
        elif self.has_gradient or size > level:
            self.measure_noise(point.x, point.value)
        else:  # the steps already show on what scale to look
            found = scatter(self._any_section(point.x, self.differences.steps), point.value, 0.1)
            self._measured = min(noise, found.noise) if found.spread > 0 else noise, size

    def section(self, x: Vector, line: Vector) -> Section:
        """Return the value as a function of t at x + t line, or at the nearest position within the bounds."""
        return lambda t: self.value_or_nan(x + t * line)

    def any_line(self, x: Vector, lengths: Vector) -> Vector:
        """Return an arbitrary move of each variable by up to its length, within the bounds."""
        line = arbitrary_vector(x) * lengths
        if self.box is None:
            return line
        above, below = self.box.upper - x, x - self.box.lower
        return np.where(above > below, np.minimum(np.abs(line), above), -np.minimum(np.abs(line), below))

    def _any_section(self, x: Vector, lengths: Vector) -> Section:
        return self.section(x, self.any_line(x, lengths))

    def value(self, x: Vector) -> float:
        """Return the value alone."""
        return self._call(x)[0]

    def value_or_nan(self, x: Vector) -> float:
        """Return the value at a probe. It may leave the domain where no step did, and `math` then raises."""
        try:
            return self.value(x)
        except ArithmeticError, ValueError:
            return math.nan

    def evaluate(self, x: Vector) -> Point:
        """Return the value and gradient. Outside the domain the gradient is not asked for."""
        value, gradient = self._call(x)
        if not math.isfinite(value):
            gradient = np.full_like(x, np.nan)
        else:
            self.njev += 1
            if self._jac is not None:
                gradient = self._jac(self._position(x), *self._args)
            elif not self._returns_both:
                gradient = self._cheapest_gradient(x, value)
            gradient = self.received(gradient, "the gradient")
        return self.point(x, value, gradient)

    def remeasured(self, point: Point) -> Point:
        """Return the same point after measuring the noise there."""
        x, value = point.x, point.value
        self.measure_noise(x, value)
        gradient = point.gradient if self.has_gradient else conform(self.measured_gradient(x, value), x)
        return self.point(x, value, gradient)

    def point(self, x: Vector, value: float, gradient: Vector) -> Point:
        """Return a point that knows its noise."""
        return _MeasuredPoint(x, value, gradient, 2 * self.noise(value))

    def probe(self, x: Vector) -> Point:
        """Return the point nearest to `x` within the bounds, with NaN for an error as in `value_or_nan`."""
        x = self.inside(x)
        try:
            return self.evaluate(x)
        except ArithmeticError, ValueError:
            return Point(x, math.nan, np.full_like(x, np.nan))

    def gradient(self, x: Vector) -> Vector:
        """Return the gradient alone."""
        if self._jac is None:
            return self.evaluate(self.inside(x)).gradient
        self.njev += 1
        return self.received(self._jac(self._position(x), *self._args), "the gradient")

    def measured_gradient(self, x: Vector, value: float) -> Vector:
        """Return the gradient by finite differences."""
        if self._measured is None:
            self.measure_noise(x, value)
        self._n_one_sided = 0
        return self.differences.gradient(x, value, self.noise(value), self.fall)

    def _cheapest_gradient(self, x: Vector, value: float) -> Vector:
        if self._n_one_sided < self.one_sided_run:
            self._n_one_sided += 1
            if np.isfinite(gradient := self.differences.one_sided(x, value)).all():
                return gradient
        return self.measured_gradient(x, value)

    def hessian(self, point: Point) -> Vector:
        """Return the symmetric matrix of second derivatives, in float64."""
        x, box = point.x, self.box
        if self._hess is not None:
            given = self.given_hessian(point)
            matrix = given @ np.eye(x.size) if isinstance(given, LinearOperator) else given
        else:
            if self.has_gradient:
                if self.nhev % 4 == 0:  # the steps need not follow every change of scale
                    self.measured_gradient(x, point.value)
                matrix = parabolas(self.gradient, x, self.differences.steps, box, point.gradient).slope
            else:
                matrix = self.differences.hessian(self.value, x, point.value)
            self.nhev += 1
        return (matrix + matrix.T) / 2

    def given_hessian(self, point: Point) -> Vector | LinearOperator:
        """Return what `hess` does, as a square array or an operator. It is called once for each point."""
        assert self._hess is not None
        if self._latest_hessian is None or self._latest_hessian[0] is not point:
            self.nhev += 1
            n, given = point.x.size, self._hess(self._position(point.x), *self._args)
            if not isinstance(given, LinearOperator):
                given = _real(given.toarray() if sparse.issparse(given) else given, "the Hessian", np.float64)
                given = given.reshape(n, n) if given.size == n * n else given
            if given.shape != (n, n):
                raise ValueError(f"the Hessian has shape {given.shape}, but {n} variables need {(n, n)}")
            self._latest_hessian = point, given
        return self._latest_hessian[1]

    def product(self, point: Point, vector: Vector) -> Vector:
        """Return the Hessian times `vector`."""
        if self._hess is not None:
            return self.received(self.given_hessian(point) @ vector.copy(), "the Hessian's product")
        if self._hessp is not None:
            self.nhev += 1
            result = self._hessp(self._position(point.x), self.handed(vector), *self._args)
            return self.received(result, "the result of hessp")
        step = self.eps ** (1 / 3) / (self.extent(point.x, vector) or 1.0)
        return conform((self.probe(point.x + step * vector).gradient - point.gradient) / step, point.x)

    def handed(self, vector: Vector) -> Vector:
        """Return a copy for user code."""
        return vector.astype(self._dtype).reshape(self.shape)

    def received(self, result: Any, what: str) -> Vector:
        """Return a flat copy of a vector from user code, which may be flat or shaped like `x0`."""
        if type(result) is np.ndarray and result.dtype is self._dtype and result.shape == self.shape:
            return result.flatten()
        array = _real(result, what, self._dtype)
        if array.shape != self.shape:
            shape = array.squeeze().shape
            if array.size != self.x0.size or (
                len(shape) > 1 and shape != tuple(n for n in self.shape if n > 1)
            ):
                raise ValueError(f"{what} has shape {array.shape}, but x0 has shape {self.shape}")
        return array.ravel()

    def _position(self, x: Vector) -> Vector:
        """Return a copy for user code. Every position passes here, so none is outside the bounds."""
        x = x.astype(self._dtype) if self.box is None else self.box.clip(x)
        return x if len(self.shape) == 1 else x.reshape(self.shape)

    def _call(self, x: Vector) -> tuple[float, Any]:
        self.nfev += 1
        value, gradient = self._fun(self._position(x), *self._args), None
        if self._returns_both:
            if not isinstance(value, (tuple, list)) or len(value) != 2:
                raise TypeError("with jac=True the function must return a pair: its value and its gradient")
            value, gradient = value
        if not isinstance(value, float):
            if isinstance(value, tuple):
                raise TypeError("the function returned a tuple; if that is (value, gradient), pass jac=True")
            array = _real(value, "the function's value", None)
            if array.size != 1:
                raise ValueError(f"the function must return one number, not an array of shape {array.shape}")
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
