# Instruction sets, threads and Ctrl-C.

cdef extern from "runtime/dispatch.h" nogil:
    ctypedef bint c_bool "bool"
    ctypedef enum fg_isa:
        FG_ISA_COUNT
    ctypedef enum fg_precision:
        FG_FLOAT32
        FG_FLOAT64
    fg_isa fg_active_isa
    const char *fg_isa_name(fg_isa isa)
    bint fg_isa_available(fg_isa isa)


cdef extern from "runtime/pool.h" nogil:
    int fastgd_get_num_threads()
    void fastgd_set_num_threads(int n_threads)


cdef extern from *:
    """
    static inline bool signal_raised(void) {
        PyGILState_STATE state = PyGILState_Ensure();
        bool raised = PyErr_CheckSignals() < 0;
        PyGILState_Release(state);
        return raised;
    }
    static inline void raise_pending(void) {}
    """
    # The poll of an fg_interrupt. It leaves the handler's exception set, for raise_pending.
    c_bool signal_raised() noexcept nogil
    void raise_pending() except *


def available_isas():
    isas = [isa for isa in range(<int>FG_ISA_COUNT) if fg_isa_available(<fg_isa>isa)]
    return [fg_isa_name(isa).decode() for isa in isas]


def get_isa():
    return fg_isa_name(fg_active_isa).decode()


def set_isa(name):
    global fg_active_isa
    for isa in range(<int>FG_ISA_COUNT):
        if fg_isa_name(<fg_isa>isa).decode() == name and fg_isa_available(<fg_isa>isa):
            fg_active_isa = <fg_isa>isa
            return
    raise ValueError(f"FASTGD_ISA is {name!r}, but this machine runs only {', '.join(available_isas())}")


def get_threads():
    return fastgd_get_num_threads()


def set_threads(int n_threads):
    fastgd_set_num_threads(n_threads)
