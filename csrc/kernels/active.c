#include "active.h"

#include "arena.h"
#include "elementary.h"

enum {
    LAZY_ABOVE = 16,  /* sparse slots for each entry of a batch; below it, stepping them all is quicker */
    LEAST_LAZY = 256, /* sparse slots */
    FETCH_AHEAD = 32, /* records */
    FINISH_AT_ONCE = 1024,
};

/* A record is a stamp, and for each output the parameter and its state. Records are visited at random, so
 * their size sets the pace: the stamp is the slot's scale, with the number of steps that the slot has had in
 * the bits that the scale leaves zero. */
typedef real_bits __attribute__((may_alias)) stamp;
typedef union {
    real value;
    real_bits bits;
} scale_bits;
enum { VALUES_AT = 1 };
#define STEP_BITS (((real_bits)1 << (MANTISSA_BITS - 1)) - 1)

static void lay_out(active_set *a, arena *memory, int n_outputs, ptrdiff_t n_steps) {
    const ptrdiff_t stride = padded(a->capacity) + LANES, n_sparse = a->n_slots - a->n_dense;
    table *tables[] = {&a->param, &a->state[0], &a->state[1], &a->state[2], &a->coef, &a->gradient};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        *tables[i] = (table){TAKE(memory, real, n_outputs * stride), stride, n_outputs};
    real **vectors[] = {&a->scale, &a->l2, &a->l1, &a->scratch, &a->missed, &a->decay, &a->drift};
    for (size_t i = 0; i < sizeof vectors / sizeof *vectors; i++) *vectors[i] = TAKE(memory, real, stride);
    if (!a->is_lazy) return;
    a->records = TAKE(memory, real, n_sparse * a->record_size);
    a->decay_before = TAKE(memory, double, n_steps + 1);
    a->drift_after = TAKE(memory, double, n_steps + 1);
}

/* decay_before[t] sums the step sizes before step t, each adjusted so that exp(-l2 * sum) is exactly the
 * product of (1 - l2 * size). drift_after[t] is how far a unit of velocity at step t carries a parameter. */
static void tabulate_steps(active_set *a, ptrdiff_t n_steps) {
    const fg_epoch_plan *plan = a->plan;
    const fg_rule *rule = &plan->rule;
    const double l2 = fg_rule_keeps(rule->kind, FG_SQUARES)
                          ? 0
                          : rule->weight_decay + (plan->l2 ? plan->l2[a->n_dense] : 0);
    a->drift_ratio = rule->momentum;
    if (rule->kind == FG_RULE_adam)
        a->drift_ratio = fmin(rule->momentum / sqrt(rule->smoothing), (1 + rule->momentum) / 2);
    for (ptrdiff_t t = 0; t < n_steps; t++) {
        const fg_rule_step step = fg_prepare_step(rule, plan->rates[t], plan->steps_before + t + 1);
        const double shrinks = l2 * step.steady_rate;
        a->decay_before[t + 1] =
            a->decay_before[t] + (shrinks > 0 && shrinks < 1 ? -log1p(-shrinks) / l2 : step.steady_rate);
        a->drift_after[t] = step.rate * (rule->kind == FG_RULE_nesterov ? rule->momentum : 1);
    }
    for (ptrdiff_t t = n_steps - 1; t >= 0; t--)
        a->drift_after[t] = a->drift_ratio * (a->drift_after[t] + a->drift_after[t + 1]);
}

/* The arrays that hold a slot's values, in a record's order. */
typedef struct {
    int count;
    real *active[1 + FG_STATE_COUNT];
    double *stored[1 + FG_STATE_COUNT];
} fields;

static fields fields_of(const active_set *a) {
    fields f = {1, {a->param.data}, {a->plan->param}};
    for (int role = 0; role < FG_STATE_COUNT; role++)
        if (a->plan->state[role])
            f.active[f.count] = a->state[role].data, f.stored[f.count++] = a->plan->state[role];
    return f;
}

static ptrdiff_t longest_row(const fg_block *block) {
    ptrdiff_t longest = 0;
    for (ptrdiff_t i = 0; i < block->n_rows; i++) {
        const ptrdiff_t length = first_entry(block, i + 1) - first_entry(block, i);
        longest = longest > length ? longest : length;
    }
    return longest;
}

