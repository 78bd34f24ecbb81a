#include "active.h"

#include "arena.h"
#include "elementary.h"

enum {
    LAZY_ABOVE = 16,   /* sparse slots for each entry of a batch; below it, stepping them all is quicker */
    LEAST_LAZY = 256,  /* sparse slots */
    FETCH_AHEAD = 24,  /* entries */
    FINISH_AT_ONCE = 1024,
};

/* A record is a stamp, the scale, and for each output the parameter and its state. The stamp is the number
 * of steps that the slot has had, or, while it is active, the complement of its place. */
typedef real_bits __attribute__((may_alias)) stamp;
enum { SCALE_AT = 1, VALUES_AT = 2 };

static void lay_out(active_set *a, arena *memory, int n_outputs, ptrdiff_t n_steps) {
    const ptrdiff_t stride = padded(a->n_slots) + LANES, n_sparse = a->n_slots - a->n_dense;
    table *tables[] = {&a->param, &a->state[0], &a->state[1], &a->state[2], &a->coef, &a->gradient};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        *tables[i] = (table){TAKE(memory, real, n_outputs * stride), stride, n_outputs};
    real **vectors[] = {&a->scale, &a->l2, &a->l1, &a->scratch, &a->missed, &a->decay, &a->drift};
    for (size_t i = 0; i < sizeof vectors / sizeof *vectors; i++) *vectors[i] = TAKE(memory, real, stride);
    if (!a->is_lazy) return;
    a->records = TAKE(memory, real, n_sparse * a->record_size);
    a->slot = TAKE(memory, int32_t, a->n_slots);
    a->decay_before = TAKE(memory, double, n_steps + 1);
    a->drift_after = TAKE(memory, double, n_steps + 1);
}

/* decay_before[t] sums the step sizes before step t, each adjusted so that exp(-l2 * sum) is exactly the
 * product of (1 - l2 * size). drift_after[t] is how far a unit of velocity at step t carries a parameter. */
static void tabulate_steps(active_set *a, ptrdiff_t n_steps) {
    const fg_epoch_plan *plan = a->plan;
    const fg_rule *rule = &plan->rule;
    const double l2 = fg_rule_keeps(rule->kind, FG_SQUARES) ? 0 : rule->weight_decay + (plan->l2 ? plan->l2[a->n_dense] : 0);
    a->drift_ratio = rule->momentum;
    if (rule->kind == FG_RULE_adam) a->drift_ratio = fmin(rule->momentum / sqrt(rule->smoothing), (1 + rule->momentum) / 2);
    for (ptrdiff_t t = 0; t < n_steps; t++) {
        const fg_rule_step step = fg_prepare_step(rule, plan->rates[t], plan->steps_before + t + 1);
        const double shrinks = l2 * step.steady_rate;
        a->decay_before[t + 1] = a->decay_before[t] + (shrinks > 0 && shrinks < 1 ? -log1p(-shrinks) / l2 : step.steady_rate);
        a->drift_after[t] = step.rate * (rule->kind == FG_RULE_nesterov ? rule->momentum : 1);
    }
    for (ptrdiff_t t = n_steps - 1; t >= 0; t--) a->drift_after[t] = a->drift_ratio * (a->drift_after[t] + a->drift_after[t + 1]);
}

/* The arrays that hold a slot's values, in a record's order. */
typedef struct { int count; real *active[1 + FG_STATE_COUNT]; double *stored[1 + FG_STATE_COUNT]; } fields;

static fields fields_of(const active_set *a) {
    fields f = {1, {a->param.data}, {a->plan->param}};
    for (int role = 0; role < FG_STATE_COUNT; role++)
        if (a->plan->state[role]) f.active[f.count] = a->state[role].data, f.stored[f.count++] = a->plan->state[role];
    return f;
}

