#include "pass/sweep.h"

#include "tile/products.h"

enum {
    TILE_BYTES = 16 << 10, /* half of a first-level cache */
    MOST_PACKED_ROWS = 256,
    COLUMN_RUN = 128, /* the fewest rows to read from each column at a time, when rows are not contiguous */
    LARGEST_TILE_BYTES = 2 << 20,
    WORK_PER_LOSS = 40,
    LEAST_CHUNK_WORK = 200000, /* about 20 microseconds */
    MOST_CHUNKS = 256,
    FREE_PARTIAL_BYTES = 1 << 18,
    TILES_PER_POLL = 8,
    LOOKAHEAD_BYTES = 192 << 10, /* fits a second-level cache beside the work in hand */
};

typedef struct {
    const sweep *sweep;
    ptrdiff_t n_in_place;
    bool interleaves;
    ptrdiff_t tile_rows, partial_size;
    int n_chunks;
    real *partials;
    workspace **workspaces;
    _Atomic bool out_of_memory;
} plan;

static bool is_by_columns(const fg_block *block) { return block->n_columns > 0 && !block->row_major; }

static ptrdiff_t choose_tile_rows(const plan *p) {
    const fg_problem *problem = p->sweep->problem;
    const fg_block *block = &problem->block;
    const double row_bytes =
        sizeof(real) * (padded(problem->layout.n_dense) + 2 * block->entries_per_row + 1);
    double rows;
    if (p->interleaves) {
        rows = interleaved_rows(block);
    } else if (p->n_in_place) {
        rows = fmax(fmin(2 * LARGEST_TILE_BYTES / row_bytes, MOST_TILE_ROWS), COLUMN_RUN);
    } else {
        rows = fmax(fmin(TILE_BYTES / row_bytes, MOST_PACKED_ROWS), p->sweep->least_tile_rows);
        rows = fmin(is_by_columns(block) ? fmax(rows, COLUMN_RUN) : rows, LARGEST_TILE_BYTES / row_bytes);
    }
    rows = fmin(rows, block->n_rows + 7);
    return padded(rows < 8 ? 8 : (ptrdiff_t)rows / 8 * 8);
}

/* As many as are worth their overhead, while their partials stay under a fortieth of the data's size. */
static int choose_chunks(const sweep *s, ptrdiff_t partial_size) {
    const fg_problem *problem = s->problem;
    const double n = problem->block.n_rows, read = work_to_read_row(problem);
    const double work = n * (2 * read + s->work_per_row + WORK_PER_LOSS * problem->loss.n_outputs);
    const double data_bytes = n * 4 * (problem->block.n_columns + 2 * problem->block.entries_per_row);
    const double by_memory = (data_bytes / 40 + FREE_PARTIAL_BYTES) / (sizeof(real) * (partial_size + 1.0));
    const double most =
        is_by_columns(&problem->block) ? fmin(fmax(n / MOST_TILE_ROWS, 2), MOST_CHUNKS) : MOST_CHUNKS;
    const double limit =
        fmin(work / (LEAST_CHUNK_WORK + 16.0 * partial_size), fmin(fmax(by_memory, 2), most));
    int n_chunks = 1;
    while (2 * n_chunks <= limit) n_chunks *= 2;
    return n_chunks;
}

static void lay_out(workspace *w, arena *a, const fg_problem *problem) {
    const int n_outputs = problem->loss.n_outputs;
    const ptrdiff_t rows = w->tile.capacity > w->held.capacity ? w->tile.capacity : w->held.capacity;
    table *tables[] = {&w->eta, &w->slope, &w->curvature, &w->spare, &w->held_values};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        *tables[i] = (table){TAKE(a, real, n_outputs * rows), rows, n_outputs};
    w->positions = w->tile.rows;
    if (problem->block.rows) w->positions = TAKE(a, int64_t, rows);
    w->panel = TAKE(a, real, rows * PANEL_VECTORS * LANES);
}

static bool prepare(workspace *w, const plan *p) {
    const fg_problem *problem = p->sweep->problem;
    if (!tile_init(&w->tile, problem, p->tile_rows, p->n_in_place)) return false;
    if (p->sweep->held_rows && !tile_init(&w->held, problem, p->sweep->held_rows, 0)) return false;
    arena a = {0};
    lay_out(w, &a, problem);
    if (!arena_allocate(&a)) return false;
    lay_out(w, &a, problem);
    w->memory = a.memory;
    return true;
}

/* For the rows from `next` to `end`, if they are one stretch of memory. */
static void look_ahead(workspace *w, const fg_block *block, ptrdiff_t next, ptrdiff_t end) {
    const fg_column *first = block->columns;
    if (!block->row_major || block->rows || first->stride != block->n_columns * first->itemsize) return;
    const char *from = first->data + next * first->stride;
    const ptrdiff_t bytes = (end - next) * first->stride;
    lookahead *upcoming = w->tile.upcoming = w->held.upcoming = &w->upcoming;
    upcoming->end = from + (bytes < LOOKAHEAD_BYTES ? bytes : LOOKAHEAD_BYTES);
    if (upcoming->at < from || upcoming->at > upcoming->end) upcoming->at = from;
}

