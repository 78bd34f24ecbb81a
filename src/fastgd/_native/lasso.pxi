# The subproblem of proximal Newton. `terms` has a line for each array of an fg_subproblem, in its order.


cdef extern from "lasso/gram.h" nogil:
    ctypedef struct fg_subproblem:
        Py_ssize_t n
        const double *gradient
        const double *ridge
        const double *l1
        const double *kink
        const double *lower
        const double *upper
        const double *tolerance
        double *step
        fg_interrupt interrupt
    ctypedef struct fg_active_set:
        Py_ssize_t count
        int64_t *members
        double *factor
        double *scratch
        double jitter
    ctypedef c_bool fg_gram_descent_kernel(fg_subproblem *, const double *, double *, int) noexcept
    ctypedef c_bool fg_gram_pivots_kernel(
        fg_subproblem *, const double *, double *, fg_active_set *, Py_ssize_t
    ) noexcept
    fg_gram_descent_kernel *fg_gram_descent()
    fg_gram_pivots_kernel *fg_gram_pivots()
    double fg_steepest(const fg_subproblem *, Py_ssize_t, double)
    double fg_best_alone(const fg_subproblem *, Py_ssize_t, double, double)


cdef extern from "lasso/columns.h" nogil:
    ctypedef struct fg_columns:
        Py_ssize_t n_rows, n_dense
        double *dense
        int64_t *starts
        int64_t *ends
        int32_t *rows
        double *values
        int n_threads
    ctypedef struct fg_peak:
        pass
    ctypedef struct fg_column_hessian:
        const fg_columns *columns
        Py_ssize_t n_chosen, n_outputs
        const int64_t *chosen
        const double *curvature
        const double *inverse
        const int64_t *scaled_starts
        Py_ssize_t intercept
        double *scaled
        double *overlap
        double *diagonal
        double *image
        fg_peak *peaks
    ctypedef fg_status fg_copy_columns_kernel(fg_problem *, fg_columns *) noexcept
    ctypedef void fg_column_diagonal_kernel(const fg_column_hessian *) noexcept
    ctypedef double fg_column_descent_kernel(fg_subproblem *, const fg_column_hessian *, double) noexcept
    fg_copy_columns_kernel *fg_copy_columns()
    fg_column_diagonal_kernel *fg_column_diagonal()
    fg_column_descent_kernel *fg_column_descent()


cdef extern from "lasso/models.h" nogil:
    ctypedef enum fg_models_job:
        FG_LOSSES
        FG_SHIFTS
        FG_SHIFTED_SLOPES
        FG_GIVEN_SLOPES
    ctypedef struct fg_models:
        fg_models_job job
        int n_models
        c_bool trusts_curvature
        const double *coef
        double *totals
        double *slopes
        double *gradient
    ctypedef fg_status fg_evaluate_models_kernel(fg_problem *, const fg_models *) noexcept
    fg_evaluate_models_kernel *fg_evaluate_models()


MODELS_JOBS = {
    "losses": FG_LOSSES,
    "shifts": FG_SHIFTS,
    "shifted slopes": FG_SHIFTED_SLOPES,
    "given slopes": FG_GIVEN_SLOPES,
}


def evaluate_models(Problem problem, str job, int n_models, bint trusts_curvature, coef, slopes, gradient):
    cdef fg_problem bound = problem.c
    cdef Py_ssize_t n_given = n_models if job == "losses" else 2 * n_models + 1
    coef, totals = aligned(coef), numpy.zeros(n_models + 1)
    cdef fg_models request = fg_models(
        MODELS_JOBS[job],
        n_models,
        trusts_curvature,
        doubles(coef, n_given * problem.size),
        doubles(totals, n_models + 1),
        doubles(slopes, n_models * bound.loss.n_outputs * bound.block.n_rows),
        doubles(gradient, n_models * problem.size),
    )
    with nogil:
        status = fg_evaluate_models()(&bound, &request)
    raise_for_status(status)
    return totals


