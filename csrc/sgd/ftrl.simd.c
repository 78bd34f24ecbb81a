#include "sgd/ftrl.h"

#include <stdlib.h>

#include "loss/tile_losses.h"
#include "runtime/arena.h"
#include "runtime/denormals.h"
#include "sgd/lazy_params.h"
#include "sgd/renumber.h"
#include "sgd/shuffle.h"

#if FG_BITS == 64

enum { STEP_ROWS = 16, WINDOW_STEPS = 4, COUNT_BITS = 8, MOST_COUNTED = 127, AT_ONCE = 256 };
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

/* A step's rows, with all that does not depend on the coefficients. Arrays have an element for each entry. */
typedef struct {
    _Alignas(CACHE_LINE) tile rows;
    ptrdiff_t n_entries, n_firsts;
    double *value, *size;
    int32_t *place;  /* of the column's record */
    int32_t *firsts; /* the entries whose columns the call had not used before */
    closed_form form;
    double weight_so_far;
    fg_space space;
} step;

/* Each window of steps goes through these stages in turn. They write to different memory, so threads can work
 * on three windows at once, and the result is that of one thread. */
typedef enum { LEARN, PACK, PREPARE, N_STAGES } stage;

typedef struct {
    const fg_problem *problem;
    fg_ftrl_call *call;
    double loss_share;
    step *window[N_STAGES];
    step steps[N_STAGES * WINDOW_STEPS];
    _Atomic bool out_of_memory;

    struct {
        _Alignas(CACHE_LINE) fg_order order;
        ptrdiff_t position;
    } packer;

    struct {
        _Alignas(CACHE_LINE) fg_ftrl model;
        ptrdiff_t n_used;
        double least_size[MOST_COUNTED + 1];
        fg_space found; /* the record that each entry of a step met */
    } preparer;

    struct {
        _Alignas(CACHE_LINE) fg_ftrl_sums *sums;
        fg_ftrl_sums *before; /* where the next column's are logged */
        table eta, slope, curvature;
        table pull, root, coef; /* for each entry */
        fg_space space;
        double loss, penalty;
    } learner;
} pipeline;

/* False when out of memory. */
static bool pack(pipeline *p, step *s) {
    const ptrdiff_t first = p->packer.position, left = p->problem->block.n_rows - first;
    tile *rows = &s->rows;
    s->n_entries = 0;
    if ((rows->count = left < STEP_ROWS ? left : STEP_ROWS) == 0) return true;
    p->packer.position += rows->count;
    fg_rows_at(&p->packer.order, first, rows->count, false, rows->rows);
    if (!tile_pack(rows, p->problem)) return false;
    const ptrdiff_t n = s->n_entries = rows->start[rows->count], room = padded(n) + LANES;
    if (!fg_reserve(&s->space, 2 * room * (sizeof(double) + sizeof(int32_t)))) return false;
    s->value = s->space.items, s->size = s->value + room;
    s->place = (int32_t *)(s->size + room), s->firsts = s->place + room;
    memcpy(s->value, rows->value, n * sizeof(double));
    vstore(s->value + n, vsplat(0)), vstore(s->size + n, vsplat(0));
    memset(s->place + n, 0, LANES * sizeof(int32_t));
    /* Rows without weight leave no trace, unless they are not finite. */
    for (ptrdiff_t i = 0; i < rows->count; i++)
        for (ptrdiff_t e = rows->start[i]; rows->weight[i] == 0 && e < rows->start[i + 1]; e++)
            s->value[e] *= 0;
    return true;
}

/* Adds a record for each column that has none. That comes second, so that no look-up waits for another. */
static void find_records(fg_ftrl *model, const step *s) {
    const int32_t *index = s->rows.index;
    int32_t *record_of = model->record_of, *restrict place = s->place, *restrict unknown = s->firsts;
    ptrdiff_t n_unknown = 0, n_records = model->n_records;
    for (ptrdiff_t e = 0, n = s->n_entries; e < n; e++) place[e] = record_of[index[e]];
    for (ptrdiff_t e = 0, n = s->n_entries; e < n; e++) {
        __builtin_prefetch(model->records.sizes + place[e], 1, 2);
        unknown[n_unknown] = (int32_t)e, n_unknown += place[e] == 0;
    }
    for (ptrdiff_t i = 0; i < n_unknown; i++) {
        int32_t *record = record_of + index[unknown[i]];
        if (*record == 0) *record = (int32_t)n_records++;
        place[unknown[i]] = *record;
    }
    model->n_records = n_records;
}

