# A stream's records of its sparse columns.

cdef extern from "sgd/history.h" nogil:
    ctypedef struct fg_tick:
        pass
    ctypedef struct fg_sparse_history:
        double *records
        Py_ssize_t n_columns
        int n_outputs
        fg_rule rule
        double l2, l1, typical_scale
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
    ctypedef fg_status fg_read_history_kernel(const fg_sparse_history *, const fg_column_values *, int) noexcept
    ctypedef void fg_write_history_kernel(const fg_sparse_history *, const fg_column_values *, int) noexcept
    ctypedef fg_status fg_next_ticks_kernel(
        const fg_sparse_history *, const double *, Py_ssize_t, fg_tick *
    ) noexcept
    fg_read_history_kernel *fg_read_history()
    fg_write_history_kernel *fg_write_history()
    fg_next_ticks_kernel *fg_next_ticks()


cdef fg_sparse_history as_fg_sparse_history(history) except *:
    cdef fg_sparse_history c
    c.n_columns, c.n_outputs, c.now = len(history.records), len(history.dense_coef), len(history.ticks) - 1
    c.rule, c.l2, c.l1 = as_fg_rule(history.rule), history.l2, history.l1
    c.typical_scale = history.typical_scale
    c.records = doubles(history.records, c.n_columns * fg_record_size(&c))
    c.ticks = <fg_tick *>doubles(history.ticks, 3 * (max(c.now, 0) + 1))
    return c


cdef double *rows_from(array, Py_ssize_t n_rows, Py_ssize_t stride, Py_ssize_t first) except? NULL:
    return NULL if array is None else doubles(array, n_rows * stride) + first


cdef fg_column_values as_fg_column_values(values, const fg_sparse_history *history) except *:
    """The columns' coefficients and state are at the end of each row."""
    cdef fg_column_values c
    cdef Py_ssize_t i
    cdef bint is_outside = False
    c.count = history.n_columns if values.columns is None else len(values.columns)
    c.columns = <int64_t *>address(values.columns, c.count, sizeof(int64_t))
    for i in range(c.count if c.columns else 0):
        is_outside |= <size_t>c.columns[i] >= <size_t>history.n_columns
    c.stride = values.coef.shape[1]
    if is_outside or c.stride < c.count:
        raise ValueError("The sparse matrix has column indices that are out of range.")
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
    with nogil:
        status = fg_read_history()(&c, &to, n_threads)
    raise_for_status(status)


def write_history(history, values, int n_threads):
    cdef fg_sparse_history c = as_fg_sparse_history(history)
    cdef fg_column_values source = as_fg_column_values(values, &c)
    cdef int role
    for role in range(3):
        if fg_rule_keeps(c.rule.kind, role) and source.state[role] == NULL:
            raise ValueError("the stream's rule keeps other state")
    with nogil:
        fg_write_history()(&c, &source, n_threads)


def next_ticks(history, rates, ticks):
    """See `fg_next_ticks`."""
    cdef fg_sparse_history c = as_fg_sparse_history(history)
    cdef fg_tick *to = <fg_tick *>doubles(ticks, 3 * (c.now + 2))
    raise_for_status(fg_next_ticks()(&c, doubles(rates, len(rates)), len(rates), to))
