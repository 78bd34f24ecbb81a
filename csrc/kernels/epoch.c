/* The epoch loop. Steps depend on one another, so one thread trains; the others gather the rows that come
 * next. */
#include "active.h"
#include "algebra.h"
#include "arena.h"
#include "denormals.h"
#include "renumber.h"
#include "shuffle.h"

enum {
    TILE_BYTES = 24 << 10,
    MOST_TILE_ROWS = 256,
    WINDOW_TILES = 8,
    MOST_GATHERERS = 3,
    CACHED_BYTES = 2 << 20,       /* data this small are shuffled row by row, on one thread */
    LONGEST_RUN = 128,            /* rows */
    LEAST_RUN_IN_PLACE = 3 << 10, /* bytes; shorter runs are better fetched by another thread */
    LEAST_COLUMN_RUN = 32,        /* rows of a tile, when rows are not contiguous */
};

typedef struct {
    const fg_problem *problem;
    fg_epoch_plan *plan;
    active_set active;
    tile mixing;
    table eta, slope, curvature, mixed;
    ptrdiff_t most_rows; /* to work on at once */
    ptrdiff_t step, rows_in_batch, rows_left;
    double loss;
    bool stopped;
} trainer;

/* coef = mixing param, or scale * param. */
static void update_coefficients(trainer *t) {
    active_set *a = &t->active;
    if (a->coef.data == a->param.data) return;
    for (int k = 0; k < a->param.n_outputs; k++)
        for (ptrdiff_t j = 0; j < a->count; j += LANES)
            vstore(table_row(a->coef, k) + j, vload(table_row(a->param, k) + j) * vload(a->scale + j));
    if (t->plan->mixing) tile_forward(&t->mixing, a->param, a->coef);
}

/* Turns the batch's summed gradient in the coefficients into the penalised mean gradient in the parameters.
 */
static void finish_gradient(trainer *t) {
    const fg_epoch_plan *plan = t->plan;
    const active_set a = t->active;
    const real share =
        (real)(1 / (plan->mean_weight * (plan->even_steps ? plan->batch_size : t->rows_in_batch)));
    for (int k = 0; k < a.param.n_outputs; k++) {
        real *gradient = table_row(a.gradient, k);
        for (ptrdiff_t j = 0; j < a.count; j += LANES) {
            vec g = vload(gradient + j) * share;
            if (plan->l2) g = vfma(vload(a.l2 + j), vload(table_row(a.coef, k) + j), g);
            vstore(gradient + j, g * vload(a.scale + j));
        }
    }
    if (!plan->mixing) return;
    memset(t->mixed.data, 0, t->mixed.n_outputs * t->mixed.stride * sizeof(real));
    tile_backward(&t->mixing, a.gradient, t->mixed);
    for (int k = 0; k < a.param.n_outputs; k++)
        memcpy(table_row(a.gradient, k), table_row(t->mixed, k), a.n_dense * sizeof(real));
}

static void take_step(trainer *t) {
    const fg_epoch_plan *plan = t->plan;
    active_set *a = &t->active;
    const ptrdiff_t n = padded(a->count);
    const fg_rule_step step =
        fg_prepare_step(&plan->rule, plan->rates[t->step], plan->steps_before + t->step + 1);
    finish_gradient(t);
    for (int k = 0; k < a->param.n_outputs; k++) {
        real *param = table_row(a->param, k), *gradient = table_row(a->gradient, k);
        const fg_rule_state state = active_state(a, k);
        /* Lanes past the active slots may hold leftovers, which must not be mistaken for a refused gradient.
         */
        if (n > a->count)
            vstore(gradient + n - LANES, vkeep(vfirst(a->count + LANES - n), vload(gradient + n - LANES)));
        t->stopped |= fg_apply_rule(&step, param, gradient, state, n) > 0;
        memset(gradient, 0, n * sizeof(real));
        if (!plan->l1) continue;
        fg_rule_step_sizes(&step, state, a->scratch, n);
        for (ptrdiff_t j = 0; j < n; j += LANES)
            vstore(param + j, vshrink(vload(param + j),
                                      vload(a->scratch + j) * (vload(a->l1 + j) * vload(a->scale + j))));
    }
    t->step++;
    t->rows_in_batch = 0;
    if (a->is_lazy) active_rest(a, t->step);
}

/* A tile, and for lazy steps the numbering of its batches' columns. */
typedef struct {
    _Alignas(CACHE_LINE) tile tile;
    fg_integers distinct, places; /* both from the position of each batch's first entry */
    int32_t n_distinct[MOST_TILE_ROWS];
} gathered_rows;

