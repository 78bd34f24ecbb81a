# Update rules, and optimizer steps on NumPy arrays.

cimport cython
from cpython.buffer cimport PyBUF_STRIDED, PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uintptr_t

import threading

import numpy


cdef extern from "rules/step.h" nogil:
    ctypedef enum fg_rule_kind:
        FG_RULE_COUNT
    enum:
        FG_STATE_COUNT
    ctypedef struct fg_rule:
        fg_rule_kind kind
        double momentum, dampening, smoothing, eps, lr_decay, initial_accumulator, weight_decay
        c_bool decoupled, maximize
    const char *fg_rule_name(fg_rule_kind kind)
    bint fg_rule_keeps(fg_rule_kind kind, int role)

    ctypedef enum fg_format:
        FG_AS_FLOAT32
    ctypedef struct fg_rows:
        const int64_t *starts
        Py_ssize_t n_entries, width
    ctypedef struct fg_step_array:
        void *param
        const void *grad
        void *state[3]
        fg_rows rows
        Py_ssize_t size
        fg_format param_format, grad_format, state_format
        const fg_rule *rule
        double lr
        int64_t count
        Py_ssize_t n_refused
    ctypedef enum fg_step_outcome:
        FG_STEP_APPLIED
        FG_STEP_PARTLY_APPLIED
        FG_STEP_NOT_APPLIED
        FG_STEP_NO_MEMORY
    fg_step_outcome fg_step(fg_step_array *arrays, Py_ssize_t n_arrays, double clip_norm, int n_threads)


cdef extern from *:
    """
    typedef struct {
        PyObject_HEAD
        char *data;
        int ndim;
        Py_ssize_t *shape;
    } numpy_header;
    """
    # How every array starts, in NumPy's binary interface. A buffer would cost as much as a small step.
    ctypedef struct numpy_header:
        char *data
        int ndim
        Py_ssize_t *shape


cdef enum:
    ELEMENTS_WORTH_THE_GIL = 4096  # a shorter step is over before another Python thread could wake

cdef dict RULE_KINDS = {fg_rule_name(<fg_rule_kind>k).decode(): k for k in range(<int>FG_RULE_COUNT)}
cdef object NUMPY_ARRAY = numpy.ndarray
cdef object FLOAT32 = numpy.dtype("float32"), FLOAT64 = numpy.dtype("float64")


cdef fg_rule as_fg_rule(rule) except *:
    """The C form of a fastgd.optimizers.Rule."""
    return fg_rule(
        kind=RULE_KINDS[rule.kind],
        momentum=rule.momentum,
        dampening=rule.dampening,
        smoothing=rule.smoothing,
        eps=rule.eps,
        lr_decay=rule.lr_decay,
        initial_accumulator=rule.initial_accumulator,
        weight_decay=rule.weight_decay,
        decoupled=rule.decoupled,
        maximize=rule.maximize,
    )


cdef void *zeroed_items(Py_ssize_t n, size_t item_size) except NULL:
    cdef void *items = PyMem_Calloc(max(n, 1), item_size)
    if items == NULL:
        raise MemoryError()
    return items


cdef fg_step_outcome run_step(fg_step_array *arrays, Py_ssize_t n, double clip_norm, int n_threads) except *:
    cdef Py_ssize_t i, total = 0
    cdef fg_step_outcome outcome
    for i in range(n):
        total += arrays[i].size
    if total < ELEMENTS_WORTH_THE_GIL:
        outcome = fg_step(arrays, n, clip_norm, n_threads)
    else:
        with nogil:
            outcome = fg_step(arrays, n, clip_norm, n_threads)
    if outcome == FG_STEP_NO_MEMORY:
        raise MemoryError()
    return outcome


cdef int point_at_rows(fg_step_array *array, entries) except -1:
    """Takes all but the values from a fastgd.optimizers.rows.Entries, which must outlive the step."""
    cdef Py_buffer starts
    PyObject_GetBuffer(entries.starts, &starts, PyBUF_STRIDES)
    array.rows.starts, array.rows.n_entries = <const int64_t *>starts.buf, starts.shape[0]
    PyBuffer_Release(&starts)
    array.rows.width = entries.width
    array.size = array.rows.n_entries * array.rows.width
    return 0


cdef bint fits_arithmetic(Py_ssize_t item_size, const fg_step_array *array) noexcept:
    return item_size <= FG_AS_FLOAT32 or item_size == array.param_format


cdef bint is_float_type(dtype) except -1:
    if dtype is FLOAT32 or dtype is FLOAT64:
        return True
    return dtype.isnative and dtype.type.__name__ in ("float32", "float64", "bfloat16")


cdef dict refusals(const fg_step_array *arrays, Py_ssize_t n):
    return {i: arrays[i].n_refused for i in range(n) if arrays[i].n_refused}


