# The diagonal preconditioner of wide fits, in one read where NumPy would take a dozen.


def jacobi_terms(diagonal, extra, mean, mean_square, Py_ssize_t intercept):
    cdef Py_ssize_t n = len(mean), n_outputs = len(diagonal), k, j
    cdef Py_ssize_t extra_stride = n if extra.ndim == 2 else 0
    cdef double *curvature = doubles(diagonal, n_outputs * n)
    cdef double *added = doubles(extra, n_outputs * n if extra_stride else n)
    cdef double *means = doubles(mean, n)
    cdef double *squares = doubles(mean_square, n)
    terms = numpy.empty((2, n_outputs, n))
    cdef double *inverse = doubles(terms, 2 * n_outputs * n)
    cdef double *centre = inverse + n_outputs * n
    cdef double per_total, ratio, varying
    with nogil:
        for k in range(n_outputs):
            per_total = 1 / max(curvature[intercept], 1e-300) if intercept >= 0 else 0
            for j in range(n):
                # The mean under the curvature's weights: for an indicator, exactly its share of the diagonal.
                ratio = means[j] / max(squares[j], 1e-300) if j != intercept else 0
                centre[j] = ratio * (curvature[j] * per_total)
                varying = curvature[j] * min(max(1 - ratio * centre[j], 1e-3), 1.0) + added[j]
                inverse[j] = 1 / max(varying, 1e-150) if varying > 0 else 0
            curvature += n
            added += extra_stride
            inverse += n
            centre += n
    return terms


def centred_steps(vector, inverse, centre, Py_ssize_t intercept, head, of_head):
    cdef Py_ssize_t n_outputs = len(inverse), n = inverse.shape[1], n_head = len(head), k, j
    vector = numpy.ascontiguousarray(vector)
    steps, totals = numpy.empty(n_outputs * n), numpy.zeros(n if n_outputs > 1 else 0)
    cdef double *given = doubles(vector, n_outputs * n)
    cdef double *inverses = doubles(inverse, n_outputs * n)
    cdef double *centres = doubles(centre, n_outputs * n)
    cdef double *solved = doubles(of_head, n_outputs * n_head)
    cdef int64_t *places = <int64_t *>address(head, n_head, sizeof(int64_t))
    cdef double *step = doubles(steps, n_outputs * n)
    cdef double *total = doubles(totals, len(totals))
    cdef double of_intercept, share = 1.0 / n_outputs
    with nogil:
        for k in range(n_outputs):
            of_intercept = given[k * n + intercept] if intercept >= 0 else 0
            for j in range(k * n, k * n + n):
                step[j] = (given[j] - of_intercept * centres[j]) * inverses[j]
            for j in range(n_head):
                step[k * n + places[j]] = solved[k * n_head + j]
            if intercept >= 0:
                step[k * n + intercept] -= fg_dot(FG_FLOAT64)(step + k * n, centres + k * n, n)
            for j in range(n if n_outputs > 1 else 0):
                total[j] += step[k * n + j]
        for k in range(n_outputs if n_outputs > 1 else 0):
            for j in range(n):
                step[k * n + j] -= total[j] * share
    return steps
