/* One optimizer step over any number of arrays, shared among threads. */
#ifndef FG_STEP_H
#define FG_STEP_H

#include <stddef.h>

#include "runtime/dispatch.h"
#include "rules/rule_settings.h"

/* A parameter array, with a gradient and state of its precision whose elements lie in the same order. */
typedef struct {
    void *param;
    const void *grad; /* NULL skips the array */
    void *state[FG_STATE_COUNT];
    ptrdiff_t size;
    fg_precision precision;
    const fg_rule *rule;
    double lr;
    int64_t count;       /* steps taken; advanced unless every element was refused */
    ptrdiff_t n_refused; /* set by the step: the elements left alone, because of their gradient */
    ptrdiff_t end;       /* the step's own: where the array ends if all are laid end to end */
} fg_step_array;

typedef enum {
    FG_STEP_APPLIED,
    FG_STEP_PARTLY_APPLIED, /* to every element but those refused */
    FG_STEP_NOT_APPLIED     /* n_refused is non-zero in the arrays at fault */
} fg_step_outcome;

/* A positive clip_norm first scales all gradients, as one vector, to at most that length. */
fg_step_outcome fg_step(fg_step_array *arrays, ptrdiff_t n_arrays, double clip_norm, int n_threads);

/* The kernels, on n elements from `first`. One returns the number refused, and the other the sum of the
 * squares of `scale` times the gradient. */
FG_KERNEL(ptrdiff_t, fg_update_range,
          (const fg_step_array *array, ptrdiff_t first, ptrdiff_t n, const fg_rule_step *step))
FG_KERNEL(double, fg_grad_squares, (const fg_step_array *array, ptrdiff_t first, ptrdiff_t n, double scale))

#endif
