/* Bounds on the variables, and the step of L-BFGS within them. */
#ifndef FG_BOX_H
#define FG_BOX_H

#include "linalg/lbfgs.h"

/* A position with its bounds. */
typedef struct {
    ptrdiff_t size;
    const void *x, *lower, *upper;
} fg_boxed;

/* The largest multiple of `direction` that can be added to x. */
FG_KERNEL(double, fg_room, (fg_boxed at, const void *direction))
/* The nearest position within the bounds. */
FG_KERNEL(void, fg_clip, (fg_boxed at, void *out))
/* Whether a bound keeps some variable from going downhill. */
FG_KERNEL(bool, fg_any_held, (fg_boxed at, const void *gradient))
/* The gradient, with zeros where a bound keeps the variable from going downhill. */
FG_KERNEL(void, fg_project, (fg_boxed at, const void *gradient, void *out))
/* `end`, moved onto each bound that the step from x has passed or missed only by rounding. */
FG_KERNEL(void, fg_snap, (fg_boxed at, const void *end, void *out))

/* Writes a `step` that lowers the history's quadratic model within the bounds.
 * Returns false if it finds none. `diagonal` has room for a vector, and `work` for fg_box_work doubles. */
FG_KERNEL(bool, fg_bounded_step,
          (const fg_history *history, fg_boxed at, const void *gradient, void *step, void *diagonal,
           double *work))

static inline ptrdiff_t fg_box_work(const fg_history *history) {
    const ptrdiff_t n = history->count;
    return (fg_history_tasks(history) + 1) * (5 * n * n + 2 * n);
}

#endif
