/* A copy of a block by columns, and the subproblem whose H is Z' C Z for some of them. */
#ifndef FG_COLUMNS_H
#define FG_COLUMNS_H

#include "lasso/subproblem.h"
#include "tile/model.h"

/* A column for each coordinate. Sparse coordinate n_dense + j has the entries starts[j] .. ends[j] - 1. */
typedef struct {
    ptrdiff_t n_rows, n_dense;
    double *dense; /* n_dense x n_rows */
    int64_t *starts, *ends;
    int32_t *rows;
    double *values;
    int n_threads;
} fg_columns;

/* Without `values`, adds to `ends` the most entries that each sparse column can have. With them, fills the
 * columns, going on from `ends`. Repeated entries are summed, and rows without weight are left empty. */
FG_FLOAT64_KERNEL(fg_status, fg_copy_columns, (fg_problem * problem, fg_columns *columns))

/* The row that holds most of an unknown's curvature, and its share of that. */
typedef struct {
    int64_t row;
    double share;
} fg_peak;

/* Unknown k * n_chosen + j is output k's coefficient of column chosen[j].
 *
 * With several outputs, a row's C is diag(c) - c c' / sum(c), as for softmax. `image` has a line of n_rows
 * for each output, which holds curvature * (Z step), and one more for their sum. `inverse` has as many, of 1
 * / curvature and then -1 / sum(c), or 0 in place of infinity. So step' H step is the sum of inverse *
 * image^2.
 *
 * With one output, `curvature` holds the square root of C, and `inverse` ones. fg_column_diagonal multiplies
 * the chosen columns by it into `scaled`, so that an entry then reaches into one table of rows and not two.
 */
typedef struct {
    const fg_columns *columns;
    ptrdiff_t n_chosen, n_outputs;
    const int64_t *chosen;
    const double *curvature, *inverse;
    ptrdiff_t
        intercept; /* with one output, an unknown without kink or bound whose column is constant; or -1 */
    const int64_t *scaled_starts;
    double *scaled, *diagonal, *image;
    double *overlap; /* the intercept's line of H */
    fg_peak *peaks;
} fg_column_hessian;

FG_FLOAT64_KERNEL(void, fg_column_diagonal, (const fg_column_hessian *h))

/* Coordinate descent, forth and back, with extrapolation. It stops at the tolerance, or after reading about
 * `budget` entries. Returns how many it read, or -1 if memory ran out. */
FG_FLOAT64_KERNEL(double, fg_column_descent, (fg_subproblem * s, const fg_column_hessian *h, double budget))

#endif
