/* The epoch loop. Steps depend on one another, so one thread trains; the others gather the rows that come
 * next. */
#include "runtime/denormals.h"
#include "sgd/shuffle.h"
#include "sgd/trainer.h"

enum {
    TILE_BYTES = 24 << 10,
    WINDOW_TILES = 8,
    MOST_GATHERERS = 3,
    CACHED_BYTES = 2 << 20,       /* data this small are shuffled row by row, on one thread */
    LEAST_SHARED_ENTRIES = 20000, /* from which another thread helps even so */
    LONGEST_RUN = 128,            /* rows */
    LEAST_RUN_IN_PLACE = 3 << 10, /* bytes; shorter runs are better fetched by another thread */
    LEAST_COLUMN_RUN = 32,        /* rows of a tile, when rows are not contiguous */
};

/* Two windows of tiles: one is trained on while the other is filled. */
typedef struct {
    _Alignas(CACHE_LINE) trainer trainer;
    _Alignas(CACHE_LINE) const fg_problem *problem;
    fg_order order;
    ptrdiff_t tile_rows, n_in_place, position;
    int n_threads, n_tiles, filling;
    bool in_turn;
    _Atomic bool out_of_memory;
    ptrdiff_t whole_batch; /* the batch size if tiles hold whole batches, and otherwise 0 */
    direct_steps direct;
    const fg_epoch_plan *plan;
    fg_space scratch[1 + MOST_GATHERERS];
    gathered_rows windows[2][WINDOW_TILES];
} pipeline;

/* For a tile of whole batches, which starts at position `first`. */
static bool prepare_batches(const pipeline *p, gathered_rows *gathered, ptrdiff_t first, fg_space *scratch) {
    tile *t = &gathered->tile;
    const bool is_direct = p->direct.weights;
    const size_t bytes = t->start[t->count] * (is_direct ? sizeof(real) : sizeof(int32_t));
    if (!fg_reserve(is_direct ? &gathered->forward : &gathered->distinct, bytes) ||
        !fg_reserve(is_direct ? &gathered->backward : &gathered->places, bytes))
        return false;
    for (ptrdiff_t at = 0, batch = 0; at < t->count; at += p->whole_batch, batch++) {
        const ptrdiff_t n_rows = t->count - at < p->whole_batch ? t->count - at : p->whole_batch;
        const ptrdiff_t from = t->start[at], n = t->start[at + n_rows] - from;
        if (is_direct)
            direct_prepare(&p->direct, (first + at) / p->whole_batch, share_of_row(p->plan, n_rows),
                           t->index + from, t->value + from, n, (real *)gathered->forward.items + from,
                           (real *)gathered->backward.items + from);
        else if ((gathered->n_distinct[batch] =
                      fg_renumber(t->index + from, n, (int32_t *)gathered->distinct.items + from,
                                  (int32_t *)gathered->places.items + from, scratch)) < 0)
            return false;
    }
    if (is_direct) t->has_sparse = false;
    else t->index = gathered->places.items;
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
        (p->whole_batch && !prepare_batches(p, gathered, first, p->scratch + thread)))
        t->count = 0, p->out_of_memory = true;
}

static void advance(void *context, int task, int thread) {
    pipeline *p = context;
    const fg_float_mode mode = fg_flush_denormals();
    if (task > 0) gather(p, task - 1, thread);
    else {
        p->trainer.callers_mode = mode;
        for (int i = 0; i < p->n_tiles; i++) train(&p->trainer, &p->windows[!p->filling][i]);
    }
    fg_restore_float_mode(mode);
}

/* Returns the length of the runs of rows to shuffle. Sizes are powers of two, so that the usual batches are
 * whole tiles, or whole parts of one. */
