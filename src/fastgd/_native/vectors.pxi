# The vector work of the solvers.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBUF_WRITABLE
from cpython.buffer cimport PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport sqrt
from libc.stdlib cimport calloc, free

import numpy


cdef extern from "linalg/lbfgs.h" nogil:
    enum:
        FG_HISTORY_TASKS
        FG_HISTORY_EXTRA_SUMS
        FG_SUBTRACT
        FG_SCALE
        FG_PROJECT
    ctypedef struct fg_history:
        Py_ssize_t size
        int memory, n_threads, count
        void **steps
        void **changes
        void *step_squares
        void *change_squares
        double typical, curvature, scale
        c_bool uneven, fresh
        double *products
        double *bends
        double *alpha
        double *weights
        double *sums
    ctypedef void fg_observe_kernel(
        fg_history *, void *, void *, void *, void *, double, double
    ) noexcept nogil
    ctypedef void fg_reduce_kernel(fg_history *, void *, void *, int) noexcept nogil
    ctypedef void fg_combine_kernel(fg_history *, void *, double) noexcept nogil
    ctypedef double fg_dot_kernel(void *, void *, Py_ssize_t) noexcept nogil
    ctypedef void fg_move_kernel(void *, void *, double, void *, Py_ssize_t) noexcept nogil
    fg_observe_kernel *fg_observe(fg_precision)
    fg_reduce_kernel *fg_reduce(fg_precision)
    fg_combine_kernel *fg_combine(fg_precision)
    fg_dot_kernel *fg_dot(fg_precision)
    fg_move_kernel *fg_move(fg_precision)


cdef extern from "linalg/box.h" nogil:
    ctypedef struct fg_boxed:
        Py_ssize_t size
        const void *x
        const void *lower
        const void *upper
    ctypedef double fg_room_kernel(fg_boxed, void *) noexcept nogil
    ctypedef void fg_box_map "fg_project_kernel"(fg_boxed, void *, void *) noexcept nogil
    ctypedef void fg_clip_kernel(fg_boxed, void *) noexcept nogil
    ctypedef c_bool fg_any_held_kernel(fg_boxed, void *) noexcept nogil
    ctypedef c_bool fg_bounded_step_kernel(
        fg_history *, fg_boxed, void *, void *, void *, double *
    ) noexcept nogil
    fg_room_kernel *fg_room(fg_precision)
    fg_box_map *fg_project(fg_precision)
    fg_box_map *fg_snap(fg_precision)
    fg_clip_kernel *fg_clip(fg_precision)
    fg_any_held_kernel *fg_any_held(fg_precision)
    fg_bounded_step_kernel *fg_bounded_step(fg_precision)
    Py_ssize_t fg_box_work(const fg_history *)


cdef object new_array = numpy.empty, contiguous = numpy.ascontiguousarray
cdef tuple FLOAT_TYPES = (numpy.dtype(numpy.float32), numpy.dtype(numpy.float64))


cdef class _Vector:
    """Holds the buffer of a contiguous float32 or float64 array for as long as it lives."""

    cdef Py_buffer view
    cdef Py_ssize_t size
    cdef fg_precision precision
    cdef object array

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    cdef inline double at(self, Py_ssize_t i) noexcept:
        return (<double *>self.view.buf)[i] if self.precision == FG_FLOAT64 else (<float *>self.view.buf)[i]

    cdef bint equals(self, _Vector other) noexcept:
        cdef Py_ssize_t i
        for i in range(self.size):
            if self.at(i) != other.at(i):
                return False
        return True

    cdef _Vector another(self):
        """A new array of the same length and type."""
        return hold_vector(new_array(self.size, FLOAT_TYPES[self.precision == FG_FLOAT64]), self)

    cdef double dot(self, _Vector other) noexcept:
        with nogil:
            return fg_dot(self.precision)(self.view.buf, other.view.buf, self.size)

    cdef _Vector moved(self, double step, _Vector direction):
        cdef _Vector out = self.another()
        with nogil:
            fg_move(self.precision)(out.view.buf, self.view.buf, step, direction.view.buf, self.size)
        return out


