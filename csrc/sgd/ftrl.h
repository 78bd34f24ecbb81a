/* Follow the proximally regularised leader (FTRL-Proximal), for a stream of sparse rows.
 *
 * A coefficient is a closed form in its column's two sums and the stream's totals. So the penalty costs
 * nothing for the columns that a row lacks, and a step only adds to the sums of those that it has. */
#ifndef FG_FTRL_H
#define FG_FTRL_H

#include "runtime/dispatch.h"
#include "tile/model.h"

typedef struct {
    int64_t tally; /* the last call that used the column, above a byte that counts its values */
    double max_abs;
} fg_ftrl_size;

typedef struct {
    double pull; /* the summed gradients, less each step's proximal term */
    double root; /* of the summed squares of the gradients */
} fg_ftrl_sums;

/* Each column has a size, and sums for each output. They lie apart because different threads write them. */
typedef struct {
    fg_ftrl_size *sizes;
    fg_ftrl_sums *sums;
} fg_ftrl_records;

/* Over the rows so far that have weight. */
typedef struct {
    double n_rows, weight;
    double squares; /* of the entries, each over its column's size */
    double l2, l1;  /* each row's penalty times its weight */
} fg_ftrl_totals;

typedef struct {
    /* In order of first use, and then zeros, with room for every column. The first stands for the unused. */
    fg_ftrl_records records;
    int32_t *record_of; /* each column */
    ptrdiff_t n_records;
    int n_outputs;
    double typical_size; /* of an entry */
    fg_ftrl_totals totals;
} fg_ftrl;

typedef struct {
    int64_t number; /* of the call, from 1 */
    double l2, l1;
    double *intercepts;        /* for each output; NULL without an intercept */
    double *intercept_squares; /* of its summed slopes; for least squares, of y's distances from it */
    bool shuffle;
    uint64_t seed;

    /* Each column that the call has used, with its record as it was. */
    int32_t *used;
    fg_ftrl_records before;
    ptrdiff_t n_used;

    double loss;    /* out: the weighted sum, each row's from before its step; not finite if a step was not */
    double penalty; /* out: on the columns that this block adds to `used`, as it finds them */
} fg_ftrl_call;

/* Steps through a block, whose only dense coordinate may be the intercept. No row may repeat a column. */
FG_FLOAT64_KERNEL(fg_status, fg_ftrl_steps, (fg_problem *, fg_ftrl *, fg_ftrl_call *))
/* Writes a row of `count` coefficients for each output. */
FG_FLOAT64_KERNEL(void, fg_ftrl_coefficients,
                  (const fg_ftrl *, const int64_t *columns, ptrdiff_t count, double *coef))

#endif
