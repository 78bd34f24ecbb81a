# Update rules, and optimizer steps on NumPy arrays.

cimport cython
from cpython.buffer cimport PyBUF_RECORDS, PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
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

    ctypedef struct fg_step_array:
        void *param
        const void *grad
        void *state[3]
        Py_ssize_t size
        fg_precision precision
        const fg_rule *rule
        double lr
        int64_t count
        Py_ssize_t n_refused
    ctypedef enum fg_step_outcome:
        FG_STEP_APPLIED
        FG_STEP_PARTLY_APPLIED
        FG_STEP_NOT_APPLIED
    fg_step_outcome fg_step(fg_step_array *arrays, Py_ssize_t n_arrays, double clip_norm, int n_threads)


cdef enum:
    ELEMENTS_WORTH_THE_GIL = 4096  # a shorter step is over before another Python thread could wake

cdef dict RULE_KINDS = {fg_rule_name(<fg_rule_kind>k).decode(): k for k in range(<int>FG_RULE_COUNT)}
cdef object NUMPY_ARRAY = numpy.ndarray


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


cdef fg_step_outcome run_step(fg_step_array *arrays, Py_ssize_t n, double clip_norm, int n_threads) noexcept:
    cdef Py_ssize_t i, total = 0
    for i in range(n):
        total += arrays[i].size
    if total < ELEMENTS_WORTH_THE_GIL:
        return fg_step(arrays, n, clip_norm, n_threads)
    with nogil:
        return fg_step(arrays, n, clip_norm, n_threads)


cdef dict refusals(const fg_step_array *arrays, Py_ssize_t n):
    return {i: arrays[i].n_refused for i in range(n) if arrays[i].n_refused}


cdef bint same_layout(const Py_buffer *a, const Py_buffer *b) noexcept:
    cdef int axis
    if a.ndim != b.ndim or a.format[0] != b.format[0] or a.format[1] != 0:
        return False
    for axis in range(a.ndim):
        if a.shape[axis] != b.shape[axis]:
            return False
        if a.len > 0 and a.shape[axis] > 1 and a.strides[axis] != b.strides[axis]:
            return False
    return True


ctypedef struct address_range:
    uintptr_t start, end


cdef class Stepper:
    """The base of the optimizers: buffers bound once, and a `step` that runs no Python on its usual path.

    The subclass supplies the unusual paths: `_flatten`, `_convert` and `_non_finite_error`.
    """

    cdef Py_ssize_t n_arrays
    cdef fg_step_array *arrays
    cdef Py_buffer *params
    cdef Py_buffer *grads
    cdef address_range *param_ranges  # in order of address
    cdef fg_rule native_rule
    cdef list states, staged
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
            PyObject_GetBuffer(dense[i], &self.params[i], PyBUF_RECORDS)
            self.n_arrays += 1
            array = &self.arrays[i]
            array.param, array.size, array.rule = self.params[i].buf, dense[i].size, &self.native_rule
            array.precision = FG_FLOAT32 if self.params[i].itemsize == 4 else FG_FLOAT64
            for role, state in enumerate(states[i]):
                array.state[<int>role] = NULL if state is None else <void *><uintptr_t>state.ctypes.data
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

        `grads` has the structure of the parameters, with None for an array to skip, and is not changed.
        A gradient that does not match raises before anything changes. NaN and infinite entries never
        reach a parameter or its state: they raise FloatingPointError, which says what was applied.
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
            self.hold_gradients(grads)
            lr = self._rate if self._schedule is None else self.scheduled_rate()
            for i in range(self.n_arrays):
                self.arrays[i].lr = lr
            for i, param, dense in self.staged:
                if self.arrays[i].grad != NULL:
                    dense[...] = param
            outcome = run_step(self.arrays, self.n_arrays, self._clip_norm, self._n_threads)
            for i, param, dense in self.staged:
                if self.arrays[i].grad != NULL:
                    param[...] = dense
            self._step_count += outcome != FG_STEP_NOT_APPLIED
            if outcome != FG_STEP_APPLIED:
                partly = outcome == FG_STEP_PARTLY_APPLIED
                raise self._non_finite_error(refusals(self.arrays, self.n_arrays), partly)
        finally:
            for i in range(self.n_arrays):
                self.arrays[i].grad = NULL
                PyBuffer_Release(&self.grads[i])
            self.stepping = False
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
        if grad is None or (type(grad) is NUMPY_ARRAY and self.hold_if_usable(i, grad)):
            return 0
        if not self.hold_if_usable(i, self._convert(i, grad)):
            raise ValueError("the shape or type of a parameter array was changed in place")
        return 0

    cdef bint hold_if_usable(self, Py_ssize_t i, grad) except -1:
        cdef Py_buffer *view = &self.grads[i]
        try:
            PyObject_GetBuffer(grad, view, PyBUF_RECORDS_RO)
        except ValueError:  # a dtype that buffers cannot describe
            return False
        if same_layout(view, &self.params[i]) and not self.overlaps_parameters(view):
            self.arrays[i].grad = view.buf
            return True
        PyBuffer_Release(view)
        return False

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
