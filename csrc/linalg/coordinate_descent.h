/* Coordinate descent, the inner solver of proximal Newton. */
#ifndef FG_COORDINATE_DESCENT_H
#define FG_COORDINATE_DESCENT_H

#include <stddef.h>

#include "runtime/dispatch.h"

/* Lowers slope . (x - x0) + (x - x0)' hessian (x - x0) / 2 + sum(l1 |x|), where x0 is x on entry, for
 * a symmetric n x n hessian. `slope` is kept up to date. Stops after max_sweeps, or after a sweep over
 * every coordinate that gains no more than `tolerance`, and says whether it was the latter. The arrays
 * are of the kernel's precision. */
FG_KERNEL(bool, fg_coordinate_descent,
          (ptrdiff_t n, const void *hessian, const void *l1, void *x, void *slope, double tolerance,
           int max_sweeps))

#endif