/* Another core packed them, and the pauses between small steps keep the processor from fetching ahead. */
static void fetch_next_rows(const tile *t) {
    const ptrdiff_t size = t->count * t->width;
    for (ptrdiff_t at = size; at < 2 * size; at += CACHE_LINE / sizeof(real))
        __builtin_prefetch(t->dense + at);
}

static void train(trainer *t, const gathered_rows *gathered) {
    const ptrdiff_t n_rows = gathered->tile.count;
    for (ptrdiff_t at = 0, batch = 0, count; at < n_rows && !t->stopped; at += count, batch++) {
        count = t->plan->batch_size - t->rows_in_batch;
        if (count > n_rows - at) count = n_rows - at;
        if (count > t->most_rows) count = t->most_rows;
        const tile rows = tile_slice(&gathered->tile, at, count);
        if (t->active.is_lazy)
            active_wake(&t->active, gathered->distinct.items + rows.start[0], gathered->n_distinct[batch],
                        t->step);
        if (count < STREAMS && at + 2 * count <= n_rows) fetch_next_rows(&rows);
        if (t->rows_in_batch == 0) update_coefficients(t);
        tile_forward(&rows, t->active.coef, t->eta);
        t->loss += tile_losses(&rows, &t->problem->loss, t->eta, t->slope, t->curvature);
        tile_backward(&rows, t->slope, t->active.gradient);
        t->rows_in_batch += count;
        t->rows_left -= count;
        if (t->rows_in_batch == t->plan->batch_size || t->rows_left == 0) take_step(t);
    }
}

/* Two windows of tiles: one is trained on while the other is filled. */
typedef struct {
    _Alignas(CACHE_LINE) trainer trainer;
    _Alignas(CACHE_LINE) const fg_problem *problem;
    fg_order order;
    ptrdiff_t tile_rows, position;
    int n_tiles, filling;
    bool in_turn;
    _Atomic bool out_of_memory;
    ptrdiff_t lazy_batch; /* the batch size if steps are lazy, and otherwise 0 */
    fg_integers scratch[1 + MOST_GATHERERS];
    gathered_rows windows[2][WINDOW_TILES];
} pipeline;

static bool renumber_batches(gathered_rows *gathered, ptrdiff_t batch_size, fg_integers *scratch) {
    tile *t = &gathered->tile;
    if (!fg_reserve(&gathered->distinct, t->start[t->count]) ||
        !fg_reserve(&gathered->places, t->start[t->count]))
        return false;
    for (ptrdiff_t at = 0, batch = 0; at < t->count; at += batch_size, batch++) {
        const ptrdiff_t first = t->start[at],
                        end = t->start[at + batch_size < t->count ? at + batch_size : t->count];
        gathered->n_distinct[batch] =
            fg_renumber(t->index + first, end - first, gathered->distinct.items + first,
                        gathered->places.items + first, scratch);
        if (gathered->n_distinct[batch] < 0) return false;
    }
    t->index = gathered->places.items;
    return true;
}

static void gather(pipeline *p, int index, int thread) {
    gathered_rows *gathered = &p->windows[p->filling][index];
    tile *t = &gathered->tile;
    const ptrdiff_t first = p->position + index * p->tile_rows, left = p->problem->block.n_rows - first;
    t->count = left < 0 ? 0 : left < p->tile_rows ? left : p->tile_rows;
    if (t->count == 0) return;
    fg_rows_at(&p->order, first, t->count, p->in_turn, t->rows);
    if (!tile_pack(t, p->problem) ||
        (p->lazy_batch && !renumber_batches(gathered, p->lazy_batch, p->scratch + thread)))
        t->count = 0, p->out_of_memory = true;
}

static void advance(void *context, int task, int thread) {
    pipeline *p = context;
    const fg_float_mode mode = fg_flush_denormals();
    if (task > 0) gather(p, task - 1, thread);
    else
        for (int i = 0; i < p->n_tiles; i++) train(&p->trainer, &p->windows[!p->filling][i]);
    fg_restore_float_mode(mode);
}

static void lay_out(trainer *t, arena *a, ptrdiff_t n_rows) {
    const int n_outputs = t->problem->loss.n_outputs;
    const ptrdiff_t n_dense = t->problem->layout.n_dense, width = padded(n_dense);
    table *tables[] = {&t->eta, &t->slope, &t->curvature};
    for (int i = 0; i < 3; i++) *tables[i] = (table){TAKE(a, real, n_outputs * n_rows), n_rows, n_outputs};
    if (!t->plan->mixing) return;
    t->mixed = (table){TAKE(a, real, n_outputs * width), width, n_outputs};
    t->mixing =
        (tile){.count = n_dense, .n_dense = n_dense, .width = width, .dense = TAKE(a, real, n_dense * width)};
}

