/* What the kernels of L-BFGS share: products with its history's vectors, one tile at a time. */
#ifndef FG_HISTORY_TILES_H
#define FG_HISTORY_TILES_H

#include "linalg/lbfgs.h"
#include "runtime/pool.h"
#include "simd/simd.h"

enum { TILE = 2048 / sizeof(real) }; /* a tile of each of a dozen vectors fits the first-level cache */

static const double UNEVEN = 2.0; /* D replaces the identity once it fits the pairs this many times better */

/* Runs the statements for each vector from start to end, with `i` its offset and `width` its lanes in use. */
#define EACH_VECTOR(start, end, ...)                                        \
    do {                                                                    \
        ptrdiff_t i = start;                                                \
        for (const ptrdiff_t width = LANES; i + LANES <= end; i += LANES) { \
            __VA_ARGS__                                                     \
        }                                                                   \
        const ptrdiff_t width = end - i;                                    \
        if (width > 0) {                                                    \
            __VA_ARGS__                                                     \
        }                                                                   \
    } while (0)

INLINE vec load(const void *array, ptrdiff_t i, ptrdiff_t width) {
    return width == LANES ? vload((const real *)array + i) : vload_first((const real *)array + i, width);
}

INLINE void store(void *array, ptrdiff_t i, ptrdiff_t width, vec v) {
    if (width == LANES) vstore((real *)array + i, v);
    else vstore_first((real *)array + i, v, width);
}

INLINE ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

/* sums[k] += rows[k] . v over one tile, four rows at a time. */
static inline void add_dots(double *sums, void *const *rows, int count, const void *v, ptrdiff_t start,
                            ptrdiff_t end) {
    for (int first = 0; first < count; first += 4) {
        const void *row[4];
        vec total[4] = {0}, other[4] = {0}; /* two sets, so that no sum waits for the one before it */
        UNROLL for (int k = 0; k < 4; k++) row[k] = rows[smaller(first + k, count - 1)];
        ptrdiff_t next = start;
        for (; next + 2 * LANES <= end; next += 2 * LANES) {
            vec x = load(v, next, LANES), y = load(v, next + LANES, LANES);
            UNROLL for (int k = 0; k < 4; k++) {
                total[k] = vfma(load(row[k], next, LANES), x, total[k]);
                other[k] = vfma(load(row[k], next + LANES, LANES), y, other[k]);
            }
        }
        EACH_VECTOR(next, end, vec x = load(v, i, width);
                    UNROLL for (int k = 0; k < 4; k++) total[k] = vfma(load(row[k], i, width), x, total[k]););
        real dots[4];
        vstore_sums(dots, total[0] + other[0], total[1] + other[1], total[2] + other[2], total[3] + other[3]);
        for (int k = 0; k < 4 && first + k < count; k++) sums[first + k] += dots[k];
    }
}

/* out = scale * base + the sum of weights[k] * rows[k] over one tile, four rows at a time. */
static inline void add_rows(void *out, real scale, const void *base, void *const *rows, const double *weights,
                            int count, ptrdiff_t start, ptrdiff_t end) {
    for (int first = 0; first < count; first += 4, base = out, scale = 1) {
        const void *row[4];
        vec weight[4];
        UNROLL for (int k = 0; k < 4; k++) {
            row[k] = rows[smaller(first + k, count - 1)];
            weight[k] = vsplat(first + k < count ? (real)weights[first + k] : 0);
        }
        EACH_VECTOR(start, end, vec total = scale * load(base, i, width);
                    UNROLL for (int k = 0; k < 4; k++) total = vfma(load(row[k], i, width), weight[k], total);
                    store(out, i, width, total););
    }
}

/* One pass over the vectors, tile by tile. Each task adds to its own row of `sums`. */
typedef struct {
    const fg_history *history;
    void (*visit)(const void *context, double *sums, ptrdiff_t start, ptrdiff_t end);
    const void *context;
    double *sums;
    ptrdiff_t n_sums;
} tile_pass;

static inline void run_tiles(void *context, int task, int thread) {
    (void)thread;
    const tile_pass *job = context;
    const ptrdiff_t size = job->history->size, n_tiles = (size + TILE - 1) / TILE;
    const int n_tasks = fg_history_tasks(job->history);
    double *sums = memset(job->sums + task * job->n_sums, 0, job->n_sums * sizeof(double));
    for (ptrdiff_t tile = n_tiles * task / n_tasks; tile < n_tiles * (task + 1) / n_tasks; tile++)
        job->visit(job->context, sums, tile * TILE, smaller((tile + 1) * TILE, size));
}

/* Returns the sums, which are added in order into the first row. */
static inline double *run_pass(tile_pass job) {
    const int n_tasks = fg_history_tasks(job.history);
    if (n_tasks > 1) fg_parallel(run_tiles, &job, n_tasks, fg_threads(job.history->n_threads));
    else run_tiles(&job, 0, 0);
    for (int task = 1; task < n_tasks; task++)
        for (ptrdiff_t k = 0; k < job.n_sums; k++) job.sums[k] += job.sums[task * job.n_sums + k];
    return job.sums;
}

#endif
