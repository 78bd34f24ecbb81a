# Projecting out factors. The callers see to it that every code is a valid level.


cdef extern from "effects/demean.h" nogil:
    enum:
        FG_BUNDLE
        FG_N_TOTALS
    ctypedef struct fg_grouped_rows:
        Py_ssize_t n_groups, n_levels, n_others
        const int64_t *starts
        const int32_t *codes
        const double *weights
        int n_threads
    ctypedef struct fg_demeaning:
        Py_ssize_t n_columns
        const double *columns
        const double *effects
        const double *inverse
        const double *pull
        double *sums
        double *squares
        double *means
        double *residuals
    ctypedef struct fg_reweighting:
        Py_ssize_t n_rows
        fg_loss loss
        const double *y
        const double *prior
        const double *predictor
        const double *step
        double length
        double *moved
        double *weights
        double *working
        int n_threads
    ctypedef struct fg_line_sum:
        Py_ssize_t n_rows, n_lines
        const double *base
        const double *multiples
        const double *lines
        double *out
        int n_threads
    ctypedef void fg_add_lines_kernel(const fg_line_sum *) noexcept nogil
    ctypedef fg_status fg_demean_kernel(const fg_grouped_rows *, const fg_demeaning *) noexcept nogil
    ctypedef double fg_reweight_kernel(const fg_reweighting *) noexcept nogil
    fg_demean_kernel *fg_demean()
    fg_reweight_kernel *fg_reweight()
    fg_add_lines_kernel *fg_add_lines()


cdef extern from "effects/two_way.h" nogil:
    enum:
        FG_N_SCATTERS
    ctypedef struct fg_two_way:
        Py_ssize_t n_rows, width, n_first, n_second
        const int32_t *first
        const int32_t *second
        const unsigned char *counted
        const double *factors
        const double *coordinates
        const double *root
        double *scatters
        int64_t *counts
        int n_threads
    ctypedef fg_status fg_two_way_kernel(const fg_two_way *) noexcept nogil
    fg_two_way_kernel *fg_scatter_two_ways()


cdef extern from "effects/elimination.h" nogil:
    ctypedef struct fg_sparse_factor:
        Py_ssize_t n, n_eliminated
        double *diagonal
        void *multipliers
        fg_interrupt interrupt
    fg_status fg_eliminate(
        fg_sparse_factor *, const int64_t *, const int32_t *, const double *, const double *, int64_t, int64_t
    )
    void fg_solve_eliminated(const fg_sparse_factor *, double *)


cdef extern from "effects/gather.h" nogil:
    ctypedef struct fg_gathering:
        Py_ssize_t n_rows, size, stride
        const int64_t *order
        const char *source "from"
        char *to
    void fg_gather(const fg_gathering *, int)


BUNDLE = FG_BUNDLE


def gather(values, order, int n_threads):
    if values.dtype.hasobject or not values[:1].flags.c_contiguous:
        return values.take(order, 0)
    out = numpy.empty((len(order), *values.shape[1:]), values.dtype)
    cdef fg_gathering c
    c.n_rows, c.size, c.stride = len(order), values[:1].nbytes, values.strides[0]
    c.order = <int64_t *>address(order, c.n_rows, sizeof(int64_t))
    c.source, c.to = <char *><size_t>values.ctypes.data, <char *><size_t>out.ctypes.data
    with nogil:
        fg_gather(&c, n_threads)
    return out


cdef class GroupedRows:
    cdef fg_grouped_rows c
    cdef Py_ssize_t n_rows
    cdef tuple held

    def __cinit__(self, starts, codes, Py_ssize_t n_levels, weights, int n_threads):
        self.held = starts, codes, weights
        self.n_rows, self.c.n_others = codes.shape
        self.c.n_groups, self.c.n_levels, self.c.n_threads = len(starts) - 1, n_levels, n_threads
        self.c.starts = <int64_t *>address(starts, len(starts), sizeof(int64_t))
        self.c.codes = int32s(codes, codes.size)
        self.c.weights = doubles(weights, self.n_rows)

    def demean(self, columns, effects, inverse, pull=None, sums=None, means=None, residuals=None):
        cdef fg_demeaning c
        cdef Py_ssize_t by_level = self.c.n_levels * FG_BUNDLE, by_group = self.c.n_groups * FG_BUNDLE
        c.n_columns = 0 if columns is None else len(columns)
        if c.n_columns > FG_BUNDLE or (sums is None) == (means is None):
            raise ValueError("a pass takes one bundle of columns, and gives either sums or means")
        if sums is None and (columns is None) != (residuals is None):
            raise ValueError("columns need room for their residuals")
        squares = numpy.empty((FG_N_TOTALS, FG_BUNDLE))
        c.columns = doubles(columns, c.n_columns * self.n_rows)
        c.residuals = doubles(residuals, c.n_columns * self.n_rows)
        c.effects, c.sums = doubles(effects, by_level), doubles(sums, by_level)
        c.pull, c.means = doubles(pull, by_group), doubles(means, by_group)
        c.inverse, c.squares = doubles(inverse, self.c.n_groups), doubles(squares, squares.size)
        with nogil:
            status = fg_demean()(&self.c, &c)
        raise_for_status(status)
        return squares

    def level_weights(self):
        of_groups, of_levels = numpy.empty(self.c.n_groups), numpy.zeros(self.c.n_levels)
        cdef double *groups = doubles(of_groups, self.c.n_groups)
        cdef double *levels = doubles(of_levels, self.c.n_levels)
        cdef fg_grouped_rows c = self.c
        cdef Py_ssize_t group, i, f
        cdef double total, weight
        with nogil:
            for group in range(c.n_groups):
                total = 0
                for i in range(c.starts[group], c.starts[group + 1]):
                    weight = c.weights[i] if c.weights else 1
                    total += weight
                    for f in range(c.n_others):
                        levels[c.codes[i * c.n_others + f]] += weight
                groups[group] = total
        return of_groups, of_levels


