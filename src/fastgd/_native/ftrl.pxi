# Streams of sparse rows. These calls keep the GIL, so that a thread that predicts never finds the records
# half written.

cdef extern from "sgd/ftrl.h" nogil:
    ctypedef struct fg_ftrl_totals:
        double n_rows, weight, squares, l2, l1
    ctypedef struct fg_ftrl_size
    ctypedef struct fg_ftrl_sums
    ctypedef struct fg_ftrl_records:
        fg_ftrl_size *sizes
        fg_ftrl_sums *sums
    ctypedef struct fg_ftrl:
        fg_ftrl_records records
        int32_t *record_of
        Py_ssize_t n_records
        int n_outputs
        double typical_size
        fg_ftrl_totals totals
    ctypedef struct fg_ftrl_call:
        int64_t number
        double l2, l1
        double *intercepts
        double *intercept_squares
        bint shuffle
        uint64_t seed
        int32_t *used
        fg_ftrl_records before
        Py_ssize_t n_used
        double loss, penalty
    ctypedef fg_status fg_ftrl_steps_kernel(fg_problem *, fg_ftrl *, fg_ftrl_call *) noexcept
    ctypedef void fg_ftrl_coefficients_kernel(const fg_ftrl *, const int64_t *, Py_ssize_t, double *) noexcept
    fg_ftrl_steps_kernel *fg_ftrl_steps()
    fg_ftrl_coefficients_kernel *fg_ftrl_coefficients()


cdef fg_ftrl_records ftrl_records(holder, Py_ssize_t at_least, int n_outputs) except *:
    cdef Py_ssize_t count = max(len(holder.sizes), at_least)
    return fg_ftrl_records(
        <fg_ftrl_size *>doubles(holder.sizes, 2 * count),
        <fg_ftrl_sums *>doubles(holder.sums, 2 * count * n_outputs),
    )


cdef fg_ftrl as_fg_ftrl(stream) except *:
    cdef fg_ftrl c
    cdef Py_ssize_t n_columns = len(stream.record_of)
    c.n_outputs, c.n_records = len(stream.intercept_squares), stream.n_records
    c.record_of = <int32_t *>address(stream.record_of, n_columns, sizeof(int32_t))
    c.records = ftrl_records(stream, n_columns + 1, c.n_outputs)
    c.typical_size, c.totals = stream.typical_size, stream.totals
    return c


def ftrl_steps(Problem bound, stream, undo, intercepts, double l2, double l1, seed):
    """Steps the stream and the intercepts through a block. Returns the summed loss and the penalty."""
    cdef fg_problem problem = bound.c
    cdef fg_ftrl c = as_fg_ftrl(stream)
    cdef fg_ftrl_call call
    cdef Py_ssize_t n_sparse = problem.layout.n_coordinates - problem.layout.n_dense
    if (
        problem.block.rows != NULL
        or problem.block.indices.data == NULL
        or problem.loss.n_outputs != c.n_outputs
        or n_sparse != len(stream.record_of)
    ):
        raise ValueError("these steps need all the rows of a sparse block, with the stream's columns")
    call.number, call.l2, call.l1 = stream.n_calls, l2, l1
    call.intercepts = doubles(intercepts, c.n_outputs) if stream.has_intercept else NULL
    call.intercept_squares = doubles(stream.intercept_squares, c.n_outputs)
    call.shuffle = seed is not None
    call.seed = seed or 0
    call.used = <int32_t *>address(undo.columns, len(undo.columns), sizeof(int32_t))
    call.before = ftrl_records(undo, len(undo.columns), c.n_outputs)
    call.n_used, call.loss, call.penalty = undo.count, 0, 0
    status = fg_ftrl_steps()(&problem, &c, &call)
    undo.count, stream.n_records, stream.totals = call.n_used, c.n_records, c.totals
    raise_for_status(status)
    return call.loss, call.penalty


def ftrl_coefficients(stream, columns, coef):
    cdef fg_ftrl c = as_fg_ftrl(stream)
    cdef Py_ssize_t count = len(columns)
    cdef const int64_t *wanted = checked_columns(columns, len(stream.record_of))
    fg_ftrl_coefficients()(&c, wanted, count, doubles(coef, c.n_outputs * count))
