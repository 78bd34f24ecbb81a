#include "tile/coordinates.h"

#include "runtime/arena.h"

/* Copies the doubles into the table, or adds the table to them. */
INLINE void transfer(bool loading, const fg_problem *problem, table t, double *doubles) {
    enum { SIDE = 64 }; /* coordinates that are rearranged together, within the cache */
    const ptrdiff_t n_coordinates = problem->layout.n_coordinates,
                    n_in_rows = t.sparse ? problem->layout.n_dense : n_coordinates;
#define TRANSFER(in_table)                                               \
    (loading ? (void)((in_table) = (real)doubles[k * n_coordinates + j]) \
             : (void)(doubles[k * n_coordinates + j] += (in_table)))
    for (int k = 0; k < t.n_outputs; k++)
        for (ptrdiff_t j = 0; j < n_in_rows; j++) TRANSFER(table_row(t, k)[j]);
    for (ptrdiff_t first = n_in_rows; first < n_coordinates; first += SIDE)
        for (int k = 0; k < t.n_outputs; k++)
            for (ptrdiff_t j = first; j < first + SIDE && j < n_coordinates; j++)
                TRANSFER(t.sparse[(j - n_in_rows) * t.n_outputs + k]);
#undef TRANSFER
}

void add_coordinates(double *to, const fg_problem *problem, const real *data) {
    if (to) transfer(false, problem, coordinate_table(problem, (real *)data), to);
}

bool borrow_coordinates(coordinate_tables *to, const fg_problem *problem, const double *first,
                        const double *second) {
    const ptrdiff_t n_dense = problem->layout.n_dense, n_coordinates = problem->layout.n_coordinates;
    const int n_outputs = problem->loss.n_outputs;
    /* Only dense coordinates need padding, so a few sparse rows need not pay for copying a million
     * coefficients. */
    if (FG_BITS == 64 && !groups_outputs(problem) && (n_dense == 0 || n_coordinates >= n_dense + LANES)) {
        *to = (coordinate_tables){{(real *)first, n_coordinates, n_outputs},
                                  {(real *)second, n_coordinates, n_outputs}};
        return true;
    }
    const ptrdiff_t size = coordinate_table_size(problem);
    arena a = {0};
    TAKE(&a, real, (second ? 2 : 1) * size);
    if (!arena_allocate(&a)) return false;
    real *data = TAKE(&a, real, (second ? 2 : 1) * size);
    *to = (coordinate_tables){coordinate_table(problem, data),
                              coordinate_table(problem, data + (second ? size : 0)), a.memory};
    if (first) transfer(true, problem, to->first, (double *)first);
    if (second) transfer(true, problem, to->second, (double *)second);
    return true;
}
