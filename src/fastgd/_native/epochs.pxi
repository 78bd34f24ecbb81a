# Mini-batch training.

from libc.stdint cimport uint64_t


cdef extern from "sgd/epoch.h" nogil:
    ctypedef struct fg_epoch_plan:
        fg_rule rule
        double *param
        double *state[3]
        const double *mixing
        const double *scale
        const double *l2
        const double *l1
        Py_ssize_t batch_size
        const double *rates
        int64_t steps_before
        double mean_weight
        bint varies_by_column, even_steps, shuffle
        uint64_t seed
        double loss
        bint refused
    ctypedef fg_status fg_epoch_kernel(fg_problem *, fg_epoch_plan *) noexcept
    fg_epoch_kernel *fg_epoch(fg_precision)


cdef extern from "sgd/renumber.h" nogil:
    Py_ssize_t fg_rank_columns(
        const int32_t *, Py_ssize_t, const int64_t *, Py_ssize_t, Py_ssize_t, int64_t *, int32_t *
    )


def run_epoch(Problem bound, trainer, rates, seed):
    """Steps the trainer's arrays through every row. Returns the summed loss, or NaN if a step was refused."""
    cdef fg_problem problem = bound.c
    cdef fg_epoch_plan plan
    cdef Py_ssize_t n_coordinates = problem.layout.n_coordinates
    cdef bint single = trainer.single
    if trainer.batch_size < 1 or problem.block.n_rows < 1 or problem.block.rows != NULL:
        raise ValueError("an epoch needs a positive batch size and all the rows of a block")
    plan.rule = as_fg_rule(trainer.rule)
    plan.param = doubles(trainer.param, bound.size)
    for role in range(3):
        plan.state[role] = doubles(trainer.state[role], bound.size)
    mixing = aligned(trainer.conditioner.mixing)
    plan.mixing = doubles(mixing, problem.layout.n_dense * problem.layout.n_dense)
    plan.scale = doubles(trainer.conditioner.scale, n_coordinates)
    plan.l2 = doubles(trainer.penalty.l2 if trainer.penalty.has_l2 else None, n_coordinates)
    plan.l1 = doubles(trainer.penalty.l1, n_coordinates)
    plan.varies_by_column = trainer.varies_by_column
    plan.batch_size = trainer.batch_size
    plan.rates = doubles(rates, (problem.block.n_rows - 1) // plan.batch_size + 1)
    plan.steps_before = trainer.n_steps
    plan.mean_weight = trainer.mean_weight
    plan.even_steps = trainer.even_steps
    plan.shuffle = seed is not None
    plan.seed = seed or 0
    with nogil:
        status = fg_epoch(FG_FLOAT32 if single else FG_FLOAT64)(&problem, &plan)
    raise_for_status(status)
    return float("nan") if plan.refused else plan.loss


def rank_columns(columns, kept, Py_ssize_t n_columns, places, distinct):
    """See `fg_rank_columns`. Every column must be below `n_columns`."""
    cdef Py_ssize_t n = columns.size, n_kept = len(kept)
    cdef Py_ssize_t count = fg_rank_columns(
        <int32_t *>address(columns, n, sizeof(int32_t)),
        n,
        <int64_t *>address(kept, n_kept, sizeof(int64_t)),
        n_kept,
        n_columns,
        <int64_t *>address(distinct, n + n_kept, sizeof(int64_t)),
        <int32_t *>address(places, n, sizeof(int32_t)),
    )
    if count < 0:
        raise_for_status(FG_NO_MEMORY)
    return count
