/* One threaded read of a block, tile by tile.
 *
 * The rows are cut into chunks whose bounds do not depend on the number of threads. Each chunk has its
 * own partial results, and these are merged in order and in double, so the bits never depend on who did
 * which chunk. */
#ifndef FG_SWEEP_H
#define FG_SWEEP_H

#include "runtime/arena.h"
#include "tile/coordinates.h"

enum { MOST_TILE_ROWS = 1024 };

/* One thread's scratch. */
typedef struct {
    tile tile;
    int64_t *positions; /* of the tile's rows, among the rows that count */
    real *partial;      /* of the chunk in hand */
    table eta, slope, curvature, spare;
    real *panel;
    /* Rows set aside until there are enough to work on, and a number for each. */
    tile held;
    table held_values;
    bool chunk_ends;
    lookahead upcoming;
    void *memory;
} workspace;

typedef struct sweep {
    fg_problem *problem;
    /* Does one packed tile; false when out of memory. */
    bool (*visit)(const struct sweep *sweep, workspace *w);
    const void *context;
    bool packs_all; /* `visit` cannot work on coordinates left in place */
    ptrdiff_t least_tile_rows, held_rows;
    double work_per_row;    /* beyond reading it, in multiply-adds */
    ptrdiff_t partial_size; /* it starts as zeros */
    /* Is given each chunk's partial, in order. */
    void (*merge)(const struct sweep *sweep, const real *partial);
} sweep;

#define run_sweep VARIANT(fg_run_sweep)
fg_status run_sweep(const sweep *s);

/* A sparse entry costs about as much as this many dense ones. */
enum { SPARSE_COST = 8 };

INLINE double work_to_read_row(const fg_problem *problem) {
    return problem->layout.n_dense + SPARSE_COST * problem->block.entries_per_row;
}

#endif
