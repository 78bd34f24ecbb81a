# The first work of a fit. On small data, NumPy's calls would take most of its time.

from libc.math cimport INFINITY, fabs, fmax, fmin, frexp, ldexp, sqrt


def standardise(moments, Py_ssize_t n_dense, bint has_intercept, double least_unit, double n_rows):
    cdef Py_ssize_t n = len(moments.sum), j
    cdef double *total = doubles(moments.sum, n)
    cdef double *squares = doubles(moments.sum_of_squares, n)
    cdef double *highest = doubles(moments.highest, n)
    cdef double *lowest = doubles(moments.lowest, n)
    by_dense, by_coordinate = numpy.empty((2, n_dense)), numpy.empty((3, n))
    cdef double *of_dense = doubles(by_dense, 2 * n_dense)
    cdef double *out = doubles(by_coordinate, 3 * n)
    cdef double weight = moments.weight, mean, mean_square, max_abs, shift, scale, centre
    cdef int exponent
    for j in range(n):
        mean, mean_square, shift, scale = total[j] / weight, squares[j] / weight, 0, 1
        if j < n_dense - has_intercept:
            centre = fmin(fmax(mean, lowest[j]), highest[j])  # so that a constant column is exactly zero
            shift = centre if has_intercept and 2 * centre * centre >= mean_square else 0
        max_abs = fmax(fmax(highest[j] - shift, shift - lowest[j]), 0)
        if j < n_dense - has_intercept and max_abs > 0:
            frexp(fmax(max_abs, least_unit), &exponent)
            scale = ldexp(1, -max(exponent, -1000))
        if j < n_dense:
            of_dense[j], of_dense[n_dense + j] = shift, scale
            mean_square = (mean_square - shift * (2 * mean - shift)) * scale * scale
            mean, max_abs = (mean - shift) * scale, max_abs * scale
            # That subtraction may have cancelled; the range bounds what it can be.
            mean_square = fmin(fmax(mean_square, max_abs * max_abs / n_rows), max_abs * max_abs)
        out[j], out[n + j], out[2 * n + j] = mean, mean_square, max_abs if max_abs else 1
    return by_dense, by_coordinate


def convert_coefficients(layout, given, bint to_raw):
    cdef Py_ssize_t n_columns = layout.n_columns, n_stored = layout.n_stored_dense, n = layout.n_coordinates
    cdef Py_ssize_t n_dense = len(layout.shift), n_lines = len(given), j, column
    cdef Py_ssize_t intercept = n_dense - bool(layout.has_intercept)
    shifts, scales, chosen = aligned(layout.shift), aligned(layout.scale), layout.chosen
    is_valid = intercept == n_stored <= n_columns
    if chosen is not None:
        chosen = aligned(numpy.ascontiguousarray(chosen, numpy.int64))
        is_valid = n_dense <= n and chosen.view(numpy.uint64).max(initial=0) <= n_columns
    if intercept < 0 or not is_valid:
        raise ValueError("a coordinate has no column")
    given = aligned(numpy.ascontiguousarray(given, numpy.float64))
    found = numpy.zeros((n_lines, n_columns + 1 if to_raw else n))
    cdef double *coef = doubles(given if to_raw else found, n_lines * n)
    cdef double *raw = doubles(found if to_raw else given, n_lines * (n_columns + 1))
    cdef const double *shift = doubles(shifts, n_dense)
    cdef const double *scale = doubles(scales, n_dense)
    cdef const int64_t *columns = <int64_t *>address(chosen, n, sizeof(int64_t))
    cdef double shifted
    for _ in range(n_lines):
        shifted = 0
        for j in range(n_dense):
            column = columns[j] if columns else j if j < intercept else n_columns
            if to_raw:
                raw[column] = coef[j] * scale[j]
                shifted += raw[column] * shift[j]
            elif j < intercept:
                coef[j] = raw[column] / scale[j]
                shifted += raw[column] * shift[j]
            else:
                coef[j] = (raw[column] + shifted) / scale[j]
        if to_raw:
            for j in range(n_dense, n):
                raw[columns[j] if columns else n_stored + j - n_dense] = coef[j]
            raw[n_columns] = -shifted
        else:
            for j in range(n_dense, n):
                coef[j] = raw[columns[j] if columns else n_stored + j - n_dense]
        coef, raw = coef + n, raw + n_columns + 1
    return found


cdef double solve_by_cholesky(Py_ssize_t n, double *matrix, double *vector) noexcept nogil:
    """In place. Returns vector . solution, or -1 if the matrix is ill conditioned."""
    cdef Py_ssize_t i, j, k
    cdef double entry = 0, squares = 0
    for i in range(n):
        for j in range(i + 1):
            entry = matrix[i * n + j]
            for k in range(j):
                entry -= matrix[i * n + k] * matrix[j * n + k]
            if j < i:
                matrix[i * n + j] = entry / matrix[j * n + j]
                vector[i] -= matrix[i * n + j] * vector[j]
        if not entry > 1e-8 * matrix[i * n + i]:
            return -1
        matrix[i * n + i] = sqrt(entry)
        vector[i] /= matrix[i * n + i]
        squares += vector[i] * vector[i]
    for i in reversed(range(n)):
        vector[i] /= matrix[i * n + i]
        for k in range(i):
            vector[k] -= matrix[i * n + k] * vector[i]
    return squares


def easy_newton_steps(Problem bound, start, l2, double last_share):
    cdef fg_problem problem = bound.c
    cdef Py_ssize_t n = bound.size, j
    cdef int32_t pair[2]
    cdef double totals[2]
    points, sums, values = numpy.array([start, start]), numpy.empty(n * (n + 1)), []
    cdef double *x = doubles(points, 2 * n)
    cdef double *best = x + n
    cdef double *weights = doubles(l2, n)
    cdef fg_derivatives request
    memset(&request, 0, sizeof(request))
    memset(pair, 0, sizeof(pair))
    request.coef, request.totals, request.pairs, request.n_pairs = x, &totals[0], &pair[0], 1
    request.gradient = doubles(sums, n * (n + 1))
    request.hessian = request.gradient + n
    cdef double value, least = INFINITY, decrement, last = INFINITY
    while True:
        memset(totals, 0, sizeof(totals))
        memset(request.gradient, 0, n * (n + 1) * sizeof(double))
        with nogil:
            status = fg_differentiate(FG_FLOAT64)(&problem, &request)
        raise_for_status(status)
        value = totals[0] / totals[1]
        for j in range(n):
            value += weights[j] * x[j] * x[j] / 2
            request.gradient[j] += totals[1] * weights[j] * x[j]
            request.hessian[j * n + j] += totals[1] * weights[j]
        if not value < least + 1e-14 * fabs(value):
            return points[1:], values
        least = value
        values.append(value)
        for j in range(n):
            best[j] = x[j]
        decrement = solve_by_cholesky(n, request.hessian, request.gradient) / totals[1]
        if not 0 < decrement < last / 4:
            return points[1:], values
        for j in range(n):
            x[j] -= request.gradient[j]
        if decrement < last_share * value:
            return points, values
        last = decrement