/* Adds each entry to its column's size, and keeps the record as the entry found it. */
static void update_sizes(const pipeline *p, const step *s) {
    const int64_t this_call = p->call->number << COUNT_BITS;
    const int32_t *place = s->place;
    const scale_bits *value = (scale_bits *)s->value;
    const double *least_size = p->preparer.least_size;
    fg_ftrl_size *records = p->preparer.model.records.sizes, *found = p->preparer.found.items;
    double *size = s->size;
    for (ptrdiff_t e = 0, n = s->n_entries; e < n; e++) {
        const fg_ftrl_size was = found[e] = records[place[e]];
        const scale_bits entry = {.bits = value[e].bits & INT64_MAX};
        const int64_t counted = (was.tally & MOST_COUNTED) + (entry.bits > 0);
        const int64_t count = counted < MOST_COUNTED ? counted : MOST_COUNTED;
        const double max_abs = larger(entry.value, was.max_abs);
        records[place[e]] = (fg_ftrl_size){this_call | count, max_abs};
        size[e] = larger(max_abs, least_size[count]);
    }
}

static void log_first_uses(pipeline *p, step *s) {
    const int64_t this_call = p->call->number << COUNT_BITS;
    const fg_ftrl_size *found = p->preparer.found.items;
    const int32_t *index = s->rows.index;
    fg_ftrl_size *restrict before = p->call->before.sizes + p->preparer.n_used;
    int32_t *restrict firsts = s->firsts, *restrict used = p->call->used + p->preparer.n_used;
    ptrdiff_t n_firsts = 0;
    for (ptrdiff_t e = 0, n = s->n_entries; e < n; e++)
        firsts[n_firsts] = (int32_t)e, n_firsts += found[e].tally < this_call;
    for (ptrdiff_t i = 0; i < n_firsts; i++) used[i] = index[firsts[i]], before[i] = found[firsts[i]];
    p->preparer.n_used += s->n_firsts = n_firsts;
}

static void measure(pipeline *p, step *s) {
    const tile *rows = &s->rows;
    fg_ftrl_totals *totals = &p->preparer.model.totals;
    for (ptrdiff_t i = 0; i < rows->count; i++) totals->n_rows += rows->weight[i] > 0;
    update_sizes(p, s);
    log_first_uses(p, s);
    vec squares = {0};
    for (ptrdiff_t e = 0; e < s->n_entries; e += LANES) {
        const vec share = vload(s->value + e) / (vload(s->size + e) + DBL_MIN);
        squares = vfma(share, share, squares);
    }
    const double weight = tile_weight(rows), share = weight * p->loss_share;
    totals->squares += vsum(squares), totals->weight += weight;
    totals->l2 += share * p->call->l2, totals->l1 += share * p->call->l1;
    s->form = closed_form_of(&p->preparer.model), s->weight_so_far = totals->weight;
}

/* Logs the sums at their first use, and then reads those of each entry. */
INLINE void read_sums(pipeline *p, const step *s, int n_outputs) {
    const fg_ftrl_sums *sums = p->learner.sums;
    const int32_t *place = s->place;
    const table pull = p->learner.pull, root = p->learner.root;
    fg_ftrl_sums *restrict before = p->learner.before;
    for (ptrdiff_t i = 0, n = s->n_firsts; i < n; i++)
        for (int k = 0; k < n_outputs; k++) *before++ = sums[(ptrdiff_t)place[s->firsts[i]] * n_outputs + k];
    p->learner.before = before;
    for (ptrdiff_t e = 0, n = padded(s->n_entries); e < n; e++)
        for (int k = 0; k < n_outputs; k++) {
            const fg_ftrl_sums of_entry = sums[(ptrdiff_t)place[e] * n_outputs + k];
            table_row(pull, k)[e] = of_entry.pull, table_row(root, k)[e] = of_entry.root;
        }
}

