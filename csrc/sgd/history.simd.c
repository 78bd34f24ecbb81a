#include "sgd/history.h"

#include <stdlib.h>

#include "runtime/denormals.h"
#include "sgd/lazy_params.h"

#if FG_BITS == 64

enum { AT_ONCE = 256, LEAST_SHARE = 1 << 15, MOST_SHARES = 64 }; /* columns, and tasks */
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

/* Finds and fetches the records of some columns from `first`. */
static void find_records(const fg_sparse_history *history, const int64_t *columns, ptrdiff_t first,
                         ptrdiff_t count, double **restrict found) {
    const ptrdiff_t size = fg_record_size(history);
    for (ptrdiff_t j = 0; j < count; j++) {
        found[j] = history->records + size * history->record_of[columns[first + j]];
        __builtin_prefetch(found[j]), __builtin_prefetch(found[j] + size - 1);
    }
}

/* Reads what the columns from `first` have for all their outputs, and what they have missed. */
static void read_stamps(const transfer *job, double *const *records, ptrdiff_t first, const lazy_params *a) {
    const fg_sparse_history history = *job->history;
    const fg_column_values to = *job->values;
    const ptrdiff_t count = a->count;
    const fg_tick now = history.ticks[history.now];
    const bool has_steps = fg_rule_keeps(history.rule.kind, FG_VELOCITY) || history.rule.smoothing > 0;
    double *restrict scale = a->scale, *restrict decay = a->decay;
    for (ptrdiff_t j = 0; j < count; j++) {
        const double *record = records[j];
        const real_bits since = *(const stamp *)record & STEP_BITS;
        const fg_tick *then = history.ticks + (since < history.now ? since : history.now);
        scale[j] = (scale_bits){.bits = *(const stamp *)record - since}.value;
        decay[j] = now.decay - then->decay;
        if (has_steps) a->missed[j] = now.steps - then->steps, a->drift[j] = then->drift;
        if (to.squares) to.squares[first + j] = record[SQUARES], to.max_abs[first + j] = record[MAX_ABS];
    }
    if (to.scale) memcpy(to.scale + first, scale, count * sizeof(double));
}

INLINE void read_field(double *const *records, ptrdiff_t field, ptrdiff_t count, double *restrict to) {
    for (ptrdiff_t j = 0; j < count; j++) to[j] = records[j][field];
}

static void read_output(const transfer *job, double *const *records, int output, ptrdiff_t first,
                        const lazy_params *a) {
    const fg_rule_kind kind = job->history->rule.kind;
    const ptrdiff_t count = a->count, at = output * job->values->stride + first;
    ptrdiff_t field = COEF + output;
    double *param = a->param.data;
    read_field(records, field, count, param);
    EACH_KEPT(role, kind) read_field(records, field += job->history->n_outputs, count, a->state[role].data);
    if (idle_steps_shrink(a->plan) || (kind != FG_RULE_sgd && kind != FG_RULE_adagrad)) {
        for (ptrdiff_t j = 0; j < count; j += LANES)
            vstore(param + j, vload(param + j) / vload(a->scale + j));
        catch_up(a, 0);
        for (ptrdiff_t j = 0; j < count; j += LANES)
            vstore(param + j, vload(param + j) * vload(a->scale + j));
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
        double *records[AT_ONCE];
        find_records(job->history, job->values->columns, first, a.count, records);
        read_stamps(job, records, first, &a);
        for (int k = 0; k < job->history->n_outputs; k++) read_output(job, records, k, first, &a);
    }
    fg_restore_float_mode(mode);
    free(a.memory);
}

fg_status VARIANT(fg_read_history)(const fg_sparse_history *history, const fg_column_values *values,
                                   int n_threads) {
    transfer job = {history, values, (int)fmin(1 + values->count / LEAST_SHARE, MOST_SHARES)};
    fg_parallel(read_share, &job, job.n_shares, fg_threads(n_threads));
    return job.out_of_memory ? FG_NO_MEMORY : FG_DONE;
}

static void add_records(fg_sparse_history *history, const int64_t *columns, ptrdiff_t count) {
    int32_t *record_of = history->record_of, n_records = (int32_t)history->n_records;
    for (ptrdiff_t i = 0; i < count; i++) {
        const int32_t known = record_of[columns[i]], is_new = known == 0;
        record_of[columns[i]] = known + (-is_new & n_records);
        n_records += is_new;
    }
    history->n_records = n_records;
}

INLINE void write_field(double *const *records, ptrdiff_t field, ptrdiff_t count, const double *from) {
    for (ptrdiff_t j = 0; j < count; j++) records[j][field] = from[j];
}

void VARIANT(fg_write_history)(fg_sparse_history *history, const fg_column_values *values) {
    const fg_column_values from = *values;
    const ptrdiff_t now = history->now;
    double *records[AT_ONCE];
    for (ptrdiff_t first = 0, count; first < from.count; first += count) {
        count = from.count - first < AT_ONCE ? from.count - first : AT_ONCE;
        add_records(history, from.columns + first, count);
        find_records(history, from.columns, first, count, records);
        for (ptrdiff_t j = 0, i = first; j < count; j++, i++) {
            *(stamp *)records[j] = ((scale_bits){from.scale[i]}.bits & ~STEP_BITS) + now;
            records[j][SQUARES] = from.squares[i], records[j][MAX_ABS] = from.max_abs[i];
        }
        for (int k = 0; k < history->n_outputs; k++) {
            ptrdiff_t field = COEF + k, at = k * from.stride + first;
            write_field(records, field, count, from.coef + at);
            EACH_KEPT(role, history->rule.kind)
            write_field(records, field += history->n_outputs, count, from.state[role] + at);
        }
    }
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
