# A stream's records of its sparse columns. These calls keep the GIL, so that a thread that predicts never
# finds them half written.

cdef extern from "sgd/history.h" nogil:
    ctypedef struct fg_tick:
        pass
    ctypedef struct fg_sparse_history:
        double *records
        int32_t *record_of
        Py_ssize_t n_columns, n_records
        int n_outputs
        fg_rule rule
        double l2, l1
        const fg_tick *ticks
        Py_ssize_t now
    ctypedef struct fg_column_values:
        const int64_t *columns
        Py_ssize_t count
        double *scale
        double *squares
        double *max_abs
        double *coef
        double *state[3]
        Py_ssize_t stride
    Py_ssize_t fg_record_size(const fg_sparse_history *)
    ctypedef fg_status fg_read_history_kernel(
        const fg_sparse_history *, const fg_column_values *, int
    ) noexcept
    ctypedef void fg_write_history_kernel(fg_sparse_history *, const fg_column_values *) noexcept
    ctypedef fg_status fg_next_ticks_kernel(
        const fg_sparse_history *, const double *, Py_ssize_t, fg_tick *
    ) noexcept
    fg_read_history_kernel *fg_read_history()
    fg_write_history_kernel *fg_write_history()
    fg_next_ticks_kernel *fg_next_ticks()


cdef extern from "sgd/batch_columns.h" nogil:
    ctypedef struct fg_narrow_batch:
        Py_ssize_t n_stored_dense, n_promoted
        const int64_t *promoted
        const double *weight
        void *dense
        int64_t *row_starts
        int32_t *places
        double *values
        int64_t *columns
        double *sum
        double *squares
        double *max_abs
    ctypedef struct fg_batch_moments:
        const double *sum
        const double *squares
        double *max_abs
        double weight, mean_weight, ridge, least_share, leap, total_squares, squared_sums, most_squares
        bint has_leapt
    ctypedef Py_ssize_t fg_narrow_kernel(
        const fg_block *, const fg_sparse_history *, const fg_narrow_batch *
    ) noexcept
    ctypedef void fg_rescale_kernel(const fg_column_values *, fg_batch_moments *) noexcept
    fg_narrow_kernel *fg_narrow()
    fg_rescale_kernel *fg_rescale()


cdef fg_sparse_history as_fg_sparse_history(history) except *:
    cdef fg_sparse_history c
    c.n_columns, c.n_records = len(history.record_of), history.n_records
    c.n_outputs, c.now = len(history.dense_coef), len(history.ticks) - 1
    c.rule, c.l2, c.l1 = as_fg_rule(history.rule), history.l2, history.l1
    c.record_of = <int32_t *>address(history.record_of, c.n_columns, sizeof(int32_t))
    c.records = doubles(history.records, max(len(history.records), c.n_columns + 1) * fg_record_size(&c))
    c.ticks = <fg_tick *>doubles(history.ticks, 3 * (max(c.now, 0) + 1))
    return c


cdef double *rows_from(array, Py_ssize_t n_rows, Py_ssize_t stride, Py_ssize_t first) except? NULL:
    return NULL if array is None else doubles(array, n_rows * stride) + first


cdef const int64_t *checked_columns(columns, Py_ssize_t n_columns) except? NULL:
    cdef Py_ssize_t i, count = len(columns)
    cdef const int64_t *c = <int64_t *>address(columns, count, sizeof(int64_t))
    cdef int64_t signs = 0
    for i in range(count):
        signs |= c[i] | (n_columns - 1 - c[i])
    if signs < 0:
        raise ValueError("The sparse matrix has column indices that are out of range.")
    return c


cdef fg_column_values as_fg_column_values(values, const fg_sparse_history *history) except *:
    """The columns' coefficients and state are at the end of each row."""
    cdef fg_column_values c
    cdef Py_ssize_t i
    c.count, c.columns = len(values.columns), checked_columns(values.columns, history.n_columns)
    c.stride = values.coef.shape[1]
    if c.stride < c.count:
        raise ValueError("the rows of coefficients are too short")
    c.scale, c.squares = doubles(values.scale, c.count), doubles(values.squares, c.count)
    c.max_abs = doubles(values.max_abs, c.count)
    c.coef = rows_from(values.coef, history.n_outputs, c.stride, c.stride - c.count)
    for i in range(3):
        c.state[i] = rows_from(values.state[i], history.n_outputs, c.stride, c.stride - c.count)
    return c


def read_history(history, values, int n_threads):
    """Fills the arrays of a `ColumnValues`."""
    cdef fg_sparse_history c = as_fg_sparse_history(history)
    cdef fg_column_values to = as_fg_column_values(values, &c)
    raise_for_status(fg_read_history()(&c, &to, n_threads))


def write_history(history, values):
    cdef fg_sparse_history c = as_fg_sparse_history(history)
    cdef fg_column_values source = as_fg_column_values(values, &c)
    cdef int role
    for role in range(3):
        if fg_rule_keeps(c.rule.kind, role) and source.state[role] == NULL:
            raise ValueError("the stream's rule keeps other state")
    fg_write_history()(&c, &source)
    history.n_records = c.n_records


def next_ticks(history, rates, ticks):
    """See `fg_next_ticks`."""
    cdef fg_sparse_history c = as_fg_sparse_history(history)
    cdef fg_tick *to = <fg_tick *>doubles(ticks, 3 * (c.now + 2))
    raise_for_status(fg_next_ticks()(&c, doubles(rates, len(rates)), len(rates), to))


def narrow_batch(
    Problem bound, history, Py_ssize_t n_stored_dense, promoted, weight, dense, entries, columns, moments
):
    """See `fg_narrow`."""
    cdef fg_sparse_history c = as_fg_sparse_history(history)
    cdef fg_narrow_batch to
    cdef Py_ssize_t n_rows = bound.c.block.n_rows, room = len(columns)
    to.n_stored_dense, to.n_promoted = n_stored_dense, len(promoted)
    to.promoted = <int64_t *>address(promoted, to.n_promoted, sizeof(int64_t))
    to.weight = doubles(weight, n_rows)
    to.dense = address(dense, n_rows * to.n_promoted, sizeof(double) if bound.c.block.values.data else 1)
    to.row_starts = <int64_t *>address(entries.indptr, n_rows + 1, sizeof(int64_t))
    to.places = <int32_t *>address(entries.indices, room, sizeof(int32_t))
    to.values = doubles(entries.data, room)
    to.columns = <int64_t *>address(columns, room, sizeof(int64_t))
    to.sum = doubles(moments, 3 * room)
    to.squares, to.max_abs = to.sum + room, to.sum + 2 * room
    return fg_narrow()(&bound.c.block, &c, &to)


def rescale_columns(
    history, values, sums, squares, max_abs, double weight, double n_rows, double ridge, double least_share,
    double leap
):
    """See `fg_rescale`. Returns the last four fields of `fg_batch_moments`."""
    cdef fg_sparse_history c = as_fg_sparse_history(history)
    cdef fg_column_values to = as_fg_column_values(values, &c)
    cdef fg_batch_moments batch
    batch.sum, batch.squares = doubles(sums, to.count), doubles(squares, to.count)
    batch.max_abs = doubles(max_abs, to.count)
    batch.weight, batch.mean_weight = weight, weight / n_rows
    batch.ridge, batch.least_share, batch.leap = ridge, least_share, leap
    fg_rescale()(&to, &batch)
    return batch.total_squares, batch.squared_sums, batch.most_squares, batch.has_leapt