cdef int bind_subproblem(fg_subproblem *s, terms) except -1:
    cdef Py_ssize_t n = terms.shape[1]
    cdef double *line = doubles(terms, 8 * n)
    memset(s, 0, sizeof(fg_subproblem))
    s.n, s.interrupt.poll = n, signal_raised
    s.gradient, s.ridge, s.l1, s.kink = line, line + n, line + 2 * n, line + 3 * n
    s.lower, s.upper, s.tolerance, s.step = line + 4 * n, line + 5 * n, line + 6 * n, line + 7 * n
    return 0


def steepest_slopes(terms, slope):
    cdef fg_subproblem s
    bind_subproblem(&s, terms)
    out = numpy.empty(s.n)
    cdef double *given = doubles(slope, s.n)
    cdef double *found = doubles(out, s.n)
    cdef Py_ssize_t j
    for j in range(s.n):
        found[j] = fg_steepest(&s, j, given[j] + s.ridge[j] * s.step[j])
    return out


def best_alone(terms, slope, diagonal):
    cdef fg_subproblem s
    bind_subproblem(&s, terms)
    out = numpy.empty(s.n)
    cdef double *given = doubles(slope, s.n)
    cdef double *curvature = doubles(diagonal, s.n)
    cdef double *found = doubles(out, s.n)
    cdef Py_ssize_t j
    for j in range(s.n):
        found[j] = s.step[j]
        if curvature[j] > 0:
            found[j] = fg_best_alone(&s, j, given[j] + s.ridge[j] * s.step[j], curvature[j])
    return out


def gain_of_move(terms, slope, start, end):
    cdef fg_subproblem s
    bind_subproblem(&s, terms)
    cdef double *given = doubles(slope, s.n)
    cdef double *origin = doubles(start, s.n)
    cdef double *to = doubles(end, s.n)
    cdef double gain = 0, first, side, crossed
    cdef Py_ssize_t j
    for j in range(s.n):
        first = origin[j] if origin else 0
        # Away from the kink the L1 term's change is the move's, whose digits a difference would lose.
        side = <int>(to[j] > s.kink[j]) - <int>(to[j] < s.kink[j])
        crossed = abs(first - s.kink[j]) - side * (first - s.kink[j])
        gain += s.l1[j] * crossed - (to[j] - first) * (given[j] + s.l1[j] * side)
    return gain


def gram_descent(terms, hessian, slope, int max_sweeps):
    cdef fg_subproblem s
    bind_subproblem(&s, terms)
    cdef double *matrix = doubles(hessian, s.n * s.n)
    cdef double *slopes = doubles(slope, s.n)
    with nogil:
        settled = fg_gram_descent()(&s, matrix, slopes, max_sweeps)
    if s.interrupt.stopped:
        raise_pending()
    return settled


cdef class ActiveSet:
    cdef fg_active_set c
    cdef Py_ssize_t n
    cdef list held

    def __cinit__(self, Py_ssize_t n, members, factor, double jitter):
        cdef Py_ssize_t count = len(members)
        self.held = [numpy.empty(n, numpy.int64), numpy.empty((n, n)), numpy.empty(5 * n)]
        places, room, scratch = self.held
        places[:count], room[:count, :count] = members, factor
        self.n, self.c.count, self.c.jitter = n, count, jitter
        self.c.members = <int64_t *>address(places, n, sizeof(int64_t))
        self.c.factor, self.c.scratch = doubles(room, n * n), doubles(scratch, 5 * n)

    def pivot(self, terms, hessian, slope, Py_ssize_t max_pivots):
        cdef fg_subproblem s
        bind_subproblem(&s, terms)
        doubles(terms, 8 * self.n)
        cdef double *matrix = doubles(hessian, s.n * s.n)
        cdef double *slopes = doubles(slope, s.n)
        with nogil:
            settled = fg_gram_pivots()(&s, matrix, slopes, &self.c, max_pivots)
        if s.interrupt.stopped:
            raise_pending()
        return settled


