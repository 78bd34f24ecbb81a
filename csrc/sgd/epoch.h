/* One epoch of mini-batch descent over a block. */
#ifndef FG_EPOCH_H
#define FG_EPOCH_H

#include "rules/rule_settings.h"
#include "runtime/dispatch.h"
#include "tile/model.h"

/* The rule steps `param`, of which the coordinates' coefficients are a linear function: `mixing` times the
 * dense part, if there is a mixing matrix, and `scale` times the rest. */
typedef struct {
    fg_rule rule;
    double *param, *state[FG_STATE_COUNT]; /* n_outputs x n_coordinates; NULL for state that the rule lacks */
    const double *mixing;                  /* n_dense x n_dense, or NULL */
    const double *scale;   /* 1 for dense coordinates; for sparse ones, of two significant bits */
    const double *l2, *l1; /* for each coordinate's coefficient; or NULL */
    bool varies_by_column; /* otherwise those are the same for all sparse coordinates */

    ptrdiff_t batch_size;
    const double *rates; /* one for each batch */
    int64_t steps_before;
    double mean_weight;
    bool even_steps; /* a short last batch takes a step in proportion, not a whole one */
    bool shuffle;
    uint64_t seed;

    double loss;  /* out: the weighted sum, each row's from before its step */
    bool refused; /* out: some gradient was not finite, and the epoch was cut short */
} fg_epoch_plan;

FG_KERNEL(fg_status, fg_epoch, (fg_problem * problem, fg_epoch_plan *plan))

#endif
