/* The passes over a block. With Z the block's rows in coordinates, the linear predictor is eta = Z coef +
 * offset. Sums are added to the arrays given, and are weighted but not divided by anything. */
#ifndef FG_PASS_H
#define FG_PASS_H

#include "runtime/dispatch.h"
#include "tile/model.h"

/* The loss and its derivatives. An output is computed only if its pointer is not NULL. */
typedef struct {
    const double *coef;
    double *totals;          /* always wanted: the sums of the losses and of the weights */
    double *total_curvature; /* for each output: the diagonal that a column of ones would have */
    double *gradient;
    double *diagonal;  /* of the Hessian */
    double *curvature; /* n_outputs x n_rows: what fg_product needs to know of this point */
    double *hessian;   /* n_pairs x n_coordinates x n_coordinates: the block for each pair of outputs */
    const int32_t *pairs;
    ptrdiff_t n_pairs;
    /* If given, the Hessian is an unbiased estimate. A row enters it with probability
     * min(1, sum of importance * curvature * z^2 over outputs and coordinates), decided by its number. */
    const double *importance;
    /* If given, the `curvature` of another pass over these rows stands in for `coef`. Only the diagonal and
     * the Hessian are then meaningful. */
    const double *known_curvature;
} fg_derivatives;
FG_KERNEL(fg_status, fg_differentiate, (fg_problem * problem, const fg_derivatives *request))

/* product += Hessian direction, at `coef`, or more cheaply at the point that `curvature` came from. */
FG_KERNEL(fg_status, fg_product,
          (fg_problem * problem, const double *coef, const double *curvature, const double *direction,
           double *product))

/* `by_coordinate` has four rows: the sums of z and z^2, and, among rows with weight, the largest z and -z.
 * The range of a sparse coordinate always includes zero. */
FG_KERNEL(fg_status, fg_moments, (fg_problem * problem, double *by_coordinate, double *total_weight))

/* One row of results for each row of the block. */
typedef enum {
    FG_PREDICTOR,         /* n_outputs */
    FG_MEAN,              /* n_outputs: the inverse link, or softmax's probabilities */
    FG_PROBABILITIES,     /* 2: of a logistic model's classes */
    FG_LOG_PROBABILITIES, /* of each class, for a logistic or softmax model */
    FG_LABEL,             /* 1: the likeliest class's entry in `labels`, copied bit for bit */
    FG_TERMS,             /* 3: a single output's loss, slope and observed curvature, unweighted */
    FG_COORDINATES,       /* n_coordinates: the row of Z itself */
} fg_row_result;
typedef struct {
    const double *coef, *intercepts; /* the latter, one for each output, are added to the predictors */
    const char *labels;
    ptrdiff_t label_bytes; /* of each; also of each result, if those are labels */
    fg_row_result result;
    double *out;
    ptrdiff_t width;
    _Atomic bool finite; /* cleared if any predictor is not */
} fg_row_map;
FG_KERNEL(fg_status, fg_map_rows, (fg_problem * problem, fg_row_map *map))

#endif