cdef class Columns:
    cdef fg_columns c
    cdef list held
    cdef readonly object lengths

    def __cinit__(self, Problem problem):
        cdef Py_ssize_t n_rows = problem.c.block.n_rows, n_dense = problem.c.layout.n_dense
        cdef Py_ssize_t n_sparse = problem.c.layout.n_coordinates - n_dense
        if n_rows >= 2**31:
            raise ValueError("too many rows for a copy by columns")
        ends = numpy.zeros(n_sparse, numpy.int64)
        self.c.n_rows, self.c.n_dense, self.c.n_threads = n_rows, n_dense, problem.c.n_threads
        self.c.ends = <int64_t *>address(ends, n_sparse, sizeof(int64_t))
        self.copy(problem)
        cdef Py_ssize_t size = ends.sum() + 1
        starts = ends.cumsum() - ends
        ends[:] = starts
        dense, rows, values = numpy.empty(n_dense * n_rows), numpy.empty(size, numpy.int32), numpy.empty(size)
        self.held = [starts, ends, dense, rows, values]
        self.c.starts = <int64_t *>address(starts, n_sparse, sizeof(int64_t))
        self.c.rows = <int32_t *>address(rows, size, sizeof(int32_t))
        self.c.dense, self.c.values = doubles(dense, n_dense * n_rows), doubles(values, size)
        self.copy(problem)
        self.lengths = numpy.concatenate([numpy.full(n_dense, n_rows), ends - starts])

    @property
    def n_rows(self):
        return self.c.n_rows

    cdef copy(self, Problem problem):
        cdef fg_problem bound = problem.c
        with nogil:
            status = fg_copy_columns()(&bound, &self.c)
        raise_for_status(status)


cdef class ColumnHessian:
    cdef fg_column_hessian c
    cdef list held
    cdef readonly object diagonal

    def __cinit__(self, Columns columns, chosen, curvature, inverse, Py_ssize_t intercept):
        cdef Py_ssize_t n_outputs = len(curvature), n_rows = columns.c.n_rows
        cdef Py_ssize_t n_cells = (n_outputs + (n_outputs > 1)) * n_rows
        self.diagonal, image = numpy.empty(n_outputs * len(chosen)), numpy.zeros(n_cells)
        lengths = columns.lengths[chosen] * (n_outputs == 1)
        starts, scaled = lengths.cumsum() - lengths, numpy.empty(lengths.sum())
        overlap, peaks = numpy.zeros(len(chosen)), numpy.empty(len(self.diagonal), "i8, f8")
        self.held = [columns, chosen, curvature, inverse, image, starts, scaled, overlap, peaks]
        self.c.peaks = <fg_peak *>address(peaks, len(peaks), sizeof(fg_peak))
        self.c.intercept, self.c.overlap = intercept, doubles(overlap, len(chosen))
        self.c.scaled_starts = <int64_t *>address(starts, len(chosen), sizeof(int64_t))
        self.c.scaled = doubles(scaled, len(scaled))
        self.c.columns, self.c.n_chosen, self.c.n_outputs = &columns.c, len(chosen), n_outputs
        self.c.chosen = <int64_t *>address(chosen, len(chosen), sizeof(int64_t))
        self.c.curvature, self.c.inverse = doubles(curvature, n_outputs * n_rows), doubles(inverse, n_cells)
        self.c.diagonal, self.c.image = doubles(self.diagonal, len(self.diagonal)), doubles(image, n_cells)
        with nogil:
            fg_column_diagonal()(&self.c)

    def descend(self, terms, double budget):
        cdef fg_subproblem s
        bind_subproblem(&s, terms)
        doubles(self.diagonal, s.n)
        with nogil:
            n_read = fg_column_descent()(&s, &self.c, budget)
        if s.interrupt.stopped:
            raise_pending()
        if n_read < 0:
            raise MemoryError("not enough memory for coordinate descent")
        return n_read
