#include "sgd/ftrl.h"

#include <stdlib.h>

#include "loss/tile_losses.h"
#include "runtime/arena.h"
#include "runtime/denormals.h"
#include "sgd/lazy_params.h"
#include "sgd/shuffle.h"

#if FG_BITS == 64

enum { FETCH_AHEAD = 24 }; /* records */
enum { STEP_ROWS = 16, COUNT_BITS = 8, MOST_COUNTED = 127, AT_ONCE = 256, WORK_BETWEEN_POLLS = 1 << 20 };

/* In units where each column's largest value is 1. CAUTION is the slope that a column starts out with. */
static const double RATE = 1.8, CAUTION = 0.5, INTERCEPT_RATE = 2;
/* The proximal term is a bias, and less of it is needed once the L2 penalty holds the rare columns. The rate
 * then gains up to RATE_GAIN times itself: half of that when the penalty equals HALFWAY typical squares. */
static const double RATE_GAIN = 3, HALFWAY = 50;

/* A column's first few values say little about its size. So it starts out larger than the typical entry, and
 * each of its own values halves that square. */
static void tabulate_sizes(double typical, double *least_size) {
    least_size[0] = least_size[1] = 2 * typical;
    for (int n = 2; n < MOST_COUNTED; n++) least_size[n] = least_size[n - 1] * 0.7071;
    least_size[MOST_COUNTED] = 0;
}

typedef struct {
    double per_rate, caution, l2, l1;
} closed_form;

static closed_form closed_form_of(const fg_ftrl *model) {
    const fg_ftrl_totals *totals = &model->totals;
    const double n_rows = fmax(totals->n_rows, 1), mean_weight = totals->weight / n_rows;
    const double halfway = HALFWAY * mean_weight * model->typical_size * model->typical_size;
    const double rate = RATE * (1 + RATE_GAIN * totals->l2 / (totals->l2 + halfway + DBL_MIN));
    return (closed_form){sqrt(1 + totals->squares / n_rows) / rate, CAUTION * mean_weight,
                         totals->l2 + DBL_MIN, totals->l1};
}

INLINE vec coefficient(closed_form form, vec pull, vec root, vec size) {
    const vec stiffness = vfma(vfma(size, vsplat(form.caution), root), size * form.per_rate, vsplat(form.l2));
    return vshrink(-pull, vsplat(form.l1)) / stiffness;
}

/* Sizes compare as integers do, which the compiler does without a branch. */
INLINE double larger(double a, double b) {
    const int64_t first = (scale_bits){a}.bits, second = (scale_bits){b}.bits;
    return (scale_bits){.bits = first > second ? first : second}.value;
}

/* The arrays have an element for each entry of a tile, and the last three a row of them for each output. */
typedef struct {
    fg_ftrl *model;
    fg_ftrl_call *call;
    double least_size[MOST_COUNTED + 1];
    tile rows, next;
    table eta, slope, curvature;
    ptrdiff_t capacity;
    fg_ftrl_record **records;
    double *value, *size, *is_first;
    double *pull, *root, *coef;
    void *memory;
} stepper;

static void lay_out(stepper *s, arena *memory) {
    const int n_outputs = s->model->n_outputs;
    table *tables[] = {&s->eta, &s->slope, &s->curvature};
    double **shared[] = {&s->value, &s->size, &s->is_first}, **by_output[] = {&s->pull, &s->root, &s->coef};
    for (int i = 0; i < 3; i++) {
        *tables[i] = (table){TAKE(memory, double, n_outputs *STEP_ROWS), STEP_ROWS, n_outputs};
        *shared[i] = TAKE(memory, double, s->capacity);
        *by_output[i] = TAKE(memory, double, n_outputs * s->capacity);
    }
    s->records = TAKE(memory, fg_ftrl_record *, s->capacity + FETCH_AHEAD);
}