/* Of the n positions from `first`, the next `count` after `done`, taken in turn from STREAMS stretches. */
static void interleave(int64_t *positions, ptrdiff_t first, ptrdiff_t n, ptrdiff_t done, ptrdiff_t count) {
    const ptrdiff_t stretch = n / STREAMS;
    ptrdiff_t i = 0;
    for (; i + STREAMS <= count; i += STREAMS)
        for (int k = 0; k < STREAMS; k++) positions[i + k] = first + k * stretch + (done + i) / STREAMS;
    for (; i < count; i++) positions[i] = first + done + i;
}

static ptrdiff_t chunk_start(const plan *p, int chunk) {
    const ptrdiff_t n_rows = p->sweep->problem->block.n_rows;
    return chunk == p->n_chunks ? n_rows : (ptrdiff_t)((double)n_rows * chunk / p->n_chunks) / 8 * 8;
}

/* Columns in place need a whole vector of rows, so a shorter remainder is not left for them. */
static ptrdiff_t next_tile_rows(const plan *p, ptrdiff_t left) {
    if (left <= p->tile_rows) return left;
    return p->tile_rows - (p->n_in_place && !p->interleaves && left < p->tile_rows + LANES ? LANES : 0);
}

static bool sweep_chunk(plan *p, int chunk, int thread) {
    const sweep *s = p->sweep;
    const fg_block *block = &s->problem->block;
    workspace *w = p->workspaces[thread];
    if (!w->memory && !prepare(w, p)) return false;
    w->partial = p->partials + chunk * p->partial_size;

    tile *t = &w->tile;
    const ptrdiff_t first = chunk_start(p, chunk), end = chunk_start(p, chunk + 1);
    for (ptrdiff_t at = first, n_tiles = 0; at < end; at += t->count) {
        if (n_tiles++ % TILES_PER_POLL == 0 && fg_interrupted(&s->problem->interrupt, thread)) break;
        const ptrdiff_t count = t->count = next_tile_rows(p, end - at);
        if (p->interleaves) {
            interleave(w->positions, first, end - first, at - first, count);
        } else {
            for (ptrdiff_t i = 0; i < count; i++) w->positions[i] = at + i;
            look_ahead(w, block, at + count, end);
        }
        for (ptrdiff_t i = 0; block->rows && i < count; i++) t->rows[i] = block->rows[w->positions[i]];
        w->chunk_ends = at + count == end;
        if (!tile_pack(t, s->problem) || !s->visit(s, w)) return false;
    }
    return true;
}

static void run_chunk(void *context, int chunk, int thread) {
    plan *p = context;
    if (!p->out_of_memory && !sweep_chunk(p, chunk, thread)) p->out_of_memory = true;
}

static void lay_out_plan(plan *p, arena *a, int n_chunks, int n_threads) {
    for (int thread = 0; thread < n_threads; thread++) p->workspaces[thread] = TAKE(a, workspace, 1);
    p->partials = TAKE(a, real, n_chunks * p->partial_size);
}

fg_status run_sweep(const sweep *s) {
    workspace *workspaces[FG_MAX_THREADS];
    const ptrdiff_t per_line = CACHE_LINE / sizeof(real);
    const fg_block *block = &s->problem->block;
    plan p = {s, .workspaces = workspaces,
              .partial_size = (s->partial_size + per_line) / per_line * per_line};
    const int n_chunks = p.n_chunks = choose_chunks(s, p.partial_size);
    const bool has_long_runs = !block->rows && block->n_rows >= n_chunks * COLUMN_RUN;
    p.n_in_place = s->packs_all ? 0 : coordinates_in_place(s->problem, has_long_runs);
    p.interleaves = block->row_major && p.n_in_place;
    p.tile_rows = choose_tile_rows(&p);
    const int most_threads = fg_threads(s->problem->n_threads);
    const int n_threads = n_chunks < most_threads ? n_chunks : most_threads;

    arena a = {0};
    lay_out_plan(&p, &a, n_chunks, n_threads);
    if (!arena_allocate(&a)) return FG_NO_MEMORY;
    lay_out_plan(&p, &a, n_chunks, n_threads);

    fg_parallel(run_chunk, &p, n_chunks, n_threads);

    fg_status status = s->problem->interrupt.stopped ? FG_INTERRUPTED
                       : p.out_of_memory             ? FG_NO_MEMORY
                                                     : FG_DONE;
    for (int chunk = 0; status == FG_DONE && s->merge && chunk < n_chunks; chunk++)
        s->merge(s, p.partials + chunk * p.partial_size);
    for (int thread = 0; thread < n_threads; thread++) {
        tile_free(&workspaces[thread]->tile);
        tile_free(&workspaces[thread]->held);
        free(workspaces[thread]->memory);
    }
    free(a.memory);
    return status;
}
