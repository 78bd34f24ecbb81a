# The work on dense Hessians.


cdef extern from "linalg/equilibrate.h" nogil:
    void fg_equilibrate(Py_ssize_t, const double *, double *, double *)


def equilibrate(matrix):
    cdef Py_ssize_t n = len(matrix)
    matrix = aligned(numpy.ascontiguousarray(matrix))
    unit, scaled = numpy.empty(n), numpy.empty((n, n))
    fg_equilibrate(n, doubles(matrix, n * n), doubles(unit, n), doubles(scaled, n * n))
    return unit, scaled
