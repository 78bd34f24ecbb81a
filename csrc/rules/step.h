/* One optimizer step over any number of arrays, shared among threads. */
#ifndef FG_STEP_H
#define FG_STEP_H

#include <stddef.h>

#include "rules/rows.h"
#include "rules/rule_settings.h"
#include "runtime/dispatch.h"

/* A parameter array, with state whose elements lie in the same order. So do the gradient's, unless it is
 * `rows`: then it holds their entries one after another. Neither is stored wider than the arithmetic. */
typedef struct {
    void *param;
    const void *grad; /* NULL skips the array */
    void *state[FG_STATE_COUNT];
    fg_rows rows;
    ptrdiff_t size; /* of the elements that have a gradient; for `rows`, the step sets it */
    fg_format param_format, grad_format, state_format;
    const fg_rule *rule;
    double lr;
    int64_t count;       /* steps taken; advanced unless every element was refused */
    ptrdiff_t n_refused; /* set by the step: the elements left alone, because of their gradient */
    ptrdiff_t end;       /* the step's own: where the array ends if all are laid end to end */
} fg_step_array;

static inline fg_precision fg_arithmetic(const fg_step_array *array) {
    return array->param_format == FG_AS_FLOAT64 ? FG_FLOAT64 : FG_FLOAT32;
}

typedef enum {
    FG_STEP_APPLIED,
    FG_STEP_PARTLY_APPLIED, /* to every element but those refused */
    FG_STEP_NOT_APPLIED,    /* n_refused is non-zero in the arrays at fault */
    FG_STEP_NO_MEMORY       /* and not applied */
} fg_step_outcome;

/* A positive clip_norm first scales all gradients, as one vector, to at most that length. */
fg_step_outcome fg_step(fg_step_array *arrays, ptrdiff_t n_arrays, double clip_norm, int n_threads);

/* The kernels, on n elements from `first`; distinct rows count as laid end to end. One returns the number
 * refused, and the other the sum of the squares of `scale` times the gradient. */
FG_KERNEL(ptrdiff_t, fg_update_range,
          (const fg_step_array *array, ptrdiff_t first, ptrdiff_t n, const fg_rule_step *step))
FG_KERNEL(double, fg_grad_squares, (const fg_step_array *array, ptrdiff_t first, ptrdiff_t n, double scale))

#endif