static void predict(pipeline *p, const step *s, int k) {
    const double *pull = table_row(p->learner.pull, k), *root = table_row(p->learner.root, k);
    const double *value = s->value, *size = s->size;
    const closed_form form = s->form;
    double *restrict coef = table_row(p->learner.coef, k), squares = 0, sizes = 0;
    for (ptrdiff_t e = 0, n = s->n_entries; e < n; e += LANES)
        vstore(coef + e, coefficient(form, vload(pull + e), vload(root + e), vload(size + e)));
    for (ptrdiff_t i = 0; i < s->n_firsts; i++)
        squares += coef[s->firsts[i]] * coef[s->firsts[i]], sizes += fabs(coef[s->firsts[i]]);
    p->learner.penalty += (p->call->l2 ? p->call->l2 / 2 * squares : 0) + p->call->l1 * sizes;
    for (ptrdiff_t i = 0; i < s->rows.count; i++) {
        vec sum = {0};
        ptrdiff_t e = s->rows.start[i];
        const ptrdiff_t end = s->rows.start[i + 1];
        for (; e + LANES <= end; e += LANES) sum = vfma(vload(value + e), vload(coef + e), sum);
        sum += vkeep(vfirst(end - e), vload(value + e) * vload(coef + e));
        table_row(p->learner.eta, k)[i] = vsum(sum) + (p->call->intercepts ? p->call->intercepts[k] : 0);
    }
}

static double total_slope(const pipeline *p, const step *s, int k) {
    double total = 0;
    for (ptrdiff_t i = 0; i < s->rows.count; i++) total += table_row(p->learner.slope, k)[i];
    return total;
}

static void step_logit_intercept(pipeline *p, const step *s, int k) {
    if (!p->call->intercepts) return;
    const double slope = total_slope(p, s, k), squares = p->call->intercept_squares[k] += slope * slope;
    p->call->intercepts[k] -= INTERCEPT_RATE * slope / (sqrt(squares) + s->form.caution / CAUTION + DBL_MIN);
}

/* The intercept of least squares steps first, so that the columns never see y's level. Returns what a slope
 * counts for in a root, which makes the steps proportional to y's spread; 0 if there is nothing to learn. */
static double centre_slopes(pipeline *p, const step *s, int k) {
    const tile *rows = &s->rows;
    const double weight = tile_weight(rows);
    if (weight == 0) return 0;
    double *slope = table_row(p->learner.slope, k), intercept = 0, shift = 0, squares = 0;
    if (p->call->intercepts) {
        shift = total_slope(p, s, k) / weight * sqrt(weight / s->weight_so_far);
        intercept = p->call->intercepts[k] -= shift;
    }
    for (ptrdiff_t i = 0; i < rows->count; i++) {
        const double distance = rows->y[k * rows->target_stride + i] - rows->offset[i] - intercept;
        squares += rows->weight[i] * distance * distance;
        slope[i] = p->loss_share * (slope[i] - rows->weight[i] * shift);
    }
    const double variance = (p->call->intercept_squares[k] += squares) / s->weight_so_far;
    p->learner.loss += 0 * variance; /* NaN if it has overflowed */
    return variance > 0 ? 1 / (p->loss_share * sqrt(variance)) : 0;
}

/* The entries of a step add to their sums independently, so rows may share a column. */
static void learn(pipeline *p, const step *s, const step *next, int k, double unit) {
    double *pull = table_row(p->learner.pull, k), *root = table_row(p->learner.root, k);
    const double *value = s->value, *size = s->size, *coef = table_row(p->learner.coef, k);
    const double per_rate = s->form.per_rate;
    const ptrdiff_t n = s->n_entries, n_outputs = p->learner.eta.n_outputs;
    for (ptrdiff_t i = 0; i < s->rows.count; i++) {
        const double slope = table_row(p->learner.slope, k)[i];
        for (ptrdiff_t e = s->rows.start[i], end = s->rows.start[i + 1]; e < end; e += LANES)
            vstore(pull + e, vload(value + e) * slope);
    }
    fg_ftrl_sums *sums = p->learner.sums + k;
    const int32_t *place = s->place, *upcoming = next->place;
    const ptrdiff_t n_upcoming = next->n_entries;
    vec total = {0};
    for (ptrdiff_t e = 0; e < n; e += LANES) {
        /* Memory has time to answer while the roots are taken. */
        if (e < n_upcoming) UNROLL
            for (int i = 0; i < LANES; i++) __builtin_prefetch(sums + upcoming[e + i] * n_outputs, 1, 2);
        const vec gradient = vload(pull + e), in_units = gradient * unit, before = vload(root + e);
        const vec growth = vsqrt(vfma(in_units, in_units, before * before)) - before;
        vstore(pull + e, gradient - growth * vload(size + e) * per_rate * vload(coef + e));
        vstore(root + e, growth);
        total += growth;
    }
    p->learner.loss += 0 * vsum(total); /* NaN if a square has overflowed */
    for (ptrdiff_t e = 0; e < n; e++) {
        const fg_ftrl_sums more = {pull[e], root[e]};
        fg_ftrl_sums *to = sums + place[e] * n_outputs;
        to->pull += more.pull, to->root += more.root;
    }
}