bool active_init(active_set *a, const fg_problem *problem, const fg_epoch_plan *plan, ptrdiff_t n_steps) {
    const int n_outputs = problem->loss.n_outputs;
    const ptrdiff_t n_dense = problem->layout.n_dense, n_slots = problem->layout.n_slots,
                    n_sparse = n_slots - n_dense;
    *a = (active_set){plan, n_dense, n_slots};
    a->is_lazy = n_sparse > LEAST_LAZY &&
                 n_sparse > LAZY_ABOVE * plan->batch_size * problem->block.entries_per_row &&
                 problem->block.indices.data && n_steps <= STEP_BITS;
    a->count = a->is_lazy ? n_dense : n_slots;
    a->capacity = n_slots;
    if (a->is_lazy)
        a->capacity = (ptrdiff_t)fmin(
            n_slots, n_dense + FINISH_AT_ONCE + (double)plan->batch_size * longest_row(&problem->block));
    a->record_size = VALUES_AT + n_outputs * fields_of(a).count;
    arena memory = {0};
    lay_out(a, &memory, n_outputs, n_steps);
    if (!arena_allocate(&memory)) return false;
    lay_out(a, &memory, n_outputs, n_steps);
    a->memory = memory.memory;
    if (!plan->mixing && n_sparse == 0) a->coef = a->param;

    const fields f = fields_of(a);
    for (ptrdiff_t j = 0; plan->l2 && j < a->capacity; j++) a->l2[j] = (real)plan->l2[j];
    for (ptrdiff_t j = 0; plan->l1 && j < a->capacity; j++) a->l1[j] = (real)plan->l1[j];
    for (ptrdiff_t j = 0; j < n_slots; j++) {
        real *record = j < a->count ? NULL : a->records + (j - n_dense) * a->record_size;
        *(record ? record : a->scale + j) = (real)plan->scale[j];
        for (int k = 0, at = VALUES_AT; k < n_outputs; k++)
            for (int i = 0; i < f.count; i++, at++)
                *(record ? record + at : f.active[i] + k * a->param.stride + j) =
                    (real)f.stored[i][k * n_slots + j];
    }
    if (a->is_lazy) tabulate_steps(a, n_steps);
    return true;
}

/* (1 - exp(-x)) / x for x >= 0, which is nearly always small. */
INLINE vec average_of_decay(vec x) {
    static const double taylor[] = {1,        -1. / 2,   1. / 6,    -1. / 24,
                                    1. / 120, -1. / 720, 1. / 5040, -1. / 40320};
    const vmask large = (vmask)(x > BY_PRECISION(0.5f, 0.04));
    const vec series = polynomial(x, taylor, 8);
    return vany(large) ? vselect(large, -vexpm1(-x) / x, series) : series;
}

/* Gives the active sparse slots the steps that they missed. That is exact for plain descent under any
 * penalty, and for the other rules without one, apart from Adam's eps. Otherwise it holds the step size as it
 * was. */
static void catch_up(const active_set *set, ptrdiff_t step) {
    const active_set copy = *set, *a = &copy; /* which the stores below cannot alias */
    const fg_epoch_plan plan_copy = *a->plan, *plan = &plan_copy;
    const fg_rule *rule = &plan->rule;
    const fg_rule_kind kind = rule->kind;
    const bool drifts = fg_rule_keeps(kind, FG_VELOCITY), adapts = fg_rule_keeps(kind, FG_SQUARES);
    const bool forgets = adapts && kind != FG_RULE_adagrad,
               shrinks = plan->l2 || plan->l1 || rule->weight_decay > 0;
    if (!(drifts || forgets || shrinks)) return;
    const fg_rule_step scalars = fg_prepare_step(rule, 1, plan->steps_before + step + 1);
    const fg_rule_vectors constants = fg_splat_step(kind, &scalars);
    const real log_ratio = (real)log(fmax(a->drift_ratio, DBL_MIN)),
               log_momentum = (real)log(fmax(rule->momentum, DBL_MIN));
    const real log_smoothing = (real)log(fmax(rule->smoothing, DBL_MIN));

    for (int k = 0; k < a->param.n_outputs; k++) {
        const fg_rule_state state = active_state(a, k);
        for (ptrdiff_t j = a->n_dense; j < a->count; j += LANES) {
            const fg_rule_lanes x = fg_load_state(kind, state, j, LANES);
            const vec missed = vload(a->missed + j),
                      denominator = adapts ? fg_rule_denominator(kind, &constants, &x) : vsplat(1);
            vec param = vload(table_row(a->param, k) + j);
            if (drifts) {
                vec distance = vload(a->drift + j) - vexp(missed * log_ratio) * (real)a->drift_after[step];
                param -= distance *
                         (fg_rule_is_adam(kind) ? x.state[FG_VELOCITY] / denominator : x.state[FG_VELOCITY]);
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
                const vec exponent = l2 * time, share = average_of_decay(exponent);
                param = vfma(-exponent * share, param, param);
                if (plan->l1) param = vshrink(param, l1 * time * share);
            }
            vstore(table_row(a->param, k) + j, param);
        }
    }
}

