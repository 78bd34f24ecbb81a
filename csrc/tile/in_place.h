/* The products of algebra.h for one output, over the coordinates that a tile leaves in the user's memory. */
#ifndef FG_IN_PLACE_H
#define FG_IN_PLACE_H

#include "tile/tile.h"

#define in_place_forward VARIANT(fg_in_place_forward)
#define in_place_widen VARIANT(fg_in_place_widen)
#define in_place_backward VARIANT(fg_in_place_backward)

/* by_row += by_coordinate Z', and by_coordinate += by_row Z; with `squares`, each element of Z is squared. */
void in_place_forward(const tile *t, const real *by_coordinate, real *by_row, bool squares);
void in_place_backward(const tile *t, const real *by_row, real *by_coordinate, bool squares);
/* Raises each coordinate's `highest` and `lowest_negated` to take in every row. */
void in_place_widen(const tile *t, real *highest, real *lowest_negated);

#endif
