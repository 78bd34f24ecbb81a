/* The sparse coordinates' part of the products in algebra.h. Each adds to what is there. */
#ifndef FG_ENTRIES_H
#define FG_ENTRIES_H

#include "tile/tile.h"

#define sparse_forward VARIANT(fg_sparse_forward)
#define sparse_backward VARIANT(fg_sparse_backward)
#define sparse_gram VARIANT(fg_sparse_gram)
#define tile_gather VARIANT(fg_tile_gather)
#define tile_scatter VARIANT(fg_tile_scatter)

void sparse_forward(const tile *t, table by_coordinate, table by_row, bool squares);
void sparse_backward(const tile *t, table by_row, table by_coordinate, bool squares);
void sparse_gram(const tile *t, const real *weight, real *gram, ptrdiff_t stride);

/* Forward and backward for one output, where `by_coordinate` starts at the first sparse coordinate. */
void tile_gather(const tile *t, const real *by_coordinate, real *by_row);
void tile_scatter(const tile *t, const real *by_row, real *by_coordinate);

#endif
