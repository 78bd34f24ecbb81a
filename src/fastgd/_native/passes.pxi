# The passes over a block of rows.

from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset


cdef extern from "pass/pass.h" nogil:
    ctypedef enum fg_type:
        FG_U8
        FG_F32
        FG_F64
    ctypedef struct fg_column:
        const char *data
        Py_ssize_t stride, itemsize
        fg_type type
    ctypedef struct fg_block:
        Py_ssize_t n_rows, n_columns, codes_per_row, n_targets, target_stride
        const int64_t *rows
        const fg_column *columns
        bint row_major
        fg_column row_starts, indices, values, y, weight, offset
        double entries_per_row
    ctypedef struct fg_layout:
        Py_ssize_t n_dense, n_coordinates
        const double *shift
        const double *scale
        const int32_t *coordinate_of
    ctypedef enum fg_family:
        FG_SOFTMAX
    ctypedef struct fg_loss:
        fg_family family
        double parameter
        int n_outputs
        bint expected
        double cutoff
        double smoothing
    ctypedef struct fg_interrupt:
        c_bool (*poll)() noexcept nogil
        c_bool stopped
    ctypedef struct fg_problem:
        fg_block block
        fg_layout layout
        fg_loss loss
        int n_threads
        fg_interrupt interrupt
    ctypedef enum fg_status:
        FG_NO_MEMORY
        FG_INTERRUPTED
    const char *fg_family_name(int family)

    ctypedef struct fg_derivatives:
        const double *coef
        double *totals
        double *total_curvature
        double *gradient
        double *diagonal
        double *curvature
        double *hessian
        const int32_t *pairs
        Py_ssize_t n_pairs
        const double *importance
        const double *known_curvature
    ctypedef enum fg_row_result:
        FG_PREDICTOR
        FG_MEAN
        FG_PROBABILITIES
        FG_LOG_PROBABILITIES
        FG_LABEL
        FG_TERMS
        FG_COORDINATES
    ctypedef struct fg_row_map:
        const double *coef
        const double *intercepts
        const char *labels
        Py_ssize_t label_bytes
        fg_row_result result
        double *out
        Py_ssize_t width
        c_bool finite

    ctypedef fg_status fg_differentiate_kernel(fg_problem *, const fg_derivatives *) noexcept
    ctypedef fg_status fg_product_kernel(
        fg_problem *, const double *, const double *, const double *, double *
    ) noexcept
    ctypedef fg_status fg_moments_kernel(fg_problem *, double *, double *) noexcept
    ctypedef fg_status fg_map_rows_kernel(fg_problem *, fg_row_map *) noexcept
    fg_differentiate_kernel *fg_differentiate(fg_precision)
    fg_product_kernel *fg_product(fg_precision)
    fg_moments_kernel *fg_moments(fg_precision)
    fg_map_rows_kernel *fg_map_rows(fg_precision)


LOSSES = {fg_family_name(i).decode()[3:].lower(): i for i in range(<int>FG_SOFTMAX + 1)}
ROW_RESULTS = {
    "predictor": FG_PREDICTOR,
    "mean": FG_MEAN,
    "probabilities": FG_PROBABILITIES,
    "log_probabilities": FG_LOG_PROBABILITIES,
    "label": FG_LABEL,
    "terms": FG_TERMS,
    "coordinates": FG_COORDINATES,
}


cdef class Loan:
    """An array's memory, held for as long as this object lives."""

    cdef Py_buffer view

    def __cinit__(self, array):
        PyObject_GetBuffer(array, &self.view, PyBUF_RECORDS_RO)

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    cdef fg_column column(self, Py_ssize_t index) except *:
        """A vector, or a matrix's column."""
        cdef char code = self.view.format[1] if self.view.format[0] in b"@=<" else self.view.format[0]
        cdef Py_ssize_t size = self.view.itemsize
        cdef int doublings = (size > 1) + (size > 2) + (size > 4)
        cdef fg_column column = fg_column(<const char *>self.view.buf, self.view.strides[0], size, FG_F64)
        if code in b"?bBhHiIlLqQ":  # fg_type lists each width unsigned, then signed
            column.type = <fg_type>(<int>FG_U8 + 2 * doublings + (code in b"bhilq"))
        elif code == c"f":
            column.type = FG_F32
        elif code != c"d":
            raise TypeError(f"cannot read elements of format {self.view.format.decode()!r}")
        if index:
            column.data += index * self.view.strides[1]
        return column


