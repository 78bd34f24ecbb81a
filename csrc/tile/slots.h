/* Tables over a model's slots: coefficients on their way into a pass, and sums on their way out. */
#ifndef FG_SLOTS_H
#define FG_SLOTS_H

#include "tile/tile.h"

/* The stride of a row over all the slots. */
INLINE ptrdiff_t slot_stride(const fg_problem *problem) { return padded(problem->layout.n_slots); }

/* With a sparse slot's outputs side by side, an entry costs one cache miss and not one for each output. That
 * pays if there are enough entries for the work of rearranging. */
INLINE bool groups_outputs(const fg_problem *problem) {
    const ptrdiff_t n_sparse = problem->layout.n_slots - problem->layout.n_dense;
    return problem->loss.n_outputs > 2 && n_sparse > 0 &&
           4 * problem->block.n_rows * problem->block.entries_per_row > n_sparse;
}

INLINE ptrdiff_t slot_table_size(const fg_problem *problem) {
    return problem->loss.n_outputs * (slot_stride(problem) + (groups_outputs(problem) ? 2 * LANES : 0));
}

INLINE table slot_table(const fg_problem *problem, real *data) {
    const int n_outputs = problem->loss.n_outputs;
    const ptrdiff_t dense_stride = padded(problem->layout.n_dense);
    if (groups_outputs(problem))
        return (table){data, dense_stride, n_outputs, data + n_outputs * dense_stride};
    return (table){data, slot_stride(problem), n_outputs};
}

/* Adds such a table to the caller's doubles, if there are any. */
#define add_slots VARIANT(fg_add_slots)
void add_slots(double *to, const fg_problem *problem, const real *data);

/* The caller's doubles as tables over the slots; `second` may be NULL. False when out of memory. */
typedef struct {
    table first, second;
    void *memory; /* to free */
} slot_tables;
#define borrow_slots VARIANT(fg_borrow_slots)
bool borrow_slots(slot_tables *to, const fg_problem *problem, const double *first, const double *second);

#endif
