/* The steps of the sparse columns that a stream's batch leaves out. */
#include <stdlib.h>

#include "runtime/denormals.h"
#include "sgd/lazy_params.h"

enum { AT_ONCE = 256, LEAST_SHARE = 1 << 15, MOST_SHARES = 64 }; /* columns, columns for a task, and tasks */

typedef struct {
    fg_idle_columns *columns;
    lazy_params shared; /* with the tables of steps */
    int n_shares;
    double penalty[MOST_SHARES];
    _Atomic bool out_of_memory;
} idling;

/* One output's columns from `first`, as the active coordinates of `a`. Returns their penalty. */
static double step_some(const lazy_params *a, const fg_idle_columns *columns, int output, ptrdiff_t first) {
    const fg_epoch_plan *plan = a->plan;
    const ptrdiff_t count = a->count, at = output * columns->n_columns + first;
    real *restrict scale = a->scale, *restrict param = a->param.data;
    double *restrict coef = columns->coef + output * columns->stride + first;
    for (ptrdiff_t j = 0; j < count; j++)
        scale[j] = (real)plan->scale[first + j], param[j] = (real)plan->param[at + j] / scale[j];
    for (int role = 0; role < FG_STATE_COUNT; role++)
        for (ptrdiff_t j = 0; plan->state[role] && j < count; j++)
            a->state[role].data[j] = (real)plan->state[role][at + j];
    catch_up(a, columns->n_steps);
    for (ptrdiff_t j = 0; j < count; j++) coef[j] = param[j] *= scale[j];
    for (int role = 0; role < FG_STATE_COUNT && plan->rule.kind != FG_RULE_adagrad; role++)
        for (ptrdiff_t j = 0; plan->state[role] && j < count; j++)
            plan->state[role][at + j] = a->state[role].data[j];

    vec squares = {0}, sizes = {0};
    for (ptrdiff_t j = 0; j < count; j += LANES) {
        const vec x = vkeep(vfirst(count - j), vload(param + j));
        squares += x * x, sizes += vabs(x);
    }
    return a->l2[0] * vsum(squares) / 2 + a->l1[0] * vsum(sizes);
}

static void step_share(void *context, int share, int thread) {
    (void)thread;
    idling *job = context;
    const fg_idle_columns *columns = job->columns;
    const fg_epoch_plan *plan = columns->plan;
    const ptrdiff_t first = columns->n_columns * share / job->n_shares,
                    end = columns->n_columns * (share + 1) / job->n_shares;
    if (!idle_steps_shrink(plan) && (plan->rule.kind == FG_RULE_sgd || plan->rule.kind == FG_RULE_adagrad)) {
        for (int k = 0; k < columns->n_outputs; k++)
            memcpy(columns->coef + k * columns->stride + first, plan->param + k * columns->n_columns + first,
                   (end - first) * sizeof(double));
        return;
    }
    lazy_params a = job->shared;
    a.is_lazy = false, a.capacity = AT_ONCE;
    if (!active_allocate(&a, 1, 0)) {
        job->out_of_memory = true;
        return;
    }
    a.l2[0] = plan->l2 ? (real)*plan->l2 : 0, a.l1[0] = plan->l1 ? (real)*plan->l1 : 0;
    for (ptrdiff_t j = 0; j < AT_ONCE; j++) {
        a.missed[j] = (real)columns->n_steps;
        a.decay[j] = (real)a.decay_before[columns->n_steps];
        a.drift[j] = (real)a.drift_after[0];
    }
    const fg_float_mode mode = fg_flush_denormals();
    double penalty = 0;
    for (int k = 0; k < columns->n_outputs; k++)
        for (ptrdiff_t at = first; at < end; at += a.count) {
            a.count = end - at < AT_ONCE ? end - at : AT_ONCE;
            penalty += step_some(&a, columns, k, at);
        }
    job->penalty[share] = penalty;
    fg_restore_float_mode(mode);
    free(a.memory);
}

fg_status VARIANT(fg_idle_steps)(fg_idle_columns *columns) {
    idling job = {columns,
                  {columns->plan, .is_lazy = true},
                  (int)fmin(1 + columns->n_columns / LEAST_SHARE, MOST_SHARES)};
    if (!active_allocate(&job.shared, 1, columns->n_steps)) return FG_NO_MEMORY;
    tabulate_steps(&job.shared, columns->n_steps);
    fg_parallel(step_share, &job, job.n_shares, fg_threads(columns->n_threads));
    for (int share = 0; share < job.n_shares; share++) columns->penalty += job.penalty[share];
    free(job.shared.memory);
    return job.out_of_memory ? FG_NO_MEMORY : FG_DONE;
}
