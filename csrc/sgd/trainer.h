/* The steps of an epoch, on rows that have been gathered for them. */
#ifndef FG_TRAINER_H
#define FG_TRAINER_H

#include "runtime/arena.h"
#include "runtime/denormals.h"
#include "sgd/direct.h"
#include "sgd/renumber.h"

enum { MOST_GATHERED_ROWS = 256 };

typedef struct {
    fg_problem *problem;
    fg_epoch_plan *plan;
    lazy_params active;
    const direct_steps *direct; /* or NULL */
    tile mixing;
    table eta, slope, curvature, mixed;
    ptrdiff_t most_rows; /* to work on at once */
    ptrdiff_t step, rows_in_batch, rows_left;
    ptrdiff_t work; /* multiplications, roughly, since the last look for Ctrl-C */
    fg_float_mode callers_mode;
    double loss;
    bool stopped; /* by a gradient that is not finite, or by Ctrl-C */
} trainer;

/* A tile; for lazy steps the numbering of its batches' columns, and for direct ones its entries' factors. */
typedef struct {
    _Alignas(CACHE_LINE) tile tile;
    fg_space distinct, places; /* both from the position of each batch's first entry */
    fg_space forward, backward;
    int32_t n_distinct[MOST_GATHERED_ROWS];
} gathered_rows;

#define start_trainer VARIANT(fg_start_trainer)
#define train VARIANT(fg_train)

/* Makes room in `memory` for tiles of this many rows. False when out of memory. */
bool start_trainer(trainer *t, arena *memory, ptrdiff_t tile_rows);
/* Takes a step at the end of each batch. A batch may span tiles, unless steps are lazy or direct. Call
 * it on the thread that began the epoch, since it looks for Ctrl-C. */
void train(trainer *t, const gathered_rows *gathered);

/* What each row's gradient counts for in a step. */
INLINE double share_of_row(const fg_epoch_plan *plan, ptrdiff_t rows_in_batch) {
    return 1 / (plan->mean_weight * (plan->even_steps ? plan->batch_size : rows_in_batch));
}

#endif