static bool make_room(stepper *s, ptrdiff_t n_entries) {
    if (n_entries + LANES <= s->capacity) return true;
    free(s->memory);
    s->capacity = padded(n_entries + n_entries / 4) + LANES;
    arena memory = {0};
    lay_out(s, &memory);
    const bool has_room = arena_allocate(&memory);
    if (has_room) lay_out(s, &memory);
    s->memory = memory.memory;
    return has_room;
}

/* Adds a record for each column that has none. */
INLINE void find_records(const stepper *s, ptrdiff_t n, int n_outputs) {
    const int32_t *index = s->rows.index;
    int32_t *record_of = s->model->record_of, n_records = (int32_t)s->model->n_records;
    char *records = s->model->records;
    fg_ftrl_record **restrict found = s->records;
    for (ptrdiff_t e = 0; e < n; e++) {
        const int32_t known = record_of[index[e]], is_new = known == 0;
        const int32_t place = record_of[index[e]] = known + (-is_new & n_records);
        n_records += is_new;
        found[e] = (fg_ftrl_record *)(records + place * fg_ftrl_record_bytes(n_outputs));
    }
    for (ptrdiff_t e = 0; e < n && e < FETCH_AHEAD; e++) __builtin_prefetch(found[e]);
    s->model->n_records = n_records;
}

/* Also logs each record at its first use, and adds the entry to its column's size. */
INLINE void read_records(const stepper *from, ptrdiff_t n, int n_outputs) {
    const ptrdiff_t stride = from->capacity, bytes = fg_ftrl_record_bytes(n_outputs);
    const int64_t this_call = from->call->number << COUNT_BITS;
    const int32_t *index = from->rows.index;
    const double *value = from->value, *least_size = from->least_size;
    fg_ftrl_record *const *records = from->records;
    double *size = from->size, *is_first = from->is_first, *pull = from->pull, *root = from->root;
    int32_t *used = from->call->used;
    char *before = from->call->before;
    ptrdiff_t n_used = from->call->n_used;
    for (ptrdiff_t e = 0; e < n; e++) {
        fg_ftrl_record *record = records[e];
        __builtin_prefetch(records[e + FETCH_AHEAD]);
        const int64_t tally = record->tally, counted = tally & MOST_COUNTED;
        const int64_t count = counted + ((counted < MOST_COUNTED) & (fabs(value[e]) > 0));
        used[n_used] = index[e];
        memcpy(before + n_used * bytes, record, bytes);
        n_used += tally < this_call, is_first[e] = tally < this_call;
        const double max_abs = larger(fabs(value[e]), record->max_abs);
        record->tally = this_call | count, record->max_abs = max_abs;
        size[e] = larger(max_abs, least_size[count]);
        for (int k = 0; k < n_outputs; k++)
            pull[k * stride + e] = record->outputs[k].pull, root[k * stride + e] = record->outputs[k].root;
    }
    from->call->n_used = n_used;
}

/* Rows without weight leave no trace, unless they are not finite. */
static void count_rows(stepper *s) {
    const tile *rows = &s->rows;
    fg_ftrl_totals *totals = &s->model->totals;
    memcpy(s->value, rows->value, rows->start[rows->count] * sizeof(double));
    for (ptrdiff_t i = 0; i < rows->count; i++) {
        totals->n_rows += rows->weight[i] > 0;
        for (ptrdiff_t e = rows->start[i]; rows->weight[i] == 0 && e < rows->start[i + 1]; e++)
            s->value[e] *= 0;
    }
    const double weight = tile_weight(rows);
    totals->weight += weight, totals->l2 += weight * s->call->l2, totals->l1 += weight * s->call->l1;
}

