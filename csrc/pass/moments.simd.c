/* The sums and ranges of a block's columns, from which shifts and scales are chosen. */
#include "pass/pass.h"
#include "pass/sweep.h"
#include "tile/in_place.h"
#include "tile/products.h"

typedef struct {
    double *by_coordinate, *total_weight;
} moments;

/* A sparse coordinate's moments lie together, so that an entry costs one cache miss. */
typedef struct {
    real sum, squares, highest, lowest_negated;
} record;

/* A partial is the total weight, four rows over the dense coordinates, and a record for each sparse
 * coordinate. */
enum { ROWS_AT = 16, FETCH_AHEAD = 32 };

INLINE ptrdiff_t row_width(ptrdiff_t n_dense) { return padded(n_dense) + LANES; }

static void widen_ranges(const tile *t, real *highest, real *lowest_negated) {
    const ptrdiff_t count = t->count, width = t->width;
    const real *weight = t->weight, *dense = t->dense;
    if (t->n_in_place) in_place_widen(t, highest, lowest_negated);
    highest += t->n_in_place, lowest_negated += t->n_in_place;
    for (ptrdiff_t j = 0; j < width; j += LANES) {
        vec high = vload(highest + j), low = -vload(lowest_negated + j);
        for (ptrdiff_t i = 0; i < count; i++) {
            vec z = vload(dense + i * width + j);
            if (weight[i] > 0) high = vmax(high, z), low = vmin(low, z);
        }
        vstore(highest + j, high), vstore(lowest_negated + j, -low);
    }
}

static void measure_entries(const tile *t, record *restrict records) {
    const int32_t *index = t->index;
    const ptrdiff_t last = t->start[t->count] - 1;
    for (ptrdiff_t i = 0; i < t->count; i++) {
        const real weight = t->weight[i];
        for (ptrdiff_t e = t->start[i], end = t->start[i + 1]; e < end; e++) {
            __builtin_prefetch(records + index[e + FETCH_AHEAD < last ? e + FETCH_AHEAD : last], 1);
            record *r = records + index[e];
            const real z = t->value[e], counted = weight > 0 ? z : 0;
            r->sum += weight * z, r->squares += weight * z * z;
            r->highest = r->highest > counted ? r->highest : counted;
            r->lowest_negated = r->lowest_negated > -counted ? r->lowest_negated : -counted;
        }
    }
}

static bool measure_tile(const sweep *s, workspace *w) {
    (void)s;
    tile dense = w->tile;
    dense.has_sparse = false;
    const ptrdiff_t width = row_width(dense.n_dense);
    real *rows = w->partial + ROWS_AT;
    for (ptrdiff_t j = 2 * width; w->partial[0] == 0 && j < 4 * width; j++) rows[j] = -INFINITY;
    w->partial[0] += tile_weight(&dense);
    const table weights = {dense.weight, 0, 1};
    tile_backward(&dense, weights, (table){rows, 0, 1});
    tile_backward_squares(&dense, weights, (table){rows + width, 0, 1});
    widen_ranges(&dense, rows + 2 * width, rows + 3 * width);
    if (w->tile.has_sparse) measure_entries(&w->tile, (record *)(rows + 4 * width));
    return true;
}

static void merge_moments(const sweep *s, const real *partial) {
    const moments *m = s->context;
    const ptrdiff_t n = s->problem->layout.n_coordinates, n_dense = s->problem->layout.n_dense,
                    width = row_width(n_dense);
    const real *rows = partial + ROWS_AT;
    const record *records = (const record *)(rows + 4 * width);
    const bool has_ranges = partial[0] > 0;
    double *sum = m->by_coordinate, *squares = sum + n, *highest = squares + n, *lowest_negated = highest + n;
    *m->total_weight += partial[0];
    for (ptrdiff_t j = 0; j < n; j++) {
        const record r = j < n_dense
                             ? (record){rows[j], rows[width + j], rows[2 * width + j], rows[3 * width + j]}
                             : records[j - n_dense];
        sum[j] += r.sum, squares[j] += r.squares;
        if (!has_ranges) continue;
        highest[j] = highest[j] > r.highest ? highest[j] : r.highest;
        lowest_negated[j] = lowest_negated[j] > r.lowest_negated ? lowest_negated[j] : r.lowest_negated;
    }
}

fg_status VARIANT(fg_moments)(fg_problem *problem, double *by_coordinate, double *total_weight) {
    const ptrdiff_t n_dense = problem->layout.n_dense, n_sparse = problem->layout.n_coordinates - n_dense;
    sweep s = {problem, measure_tile, &(moments){by_coordinate, total_weight}, .merge = merge_moments,
               /* Rows without weight must be left out of the ranges. */
               .packs_all = problem->block.weight.data != NULL, .work_per_row = 2 * work_to_read_row(problem),
               .partial_size = ROWS_AT + 4 * (row_width(n_dense) + n_sparse)};
    return run_sweep(&s);
}
