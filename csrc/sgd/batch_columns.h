/* The sparse columns of one batch of a stream, in time proportional to its entries. */
#ifndef FG_BATCH_COLUMNS_H
#define FG_BATCH_COLUMNS_H

#include "sgd/history.h"

/* The batch's sparse entries again, as CSR arrays over only the columns that they use. */
typedef struct {
    ptrdiff_t n_stored_dense; /* the design's columns that come before the block's sparse ones */
    const int64_t *promoted;  /* the design's columns whose entries go to `dense` instead */
    ptrdiff_t n_promoted;
    const double *weight; /* of each row, or NULL */

    void *dense; /* n_rows x n_promoted zeros to add to: bytes for category codes, and otherwise doubles */
    int64_t *row_starts;
    int32_t *places;
    double *values;
    int64_t *columns;                /* the design's, in order of first use */
    double *sum, *squares, *max_abs; /* weighted, for each of those */
} fg_narrow_batch;

/* Each array for entries or columns needs room for the block's entries and the promoted columns, and one
 * more. Returns the number of columns. The history's `record_of` is borrowed meanwhile. */
FG_FLOAT64_KERNEL(ptrdiff_t, fg_narrow,
                  (const fg_block *, const fg_sparse_history *, const fg_narrow_batch *))

/* A batch's moments, and the terms of `scale_for` and `sparse_top` in conditioning.py. */
typedef struct {
    const double *sum, *squares;
    double *max_abs;            /* becomes the largest size of all rows so far */
    double weight, mean_weight; /* of all rows so far */
    double ridge;
    double least_share; /* of the largest square, for a mean square; 0 leaves every scale at 1 */
    double leap;

    /* Out, over the columns as they are now scaled. */
    double total_squares, squared_sums, most_squares;
    bool has_leapt; /* some column's largest size is over `leap` times what it was */
} fg_batch_moments;

/* Adds the batch to the values' squares, and sets their scales. */
FG_FLOAT64_KERNEL(void, fg_rescale, (const fg_column_values *, fg_batch_moments *))

#endif