static void predict(const stepper *s, closed_form form, int k, ptrdiff_t n) {
    const double *pull = s->pull + k * s->capacity, *root = s->root + k * s->capacity;
    const double *value = s->value, *size = s->size, *is_first = s->is_first;
    const double half_l2 = s->call->l2 / 2, l1 = s->call->l1;
    double *restrict coef = s->coef + k * s->capacity;
    vec penalty = {0};
    for (ptrdiff_t e = 0; e < n; e += LANES) {
        const vec w = coefficient(form, vload(pull + e), vload(root + e), vload(size + e));
        vstore(coef + e, w);
        penalty = vfma(vabs(w) * vload(is_first + e), vabs(w) * half_l2 + l1, penalty);
    }
    s->call->penalty += vsum(penalty);
    for (ptrdiff_t i = 0; i < s->rows.count; i++) {
        vec sum = {0};
        ptrdiff_t e = s->rows.start[i];
        const ptrdiff_t end = s->rows.start[i + 1];
        for (; e + LANES <= end; e += LANES) sum = vfma(vload(value + e), vload(coef + e), sum);
        sum += vkeep(vfirst(end - e), vload(value + e) * vload(coef + e));
        table_row(s->eta, k)[i] = vsum(sum) + (s->call->intercepts ? s->call->intercepts[k] : 0);
    }
}

/* The entries of a tile add to their records independently, so rows may share a column. */
static void learn(const stepper *s, closed_form form, int k, ptrdiff_t n) {
    double *pull = s->pull + k * s->capacity, *root = s->root + k * s->capacity, total_slope = 0;
    const double *value = s->value, *size = s->size, *coef = s->coef + k * s->capacity;
    for (ptrdiff_t i = 0; i < s->rows.count; i++) {
        const double slope = table_row(s->slope, k)[i];
        total_slope += slope;
        for (ptrdiff_t e = s->rows.start[i], end = s->rows.start[i + 1]; e < end; e += LANES)
            vstore(pull + e, vload(value + e) * slope);
    }
    vec total = {0};
    const int32_t *record_of = s->model->record_of, *upcoming = s->next.index;
    const ptrdiff_t n_upcoming = k == 0 ? s->next.start[s->next.count] : 0;
    for (ptrdiff_t e = 0; e < n; e += LANES) {
        /* Memory has time to answer while the roots are taken. */
        if (e + LANES <= n_upcoming) UNROLL
            for (int i = 0; i < LANES; i++) __builtin_prefetch(record_of + upcoming[e + i]);
        const vec gradient = vload(pull + e), before = vload(root + e);
        const vec growth = vsqrt(vfma(gradient, gradient, before * before)) - before;
        vstore(pull + e, gradient - growth * vload(size + e) * form.per_rate * vload(coef + e));
        vstore(root + e, growth);
        total += growth;
    }
    s->call->loss += 0 * vsum(total); /* NaN if a square has overflowed */
    fg_ftrl_record *const *records = s->records;
    for (ptrdiff_t e = 0; e < n; e++) {
        const double more_pull = pull[e], more_root = root[e];
        records[e]->outputs[k].pull += more_pull, records[e]->outputs[k].root += more_root;
    }
    if (!s->call->intercepts) return;
    const double squares = s->call->intercept_squares[k] += total_slope * total_slope;
    s->call->intercepts[k] -=
        INTERCEPT_RATE * total_slope / (sqrt(squares) + form.caution / CAUTION + DBL_MIN);
}

static void take_step(stepper *s, const fg_loss *loss) {
    const int n_outputs = loss->n_outputs;
    const ptrdiff_t n = s->rows.start[s->rows.count];
    count_rows(s);
    if (n_outputs == 1) find_records(s, n, 1), read_records(s, n, 1);
    else find_records(s, n, n_outputs), read_records(s, n, n_outputs);

    const vec zero = {0};
    vstore(s->value + n, zero), vstore(s->size + n, zero), vstore(s->is_first + n, zero);
    for (int k = 0; k < n_outputs; k++)
        vstore(s->pull + k * s->capacity + n, zero), vstore(s->root + k * s->capacity + n, zero);
    vec squares = {0};
    for (ptrdiff_t e = 0; e < n; e += LANES) {
        const vec share = vload(s->value + e) / (vload(s->size + e) + DBL_MIN);
        squares = vfma(share, share, squares);
    }
    s->model->totals.squares += vsum(squares);
    s->call->loss += 0 * vsum(squares); /* NaN if an entry is not finite */

    const closed_form form = closed_form_of(s->model);
    for (int k = 0; k < n_outputs; k++) predict(s, form, k, n);
    s->call->loss += tile_losses(&s->rows, loss, s->eta, s->slope, s->curvature);
    for (int k = 0; k < n_outputs; k++) learn(s, form, k, n);
}

