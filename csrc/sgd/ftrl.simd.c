#include "sgd/ftrl.h"

#include <stdlib.h>

#include "loss/tile_losses.h"
#include "runtime/arena.h"
#include "runtime/denormals.h"
#include "sgd/lazy_params.h"
#include "sgd/renumber.h"
#include "sgd/shuffle.h"

#if FG_BITS == 64

enum { STEP_ROWS = 16, COUNT_BITS = 8, MOST_COUNTED = 127, AT_ONCE = 256, WORK_BETWEEN_POLLS = 1 << 20 };
enum { SHUFFLED_RUN = 4 }; /* neighbouring rows, which are packed together */

/* In units where each column's largest value is 1. CAUTION is the slope that a column starts out with. */
static const double RATE = 1.8, CAUTION = 0.5, INTERCEPT_RATE = 2;
/* The proximal term is a bias, and less of it is needed once the L2 penalty holds the rare columns. The rate
 * then gains up to RATE_GAIN times itself: half of that when the penalty equals HALFWAY typical squares. */
static const double RATE_GAIN = 3, HALFWAY = 50;
/* Least squares is scaled to the curvature of a typical logit, which those rates suit. */
static const double SQUARES_SHARE = 0.2;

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

/* Records are visited at random, so each is looked up a step before it is needed, and fetched meanwhile. */
enum { NOW, NEXT, AFTER_NEXT, N_STAGES };

typedef struct {
    tile rows;
    ptrdiff_t n_entries;
    fg_space places; /* of each entry's record; then as much scratch */
} stage;