cdef _Vector hold_vector(array, _Vector like=None, int flags=0):
    cdef _Vector held = _Vector.__new__(_Vector)
    PyObject_GetBuffer(array, &held.view, flags | PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    if held.view.format[0] not in b"fd" or held.view.format[1]:
        raise TypeError("a solver's vectors must be float32 or float64")
    held.precision = FG_FLOAT64 if held.view.itemsize == 8 else FG_FLOAT32
    held.size, held.array = held.view.len // held.view.itemsize, array
    if like is not None and (held.precision != like.precision or held.size != like.size):
        raise ValueError("a solver's vectors must all have the same length and type")
    return held


def vector_dot(a, b):
    cdef _Vector first = hold_vector(a)
    return first.dot(hold_vector(b, first))


def vector_move(x, double step, direction):
    cdef _Vector start = hold_vector(x)
    return start.moved(step, hold_vector(direction, start)).array


def vector_norm(a):
    cdef _Vector held = hold_vector(a)
    return sqrt(held.dot(held))


cdef class Limits:
    cdef _Vector low, high
    cdef readonly object lower, upper

    def __cinit__(self, lower, upper):
        self.lower, self.upper = lower, upper
        self.low = hold_vector(lower)
        self.high = hold_vector(upper, self.low)

    cdef _Vector conformed(self, array):
        return hold_vector(contiguous(array, FLOAT_TYPES[self.low.precision == FG_FLOAT64]), self.low)

    cdef fg_boxed around(self, _Vector x) noexcept:
        return fg_boxed(x.size, x.view.buf, self.low.view.buf, self.high.view.buf)

    cdef apply(self, fg_box_map *kernel, x, vector):
        cdef _Vector position = hold_vector(x, self.low), given = hold_vector(vector, self.low)
        cdef _Vector out = position.another()
        cdef fg_boxed at = self.around(position)
        with nogil:
            kernel(at, given.view.buf, out.view.buf)
        return out.array

    def clip(self, x):
        cdef _Vector position = self.conformed(x), out = position.another()
        fg_clip(out.precision)(self.around(position), out.view.buf)
        return out.array

    def room(self, x, direction):
        cdef _Vector position = self.conformed(x), along = self.conformed(direction)
        return fg_room(along.precision)(self.around(position), along.view.buf)

    def holds_any(self, x, gradient):
        cdef _Vector position = hold_vector(x, self.low), slopes = hold_vector(gradient, self.low)
        return fg_any_held(slopes.precision)(self.around(position), slopes.view.buf)

    def project(self, x, gradient):
        return self.apply(fg_project(self.low.precision), x, gradient)

    def snap(self, x, end):
        return self.apply(fg_snap(self.low.precision), x, end)


cdef class History:
    cdef fg_history state
    cdef _Vector like, scalars
    cdef object vectors

    def __cinit__(self, x, int memory, int n_threads):
        if memory < 1 or x.size < 1:
            raise ValueError("a history needs room for a pair, and at least one variable")
        cdef Py_ssize_t slot, slots = <Py_ssize_t>memory + 1
        # Rows lie an odd number of cache lines apart, so that they do not compete for the same cache sets.
        lines = (x.nbytes // 64 + 1) | 1
        storage = numpy.empty(((2 * slots + 2) * lines + 1) * 64 // x.itemsize, x.dtype)
        first = (64 - <size_t>hold_vector(storage).view.buf % 64) % 64 // x.itemsize
        self.vectors = storage[first:first - 64 // x.itemsize].reshape(2 * slots + 2, -1)[:, :x.size]
        self.like = hold_vector(self.vectors[0])
        sums = FG_HISTORY_TASKS * (2 * slots + FG_HISTORY_EXTRA_SUMS)
        self.scalars = hold_vector(numpy.zeros(slots * (slots + 3) + sums))
        self.state.size, self.state.memory, self.state.n_threads = self.like.size, memory, n_threads
        self.state.alpha = <double *>self.scalars.view.buf
        self.state.weights = self.state.alpha + slots
        self.state.bends = self.state.weights + slots
        self.state.products = self.state.bends + slots
        self.state.sums = self.state.products + slots * slots
        self.state.steps = <void **>calloc(2 * slots + 2, sizeof(void *))
        if self.state.steps == NULL:
            raise MemoryError()
        for slot in range(2 * slots + 2):
            self.state.steps[slot] = <char *>self.like.view.buf + slot * <Py_ssize_t>lines * 64
        self.state.changes = self.state.steps + slots
        self.state.step_squares = self.state.steps[2 * slots]
        self.state.change_squares = self.state.steps[2 * slots + 1]

    def __dealloc__(self):
        free(self.state.steps)

    def clear(self):
        self.state.count, self.state.typical, self.state.uneven = 0, 0, False

    def observe(self, x, gradient, last_x, last_gradient, double fall, double noise):
        cdef _Vector a = hold_vector(x, self.like), b = hold_vector(gradient, self.like)
        cdef _Vector c = hold_vector(last_x, self.like), d = hold_vector(last_gradient, self.like)
        with nogil:
            fg_observe(a.precision)(&self.state, a.view.buf, b.view.buf, c.view.buf, d.view.buf, fall, noise)
        return self.state.count

    def newest(self):
        self.require_pair()
        return self.vectors[self.row_of(self.state.changes[self.state.count - 1])], self.state.curvature

    def squares(self):
        return self.vectors[len(self.vectors) - 2:] if self.state.typical else None

    def keep_within(self, x, Limits limits not None, gradient):
        self.require_pair()
        cdef _Vector position = hold_vector(hold_vector(x, limits.low).array, self.like)
        cdef fg_boxed at = limits.around(position)
        cdef _Vector g = hold_vector(gradient, self.like), out = self.like.another()
        cdef _Vector diagonal = self.like.another()
        cdef _Vector work = hold_vector(new_array(fg_box_work(&self.state)))
        cdef bint found
        with nogil:
            if self.state.fresh or not self.state.typical:
                fg_reduce(g.precision)(&self.state, NULL, NULL, FG_SCALE)
            found = fg_bounded_step(g.precision)(
                &self.state, at, g.view.buf, out.view.buf, diagonal.view.buf, <double *>work.view.buf
            )
        return out.array if found else None

    def direction(self, gradient):
        cdef _Vector q = self.like.another()
        self.reduce(hold_vector(gradient, q), q, FG_SUBTRACT | FG_SCALE | FG_PROJECT)
        return self.combine(q, self.state.scale)

    def first_loop(self, gradient):
        cdef _Vector q = self.like.another()
        self.reduce(hold_vector(gradient, q), q, FG_SUBTRACT)
        return q.array

    def second_loop(self, q, double scale):
        cdef _Vector out = hold_vector(q, self.like, PyBUF_WRITABLE)
        self.reduce(out, out, FG_PROJECT)
        return self.combine(out, scale)

    cdef Py_ssize_t row_of(self, void *vector):
        return (<char *>vector - <char *>self.like.view.buf) // self.vectors.strides[0]

    cdef require_pair(self):
        if self.state.count == 0:
            raise ValueError("the history is empty")

    cdef reduce(self, _Vector gradient, _Vector q, int stages):
        self.require_pair()
        with nogil:
            fg_reduce(q.precision)(&self.state, gradient.view.buf, q.view.buf, stages)

    cdef combine(self, _Vector q, double scale):
        with nogil:
            fg_combine(q.precision)(&self.state, q.view.buf, scale)
        return q.array
