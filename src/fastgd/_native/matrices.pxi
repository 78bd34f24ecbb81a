# The work on dense Hessians.


cdef extern from "linalg/coordinate_descent.h" nogil:
    ctypedef c_bool fg_coordinate_descent_kernel(
        Py_ssize_t, const void *, const void *, void *, void *, double, int
    ) noexcept
    fg_coordinate_descent_kernel *fg_coordinate_descent(fg_precision)


cdef extern from "linalg/pivots.h" nogil:
    ctypedef struct fg_pivot_set:
        Py_ssize_t n, count
        int64_t *members
        void *factor
        void *scratch
        double jitter
        fg_interrupt interrupt
    ctypedef c_bool fg_pivot_kernel(
        fg_pivot_set *, const void *, const void *, void *, void *, double, Py_ssize_t
    ) noexcept
    fg_pivot_kernel *fg_pivot(fg_precision)


cdef extern from "linalg/equilibrate.h" nogil:
    void fg_equilibrate(Py_ssize_t, const double *, double *, double *)


def coordinate_descent(hessian, l1, x, slope, double tolerance, int max_sweeps):
    cdef Py_ssize_t n = len(x)
    cdef double *matrix = doubles(hessian, n * n)
    cdef double *weights = doubles(l1, n)
    cdef double *position = doubles(x, n)
    cdef double *gradient = doubles(slope, n)
    with nogil:
        settled = fg_coordinate_descent(FG_FLOAT64)(
            n, matrix, weights, position, gradient, tolerance, max_sweeps
        )
    return settled


def pivot(hessian, l1, x, slope, members, factor, double jitter, double tolerance, Py_ssize_t max_pivots):
    cdef Py_ssize_t n = len(x), count = len(members)
    places, room, scratch = numpy.empty(n, numpy.int64), numpy.empty((n, n)), numpy.zeros(5 * n)
    places[:count], room[:count, :count] = members, factor
    cdef fg_pivot_set start
    memset(&start, 0, sizeof(start))
    start.n, start.count, start.jitter, start.interrupt.poll = n, count, jitter, signal_raised
    start.members = <int64_t *>address(places, n, sizeof(int64_t))
    start.factor, start.scratch = doubles(room, n * n), doubles(scratch, 5 * n)
    cdef double *matrix = doubles(hessian, n * n)
    cdef double *weights = doubles(l1, n)
    cdef double *position = doubles(x, n)
    cdef double *gradient = doubles(slope, n)
    with nogil:
        settled = fg_pivot(FG_FLOAT64)(&start, matrix, weights, position, gradient, tolerance, max_pivots)
    if start.interrupt.stopped:
        raise_pending()
    return settled


def equilibrate(matrix):
    cdef Py_ssize_t n = len(matrix)
    matrix = aligned(numpy.ascontiguousarray(matrix))
    unit, scaled = numpy.empty(n), numpy.empty((n, n))
    fg_equilibrate(n, doubles(matrix, n * n), doubles(unit, n), doubles(scaled, n * n))
    return unit, scaled
