/* Several models in one read of a block, and the dual points that certify them. */
#ifndef FG_MODELS_H
#define FG_MODELS_H

#include "runtime/dispatch.h"
#include "tile/model.h"

typedef enum {
    /* `coef` holds the models. Totals are their losses. */
    FG_LOSSES,
    /* `coef` holds the models, then a step for each, then an anchor. A row's slope is shifted by its
     * curvature at the anchor times the step's change of its predictor. Totals are upper bounds on the rows'
     * Fenchel gaps
     *
     *     loss(eta) + conjugate(shifted slope) - eta * shifted slope,
     *
     * and may be infinite. The first kind goes on with the shifts, and the second with the shifted slopes. */
    FG_SHIFTS,
    FG_SHIFTED_SLOPES,
    /* `slopes` are given, and there are no totals. */
    FG_GIVEN_SLOPES,
} fg_models_job;

typedef struct {
    fg_models_job job;
    int n_models;
    bool trusts_curvature; /* takes each row's loss for a parabola, which makes the Fenchel gap a formula */
    const double *coef;
    double *totals;   /* the rows' weight, and then one for each model */
    double *slopes;   /* n_models x n_outputs x n_rows, weighted; or NULL */
    double *gradient; /* n_models x n_outputs x n_coordinates, to which slopes Z is added; or NULL */
} fg_models;

FG_FLOAT64_KERNEL(fg_status, fg_evaluate_models, (fg_problem * problem, const fg_models *request))

#endif
