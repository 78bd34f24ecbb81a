/* The scaling that comes before each factorisation. */
#ifndef FG_EQUILIBRATE_H
#define FG_EQUILIBRATE_H

#include <stddef.h>

/* scaled = unit * matrix * unit, with ones on its diagonal, for an n x n matrix. Where the matrix's own
 * diagonal is not positive, the unit is 1. */
void fg_equilibrate(ptrdiff_t n, const double *matrix, double *unit, double *scaled);

#endif