bool active_init(active_set *a, const fg_problem *problem, const fg_epoch_plan *plan, ptrdiff_t n_steps) {
    const int n_outputs = problem->loss.n_outputs;
    const ptrdiff_t n_dense = problem->layout.n_dense, n_slots = problem->layout.n_slots, n_sparse = n_slots - n_dense;
    *a = (active_set){plan, n_dense, n_slots};
    a->is_lazy = n_sparse > LEAST_LAZY && n_sparse > LAZY_ABOVE * plan->batch_size * problem->block.entries_per_row &&
                 n_steps < INT32_MAX;
    a->count = a->is_lazy ? n_dense : n_slots;
    a->record_size = (VALUES_AT + n_outputs * fields_of(a).count + 3) / 4 * 4;
    arena memory = {0};
    lay_out(a, &memory, n_outputs, n_steps);
    if (!arena_allocate(&memory)) return false;
    lay_out(a, &memory, n_outputs, n_steps);
    a->memory = memory.memory;
    if (!plan->mixing && n_sparse == 0) a->coef = a->param;

    const fields f = fields_of(a);
    for (ptrdiff_t j = 0; j < n_slots; j++) {
        if (plan->l2) a->l2[j] = (real)plan->l2[j];
        if (plan->l1) a->l1[j] = (real)plan->l1[j];
        real *record = j < a->count ? NULL : a->records + (j - n_dense) * a->record_size;
        *(record ? record + SCALE_AT : a->scale + j) = (real)plan->scale[j];
        for (int k = 0, at = VALUES_AT; k < n_outputs; k++)
            for (int i = 0; i < f.count; i++, at++)
                *(record ? record + at : f.active[i] + k * a->param.stride + j) = (real)f.stored[i][k * n_slots + j];
    }
    if (a->is_lazy) tabulate_steps(a, n_steps);
    return true;
}

void active_free(active_set *a) {
    free(a->memory);
    free(a->local_index);
}

/* Gives the slots from `first` the steps that they missed. That is exact for plain descent under any penalty,
 * and for the other rules without one, apart from Adam's eps. Otherwise it holds the step size as it was. */
static void catch_up(active_set *a, ptrdiff_t first, ptrdiff_t step) {
    const fg_epoch_plan *plan = a->plan;
    const fg_rule *rule = &plan->rule;
    const fg_rule_kind kind = rule->kind;
    const bool drifts = fg_rule_keeps(kind, FG_VELOCITY), adapts = fg_rule_keeps(kind, FG_SQUARES);
    const bool forgets = adapts && kind != FG_RULE_adagrad, shrinks = plan->l2 || plan->l1 || rule->weight_decay > 0;
    if (!(drifts || forgets || shrinks)) return;
    const fg_rule_step scalars = fg_prepare_step(rule, 1, plan->steps_before + step + 1);
    const fg_rule_vectors constants = fg_splat_step(kind, &scalars);
    const real log_ratio = (real)log(fmax(a->drift_ratio, DBL_MIN)), log_momentum = (real)log(fmax(rule->momentum, DBL_MIN));
    const real log_smoothing = (real)log(fmax(rule->smoothing, DBL_MIN));

    for (int k = 0; k < a->param.n_outputs; k++) {
        const fg_rule_state state = active_state(a, k);
        for (ptrdiff_t j = first; j < a->count; j += LANES) {
            const fg_rule_lanes x = fg_load_state(kind, state, j, LANES);
            const vec missed = vload(a->missed + j), denominator = adapts ? fg_rule_denominator(kind, &constants, &x) : vsplat(1);
            vec param = vload(table_row(a->param, k) + j);
            if (drifts) {
                vec distance = vload(a->drift + j) - vexp(missed * log_ratio) * (real)a->drift_after[step];
                param -= distance * (fg_rule_is_adam(kind) ? x.state[FG_VELOCITY] / denominator : x.state[FG_VELOCITY]);
                vstore(state.array[FG_VELOCITY] + j, x.state[FG_VELOCITY] * vexp(missed * log_momentum));
            }
            if (forgets) {
                const vec kept = vexp(missed * log_smoothing);
                vstore(state.array[FG_SQUARES] + j, x.state[FG_SQUARES] * kept);
                if (fg_rule_is_centered(kind)) vstore(state.array[FG_EXTRA] + j, x.state[FG_EXTRA] * kept);
            }
            if (shrinks) {
                const vec scale = vload(a->scale + j), l1 = vload(a->l1 + j) * scale;
                const vec l2 = vfma(vload(a->l2 + j) * scale, scale, constants.grad_decay);
                vec time = vload(a->decay + j);
                if (rule->decoupled) param *= vexp(time * (real)-rule->weight_decay);
                if (adapts) time /= vmax(denominator, l2 * vabs(param));
                const vec exponent = vmax(vsplat(SMALLEST_NORMAL), l2 * time), lost = -vexpm1(-exponent);
                param = vfma(-lost, param, param);
                if (plan->l1) param = vshrink(param, l1 * time * (lost / exponent));
            }
            vstore(table_row(a->param, k) + j, param);
        }
    }
}

