/* Solvers of the subproblem whose H is a symmetric n x n matrix. Both keep `slope` equal to
 * gradient + H step, and say whether they reached the tolerance. */
#ifndef FG_GRAM_H
#define FG_GRAM_H

#include <stdint.h>

#include "lasso/subproblem.h"

/* Cyclic coordinate descent. */
FG_FLOAT64_KERNEL(bool, fg_gram_descent,
                  (fg_subproblem * s, const double *hessian, double *slope, int max_sweeps))

/* The upper triangle of `factor` holds the Cholesky factor of H + diag(ridge) over the first `count` of
 * `members`, with its diagonal raised by the share `jitter`. */
typedef struct {
    ptrdiff_t count;
    int64_t *members; /* n */
    double *factor;   /* n x n */
    double *scratch;  /* 5 x n */
    double jitter;
} fg_active_set;

/* An active-set method, whose pace does not depend on how correlated the unknowns are. H may be singular.
 * It makes the free unknowns the members; goes to their best values, dropping each that is stopped on the
 * way; admits the steepest of the others; and so on. The set can be passed again with the same H and ridge.
 */
FG_FLOAT64_KERNEL(bool, fg_gram_pivots,
                  (fg_subproblem * s, const double *hessian, double *slope, fg_active_set *set,
                   ptrdiff_t max_pivots))

#endif
