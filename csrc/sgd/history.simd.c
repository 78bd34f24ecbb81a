#include "sgd/history.h"

#include <stdlib.h>

#include "runtime/denormals.h"
#include "sgd/lazy_params.h"

#if FG_BITS == 64

enum { AT_ONCE = 256, FETCH_AHEAD = 24, LEAST_SHARE = 4096, MOST_SHARES = 64 }; /* columns, and tasks */
enum { STAMP, SQUARES, MAX_ABS, COEF };

typedef struct {
    const fg_sparse_history *history;
    const fg_column_values *values;
    int n_shares;
    _Atomic bool out_of_memory;
} transfer;

static fg_epoch_plan plan_of(const fg_sparse_history *history) {
    return (fg_epoch_plan){.rule = history->rule,
                           .l2 = history->l2 ? &history->l2 : NULL,
                           .l1 = history->l1 ? &history->l1 : NULL,
                           .steps_before = (int64_t)history->ticks[history->now].steps};
}

INLINE double *record_at(const fg_sparse_history *history, ptrdiff_t size, const fg_column_values *values,
                         ptrdiff_t i) {
    return history->records + size * (values->columns ? values->columns[i] : i);
}

/* Records lie anywhere in a large table, and may straddle two cache lines. */
INLINE void fetch_record(const fg_sparse_history *history, ptrdiff_t size, const fg_column_values *values,
                         ptrdiff_t i) {
    const double *record = record_at(history, size, values, i < values->count ? i : values->count - 1);
    __builtin_prefetch(record), __builtin_prefetch(record + size - 1);
}

/* Reads what the columns from `first` have for all their outputs, and what they have missed. */
static void read_stamps(const transfer *job, ptrdiff_t first, const lazy_params *a) {
    const fg_sparse_history history = *job->history;
    const fg_column_values to = *job->values;
    const ptrdiff_t size = fg_record_size(&history), count = a->count;
    const fg_tick now = history.ticks[history.now];
    const bool has_steps = fg_rule_keeps(history.rule.kind, FG_VELOCITY) || history.rule.smoothing > 0;
    for (ptrdiff_t j = 0, i = first; j < count; j++, i++) {
        fetch_record(&history, size, &to, i + FETCH_AHEAD);
        const double *record = record_at(&history, size, &to, i);
        const real_bits written = (scale_bits){record[STAMP]}.bits, since = written & STEP_BITS;
        const real_bits typical = written ? 0 : (scale_bits){history.typical_scale}.bits & ~STEP_BITS;
        const fg_tick *then = history.ticks + (since < history.now ? since : history.now);
        a->scale[j] = (scale_bits){.bits = (written - since) | typical}.value;
        a->decay[j] = now.decay - then->decay;
        if (has_steps) a->missed[j] = now.steps - then->steps, a->drift[j] = then->drift;
        if (to.squares) to.squares[i] = record[SQUARES], to.max_abs[i] = record[MAX_ABS];
    }
    if (to.scale) memcpy(to.scale + first, a->scale, count * sizeof(double));
}

static void read_field(const transfer *job, ptrdiff_t field, ptrdiff_t first, ptrdiff_t count,
                       double *restrict to) {
    const fg_sparse_history history = *job->history;
    const fg_column_values values = *job->values;
    const ptrdiff_t size = fg_record_size(&history);
    for (ptrdiff_t j = 0; j < count; j++) to[j] = record_at(&history, size, &values, first + j)[field];
}

static void read_output(const transfer *job, int output, ptrdiff_t first, const lazy_params *a) {
    const fg_rule_kind kind = job->history->rule.kind;
    const ptrdiff_t count = a->count, at = output * job->values->stride + first;
    ptrdiff_t field = COEF + output;
    double *param = a->param.data;
    read_field(job, field, first, count, param);
    EACH_KEPT(role, kind)
        read_field(job, field += job->history->n_outputs, first, count, a->state[role].data);
    if (idle_steps_shrink(a->plan) || (kind != FG_RULE_sgd && kind != FG_RULE_adagrad)) {
        for (ptrdiff_t j = 0; j < count; j += LANES) vstore(param + j, vload(param + j) / vload(a->scale + j));
        catch_up(a, 0);
        for (ptrdiff_t j = 0; j < count; j += LANES) vstore(param + j, vload(param + j) * vload(a->scale + j));
    }
    memcpy(job->values->coef + at, param, count * sizeof(double));
    EACH_KEPT(role, kind) {
        double *state = job->values->state[role];
        if (state) memcpy(state + at, a->state[role].data, count * sizeof(double));
    }
}