static void take_step(pipeline *p, const step *s, const step *next) {
    const fg_loss *loss = &p->problem->loss;
    if (loss->n_outputs == 1) read_sums(p, s, 1);
    else read_sums(p, s, loss->n_outputs);
    for (int k = 0; k < loss->n_outputs; k++) predict(p, s, k);
    p->learner.loss += tile_losses(&s->rows, loss, p->learner.eta, p->learner.slope, p->learner.curvature);
    for (int k = 0; k < loss->n_outputs; k++) {
        const double unit = loss->family == FG_GAUSSIAN ? centre_slopes(p, s, k) : 1;
        if (unit > 0) learn(p, s, next, k, unit);
        if (loss->family != FG_GAUSSIAN) step_logit_intercept(p, s, k);
    }
}

static ptrdiff_t most_entries(const step *window) {
    ptrdiff_t most = 0;
    for (int i = 0; i < WINDOW_STEPS; i++) most = window[i].n_entries > most ? window[i].n_entries : most;
    return most;
}

/* Each of the three stages returns false when out of memory. */
static bool pack_window(pipeline *p, step *window) {
    for (int i = 0; i < WINDOW_STEPS; i++)
        if (!pack(p, window + i)) return false;
    return true;
}

static bool prepare_window(pipeline *p, step *window) {
    if (!fg_reserve(&p->preparer.found, most_entries(window) * sizeof(fg_ftrl_size))) return false;
    for (int i = 0; i < WINDOW_STEPS; i++) find_records(&p->preparer.model, window + i);
    for (int i = 0; i < WINDOW_STEPS && window[i].rows.count; i++) measure(p, window + i);
    return true;
}

static bool learn_window(pipeline *p, step *window) {
    const int n_outputs = p->problem->loss.n_outputs;
    const ptrdiff_t stride = padded(most_entries(window)) + LANES, size = n_outputs * (STEP_ROWS + stride);
    if (!fg_reserve(&p->learner.space, 3 * size * sizeof(double) + CACHE_LINE)) return false;
    double *at = (double *)((char *)p->learner.space.items + -(uintptr_t)p->learner.space.items % CACHE_LINE);
    table *by_row[] = {&p->learner.eta, &p->learner.slope, &p->learner.curvature};
    table *by_entry[] = {&p->learner.pull, &p->learner.root, &p->learner.coef};
    for (int i = 0; i < 3; i++, at += size) {
        *by_row[i] = (table){memset(at, 0, n_outputs * STEP_ROWS * sizeof(double)), STEP_ROWS, n_outputs};
        *by_entry[i] = (table){at + n_outputs * STEP_ROWS, stride, n_outputs};
    }
    for (int i = 0; i < WINDOW_STEPS && window[i].rows.count; i++)
        take_step(p, window + i, window + (i + 1) % WINDOW_STEPS);
    return true;
}

static void run_stage(void *context, int task, int thread) {
    static bool (*const stages[])(pipeline *, step *) = {
        [LEARN] = learn_window, [PACK] = pack_window, [PREPARE] = prepare_window};
    (void)thread;
    pipeline *p = context;
    const fg_float_mode mode = fg_flush_denormals();
    if (!stages[task](p, p->window[task])) p->out_of_memory = true;
    fg_restore_float_mode(mode);
}

