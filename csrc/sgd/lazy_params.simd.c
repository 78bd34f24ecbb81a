#include "sgd/lazy_params.h"

#include "runtime/arena.h"
#include "simd/elementary.h"

enum {
    LAZY_ABOVE = BY_PRECISION(
        12, 6), /* sparse coordinates for each entry of a batch; below it, stepping them all is quicker */
    LEAST_LAZY = 256, /* sparse coordinates */
    FETCH_AHEAD = 32, /* records */
    FINISH_AT_ONCE = 1024,
};

/* A record is a stamp, and for each output the parameter and its state. Records are visited at random, so
 * their size sets the pace: the stamp is the coordinate's scale, with the number of steps that the coordinate
 * has had in the bits that the scale leaves zero. */
enum { VALUES_AT = 1 };

static void lay_out(lazy_params *a, arena *memory, int n_outputs, ptrdiff_t n_steps) {
    const ptrdiff_t stride = padded(a->capacity) + LANES, n_sparse = a->n_coordinates - a->n_dense;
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

bool active_allocate(lazy_params *a, int n_outputs, ptrdiff_t n_steps) {
    arena memory = {0};
    lay_out(a, &memory, n_outputs, n_steps);
    if (!arena_allocate(&memory)) return false;
    lay_out(a, &memory, n_outputs, n_steps);
    a->memory = memory.memory;
    return true;
}

/* The arrays that hold a coordinate's values, in a record's order. */
typedef struct {
    int count;
    real *active[1 + FG_STATE_COUNT];
    double *stored[1 + FG_STATE_COUNT];
} fields;

static fields fields_of(const lazy_params *a) {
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

bool active_init(lazy_params *a, const fg_problem *problem, const fg_epoch_plan *plan, ptrdiff_t n_steps) {
    const int n_outputs = problem->loss.n_outputs;
    const ptrdiff_t n_dense = problem->layout.n_dense, n_coordinates = problem->layout.n_coordinates,
                    n_sparse = n_coordinates - n_dense;
    *a = (lazy_params){plan, n_dense, n_coordinates};
    a->is_lazy = n_sparse > LEAST_LAZY &&
                 n_sparse > LAZY_ABOVE * plan->batch_size * problem->block.entries_per_row &&
                 problem->block.indices.data && n_steps <= STEP_BITS;
    a->count = a->is_lazy ? n_dense : n_coordinates;
    a->capacity = n_coordinates;
    if (a->is_lazy)
        a->capacity =
            (ptrdiff_t)fmin(n_coordinates, n_dense + FINISH_AT_ONCE +
                                               (double)plan->batch_size * longest_row(&problem->block));
    a->record_size = VALUES_AT + n_outputs * fields_of(a).count;
    if (!active_allocate(a, n_outputs, n_steps)) return false;
    if (!plan->mixing && n_sparse == 0) a->coef = a->param;

    for (ptrdiff_t j = 0; plan->l2 && j < a->capacity; j++) a->l2[j] = (real)plan->l2[j];
    for (ptrdiff_t j = 0; plan->l1 && j < a->capacity; j++) a->l1[j] = (real)plan->l1[j];
    if (a->is_lazy) tabulate_steps(a, n_steps);
    return true;
}

INLINE void load_field(const double *from, ptrdiff_t n, real *restrict to, ptrdiff_t stride) {
    for (ptrdiff_t j = 0; j < n; j++) to[j * stride] = (real)from[j];
}

void active_load(lazy_params *a) {
    const fields f = fields_of(a);
    const ptrdiff_t n = a->n_coordinates, count = a->count, size = a->record_size;
    for (ptrdiff_t j = 0; j < count; j++) a->scale[j] = (real)a->plan->scale[j];
    for (int k = 0; k < a->param.n_outputs; k++)
        for (int i = 0; i < f.count; i++)
            for (ptrdiff_t j = 0; j < count; j++)
                f.active[i][k * a->param.stride + j] = (real)f.stored[i][k * n + j];

    for (ptrdiff_t from = count; from < n; from += FINISH_AT_ONCE) {
        const ptrdiff_t length = n - from < FINISH_AT_ONCE ? n - from : FINISH_AT_ONCE;
        real *field = a->records + (from - count) * size;
        load_field(a->plan->scale + from, length, field++, size);
        for (int k = 0; k < a->param.n_outputs; k++)
            for (int i = 0; i < f.count; i++) load_field(f.stored[i] + k * n + from, length, field++, size);
    }
}

/* Copies values between the records and the active arrays. The first arguments are constants at each call. */
INLINE void exchange(bool waking, int n_fields, int n_outputs, const lazy_params *set, ptrdiff_t step) {
    const lazy_params a = *set;
    const fields f = fields_of(set);
    const ptrdiff_t n = a.count - a.n_dense;
    const double decay_now = a.decay_before[step];
    const bool needs_steps = n_fields > 2 || (n_fields == 2 && a.plan->rule.kind != FG_RULE_adagrad);
    for (ptrdiff_t place = 0, j = a.n_dense; place < n; place++, j++) {
        real *record = a.records + a.coordinate[place] * a.record_size;
        if (waking) {
            __builtin_prefetch(
                a.records +
                    a.coordinate[place + FETCH_AHEAD < n ? place + FETCH_AHEAD : place] * a.record_size,
                1);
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

INLINE void exchange_all(bool waking, const lazy_params *a, ptrdiff_t step) {
    const int n_fields = fields_of(a).count, n_outputs = a->param.n_outputs;
    if (n_outputs == 1 && n_fields == 1) exchange(waking, 1, 1, a, step);
    else if (n_outputs == 1 && n_fields == 2) exchange(waking, 2, 1, a, step);
    else if (n_outputs == 1 && n_fields == 3) exchange(waking, 3, 1, a, step);
    else exchange(waking, n_fields, n_outputs, a, step);
}

void active_wake(lazy_params *a, const int32_t *coordinates, ptrdiff_t count, ptrdiff_t step) {
    a->coordinate = coordinates;
    a->count = a->n_dense + count;
    exchange_all(true, a, step);
    const fg_epoch_plan *plan = a->plan;
    for (ptrdiff_t place = 0; plan->varies_by_column && place < count; place++) {
        const ptrdiff_t j = a->n_dense + coordinates[place];
        if (plan->l2) a->l2[a->n_dense + place] = (real)plan->l2[j];
        if (plan->l1) a->l1[a->n_dense + place] = (real)plan->l1[j];
    }
    /* The rules run over whole vectors, so leave no leftovers in the last. */
    const fields f = fields_of(a);
    for (int k = 0; k < a->param.n_outputs; k++)
        for (int i = 0; i < f.count; i++) vstore(f.active[i] + k * a->param.stride + a->count, vsplat(0));
    catch_up(a, step);
}

void active_rest(lazy_params *a, ptrdiff_t step) {
    exchange_all(false, a, step);
    a->count = a->n_dense;
}

/* Active places from `first` go to the plan's coordinates from `to`. */
static void store(const lazy_params *a, ptrdiff_t first, ptrdiff_t to) {
    const fields f = fields_of(a);
    for (int k = 0; k < a->param.n_outputs; k++)
        for (int i = 0; i < f.count; i++)
            for (ptrdiff_t j = first; j < a->count; j++)
                f.stored[i][k * a->n_coordinates + to + j - first] = f.active[i][k * a->param.stride + j];
}

void active_finish(lazy_params *a, ptrdiff_t step) {
    store(a, 0, 0);
    const ptrdiff_t n_dense = a->n_dense, n_sparse = a->n_coordinates - n_dense;
    int32_t coordinates[FINISH_AT_ONCE];
    for (ptrdiff_t from = 0, count; a->is_lazy && from < n_sparse; from += count) {
        count = n_sparse - from < FINISH_AT_ONCE ? n_sparse - from : FINISH_AT_ONCE;
        for (ptrdiff_t i = 0; i < count; i++) coordinates[i] = (int32_t)(from + i);
        active_wake(a, coordinates, count, step);
        store(a, n_dense, n_dense + from);
    }
    a->coordinate = NULL;
}
