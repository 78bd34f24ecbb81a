/* The arithmetic on one tile Z, of which every pass and every mini-batch is made. */
#ifndef FG_PRODUCTS_H
#define FG_PRODUCTS_H

#include "tile/tile.h"

#define tile_forward VARIANT(fg_tile_forward)
#define tile_backward VARIANT(fg_tile_backward)
#define tile_forward_squares VARIANT(fg_tile_forward_squares)
#define tile_backward_squares VARIANT(fg_tile_backward_squares)
#define tile_gram VARIANT(fg_tile_gram)

/* by_row = by_coordinate Z', and by_coordinate += by_row Z. */
void tile_forward(const tile *t, table by_coordinate, table by_row);
void tile_backward(const tile *t, table by_row, table by_coordinate);
/* The same with each element of Z squared. */
void tile_forward_squares(const tile *t, table by_coordinate, table by_row);
void tile_backward_squares(const tile *t, table by_row, table by_coordinate);

/* Adds Z' diag(weight) Z to the lower triangle of `gram`, and rubbish near it in the upper one.
 * `panel` is scratch for PANEL_VECTORS vectors a row. */
enum { PANEL_VECTORS = 3 };
void tile_gram(const tile *t, const real *weight, real *gram, ptrdiff_t stride, real *panel);

#endif