/* False once no window holds rows. */
static bool pass_windows_on(pipeline *p) {
    step *const learnt = p->window[LEARN];
    p->window[LEARN] = p->window[PREPARE], p->window[PREPARE] = p->window[PACK], p->window[PACK] = learnt;
    return p->window[LEARN]->rows.count || p->window[PREPARE]->rows.count;
}

/* For steps that were prepared but not taken, whose sums are therefore as they were. */
static void complete_log(const pipeline *p) {
    const fg_ftrl *model = &p->preparer.model;
    const ptrdiff_t n = model->n_outputs;
    fg_ftrl_sums *log = p->call->before.sums;
    for (ptrdiff_t i = (p->learner.before - log) / n; i < p->preparer.n_used; i++)
        memcpy(log + i * n, model->records.sums + model->record_of[p->call->used[i]] * n, n * sizeof *log);
}

fg_status VARIANT(fg_ftrl_steps)(fg_problem *problem, fg_ftrl *model, fg_ftrl_call *call) {
    const ptrdiff_t n_rows = problem->block.n_rows;
    pipeline p = {problem, call, problem->loss.family == FG_GAUSSIAN ? SQUARES_SHARE : 1,
                  .preparer = {*model, call->n_used},
                  .learner = {model->records.sums, call->before.sums + call->n_used * model->n_outputs}};
    tabulate_sizes(model->typical_size, p.preparer.least_size);
    for (int i = 0; i < N_STAGES; i++) p.window[i] = p.steps + i * WINDOW_STEPS;
    p.out_of_memory = call->shuffle && !fg_shuffle(&p.packer.order, n_rows, SHUFFLED_RUN, call->seed);
    for (int i = 0; i < N_STAGES * WINDOW_STEPS; i++)
        if (!tile_init(&p.steps[i].rows, problem, STEP_ROWS, 0)) p.out_of_memory = true;
    const int n_threads = n_rows > N_STAGES * WINDOW_STEPS * STEP_ROWS ? fg_threads(problem->n_threads) : 1;
    while (!p.out_of_memory && isfinite(p.learner.loss) && !fg_interrupted(&problem->interrupt, 0)) {
        fg_parallel(run_stage, &p, N_STAGES, n_threads);
        if (!pass_windows_on(&p)) break;
    }
    complete_log(&p);
    *model = p.preparer.model;
    call->n_used = p.preparer.n_used, call->penalty = p.learner.penalty;
    call->loss = p.learner.loss + 0 * model->totals.squares; /* NaN if an entry is not finite */

    for (int i = 0; i < N_STAGES * WINDOW_STEPS; i++)
        tile_free(&p.steps[i].rows), free(p.steps[i].space.items);
    free(p.learner.space.items), free(p.preparer.found.items), free(p.packer.order.runs);
    return problem->interrupt.stopped ? FG_INTERRUPTED : p.out_of_memory ? FG_NO_MEMORY : FG_DONE;
}

void VARIANT(fg_ftrl_coefficients)(const fg_ftrl *model, const int64_t *columns, ptrdiff_t count,
                                   double *coef) {
    const closed_form form = closed_form_of(model);
    double least_size[MOST_COUNTED + 1], size[AT_ONCE] = {0}, pull[AT_ONCE] = {0}, root[AT_ONCE] = {0};
    const fg_ftrl_sums *sums[AT_ONCE];
    tabulate_sizes(model->typical_size, least_size);
    for (ptrdiff_t first = 0; first < count; first += AT_ONCE) {
        const ptrdiff_t n = count - first < AT_ONCE ? count - first : AT_ONCE;
        for (ptrdiff_t j = 0; j < n; j++) {
            const ptrdiff_t place = model->record_of[columns[first + j]];
            const fg_ftrl_size record = model->records.sizes[place];
            size[j] = larger(record.max_abs, least_size[record.tally & MOST_COUNTED]);
            sums[j] = model->records.sums + place * model->n_outputs;
        }
        for (int k = 0; k < model->n_outputs; k++) {
            for (ptrdiff_t j = 0; j < n; j++) pull[j] = sums[j][k].pull, root[j] = sums[j][k].root;
            for (ptrdiff_t j = 0; j < n; j += LANES)
                fg_rule_store(coef + k * count + first + j,
                              coefficient(form, vload(pull + j), vload(root + j), vload(size + j)),
                              n - j < LANES ? n - j : LANES);
        }
    }
}

#endif
