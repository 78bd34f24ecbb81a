# Optimizer steps on torch's tensors. Their memory can be replaced at any time, so nothing is bound:
# each step looks at every tensor afresh, through DLPack's C functions, which is as quick as a buffer.

from cpython.dict cimport PyDict_GetItemWithError, PyDict_Next
from cpython.exc cimport PyErr_Clear
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetPointer


cdef extern from "runtime/dlpack_exchange.h":
    enum:
        DL_MAJOR_VERSION
        DL_CPU
        DL_FLOAT
    ctypedef struct dl_tensor:
        char *data
        int device_type, ndim, type_code, bits
        const int64_t *shape
        const int64_t *strides
        size_t byte_offset
    ctypedef struct dl_exchange:
        unsigned major_version
        int (*describe)(void *python_tensor, dl_tensor *out) noexcept


cdef enum:
    DL_BFLOAT = 4


cdef Py_ssize_t dense_size(const dl_tensor *tensor) noexcept:
    """The number of elements if they fill one block of memory, with the axes in any order; else -1."""
    cdef Py_ssize_t axis, size = 1, span = 1
    for axis in range(tensor.ndim):
        size *= tensor.shape[axis]
        span += (tensor.shape[axis] - 1) * tensor.strides[axis]
    return size if size == 0 or (size == span and tensor.data != NULL) else -1


cdef bint has_storage_for(tensor, Py_ssize_t size) except -1:
    """torch lets a storage shrink under its tensors."""
    return tensor.untyped_storage().nbytes() >= (tensor.storage_offset() + size) * tensor.itemsize or not size


cdef object dict_entry(mapping, key):
    """dict.get, which under the limited API would be a method call."""
    cdef PyObject *value = PyDict_GetItemWithError(mapping, key)
    return None if value == NULL else <object>value