/* Moves on to the next tile, and packs the one after it from `first`. False when out of memory. */
static bool advance(stepper *s, const fg_problem *problem, const fg_order *order, ptrdiff_t first) {
    const tile done = s->rows;
    const ptrdiff_t left = problem->block.n_rows - first;
    s->rows = s->next, s->next = done;
    s->next.count = left < 0 ? 0 : left < STEP_ROWS ? left : STEP_ROWS;
    if (s->next.count) fg_rows_at(order, first, s->next.count, false, s->next.rows);
    return (!s->next.count || tile_pack(&s->next, problem)) && make_room(s, s->rows.start[s->rows.count]);
}

fg_status VARIANT(fg_ftrl_steps)(fg_problem *problem, fg_ftrl *model, fg_ftrl_call *call) {
    const ptrdiff_t n_rows = problem->block.n_rows;
    stepper s = {model, call};
    tabulate_sizes(model->typical_size, s.least_size);
    fg_order order = {0};
    bool has_room = tile_init(&s.rows, problem, STEP_ROWS, 0) && tile_init(&s.next, problem, STEP_ROWS, 0) &&
                    (!call->shuffle || fg_shuffle(&order, n_rows, 1, call->seed)) &&
                    advance(&s, problem, &order, 0);
    for (ptrdiff_t first = 0, work = 0; has_room && first < n_rows && isfinite(call->loss);
         first += STEP_ROWS) {
        if (!(has_room = advance(&s, problem, &order, first + STEP_ROWS))) break;
        const fg_float_mode mode = fg_flush_denormals();
        take_step(&s, &problem->loss);
        fg_restore_float_mode(mode);
        work += (STEP_ROWS + s.rows.start[s.rows.count]) * model->n_outputs;
        if (work < WORK_BETWEEN_POLLS) continue;
        work = 0;
        if (fg_interrupted(&problem->interrupt, 0)) break;
    }
    tile_free(&s.rows), tile_free(&s.next);
    free(s.memory);
    free(order.runs);
    return problem->interrupt.stopped ? FG_INTERRUPTED : has_room ? FG_DONE : FG_NO_MEMORY;
}

void VARIANT(fg_ftrl_coefficients)(const fg_ftrl *model, const int64_t *columns, ptrdiff_t count,
                                   double *coef) {
    const closed_form form = closed_form_of(model);
    const size_t bytes = fg_ftrl_record_bytes(model->n_outputs);
    double least_size[MOST_COUNTED + 1], size[AT_ONCE] = {0}, pull[AT_ONCE] = {0}, root[AT_ONCE] = {0};
    const fg_ftrl_record *records[AT_ONCE];
    tabulate_sizes(model->typical_size, least_size);
    for (ptrdiff_t first = 0; first < count; first += AT_ONCE) {
        const ptrdiff_t n = count - first < AT_ONCE ? count - first : AT_ONCE;
        for (ptrdiff_t j = 0; j < n; j++) {
            records[j] = (fg_ftrl_record *)(model->records + model->record_of[columns[first + j]] * bytes);
            size[j] = larger(records[j]->max_abs, least_size[records[j]->tally & MOST_COUNTED]);
        }
        for (int k = 0; k < model->n_outputs; k++) {
            for (ptrdiff_t j = 0; j < n; j++)
                pull[j] = records[j]->outputs[k].pull, root[j] = records[j]->outputs[k].root;
            for (ptrdiff_t j = 0; j < n; j += LANES)
                fg_rule_store(coef + k * count + first + j,
                              coefficient(form, vload(pull + j), vload(root + j), vload(size + j)),
                              n - j < LANES ? n - j : LANES);
        }
    }
}

#endif