/* Copies values between the records and the active arrays. The first arguments are constants at each call. */
INLINE void exchange(bool waking, int n_fields, int n_outputs, const active_set *set, ptrdiff_t step) {
    const active_set a = *set;
    const fields f = fields_of(set);
    const ptrdiff_t n = a.count - a.n_dense;
    const double decay_now = a.decay_before[step];
    const bool needs_steps = n_fields > 2 || (n_fields == 2 && a.plan->rule.kind != FG_RULE_adagrad);
    for (ptrdiff_t place = 0, j = a.n_dense; place < n; place++, j++) {
        real *record = a.records + a.slot[place] * a.record_size;
        if (waking) {
            __builtin_prefetch(
                a.records + a.slot[place + FETCH_AHEAD < n ? place + FETCH_AHEAD : place] * a.record_size, 1);
            const real_bits since = *(const stamp *)record & STEP_BITS;
            a.scale[j] = (scale_bits){.bits = *(const stamp *)record - since}.value;
            a.decay[j] = (real)(decay_now - a.decay_before[since]);
            if (needs_steps) a.drift[j] = (real)a.drift_after[since], a.missed[j] = (real)(step - since);
        } else {
            *(stamp *)record = (scale_bits){a.scale[j]}.bits + (real_bits)step;
        }
        real *value = record + VALUES_AT;
        for (int k = 0; k < n_outputs; k++) UNROLL
            for (int i = 0; i < 1 + FG_STATE_COUNT; i++) {
                if (i >= n_fields) break;
                real *active = f.active[i] + k * a.param.stride + j;
                if (waking) *active = *value++;
                else *value++ = *active;
            }
    }
}

INLINE void exchange_all(bool waking, const active_set *a, ptrdiff_t step) {
    const int n_fields = fields_of(a).count, n_outputs = a->param.n_outputs;
    if (n_outputs == 1 && n_fields == 1) exchange(waking, 1, 1, a, step);
    else if (n_outputs == 1 && n_fields == 2) exchange(waking, 2, 1, a, step);
    else exchange(waking, n_fields, n_outputs, a, step);
}

void active_wake(active_set *a, const int32_t *slots, ptrdiff_t count, ptrdiff_t step) {
    a->slot = slots;
    a->count = a->n_dense + count;
    exchange_all(true, a, step);
    /* The rules run over whole vectors, so leave no leftovers in the last. */
    const fields f = fields_of(a);
    for (int k = 0; k < a->param.n_outputs; k++)
        for (int i = 0; i < f.count; i++) vstore(f.active[i] + k * a->param.stride + a->count, vsplat(0));
    catch_up(a, step);
}

void active_rest(active_set *a, ptrdiff_t step) {
    exchange_all(false, a, step);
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
    store(a, 0, 0);
    const ptrdiff_t n_dense = a->n_dense, n_sparse = a->n_slots - n_dense;
    int32_t slots[FINISH_AT_ONCE];
    for (ptrdiff_t from = 0, count; a->is_lazy && from < n_sparse; from += count) {
        count = n_sparse - from < FINISH_AT_ONCE ? n_sparse - from : FINISH_AT_ONCE;
        for (ptrdiff_t i = 0; i < count; i++) slots[i] = (int32_t)(from + i);
        active_wake(a, slots, count, step);
        store(a, n_dense, n_dense + from);
    }
    a->slot = NULL;
}