@cython.final
cdef class TensorStep:
    """One step: tensors are added one group at a time, and then all are updated in one call.

    Asking for a storage's size is slow, and resizing moves it. So only those tensors are asked that are not
    where they were in the `earlier` step, which must have run.
    """

    cdef object tensor_type
    cdef const dl_exchange *exchange
    cdef Py_ssize_t capacity, n_arrays, n_rules, next_state
    cdef fg_step_array *arrays
    cdef fg_rule *rules
    cdef double **counts
    cdef list held
    cdef TensorStep earlier

    def __cinit__(self, tensor_type, Py_ssize_t capacity, TensorStep earlier):
        capsule = tensor_type.__dlpack_c_exchange_api__
        self.exchange = <const dl_exchange *>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
        if self.exchange.major_version != DL_MAJOR_VERSION or self.exchange.describe == NULL:
            raise RuntimeError("this version of torch shares its tensors in a way that fastgd does not know")
        self.tensor_type, self.capacity, self.held, self.earlier = tensor_type, capacity, [], earlier
        self.arrays = <fg_step_array *>zeroed_items(capacity, sizeof(fg_step_array))
        self.rules = <fg_rule *>zeroed_items(capacity, sizeof(fg_rule))
        self.counts = <double **>zeroed_items(capacity, sizeof(double *))

    def __dealloc__(self):
        PyMem_Free(self.arrays)
        PyMem_Free(self.rules)
        PyMem_Free(self.counts)

    def add(self, rule, double lr, int state_bytes, list params not None, list grads not None, states):
        """Adds the tensors that have a gradient. Returns the indices of the unfit ones, left out.

        `states` is a dict from parameter to state. A fit parameter is dense, with state laid out like it and
        a float64 "step". So is its gradient, unless that is an `Entries`. A `state_bytes` of 0 asks for state
        in the precision of the arithmetic.
        """
        cdef Py_ssize_t i, before = self.n_arrays
        cdef tuple names = rule.state_names
        cdef fg_rule native = as_fg_rule(rule)
        if not isinstance(states, dict):
            raise TypeError("an optimizer's state must be a dict")
        unfit = []
        for i in range(len(params)):
            with cython.boundscheck(True):
                param, grad = params[i], grads[i]
            state = self.state_of(param, states)
            if grad is None:
                continue
            if self.n_arrays == self.capacity:
                raise RuntimeError("parameters were added during a step")
            if not (isinstance(state, dict) and self.fill_next(names, state_bytes, param, grad, state)):
                unfit.append(i)
                continue
            self.arrays[self.n_arrays].rule, self.arrays[self.n_arrays].lr = &self.rules[self.n_rules], lr
            self.n_arrays += 1
        if self.n_arrays > before:
            self.rules[self.n_rules] = native
            self.n_rules += 1
        return unfit

    def run(self, double clip_norm, int n_threads):
        """Returns the number of elements refused by each tensor's id, and whether anything was applied."""
        cdef Py_ssize_t i
        cdef fg_step_outcome outcome = run_step(self.arrays, self.n_arrays, clip_norm, n_threads)
        for i in range(self.n_arrays):
            self.counts[i][0] = self.arrays[i].count
        refused = refusals(self.arrays, self.n_arrays)
        by_id = {id(self.held[i][0]): n for i, n in refused.items()}
        self.held, self.earlier, self.capacity = [], None, 0
        return by_id, outcome != FG_STEP_NOT_APPLIED

    cdef object state_of(self, param, states):
        """Hashing a tensor runs Python code, so first try the next entry: the order is usually the same."""
        cdef Py_ssize_t position = self.next_state
        cdef PyObject *key
        cdef PyObject *state
        if PyDict_Next(states, &position, &key, &state) and key == <PyObject *>param:
            self.next_state = position
            return <object>state
        return dict_entry(states, param)

    cdef bint fill_next(self, tuple names, int state_bytes, param, grad, state) except -1:
        cdef fg_step_array *array = &self.arrays[self.n_arrays]
        cdef dl_tensor view, count, other
        cdef int role
        step = dict_entry(state, "step")
        if not (self.describe(param, &view) and self.describe(step, &count)):
            return False
        array.param, array.param_format = view.data, <fg_format>(view.bits // 8)
        array.size = dense_size(&view)
        if array.size < 0 or count.bits != 64 or dense_size(&count) != 1:
            return False
        self.counts[self.n_arrays] = <double *>count.data
        if not 0 <= self.counts[self.n_arrays][0] <= 2.0**53:
            return False
        array.count = <int64_t>self.counts[self.n_arrays][0]

        cdef const fg_step_array *before = self.earlier_array(array.size)
        if not (before and before.param == array.param or has_storage_for(param, array.size)):
            return False
        held = [param, grad, step]
        array.state_format = <fg_format>(state_bytes or max(view.bits, 32) // 8)
        for role in range(FG_STATE_COUNT):
            array.state[role] = NULL
            if names[role] is None:
                continue
            held.append(tensor := dict_entry(state, names[role]))
            if not self.matches(tensor, &view, array.size, &other) or other.bits != 8 * array.state_format:
                return False
            array.state[role] = other.data
            if not (before and before.state[role] == other.data or has_storage_for(tensor, array.size)):
                return False
        if not self.fill_gradient(array, grad, &view, before):
            return False
        self.held.append(held)
        return True

    cdef bint fill_gradient(
        self, fg_step_array *array, grad, const dl_tensor *param, const fg_step_array *before
    ) except -1:
        cdef dl_tensor view
        array.rows.starts = NULL
        if isinstance(grad, tuple):
            point_at_rows(array, grad)
            grad, before = grad.values, NULL
            if not self.describe(grad, &view) or dense_size(&view) != array.size:
                return False
        # DLPack would refuse a sparse tensor too, but with a slow exception.
        elif grad.is_sparse or not self.matches(grad, param, array.size, &view):
            return False
        # An empty tensor may have no address, but its step counts.
        array.grad = view.data if array.size else <char *>array
        array.grad_format = <fg_format>(view.bits // 8)
        if not (before and before.grad == array.grad or has_storage_for(grad, array.size)):
            return False
        # The imaginary part of a conjugate is negated lazily, and looks dense if it is one element.
        return fits_arithmetic(array.grad_format, array) and not (array.size == 1 and grad.is_neg())

    cdef const fg_step_array *earlier_array(self, Py_ssize_t size) noexcept:
        if self.earlier is None or self.n_arrays >= self.earlier.n_arrays:
            return NULL
        cdef const fg_step_array *array = &self.earlier.arrays[self.n_arrays]
        return array if array.size == size else NULL

    cdef bint describe(self, tensor, dl_tensor *view) noexcept:
        """Whether it is a strided float32, float64 or bfloat16 tensor in main memory."""
        if not PyObject_TypeCheck(tensor, <PyTypeObject *>self.tensor_type):
            return False
        if self.exchange.describe(<void *>tensor, view) != 0:
            PyErr_Clear()  # the caller names the cause
            return False
        if view.data != NULL:
            view.data += view.byte_offset
        return view.device_type == DL_CPU and (
            view.bits in (32, 64) if view.type_code == DL_FLOAT else view.type_code == DL_BFLOAT
        )

    cdef bint matches(self, tensor, const dl_tensor *param, Py_ssize_t size, dl_tensor *view) noexcept:
        cdef int axis
        if not self.describe(tensor, view) or view.ndim != param.ndim:
            return False
        for axis in range(view.ndim):
            if view.shape[axis] != param.shape[axis]:
                return False
            if size > 0 and view.shape[axis] > 1 and view.strides[axis] != param.strides[axis]:
                return False
        return size == 0 or view.data != NULL
