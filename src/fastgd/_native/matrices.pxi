# The work on dense Hessians.


cdef extern from "coordinates.h" nogil:
    ctypedef c_bool fg_coordinate_descent_kernel(
        Py_ssize_t, const void *, const void *, void *, void *, double, int
    ) noexcept
    fg_coordinate_descent_kernel *fg_coordinate_descent(fg_precision)


cdef extern from "equilibrate.h" nogil:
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


def equilibrate(matrix):
    cdef Py_ssize_t n = len(matrix)
    matrix = aligned(numpy.ascontiguousarray(matrix))
    unit, scaled = numpy.empty(n), numpy.empty((n, n))
    fg_equilibrate(n, doubles(matrix, n * n), doubles(unit, n), doubles(scaled, n * n))
    return unit, scaled
