/* The losses of a tile's rows. */
#ifndef FG_TILE_LOSSES_H
#define FG_TILE_LOSSES_H

#include "tile/tile.h"

#define tile_losses VARIANT(fg_tile_losses)

/* Adds the offsets to eta, and returns the weighted sum of the losses. Writes each row's weighted
 * slope and weighted curvature; for softmax, `curvature` gets the probabilities. The three tables have
 * one stride. */
real tile_losses(const tile *t, const fg_loss *loss, table eta, table slope, table curvature);

#endif