static bool start_trainer(trainer *t, arena *memory, ptrdiff_t tile_rows) {
    const fg_epoch_plan *plan = t->plan;
    lay_out(t, memory, tile_rows);
    if (!arena_allocate(memory)) return false;
    lay_out(t, memory, tile_rows);
    for (ptrdiff_t i = 0, n = t->mixing.count; i < n; i++)
        for (ptrdiff_t j = 0; j < n; j++)
            t->mixing.dense[i * t->mixing.width + j] = (real)plan->mixing[i * n + j];
    return true;
}

fg_status VARIANT(fg_epoch)(fg_problem *problem, fg_epoch_plan *plan) {
    const ptrdiff_t n_rows = problem->block.n_rows;
    const double row_bytes =
        sizeof(real) * (problem->layout.n_dense + 2 * problem->block.entries_per_row + 1);
    const bool is_cached = n_rows * row_bytes < CACHED_BYTES;
    const int n_threads = is_cached ? 1 : (int)fmin(fg_threads(problem->n_threads), 1 + MOST_GATHERERS);

    pipeline p = {{problem, plan, .rows_left = n_rows}, problem, .n_tiles = n_threads > 1 ? WINDOW_TILES : 1};
    ptrdiff_t run_length = 1;
    while (!is_cached && run_length < LONGEST_RUN && 2 * run_length * FG_RUNS_IN_TURN <= plan->batch_size &&
           run_length * run_length < n_rows / 256)
        run_length *= 2;
    const bool streams = !problem->block.indices.data && plan->batch_size >= STREAMS &&
                         (is_cached || run_length * row_bytes >= LEAST_RUN_IN_PLACE);
    const ptrdiff_t n_in_place = streams ? slots_in_place(problem, false) : 0;
    /* A power of two, so that the usual batch sizes are whole tiles, or whole parts of one. */
    const double packed_bytes = row_bytes - sizeof(real) * n_in_place;
    for (p.tile_rows = problem->block.row_major ? 16 : LEAST_COLUMN_RUN;
         2 * p.tile_rows * packed_bytes <= TILE_BYTES && p.tile_rows < fmin(MOST_TILE_ROWS, n_rows);)
        p.tile_rows *= 2;
    /* Only within a batch, so that the steps do not depend on how the data are stored. */
    p.in_turn = n_in_place && plan->shuffle && plan->batch_size % (FG_RUNS_IN_TURN * run_length) == 0;
    p.trainer.most_rows = n_in_place ? interleaved_rows(&problem->block) : PTRDIFF_MAX;

    arena memory = {0};
    bool ready = active_init(&p.trainer.active, problem, plan, (n_rows - 1) / plan->batch_size + 1);
    if (p.trainer.active.is_lazy) { /* a tile must hold whole batches */
        p.lazy_batch = plan->batch_size;
        p.tile_rows = (p.tile_rows + p.lazy_batch - 1) / p.lazy_batch * p.lazy_batch;
    }
    ready = ready && start_trainer(&p.trainer, &memory, padded(p.tile_rows));
    ready = ready && (!plan->shuffle || fg_shuffle(&p.order, n_rows, run_length, plan->seed));
    for (int i = 0; ready && i < 2 * p.n_tiles; i++)
        ready = tile_init(&p.windows[i % 2][i / 2].tile, problem, p.tile_rows, n_in_place);

    while (ready && p.trainer.rows_left > 0 && !p.trainer.stopped && !p.out_of_memory) {
        if (fg_interrupted(&problem->interrupt, 0)) break;
        fg_parallel(advance, &p, 1 + p.n_tiles, n_threads);
        p.position += p.n_tiles * p.tile_rows;
        p.filling = !p.filling;
    }
    if (ready) active_finish(&p.trainer.active, p.trainer.step);
    plan->loss = p.trainer.loss;
    plan->refused = p.trainer.stopped;

    for (int i = 0; i < 2 * p.n_tiles; i++) {
        tile_free(&p.windows[i % 2][i / 2].tile);
        free(p.windows[i % 2][i / 2].distinct.items);
        free(p.windows[i % 2][i / 2].places.items);
    }
    for (int thread = 0; thread < n_threads; thread++) free(p.scratch[thread].items);
    free(p.trainer.active.memory);
    free(p.order.runs);
    free(memory.memory);
    if (problem->interrupt.stopped) return FG_INTERRUPTED;
    return !ready || p.out_of_memory ? FG_NO_MEMORY : FG_DONE;
}
