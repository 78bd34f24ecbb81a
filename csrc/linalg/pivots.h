/* An active-set method for the problem of coordinate_descent.h. Its pace does not depend on how correlated the
 * coordinates are, and the Hessian may be singular. */
#ifndef FG_PIVOTS_H
#define FG_PIVOTS_H

#include <stddef.h>
#include <stdint.h>

#include "runtime/dispatch.h"
#include "runtime/pool.h"

/* The first `count` entries of `members` are the coordinates that may move. The upper triangle of `factor`
 * holds the Cholesky factor of their Hessian, with its diagonal raised by the share `jitter`. */
typedef struct {
    ptrdiff_t n, count;
    int64_t *members; /* n */
    void *factor;     /* n x n */
    void *scratch;    /* 5 x n, zeros */
    double jitter;
    fg_interrupt interrupt;
} fg_pivot_set;

/* Goes to the best point with the members' signs, dropping each member that reaches zero on the way; admits
 * the zeros that gain more than `tolerance`; and so on. Says whether that ended within about max_pivots. */
FG_KERNEL(bool, fg_pivot,
          (fg_pivot_set * set, const void *hessian, const void *l1, void *x, void *slope, double tolerance,
           ptrdiff_t max_pivots))

#endif
