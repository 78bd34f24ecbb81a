/* The two operations that the subproblem's solvers spend their time in. */
#ifndef FG_LASSO_VECTORS_H
#define FG_LASSO_VECTORS_H

#include "simd/simd.h"

INLINE void add_multiple(real *restrict to, real factor, const real *restrict from, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + LANES <= n; i += LANES) vstore(to + i, vfma(vsplat(factor), vload(from + i), vload(to + i)));
    if (i < n)
        vstore_first(to + i, vfma(vsplat(factor), vload_first(from + i, n - i), vload_first(to + i, n - i)),
                     n - i);
}

INLINE real dot(const real *a, const real *b, ptrdiff_t n) {
    vec sum[4] = {{0}};
    ptrdiff_t i = 0;
    for (; i + 4 * LANES <= n; i += 4 * LANES) UNROLL
    for (int v = 0; v < 4; v++) sum[v] = vfma(vload(a + i + v * LANES), vload(b + i + v * LANES), sum[v]);
    for (; i + LANES <= n; i += LANES) sum[0] = vfma(vload(a + i), vload(b + i), sum[0]);
    if (i < n) sum[1] = vfma(vload_first(a + i, n - i), vload_first(b + i, n - i), sum[1]);
    return vsum((sum[0] + sum[1]) + (sum[2] + sum[3]));
}

#endif
