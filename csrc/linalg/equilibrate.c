#include "linalg/equilibrate.h"

#include <math.h>

void fg_equilibrate(ptrdiff_t n, const double *matrix, double *restrict unit, double *restrict scaled) {
    for (ptrdiff_t i = 0; i < n; i++) unit[i] = matrix[i * n + i] > 0 ? 1 / sqrt(matrix[i * n + i]) : 1;
    for (ptrdiff_t i = 0; i < n; i++) {
        for (ptrdiff_t j = 0; j < n; j++) scaled[i * n + j] = matrix[i * n + j] * unit[j] * unit[i];
        scaled[i * n + i] = 1;
    }
}
