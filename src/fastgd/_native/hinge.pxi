# Coordinate ascent on the dual of the squared hinge loss.


cdef extern from "linalg/hinge_dual.h" nogil:
    enum: FG_SPARE_VISITS
    ctypedef struct fg_dual_row:
        pass
    ctypedef struct fg_hinge_dual:
        fg_dual_row *rows
        int32_t n_rows
        const int32_t *index
        const double *value
        double *coef
        double intercept, intercept_weight
        int32_t *order
        fg_interrupt interrupt
    void fg_hinge_dual_measure(fg_hinge_dual *)
    double fg_hinge_dual_sweep(fg_hinge_dual *)


DUAL_ROW = numpy.dtype(
    [("start", "i8"), ("end", "i8")]
    + [(name, "f8") for name in ("sign", "margin", "softness", "step", "amount")]
    + [("frequency", "f4"), ("credit", "f4")]
)


cdef class HingeDual:
    """Steps `rows`, an array of DUAL_ROW, and `coef` in place. The sparse structure must be valid."""

    cdef fg_hinge_dual c
    cdef tuple held

    def __cinit__(self, rows, index, value, coef):
        order = numpy.empty(2 * len(rows) + FG_SPARE_VISITS, numpy.int32)
        self.held = rows, index, value, coef, order
        self.c.rows = <fg_dual_row *>address(rows, len(rows), sizeof(fg_dual_row))
        self.c.n_rows = len(rows)
        self.c.index = <int32_t *>address(index, len(index), sizeof(int32_t))
        self.c.value, self.c.coef = doubles(value, len(index)), doubles(coef, len(coef))
        self.c.order = <int32_t *>address(order, len(order), sizeof(int32_t))
        self.c.interrupt.poll = signal_raised

    @property
    def intercept(self):
        return self.c.intercept

    def measure(self):
        with nogil:
            fg_hinge_dual_measure(&self.c)
        if self.c.interrupt.stopped:
            raise_pending()

    def start_intercept(self, double intercept, double weight):
        self.c.intercept, self.c.intercept_weight = intercept, weight

    def sweep(self):
        with nogil:
            gain = fg_hinge_dual_sweep(&self.c)
        if self.c.interrupt.stopped:
            raise_pending()
        return gain
