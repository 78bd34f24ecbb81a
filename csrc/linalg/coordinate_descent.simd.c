#include "linalg/coordinate_descent.h"

#include "simd/simd.h"

/* Returns about twice what the sweep gained. */
static double sweep_coordinates(ptrdiff_t n, const real *hessian, const real *l1, real *x,
                                real *restrict slope, bool zeros_too) {
    double gain = 0;
    for (ptrdiff_t j = 0; j < n; j++) {
        const real *row = hessian + j * n;
        if ((x[j] == 0 && !zeros_too) || !(row[j] > 0)) continue;
        const real pull = row[j] * x[j] - slope[j];
        const real best = pull > l1[j]    ? (pull - l1[j]) / row[j]
                          : pull < -l1[j] ? (pull + l1[j]) / row[j]
                                          : 0;
        const real change = best - x[j];
        if (change == 0) continue;
        x[j] = best;
        gain += row[j] * change * change;
        for (ptrdiff_t i = 0; i < n; i++) slope[i] += change * row[i];
    }
    return gain;
}

bool VARIANT(fg_coordinate_descent)(ptrdiff_t n, const void *hessian, const void *l1, void *x, void *slope,
                                    double tolerance, int max_sweeps) {
    /* Zeros mostly stay zeros, so they are visited only when the others have settled, and now and then. */
    bool settled = true;
    for (int i = 0; i < max_sweeps; i++) {
        const bool zeros_too = settled || i % 8 == 0;
        settled = sweep_coordinates(n, hessian, l1, x, slope, zeros_too) <= tolerance;
        if (settled && zeros_too) return true;
    }
    return false;
}