static ptrdiff_t choose_sizes(pipeline *p) {
    const fg_block *block = &p->problem->block;
    const ptrdiff_t n_rows = block->n_rows, batch_size = p->plan->batch_size;
    const double row_bytes = sizeof(real) * (p->problem->layout.n_dense + 2 * block->entries_per_row + 1);
    const bool is_cached = n_rows * row_bytes < CACHED_BYTES;
    const bool is_shared =
        !is_cached || (p->trainer.active.is_lazy && n_rows * block->entries_per_row > LEAST_SHARED_ENTRIES);
    p->n_threads = is_shared ? (int)fmin(fg_threads(p->problem->n_threads), 1 + MOST_GATHERERS) : 1;
    p->n_tiles = p->n_threads > 1 ? WINDOW_TILES : 1;

    ptrdiff_t run = 1;
    while (!is_cached && run < LONGEST_RUN && 2 * run * FG_RUNS_IN_TURN <= batch_size &&
           run * run < n_rows / 256)
        run *= 2;
    if (!block->indices.data && batch_size >= STREAMS && (is_cached || run * row_bytes >= LEAST_RUN_IN_PLACE))
        p->n_in_place = coordinates_in_place(p->problem, false);
    /* Only within a batch, so that the steps do not depend on how the data are stored. */
    p->in_turn = p->n_in_place && batch_size % (FG_RUNS_IN_TURN * run) == 0;
    p->trainer.most_rows = p->n_in_place ? interleaved_rows(block) : PTRDIFF_MAX;

    const double packed_bytes = row_bytes - sizeof(real) * p->n_in_place;
    p->tile_rows = block->row_major || block->n_columns == 0 ? 16 : LEAST_COLUMN_RUN;
    while (2 * p->tile_rows * packed_bytes <= TILE_BYTES && p->tile_rows < fmin(MOST_GATHERED_ROWS, n_rows))
        p->tile_rows *= 2;
    if (p->trainer.active.is_lazy) {
        p->whole_batch = batch_size;
        p->tile_rows = (p->tile_rows + batch_size - 1) / batch_size * batch_size;
    }
    return run;
}

/* False when out of memory. */
static bool start_pipeline(pipeline *p, arena *memory) {
    const fg_epoch_plan *plan = p->plan;
    lazy_params *active = &p->trainer.active;
    const ptrdiff_t n_rows = p->problem->block.n_rows, n_steps = (n_rows - 1) / plan->batch_size + 1;
    if (!active_init(active, p->problem, plan, n_steps) || !direct_init(&p->direct, active, n_steps))
        return false;
    const ptrdiff_t run_length = choose_sizes(p);
    if (p->direct.weights) p->trainer.direct = &p->direct, active->is_lazy = false;
    active_load(active);
    for (int i = 0; i < 2 * p->n_tiles; i++)
        if (!tile_init(&p->windows[i % 2][i / 2].tile, p->problem, p->tile_rows, p->n_in_place)) return false;
    return start_trainer(&p->trainer, memory, padded(p->tile_rows)) &&
           (!plan->shuffle || fg_shuffle(&p->order, n_rows, run_length, plan->seed));
}

static void free_pipeline(pipeline *p) {
    for (int i = 0; i < 2 * p->n_tiles; i++) {
        gathered_rows *gathered = &p->windows[i % 2][i / 2];
        tile_free(&gathered->tile);
        free(gathered->distinct.items), free(gathered->places.items);
        free(gathered->forward.items), free(gathered->backward.items);
    }
    for (int thread = 0; thread < p->n_threads; thread++) free(p->scratch[thread].items);
    free(p->trainer.active.memory);
    free(p->direct.memory);
    free(p->order.runs);
}

fg_status VARIANT(fg_epoch)(fg_problem *problem, fg_epoch_plan *plan) {
    pipeline p = {{problem, plan, .rows_left = problem->block.n_rows}, problem, .plan = plan};
    arena memory = {0};
    const bool ready = start_pipeline(&p, &memory);
    while (ready && p.trainer.rows_left > 0 && !p.trainer.stopped && !p.out_of_memory) {
        if (fg_interrupted(&problem->interrupt, 0)) break;
        fg_parallel(advance, &p, 1 + p.n_tiles, p.n_threads);
        p.position += p.n_tiles * p.tile_rows;
        p.filling = !p.filling;
    }
    const bool has_result = ready && !problem->interrupt.stopped;
    if (has_result) active_finish(&p.trainer.active, p.trainer.step);
    if (has_result && p.trainer.direct) direct_finish(&p.direct, p.trainer.step);
    plan->loss = p.trainer.loss;
    plan->refused = p.trainer.stopped;

    free_pipeline(&p);
    free(memory.memory);
    if (problem->interrupt.stopped) return FG_INTERRUPTED;
    return !ready || p.out_of_memory ? FG_NO_MEMORY : FG_DONE;
}
