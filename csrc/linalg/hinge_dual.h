/* Coordinate ascent on the dual of the squared hinge loss with a ridge, for sparse rows.
 *
 * The dual has a variable `amount` >= 0 for each row, and maximises
 *
 *     sum of amount * (margin - softness * amount / 2)  -  |coef|^2 / 2,    coef = sum of amount * sign *
 * row.
 *
 * Rows are visited about as often as their visits have paid (Glasmachers and Dogan's adaptive coordinate
 * frequencies), so settled rows cost little, and the few that pull against each other get many turns. */
#ifndef FG_HINGE_DUAL_H
#define FG_HINGE_DUAL_H

#include <stdint.h>

#include "runtime/pool.h"

enum { FG_SPARE_VISITS = 8 };

/* All that a visit needs of one row, in one cache line. */
typedef struct {
    int64_t start, end; /* of its entries */
    double sign, margin, softness;
    double step; /* one over the dual's curvature */
    double amount;
    float frequency, credit; /* visits in an average sweep, and the fraction of one that it is owed */
} fg_dual_row;

typedef struct {
    fg_dual_row *rows;
    int32_t n_rows;
    const int32_t *index;
    const double *value;
    double *coef;
    /* The intercept moves like the coefficient of a column whose square is `intercept_weight`, but after each
     * sweep its penalty is centred anew. That drives `imbalance`, the sum of amount * sign, to zero. */
    double intercept, intercept_weight, imbalance;
    double mean_gain; /* of recent visits */
    int32_t *order;   /* room for 2 * n_rows + FG_SPARE_VISITS */
    uint64_t random;
    fg_interrupt interrupt;
} fg_hinge_dual;

/* Sets `step` to each row's squared length. `coef` must be zero, and is left so. */
void fg_hinge_dual_measure(fg_hinge_dual *dual);

/* About n_rows visits. Returns what they gained. */
double fg_hinge_dual_sweep(fg_hinge_dual *dual);

#endif
