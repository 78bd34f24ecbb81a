/* The scatter of a few columns of scores under two-way clustering, without a table of the crossed clusters.
 */
#ifndef FG_TWO_WAY_H
#define FG_TWO_WAY_H

#include "effects/demean.h"

enum { FG_N_SCATTERS = 3 }; /* by the first way, by the second, and by their pairs */

/* A row's score is its factor times its `width` coordinates times the root. */
typedef struct {
    ptrdiff_t n_rows, width, n_first, n_second; /* `width` is at most FG_BUNDLE */
    const int32_t *first, *second;              /* each row's clusters; the way with more comes first */
    const unsigned char *counted;               /* a mask of the rows, or NULL for all */
    const double *factors, *coordinates;
    const double *root; /* width x FG_BUNDLE */
    double *scatters;   /* results, each FG_BUNDLE x FG_BUNDLE: the Gram matrices of the clusters' sums */
    int64_t *counts;    /* results: the clusters that have a counted row */
    int n_threads;
} fg_two_way;
FG_FLOAT64_KERNEL(fg_status, fg_scatter_two_ways, (const fg_two_way *pass))

#endif