def reweight(
    str loss, double parameter, bint expected, int n_threads, y, prior, predictor, step, double length, out
):
    cdef fg_reweighting c
    cdef Py_ssize_t n = len(y)
    memset(&c, 0, sizeof(c))
    c.n_rows, c.length, c.n_threads = n, length, n_threads
    c.loss.family, c.loss.parameter, c.loss.n_outputs, c.loss.expected = LOSSES[loss], parameter, 1, expected
    c.y, c.prior = doubles(y, n), doubles(prior, n)
    c.predictor, c.step = doubles(predictor, n), doubles(step, n)
    c.moved, c.weights, c.working = doubles(out[0], n), doubles(out[1], n), doubles(out[2], n)
    with nogil:
        total = fg_reweight()(&c)
    return total


def add_lines(base, multiples, lines, out, int n_threads):
    cdef fg_line_sum c
    c.n_rows, c.n_lines, c.n_threads = len(base), len(lines), n_threads
    c.base, c.out = doubles(base, c.n_rows), doubles(out, c.n_rows)
    c.multiples, c.lines = doubles(multiples, c.n_lines), doubles(lines, c.n_lines * c.n_rows)
    with nogil:
        fg_add_lines()(&c)
    return out


def scatter_two_ways(
    first, Py_ssize_t n_first, second, Py_ssize_t n_second, counted, factors, coordinates, root, int n_threads
):
    cdef fg_two_way c
    c.n_rows, c.width = coordinates.shape
    c.n_threads = n_threads
    rank = root.shape[1]
    if not (rank <= c.width and 0 < c.width <= FG_BUNDLE):
        raise ValueError("a pass takes one bundle of columns")
    padded, counts = numpy.zeros((c.width, FG_BUNDLE)), numpy.empty(FG_N_SCATTERS, numpy.int64)
    padded[:, :rank], scatters = root, numpy.empty((FG_N_SCATTERS, FG_BUNDLE, FG_BUNDLE))
    c.first, c.n_first = int32s(first, c.n_rows), n_first
    c.second, c.n_second = int32s(second, c.n_rows), n_second
    c.counted = <unsigned char *>address(counted, c.n_rows, 1)
    c.factors, c.coordinates = doubles(factors, c.n_rows), doubles(coordinates, c.n_rows * c.width)
    c.root, c.scatters = doubles(padded, padded.size), doubles(scatters, scatters.size)
    c.counts = <int64_t *>address(counts, FG_N_SCATTERS, sizeof(int64_t))
    with nogil:
        status = fg_scatter_two_ways()(&c)
    raise_for_status(status)
    return (scatters + scatters.mT)[:, :rank, :rank] / 2, counts.tolist()


cdef class SparseFactor:
    cdef fg_sparse_factor c
    cdef object diagonal

    def __cinit__(self, matrix, diagonal, least, int64_t most_updates, int64_t most_fill):
        cdef Py_ssize_t n = len(diagonal)
        self.diagonal = numpy.array(diagonal, numpy.float64)
        self.c.n, self.c.diagonal, self.c.interrupt.poll = n, doubles(self.diagonal, n), signal_raised
        indptr, indices = matrix.indptr.astype(numpy.int64), matrix.indices.astype(numpy.int32, copy=False)
        cdef int64_t *starts = <int64_t *>address(indptr, n + 1, sizeof(int64_t))
        cdef int32_t *columns = int32s(indices, starts[n])
        cdef double *values = doubles(matrix.data, starts[n])
        cdef double *floor = doubles(least, n)
        with nogil:
            status = fg_eliminate(&self.c, starts, columns, values, floor, most_updates, most_fill)
        raise_for_status(status)

    def __dealloc__(self):
        free(self.c.multipliers)

    @property
    def is_complete(self):
        return self.c.n_eliminated == self.c.n

    def solve(self, table):
        solution = numpy.array(table, numpy.float64, order="C")
        cdef double *values = doubles(solution, self.c.n * FG_BUNDLE)
        with nogil:
            fg_solve_eliminated(&self.c, values)
        return solution