cdef bint same_layout(const Py_buffer *a, const Py_buffer *b) noexcept:
    cdef int axis
    if a.ndim != b.ndim:
        return False
    for axis in range(a.ndim):
        if a.shape[axis] != b.shape[axis]:
            return False
        if a.len > 0 and a.shape[axis] > 1 and a.strides[axis] * b.itemsize != b.strides[axis] * a.itemsize:
            return False
    return True


ctypedef struct address_range:
    uintptr_t start, end


cdef class Stepper:
    """The base of the optimizers: buffers bound once, and a `step` that runs no Python on its usual path.

    The subclass supplies the unusual paths: `_flatten`, `_convert`, `_changed_error`, `_non_finite_error`.
    """

    cdef Py_ssize_t n_arrays
    cdef fg_step_array *arrays
    cdef Py_buffer *params
    cdef Py_buffer *grads
    cdef address_range *param_ranges  # in order of address
    cdef fg_rule native_rule
    cdef list states, staged
    cdef dict sparse_grads  # of the step in hand, by the array's index
    cdef object container, acquire, release
    cdef bint stepping
    cdef readonly object _lock
    cdef public object _schedule
    cdef public double _rate, _clip_norm
    cdef public int _n_threads
    cdef public int64_t _step_count

    def __cinit__(self):
        self._lock = threading.RLock()
        self.acquire, self.release = self._lock.acquire, self._lock.release
        self.sparse_grads = {}

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.n_arrays):
            PyBuffer_Release(&self.params[i])
        PyMem_Free(self.arrays)
        PyMem_Free(self.params)
        PyMem_Free(self.grads)
        PyMem_Free(self.param_ranges)

    def _bind(self, container, list dense, list states, list staged):
        """Binds dense arrays, and for each its state arrays by role, which are laid out like it.

        `staged` lists (index, parameter, dense stand-in) for parameters with gaps between their elements.
        """
        cdef Py_ssize_t i, n = len(dense)
        cdef fg_step_array *array
        if self.arrays != NULL:
            raise RuntimeError("this optimizer already has its parameters")
        self.arrays = <fg_step_array *>zeroed_items(n, sizeof(fg_step_array))
        self.params = <Py_buffer *>zeroed_items(n, sizeof(Py_buffer))
        self.grads = <Py_buffer *>zeroed_items(n, sizeof(Py_buffer))
        self.param_ranges = <address_range *>zeroed_items(n, sizeof(address_range))
        self.states, self.staged = states, staged
        for i in range(n):
            PyObject_GetBuffer(dense[i], &self.params[i], PyBUF_STRIDED)
            self.n_arrays += 1
            array = &self.arrays[i]
            array.param, array.rule = self.params[i].buf, &self.native_rule
            array.param_format = array.state_format = <fg_format>self.params[i].itemsize
            for role, state in enumerate(states[i]):
                if state is not None:
                    array.state[<int>role] = <void *><uintptr_t>state.ctypes.data
                    array.state_format = state.itemsize
        # An empty array has no range; at address 0 it cannot hide the array that it points into.
        ranges = sorted([(param.ctypes.data if param.size else 0, param.nbytes) for param in dense])
        for i, (start, length) in enumerate(ranges):
            self.param_ranges[i] = address_range(start, start + length)
        self.container = container

    def _set_rule(self, rule):
        cdef fg_rule native = as_fg_rule(rule)
        cdef Py_ssize_t i
        cdef int role
        for i in range(self.n_arrays):
            for role in range(FG_STATE_COUNT):
                if fg_rule_keeps(native.kind, role) and self.arrays[i].state[role] == NULL:
                    raise ValueError(f"the rule {rule.kind} needs state that this optimizer does not keep")
        self.native_rule = native

    @property
    def _counts(self):
        return [self.arrays[i].count for i in range(self.n_arrays)]

    @_counts.setter
    def _counts(self, counts):
        for i in range(self.n_arrays):
            self.arrays[i].count = counts[i]

    def step(self, grads):
        """Updates the parameters in place.

        `grads` has the structure of the parameters, and is not changed. Each is an array, `Rows`, or None
        for an array to skip. A gradient that does not match raises before anything changes. NaN and
        infinite entries never reach a parameter or its state: they raise FloatingPointError, which says
        what was applied.
        """
        self.acquire()
        try:
            if self.stepping:
                raise RuntimeError("step was called from inside step")
            self.step_alone(grads)
        finally:
            self.release()

    cdef int step_alone(self, grads) except -1:
        cdef Py_ssize_t i
        cdef double lr
        cdef fg_step_outcome outcome
        self.stepping = True
        try:
            lr = self._rate if self._schedule is None else self.scheduled_rate()
            self.hold_gradients(grads)
            for i in range(self.n_arrays):
                self.arrays[i].lr = lr
            for i, param, dense in self.staged:
                self.copy_stepped_part(i, param, dense)
            outcome = run_step(self.arrays, self.n_arrays, self._clip_norm, self._n_threads)
            for i, param, dense in self.staged:
                self.copy_stepped_part(i, dense, param)
            self._step_count += outcome != FG_STEP_NOT_APPLIED
            if outcome != FG_STEP_APPLIED:
                partly = outcome == FG_STEP_PARTLY_APPLIED
                raise self._non_finite_error(refusals(self.arrays, self.n_arrays), partly)
        finally:
            for i in range(self.n_arrays):
                self.arrays[i].grad, self.arrays[i].rows.starts, self.arrays[i].size = NULL, NULL, 0
                PyBuffer_Release(&self.grads[i])
            self.sparse_grads.clear()
            self.stepping = False
        return 0

    cdef int copy_stepped_part(self, Py_ssize_t i, source, target) except -1:
        if self.arrays[i].grad != NULL:
            part = self.sparse_grads[i].selection if i in self.sparse_grads else ...
            target[part] = source[part]
        return 0

    cdef double scheduled_rate(self) except -1:
        cdef double lr = self._schedule(self._step_count)
        if not 0 <= lr < INFINITY:
            raise ValueError(f"the schedule gave lr={lr} at step {self._step_count}; nothing was applied")
        return lr

    cdef int hold_gradients(self, grads) except -1:
        cdef Py_ssize_t i
        if self.container is NUMPY_ARRAY:
            return self.hold_gradient(0, grads)
        if self.container is None:
            raise RuntimeError("this optimizer has no parameters: its __init__ has not run")
        if not (self.container is list and type(grads) is list and len(<list>grads) == self.n_arrays):
            grads = self._flatten(grads)
        for i in range(self.n_arrays):
            with cython.boundscheck(True):  # converting a gradient can run code that shortens the list
                self.hold_gradient(i, (<list?>grads)[i])
        return 0

    cdef int hold_gradient(self, Py_ssize_t i, grad) except -1:
        if grad is None:
            return 0
        if not self.is_as_bound(i):
            raise self._changed_error(i)
        if type(grad) is NUMPY_ARRAY and self.hold_if_usable(i, grad):
            return 0
        converted = self._convert(i, grad)
        if type(converted) is not NUMPY_ARRAY:
            return self.hold_rows(i, converted)
        if not self.hold_if_usable(i, converted):
            raise self._changed_error(i)
        return 0

    cdef bint is_as_bound(self, Py_ssize_t i) noexcept:
        """A buffer does not keep NumPy from changing its array, or even from giving it other memory."""
        cdef const Py_buffer *bound = &self.params[i]
        cdef const numpy_header *now = <const numpy_header *>bound.obj
        if now.data != bound.buf or now.ndim != bound.ndim:
            return False
        cdef int axis
        for axis in range(now.ndim):
            if now.shape[axis] != bound.shape[axis]:
                return False
        return True

    cdef bint hold_if_usable(self, Py_ssize_t i, grad) except -1:
        cdef Py_buffer *view = &self.grads[i]
        cdef fg_step_array *array = &self.arrays[i]
        if not is_float_type(grad.dtype):
            return False
        PyObject_GetBuffer(grad, view, PyBUF_STRIDES)
        if (
            fits_arithmetic(view.itemsize, array)
            and same_layout(view, &self.params[i])
            and not self.overlaps_parameters(view)
        ):
            array.grad, array.grad_format = view.buf, <fg_format>view.itemsize
            array.size = view.len // view.itemsize
            return True
        PyBuffer_Release(view)
        return False

    cdef int hold_rows(self, Py_ssize_t i, entries) except -1:
        cdef Py_buffer *view = &self.grads[i]
        self.sparse_grads[i] = entries
        PyObject_GetBuffer(entries.values, view, PyBUF_STRIDES)
        if self.overlaps_parameters(view):
            PyBuffer_Release(view)
            PyObject_GetBuffer(entries.values.copy(), view, PyBUF_STRIDES)
        self.arrays[i].grad, self.arrays[i].grad_format = view.buf, <fg_format>view.itemsize
        return point_at_rows(&self.arrays[i], entries)

    cdef bint overlaps_parameters(self, const Py_buffer *view) noexcept:
        """Such a gradient, like y for the x of x * y, would change while the step reads it."""
        cdef uintptr_t start = <uintptr_t>view.buf
        cdef Py_ssize_t middle, low = 0, high = self.n_arrays
        while low < high:
            middle = (low + high) // 2
            if self.param_ranges[middle].end <= start:
                low = middle + 1
            else:
                high = middle
        return view.len > 0 and low < self.n_arrays and self.param_ranges[low].start < start + view.len
