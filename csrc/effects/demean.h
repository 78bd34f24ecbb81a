/* Passes over rows that are sorted by their largest factor, whose levels are called groups. */
#ifndef FG_DEMEAN_H
#define FG_DEMEAN_H

#include "runtime/dispatch.h"
#include "tile/model.h"

enum { FG_BUNDLE = 4 }; /* columns that share a pass; tables have one row of this many for each level */
typedef double fg_bundle __attribute__((vector_size(FG_BUNDLE * sizeof(double)), aligned(8), may_alias));

/* Rows of weighted sums: of the squared residuals if there are `sums`, of the squared means, and, if there
 * are `residuals`, their Gram matrix. */
enum { FG_N_TOTALS = 2 + FG_BUNDLE };

typedef struct {
    ptrdiff_t n_groups, n_levels, n_others;
    const int64_t *starts; /* of each group's rows, and their end */
    const int32_t *codes;  /* rows x n_others: the levels of the other factors, numbered together */
    const double *weights; /* NULL for ones */
    int n_threads;
} fg_grouped_rows;

/* Takes from each column the `effects` of the other factors, and then each group's weighted mean. */
typedef struct {
    ptrdiff_t n_columns;
    const double *columns; /* n_columns x rows; NULL for zeros */
    const double *effects; /* a table by level */
    const double *inverse; /* of each group's weight, or of that plus a penalty */
    const double *pull;    /* a table by group, added to the weighted sums behind the means; may be NULL */
    /* The results. Without `sums` the pass gives `means`, and `residuals` if there are columns. */
    double *sums;      /* a table by level, of the weighted residuals */
    double *squares;   /* see FG_N_TOTALS */
    double *means;     /* a table by group */
    double *residuals; /* as `columns` */
} fg_demeaning;
FG_FLOAT64_KERNEL(fg_status, fg_demean, (const fg_grouped_rows *rows, const fg_demeaning *pass))

/* The weighted least-squares problem of a Newton step from `predictor + length * step`. */
typedef struct {
    ptrdiff_t n_rows;
    fg_loss loss;
    const double *y, *prior, *predictor, *step; /* `prior` holds the rows' own weights, or is NULL */
    double length;
    double *moved, *weights, *working; /* the new predictor, its curvature, and minus its slope over that */
    int n_threads;
} fg_reweighting;
/* Returns the weighted sum of the losses. */
FG_FLOAT64_KERNEL(double, fg_reweight, (const fg_reweighting *pass))

/* out = base + the sum of each line times its multiple. `out` may be `base`. */
typedef struct {
    ptrdiff_t n_rows, n_lines;
    const double *base, *multiples, *lines;
    double *out;
    int n_threads;
} fg_line_sum;
FG_FLOAT64_KERNEL(void, fg_add_lines, (const fg_line_sum *pass))

#endif
