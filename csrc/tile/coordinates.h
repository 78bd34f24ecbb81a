/* Tables over a model's coordinates: coefficients on their way into a pass, and sums on their way out. */
#ifndef FG_COORDINATES_H
#define FG_COORDINATES_H

#include "tile/tile.h"

/* The stride of a row over all the coordinates. */
INLINE ptrdiff_t coordinate_stride(const fg_problem *problem) {
    return padded(problem->layout.n_coordinates);
}

/* With a sparse coordinate's outputs side by side, an entry costs one cache miss and not one for each output.
 * That pays if there are enough entries for the work of rearranging. */
INLINE bool groups_outputs(const fg_problem *problem) {
    const ptrdiff_t n_sparse = problem->layout.n_coordinates - problem->layout.n_dense;
    return problem->loss.n_outputs > 2 && n_sparse > 0 &&
           4 * problem->block.n_rows * problem->block.entries_per_row > n_sparse;
}

INLINE ptrdiff_t coordinate_table_size(const fg_problem *problem) {
    return problem->loss.n_outputs * (coordinate_stride(problem) + (groups_outputs(problem) ? 2 * LANES : 0));
}

INLINE table coordinate_table(const fg_problem *problem, real *data) {
    const int n_outputs = problem->loss.n_outputs;
    const ptrdiff_t dense_stride = padded(problem->layout.n_dense);
    if (groups_outputs(problem))
        return (table){data, dense_stride, n_outputs, data + n_outputs * dense_stride};
    return (table){data, coordinate_stride(problem), n_outputs};
}

/* Adds such a table to the caller's doubles, if there are any. */
#define add_coordinates VARIANT(fg_add_coordinates)
void add_coordinates(double *to, const fg_problem *problem, const real *data);

/* The caller's doubles as tables over the coordinates; `second` may be NULL. False when out of memory. */
typedef struct {
    table first, second;
    void *memory; /* to free */
} coordinate_tables;
#define borrow_coordinates VARIANT(fg_borrow_coordinates)
bool borrow_coordinates(coordinate_tables *to, const fg_problem *problem, const double *first,
                        const double *second);

#endif
