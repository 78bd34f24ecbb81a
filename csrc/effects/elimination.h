/* A sparse L D L' factor of a positive definite matrix, by minimum degree, as far as a budget allows.
 *
 * The unknowns that are left over keep only their diagonal. Chains, trees and bands, on which conjugate
 * gradients are slow, are cheap to eliminate; what is dear to eliminate is well connected. */
#ifndef FG_ELIMINATION_H
#define FG_ELIMINATION_H

#include "effects/demean.h"

typedef struct {
    int32_t pivot, other;
    double multiplier;
} fg_multiplier;

typedef struct {
    ptrdiff_t n, n_eliminated, n_multipliers;
    double *diagonal;           /* the matrix's on entry, and D on return */
    fg_multiplier *multipliers; /* the entries of L in the order of elimination; the caller frees them */
    fg_interrupt interrupt;
} fg_sparse_factor;

/* The matrix is CSR without repeats, and is read above its diagonal. No pivot falls below its `least`.
 * `most_updates` bounds the time, and `most_fill` the number of new entries. */
fg_status fg_eliminate(fg_sparse_factor *factor, const int64_t *starts, const int32_t *indices,
                       const double *values, const double *least, int64_t most_updates, int64_t most_fill);

/* Solves in place, for a table with FG_BUNDLE columns. */
void fg_solve_eliminated(const fg_sparse_factor *factor, double *table);

#endif