/* The arrays have an element for each entry of a step, and the last three a row of them for each output. */
typedef struct {
    const fg_problem *problem;
    fg_ftrl *model;
    fg_ftrl_call *call;
    fg_order order;
    double loss_share;
    double least_size[MOST_COUNTED + 1];
    stage stages[N_STAGES];
    table eta, slope, curvature;
    ptrdiff_t capacity;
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

INLINE fg_ftrl_record *record_at(char *records, ptrdiff_t place, int n_outputs) {
    return (fg_ftrl_record *)(records + place * fg_ftrl_record_bytes(n_outputs));
}

/* A column that has no record yet gets the place 0, so that no look-up waits for another. */
static void look_up(const fg_ftrl *model, const stage *of) {
    const int32_t *index = of->rows.index, *record_of = model->record_of;
    int32_t *restrict place = of->places.items;
    for (ptrdiff_t e = 0, n = of->n_entries; e < n; e++) place[e] = record_of[index[e]];
}

static void add_records(fg_ftrl *model, const stage *of) {
    int32_t *place = of->places.items, *unknown = place + of->n_entries,
            n_records = (int32_t)model->n_records;
    ptrdiff_t n_unknown = 0;
    for (ptrdiff_t e = 0, n = of->n_entries; e < n; e++)
        unknown[n_unknown] = (int32_t)e, n_unknown += !place[e];
    for (ptrdiff_t i = 0; i < n_unknown; i++) {
        int32_t *record = model->record_of + of->rows.index[unknown[i]];
        if (*record == 0) *record = n_records++;
        place[unknown[i]] = *record;
    }
    model->n_records = n_records;
}

/* Also logs each record at its first use, and adds the entry to its column's size. */
INLINE void read_records(const stepper *from, int n_outputs) {
    const ptrdiff_t stride = from->capacity, bytes = fg_ftrl_record_bytes(n_outputs);
    const int64_t this_call = from->call->number << COUNT_BITS;
    const stage *now = from->stages + NOW, *next = from->stages + NEXT;
    const int32_t *index = now->rows.index, *place = now->places.items, *upcoming = next->places.items;
    const double *value = from->value, *least_size = from->least_size;
    double *size = from->size, *is_first = from->is_first, *pull = from->pull, *root = from->root;
    int32_t *used = from->call->used;
    char *records = from->model->records, *before = from->call->before;
    ptrdiff_t n_used = from->call->n_used;
    for (ptrdiff_t e = 0, n = now->n_entries, n_upcoming = next->n_entries; e < n; e++) {
        fg_ftrl_record *record = record_at(records, place[e], n_outputs);
        if (e < n_upcoming) __builtin_prefetch(record_at(records, upcoming[e], n_outputs));
        const scale_bits entry = {.bits = (scale_bits){value[e]}.bits & INT64_MAX};
        const int64_t tally = record->tally, counted = (tally & MOST_COUNTED) + (entry.bits > 0);
        const int64_t count = counted < MOST_COUNTED ? counted : MOST_COUNTED;
        const int64_t first = (tally - this_call) >> 63;
        used[n_used] = index[e];
        memcpy(before + n_used * bytes, record, bytes);
        n_used -= first, is_first[e] = (scale_bits){.bits = first}.value;
        const double max_abs = larger(entry.value, record->max_abs);
        record->tally = this_call | count, record->max_abs = max_abs;
        size[e] = larger(max_abs, least_size[count]);
        for (int k = 0; k < n_outputs; k++)
            pull[k * stride + e] = record->outputs[k].pull, root[k * stride + e] = record->outputs[k].root;
    }
    from->call->n_used = n_used;
}

/* Rows without weight leave no trace, unless they are not finite. */
static void count_rows(stepper *s) {
    const tile *rows = &s->stages[NOW].rows;
    fg_ftrl_totals *totals = &s->model->totals;
    memcpy(s->value, rows->value, rows->start[rows->count] * sizeof(double));
    for (ptrdiff_t i = 0; i < rows->count; i++) {
        totals->n_rows += rows->weight[i] > 0;
        for (ptrdiff_t e = rows->start[i]; rows->weight[i] == 0 && e < rows->start[i + 1]; e++)
            s->value[e] *= 0;
    }
    const double weight = tile_weight(rows), share = weight * s->loss_share;
    totals->weight += weight, totals->l2 += share * s->call->l2, totals->l1 += share * s->call->l1;
}

static void predict(const stepper *s, closed_form form, int k) {
    const tile *rows = &s->stages[NOW].rows;
    const double *pull = s->pull + k * s->capacity, *root = s->root + k * s->capacity;
    const double *value = s->value, *size = s->size, *is_first = s->is_first;
    const double half_l2 = s->call->l2 / 2, l1 = s->call->l1;
    double *restrict coef = s->coef + k * s->capacity;
    vec penalty = {0};
    for (ptrdiff_t e = 0, n = s->stages[NOW].n_entries; e < n; e += LANES) {
        const vec w = coefficient(form, vload(pull + e), vload(root + e), vload(size + e));
        vstore(coef + e, w);
        penalty = vfma(vkeep(vload(is_first + e), vabs(w)), vabs(w) * half_l2 + l1, penalty);
    }
    s->call->penalty += vsum(penalty);
    for (ptrdiff_t i = 0; i < rows->count; i++) {
        vec sum = {0};
        ptrdiff_t e = rows->start[i];
        const ptrdiff_t end = rows->start[i + 1];
        for (; e + LANES <= end; e += LANES) sum = vfma(vload(value + e), vload(coef + e), sum);
        sum += vkeep(vfirst(end - e), vload(value + e) * vload(coef + e));
        table_row(s->eta, k)[i] = vsum(sum) + (s->call->intercepts ? s->call->intercepts[k] : 0);
    }
}

static double total_slope(const stepper *s, int k) {
    double total = 0;
    for (ptrdiff_t i = 0; i < s->stages[NOW].rows.count; i++) total += table_row(s->slope, k)[i];
    return total;
}

static void step_logit_intercept(const stepper *s, closed_form form, int k) {
    if (!s->call->intercepts) return;
    const double slope = total_slope(s, k), squares = s->call->intercept_squares[k] += slope * slope;
    s->call->intercepts[k] -= INTERCEPT_RATE * slope / (sqrt(squares) + form.caution / CAUTION + DBL_MIN);
}

/* The intercept of least squares steps first, so that the columns never see y's level. Returns what a slope
 * counts for in a root, which makes the steps proportional to y's spread; 0 if there is nothing to learn. */
static double centre_slopes(const stepper *s, int k) {
    const tile *rows = &s->stages[NOW].rows;
    const fg_ftrl_totals totals = s->model->totals;
    const double weight = tile_weight(rows);
    if (weight == 0) return 0;
    double *slope = table_row(s->slope, k), intercept = 0, shift = 0, squares = 0;
    if (s->call->intercepts) {
        shift = total_slope(s, k) / weight * sqrt(weight / totals.weight);
        intercept = s->call->intercepts[k] -= shift;
    }
    for (ptrdiff_t i = 0; i < rows->count; i++) {
        const double distance = rows->y[k * rows->target_stride + i] - rows->offset[i] - intercept;
        squares += rows->weight[i] * distance * distance;
        slope[i] = s->loss_share * (slope[i] - rows->weight[i] * shift);
    }
    const double variance = (s->call->intercept_squares[k] += squares) / totals.weight;
    s->call->loss += 0 * variance; /* NaN if it has overflowed */
    return variance > 0 ? 1 / (s->loss_share * sqrt(variance)) : 0;
}

/* The entries of a step add to their records independently, so rows may share a column. */
static void learn(const stepper *s, closed_form form, int k, double unit) {
    const stage *now = s->stages + NOW, *later = s->stages + AFTER_NEXT;
    const ptrdiff_t n = now->n_entries;
    double *pull = s->pull + k * s->capacity, *root = s->root + k * s->capacity;
    const double *value = s->value, *size = s->size, *coef = s->coef + k * s->capacity;
    for (ptrdiff_t i = 0; i < now->rows.count; i++) {
        const double slope = table_row(s->slope, k)[i];
        for (ptrdiff_t e = now->rows.start[i], end = now->rows.start[i + 1]; e < end; e += LANES)
            vstore(pull + e, vload(value + e) * slope);
    }
    vec total = {0};
    const int32_t *record_of = s->model->record_of, *upcoming = later->rows.index;
    const ptrdiff_t n_upcoming = k == 0 ? later->n_entries : 0;
    for (ptrdiff_t e = 0; e < n; e += LANES) {
        /* Memory has time to answer while the roots are taken. */
        if (e + LANES <= n_upcoming) UNROLL
            for (int i = 0; i < LANES; i++) __builtin_prefetch(record_of + upcoming[e + i]);
        const vec gradient = vload(pull + e), in_units = gradient * unit, before = vload(root + e);
        const vec growth = vsqrt(vfma(in_units, in_units, before * before)) - before;
        vstore(pull + e, gradient - growth * vload(size + e) * form.per_rate * vload(coef + e));
        vstore(root + e, growth);
        total += growth;
    }
    s->call->loss += 0 * vsum(total); /* NaN if a square has overflowed */
    const int32_t *place = now->places.items;
    char *records = s->model->records;
    const int n_outputs = s->model->n_outputs;
    for (ptrdiff_t e = 0; e < n; e++) {
        const double more_pull = pull[e], more_root = root[e];
        fg_ftrl_record *record = record_at(records, place[e], n_outputs);
        record->outputs[k].pull += more_pull, record->outputs[k].root += more_root;
    }
}

static void take_step(stepper *s) {
    const fg_loss *loss = &s->problem->loss;
    const int n_outputs = loss->n_outputs;
    const ptrdiff_t n = s->stages[NOW].n_entries;
    count_rows(s);
    add_records(s->model, s->stages + NOW);
    if (n_outputs == 1) read_records(s, 1);
    else read_records(s, n_outputs);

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
    for (int k = 0; k < n_outputs; k++) predict(s, form, k);
    s->call->loss += tile_losses(&s->stages[NOW].rows, loss, s->eta, s->slope, s->curvature);
    for (int k = 0; k < n_outputs; k++) {
        const double unit = loss->family == FG_GAUSSIAN ? centre_slopes(s, k) : 1;
        if (unit > 0) learn(s, form, k, unit);
        if (loss->family != FG_GAUSSIAN) step_logit_intercept(s, form, k);
    }
}

static ptrdiff_t rows_from(const stepper *s, ptrdiff_t first, int64_t *rows) {
    const ptrdiff_t left = s->problem->block.n_rows - first, count = left < STEP_ROWS ? left : STEP_ROWS;
    if (count <= 0) return 0;
    fg_rows_at(&s->order, first, count, false, rows);
    return count;
}

INLINE void fetch_entries(const fg_column *array, ptrdiff_t first, ptrdiff_t end) {
    const ptrdiff_t itemsize = array->type == FG_I32 || array->type == FG_F32 ? 4 : 8;
    for (ptrdiff_t at = first * itemsize; array->data && at < end * itemsize + CACHE_LINE - 1;
         at += CACHE_LINE)
        __builtin_prefetch(array->data + at, 0, 2);
}

/* The processor cannot guess where shuffled rows are. */
static void fetch_rows(const stepper *s, ptrdiff_t first) {
    const fg_block *block = &s->problem->block;
    int64_t rows[STEP_ROWS];
    for (ptrdiff_t i = 0, count = rows_from(s, first, rows); i < count; i++) {
        const ptrdiff_t from = first_entry(block, rows[i]), end = first_entry(block, rows[i] + 1);
        fetch_entries(&block->indices, from, end), fetch_entries(&block->values, from, end);
    }
}

/* Moves each stage on, and packs the last from `first`. False when out of memory. */
static bool advance(stepper *s, ptrdiff_t first) {
    stage *stages = s->stages, *last = stages + AFTER_NEXT;
    const stage done = stages[NOW];
    stages[NOW] = stages[NEXT], stages[NEXT] = *last, *last = done;
    look_up(s->model, stages + NEXT);
    last->rows.count = rows_from(s, first, last->rows.rows);
    if (last->rows.count && !tile_pack(&last->rows, s->problem)) return false;
    fetch_rows(s, first + STEP_ROWS);
    last->n_entries = last->rows.start[last->rows.count];
    return fg_reserve(&last->places, 2 * last->n_entries * sizeof(int32_t)) &&
           make_room(s, stages[NOW].n_entries);
}

fg_status VARIANT(fg_ftrl_steps)(fg_problem *problem, fg_ftrl *model, fg_ftrl_call *call) {
    const ptrdiff_t n_rows = problem->block.n_rows;
    stepper s = {problem, model, call, .loss_share = problem->loss.family == FG_GAUSSIAN ? SQUARES_SHARE : 1};
    tabulate_sizes(model->typical_size, s.least_size);
    bool has_room = !call->shuffle || fg_shuffle(&s.order, n_rows, SHUFFLED_RUN, call->seed);
    for (int i = 0; i < N_STAGES; i++)
        has_room = has_room && tile_init(&s.stages[i].rows, problem, STEP_ROWS, 0);
    has_room = has_room && advance(&s, 0) && advance(&s, STEP_ROWS);
    for (ptrdiff_t first = 0, work = 0; has_room && first < n_rows && isfinite(call->loss);
         first += STEP_ROWS) {
        if (!(has_room = advance(&s, first + AFTER_NEXT * STEP_ROWS))) break;
        const fg_float_mode mode = fg_flush_denormals();
        take_step(&s);
        fg_restore_float_mode(mode);
        work += (STEP_ROWS + s.stages[NOW].n_entries) * model->n_outputs;
        if (work < WORK_BETWEEN_POLLS) continue;
        work = 0;
        if (fg_interrupted(&problem->interrupt, 0)) break;
    }
    for (int i = 0; i < N_STAGES; i++) tile_free(&s.stages[i].rows), free(s.stages[i].places.items);
    free(s.memory);
    free(s.order.runs);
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