static void read_share(void *context, int share, int thread) {
    (void)thread;
    transfer *job = context;
    const ptrdiff_t count = job->values->count, end = count * (share + 1) / job->n_shares;
    const fg_epoch_plan plan = plan_of(job->history);
    lazy_params a = {&plan, .capacity = AT_ONCE, .drift_after = &(double){0}};
    a.drift_ratio = drift_ratio(&plan.rule);
    if (!active_allocate(&a, 1, 0)) {
        job->out_of_memory = true;
        return;
    }
    for (int j = 0; j < AT_ONCE; j++) a.l2[j] = job->history->l2, a.l1[j] = job->history->l1;
    const fg_float_mode mode = fg_flush_denormals();
    for (ptrdiff_t first = count * share / job->n_shares; first < end; first += a.count) {
        a.count = end - first < AT_ONCE ? end - first : AT_ONCE;
        read_stamps(job, first, &a);
        for (int k = 0; k < job->history->n_outputs; k++) read_output(job, k, first, &a);
    }
    fg_restore_float_mode(mode);
    free(a.memory);
}

static void write_share(void *context, int share, int thread) {
    (void)thread;
    const transfer *job = context;
    const fg_sparse_history history = *job->history;
    const fg_column_values from = *job->values;
    const ptrdiff_t size = fg_record_size(&history), end = from.count * (share + 1) / job->n_shares;
    const double *rows[1 + FG_STATE_COUNT] = {from.coef};
    int n_rows = 1;
    EACH_KEPT(role, history.rule.kind) rows[n_rows++] = from.state[role];
    for (ptrdiff_t i = from.count * share / job->n_shares; i < end; i++) {
        fetch_record(&history, size, &from, i + FETCH_AHEAD);
        double *record = record_at(&history, size, &from, i), *value = record + COEF;
        *(stamp *)record = ((scale_bits){from.scale[i]}.bits & ~STEP_BITS) + history.now;
        record[SQUARES] = from.squares[i], record[MAX_ABS] = from.max_abs[i];
        if (history.n_outputs == 1) {
            UNROLL for (int row = 0; row <= FG_STATE_COUNT; row++) if (row < n_rows) value[row] = rows[row][i];
            continue;
        }
        for (int row = 0; row < n_rows; row++)
            for (int k = 0; k < history.n_outputs; k++) *value++ = rows[row][k * from.stride + i];
    }
}

static fg_status run(fg_task *task, const fg_sparse_history *history, const fg_column_values *values, int n_threads) {
    transfer job = {history, values, (int)fmax(1, fmin(values->count / LEAST_SHARE, MOST_SHARES))};
    fg_parallel(task, &job, job.n_shares, fg_threads(n_threads));
    return job.out_of_memory ? FG_NO_MEMORY : FG_DONE;
}

fg_status VARIANT(fg_read_history)(const fg_sparse_history *history, const fg_column_values *values, int n_threads) {
    return run(read_share, history, values, n_threads);
}

void VARIANT(fg_write_history)(const fg_sparse_history *history, const fg_column_values *values, int n_threads) {
    run(write_share, history, values, n_threads);
}

fg_status VARIANT(fg_next_ticks)(const fg_sparse_history *history, const double *rates, ptrdiff_t n_steps,
                                 fg_tick *ticks) {
    fg_epoch_plan plan = plan_of(history);
    plan.rates = rates;
    lazy_params a = {&plan, .is_lazy = true};
    if (!active_allocate(&a, 1, n_steps)) return FG_NO_MEMORY;
    tabulate_steps(&a, n_steps);
    const fg_tick last = history->ticks[history->now];
    memcpy(ticks, history->ticks, (history->now + 1) * sizeof(fg_tick));
    ticks[history->now + 1] = (fg_tick){last.steps + n_steps, last.decay + a.decay_before[n_steps], 0};
    for (ptrdiff_t t = history->now; t >= 0 && a.drift_after[0] > 0; t--) {
        const double velocity_left = pow(a.drift_ratio, last.steps - ticks[t].steps);
        if (velocity_left < DBL_EPSILON) break;
        ticks[t].drift += velocity_left * a.drift_after[0];
    }
    free(a.memory);
    return FG_DONE;
}

#endif