cdef void *address(array, Py_ssize_t size, Py_ssize_t itemsize) except? NULL:
    """Where a contiguous array's elements are, or NULL for None. The caller keeps the array alive."""
    if array is None:
        return NULL
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, 0)
    cdef void *data = view.buf
    cdef bint fits = view.len == size * itemsize and view.itemsize == itemsize
    PyBuffer_Release(&view)
    if not fits:
        raise ValueError(f"expected {size} elements of {itemsize} bytes")
    return data


cdef aligned(array):
    """An input, copied if need be: an array that came over a network may lie at any address."""
    return array if array is None or array.flags.aligned else array.copy()


cdef inline double *doubles(array, Py_ssize_t size) except? NULL:
    return <double *>address(array, size, sizeof(double))


cdef int raise_for_status(fg_status status) except -1:
    if status == FG_NO_MEMORY:
        raise MemoryError("not enough memory for a pass over the data")
    if status == FG_INTERRUPTED:
        raise_pending()
    return 0


cdef class Problem:
    """A block, a layout and a loss, bound for the kernels. The block's sparse structure must be valid."""

    cdef fg_problem c
    cdef fg_column *columns
    cdef list held
    cdef Py_ssize_t size, n_stored_rows

    def __cinit__(
        self, block, layout, str loss, double parameter, int n_outputs, bint expected, int n_threads,
        double cutoff=0, double smoothing=0
    ):
        shift, scale = aligned(layout.shift), aligned(layout.scale)
        coordinate_of = aligned(layout.coordinate_of)
        self.held = [shift, scale, coordinate_of]
        self.c.loss = fg_loss(LOSSES[loss], parameter, n_outputs, expected, cutoff, smoothing)
        self.c.n_threads = n_threads
        self.c.interrupt.poll = signal_raised
        self.c.layout.n_dense, self.c.layout.n_coordinates = layout.n_dense, layout.n_coordinates
        self.c.layout.shift = doubles(shift, self.c.layout.n_dense)
        self.c.layout.scale = doubles(scale, self.c.layout.n_dense)
        self.size = n_outputs * self.c.layout.n_coordinates

        self.c.block.n_rows = self.n_stored_rows = block.n_rows
        if block.rows is not None:
            rows = aligned(block.rows)
            self.held.append(rows)
            self.c.block.n_rows = len(rows)
            self.c.block.rows = <int64_t *>address(rows, self.c.block.n_rows, sizeof(int64_t))
        self.c.block.y = self.vector(block.y, self.n_stored_rows)
        if block.y is not None and block.y.ndim == 2:
            if block.y.shape[1] < n_outputs:
                raise ValueError(f"expected a y of {n_outputs} columns")
            self.c.block.n_targets, self.c.block.target_stride = n_outputs, block.y.strides[1]
        self.c.block.weight = self.vector(block.weight, self.n_stored_rows)
        self.c.block.offset = self.vector(block.offset, self.n_stored_rows)
        if block.dense is not None:
            self.bind_dense(block.dense, layout.dense_subset)
        if block.sparse is not None or block.codes is not None:
            self.bind_sparse(block.sparse, block.codes, coordinate_of)

    def __dealloc__(self):
        PyMem_Free(self.columns)

    cdef Loan borrow(self, array, Py_ssize_t length):
        cdef Loan loan = Loan(array)
        if loan.view.ndim == 0 or loan.view.shape[0] < length:
            raise ValueError(f"expected an array of length {length}")
        self.held.append(loan)
        return loan

    cdef fg_column vector(self, array, Py_ssize_t length) except *:
        return fg_column(NULL, 0, 0, FG_F64) if array is None else self.borrow(array, length).column(0)

    cdef bind_dense(self, dense, subset):
        cdef Loan matrix = None if isinstance(dense, tuple) else self.borrow(dense, self.n_stored_rows)
        cdef Py_ssize_t n = len(dense) if matrix is None else matrix.view.shape[1], coordinate, j
        if subset is not None:
            n = len(subset)
        if n > self.c.layout.n_dense:
            raise ValueError("the block has more dense columns than the layout")
        self.c.block.columns = self.columns = <fg_column *>PyMem_Calloc(n + 1, sizeof(fg_column))
        if self.columns == NULL:
            raise MemoryError
        for coordinate in range(n):
            j = coordinate if subset is None else subset[coordinate]
            if matrix is None:
                self.columns[coordinate] = self.vector(dense[j], self.n_stored_rows)
            else:
                self.columns[coordinate] = matrix.column(j)
        self.c.block.n_columns = n
        if matrix is not None and subset is None:
            self.c.block.row_major = n > 0 and matrix.view.strides[1] == matrix.view.itemsize

    cdef bind_sparse(self, sparse, codes, coordinate_of):
        cdef Py_ssize_t n_entries
        if sparse is None:
            self.c.block.entries_per_row = self.c.block.codes_per_row = codes.shape[1]
            self.c.block.indices = self.vector(codes, self.n_stored_rows)
        else:
            n_entries = sparse.indptr[self.n_stored_rows]
            self.c.block.entries_per_row = <double>n_entries / max(1, self.n_stored_rows)
            # ravel copies only the rare arrays that are not contiguous.
            self.c.block.row_starts = self.vector(sparse.indptr.ravel(), self.n_stored_rows + 1)
            self.c.block.indices = self.vector(sparse.indices.ravel(), n_entries)
            self.c.block.values = self.vector(sparse.data.ravel(), n_entries)
        if coordinate_of is not None:
            self.c.layout.coordinate_of = <int32_t *>address(
                coordinate_of, len(coordinate_of), sizeof(int32_t)
            )

    @property
    def n_rows(self):
        return self.c.block.n_rows

    def differentiate(
        self, coef, total_curvature, gradient, diagonal, curvature, hessian, pairs, importance, bint single,
        known_curvature=None
    ):
        coef, pairs, importance = aligned(coef), aligned(pairs), aligned(importance)
        cdef fg_problem problem = self.c
        cdef double totals[2]
        totals[0] = totals[1] = 0
        cdef Py_ssize_t n_pairs = 0 if pairs is None else len(pairs)
        cdef fg_derivatives request = fg_derivatives(
            doubles(coef, self.size),
            &totals[0],
            doubles(total_curvature, problem.loss.n_outputs),
            doubles(gradient, self.size),
            doubles(diagonal, self.size),
            doubles(curvature, problem.loss.n_outputs * problem.block.n_rows),
            doubles(hessian, n_pairs * problem.layout.n_coordinates * problem.layout.n_coordinates),
            <int32_t *>address(pairs, 2 * n_pairs, sizeof(int32_t)),
            n_pairs,
            doubles(importance, self.size),
            doubles(known_curvature, problem.loss.n_outputs * problem.block.n_rows),
        )
        with nogil:
            status = fg_differentiate(FG_FLOAT32 if single else FG_FLOAT64)(&problem, &request)
        raise_for_status(status)
        return totals[0], totals[1]

    def multiply(self, coef, curvature, direction, product, bint single):
        coef, curvature, direction = aligned(coef), aligned(curvature), aligned(direction)
        cdef fg_problem problem = self.c
        cdef double *at = doubles(coef, self.size)
        cdef double *known = doubles(curvature, problem.loss.n_outputs * problem.block.n_rows)
        cdef double *along = doubles(direction, self.size)
        cdef double *out = doubles(product, self.size)
        with nogil:
            status = fg_product(FG_FLOAT32 if single else FG_FLOAT64)(&problem, at, known, along, out)
        raise_for_status(status)

    def measure(self, by_coordinate):
        cdef fg_problem problem = self.c
        cdef double *out = doubles(by_coordinate, 4 * problem.layout.n_coordinates)
        cdef double total_weight = 0
        with nogil:
            status = fg_moments(FG_FLOAT64)(&problem, out, &total_weight)
        raise_for_status(status)
        return total_weight

    def row_width(self, str result):
        widths = {"label": 1, "probabilities": 2, "terms": 3, "coordinates": self.c.layout.n_coordinates}
        return widths.get(result, max(self.c.loss.n_outputs, 2 if result == "log_probabilities" else 1))

    def map_rows(self, coef, intercepts, str result, out, labels=None):
        coef, intercepts = aligned(coef), aligned(intercepts)
        cdef fg_problem problem = self.c
        cdef fg_row_map row_map
        memset(&row_map, 0, sizeof(row_map))
        row_map.coef = doubles(coef, self.size)
        row_map.intercepts = doubles(intercepts, problem.loss.n_outputs)
        cdef Py_ssize_t itemsize = labels.itemsize if result == "label" else sizeof(double)
        row_map.labels = <char *>address(labels, max(2, problem.loss.n_outputs), itemsize)
        row_map.label_bytes = itemsize
        row_map.result = ROW_RESULTS[result]
        row_map.width = self.row_width(result)
        row_map.out = <double *>address(out, problem.block.n_rows * row_map.width, itemsize)
        row_map.finite = True
        with nogil:
            status = fg_map_rows(FG_FLOAT64)(&problem, &row_map)
        raise_for_status(status)
        return bool(row_map.finite)