/* Copies the records of the slots from `first` to the active arrays; a->missed holds their stamps. */
static void load_records(active_set *a, ptrdiff_t first, ptrdiff_t step) {
    const fields f = fields_of(a);
    const ptrdiff_t count = a->count, size = a->record_size;
    const int32_t *slot = a->slot;
    const real *records = a->records;
    for (ptrdiff_t j = first; j < count; j++) {
        const ptrdiff_t since = (ptrdiff_t)((const stamp *)a->missed)[j];
        a->scale[j] = records[slot[j] * size + SCALE_AT];
        a->decay[j] = (real)(a->decay_before[step] - a->decay_before[since]);
        a->drift[j] = (real)a->drift_after[since];
        a->missed[j] = (real)(step - since);
    }
    for (int k = 0, at = VALUES_AT; k < a->param.n_outputs; k++)
        for (int i = 0; i < f.count; i++, at++) {
            real *restrict to = f.active[i] + k * a->param.stride;
            for (ptrdiff_t j = first; j < count; j++) to[j] = records[slot[j] * size + at];
            vstore(to + count, vsplat(0)); /* the rules run over whole vectors */
        }
    vstore(a->missed + count, vsplat(0));
    catch_up(a, first, step);
}

bool active_wake(active_set *a, tile *rows, ptrdiff_t step) {
    if (!a->is_lazy || !rows->has_sparse) return true;
    const ptrdiff_t begin = rows->start[0], end = rows->start[rows->count], first = a->count;
    if (end > a->local_capacity) {
        free(a->local_index);
        if (!(a->local_index = malloc((a->local_capacity = 2 * end) * sizeof(int32_t)))) return false;
    }
    const int32_t *index = rows->index;
    int32_t *restrict local_index = a->local_index, *restrict slot = a->slot;
    stamp *since = (stamp *)a->missed;
    real *records = a->records;
    const ptrdiff_t size = a->record_size, n_dense = a->n_dense;
    ptrdiff_t count = first;
    for (ptrdiff_t e = begin; e < end; e++) {
        if (e + FETCH_AHEAD < end) __builtin_prefetch(records + index[e + FETCH_AHEAD] * size, 1);
        /* Without a branch, which common columns would make unpredictable. */
        stamp *mark = (stamp *)(records + index[e] * size);
        const stamp seen = *mark, place = seen < 0 ? ~seen : (stamp)count;
        slot[count] = index[e], since[count] = seen;
        count += seen >= 0;
        *mark = ~place;
        local_index[e] = (int32_t)(place - n_dense);
    }
    a->count = count;
    rows->index = local_index;
    load_records(a, first, step);
    for (int k = 0; k < a->param.n_outputs; k++)
        for (ptrdiff_t j = first; j < count; j += LANES)
            vstore(table_row(a->coef, k) + j, vload(table_row(a->param, k) + j) * vload(a->scale + j));
    return true;
}

void active_rest(active_set *a, ptrdiff_t step) {
    if (!a->is_lazy) return;
    const fields f = fields_of(a);
    const ptrdiff_t count = a->count, size = a->record_size;
    const int32_t *slot = a->slot;
    real *records = a->records;
    for (ptrdiff_t j = a->n_dense; j < count; j++) *(stamp *)(records + slot[j] * size) = (stamp)step;
    for (int k = 0, at = VALUES_AT; k < a->param.n_outputs; k++)
        for (int i = 0; i < f.count; i++, at++) {
            const real *from = f.active[i] + k * a->param.stride;
            for (ptrdiff_t j = a->n_dense; j < count; j++) records[slot[j] * size + at] = from[j];
        }
    a->count = a->n_dense;
}

/* Active places from `first` go to the plan's slots from `to`. */
static void store(const active_set *a, ptrdiff_t first, ptrdiff_t to) {
    const fields f = fields_of(a);
    for (int k = 0; k < a->param.n_outputs; k++)
        for (int i = 0; i < f.count; i++)
            for (ptrdiff_t j = first; j < a->count; j++)
                f.stored[i][k * a->n_slots + to + j - first] = f.active[i][k * a->param.stride + j];
}

void active_finish(active_set *a, ptrdiff_t step) {
    active_rest(a, step);
    store(a, 0, 0);
    const ptrdiff_t n_dense = a->n_dense, n_sparse = a->n_slots - n_dense;
    for (ptrdiff_t from = 0; a->is_lazy && from < n_sparse; from += FINISH_AT_ONCE) {
        a->count = n_dense;
        for (ptrdiff_t s = from; s < n_sparse && s < from + FINISH_AT_ONCE; s++, a->count++) {
            a->slot[a->count] = (int32_t)s;
            ((stamp *)a->missed)[a->count] = *(const stamp *)(a->records + s * a->record_size);
        }
        load_records(a, n_dense, step);
        store(a, n_dense, n_dense + from);
    }
}
