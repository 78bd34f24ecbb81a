# B-splines.

cdef enum:
    MOST_DEGREE = 7

MOST_SPLINE_DEGREE = <int>MOST_DEGREE


def spline_basis(x, knots, int degree, bint has_first):
    cdef Py_ssize_t n = len(x), n_knots = len(knots), n_columns = n_knots - degree - 1, i, span, j, d
    if not 0 <= degree <= MOST_DEGREE or n_columns <= degree:
        raise ValueError("the knots do not suit the degree")
    basis = numpy.zeros((n_columns, n))
    # For each degree d and first knot j, one over the width of d intervals; zero where knots coincide.
    inverses = numpy.zeros((degree + 1) * n_knots)
    cdef const double *value = doubles(x, n)
    cdef const double *knot = doubles(knots, n_knots)
    cdef double *inverse = doubles(inverses, (degree + 1) * n_knots)
    cdef double *out = doubles(basis, n_columns * n)
    cdef double pieces[MOST_DEGREE + 1]
    cdef double point, share, carried
    for d in range(1, degree + 1):
        for j in range(n_knots - d):
            if knot[j + d] > knot[j]:
                inverse[d * n_knots + j] = 1 / (knot[j + d] - knot[j])
    with nogil:
        for i in range(n):
            point, span = value[i], degree
            for j in range(degree + 1, n_columns):
                span += point >= knot[j]
            pieces[0] = 1
            for d in range(1, degree + 1):  # the recurrence of Cox and de Boor
                carried = 0
                for j in range(d):
                    share = pieces[j] * inverse[d * n_knots + span + j + 1 - d]
                    pieces[j] = carried + (knot[span + j + 1] - point) * share
                    carried = (point - knot[span + j + 1 - d]) * share
                pieces[d] = carried
            for j in range(degree + 1):
                out[(span - degree + j) * n + i] = pieces[j]
    return basis if has_first else basis[1:]
