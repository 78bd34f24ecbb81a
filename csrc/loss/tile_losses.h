/* The losses of a tile's rows. */
#ifndef FG_TILE_LOSSES_H
#define FG_TILE_LOSSES_H

#include "tile/tile.h"

#define tile_losses VARIANT(fg_tile_losses)

/* Adds the offsets to eta, and returns the weighted sum of the losses. Writes each row's weighted
 * slope and weighted curvature; for softmax, `curvature` gets the probabilities. The three tables have
 * one stride. */
real tile_losses(const tile *t, const fg_loss *loss, table eta, table slope, table curvature);

/* Subtracts from a vector of rows their mean over the classes. The second round removes the first one's
 * rounding error, which would swamp what is left of a class whose probability is nearly one. */
INLINE void centre_classes(table values, table probability, ptrdiff_t i) {
    for (int round = 0; round < 2; round++) {
        vec mean = {0};
        for (int k = 0; k < values.n_outputs; k++)
            mean = vfma(vload(table_row(probability, k) + i), vload(table_row(values, k) + i), mean);
        for (int k = 0; k < values.n_outputs; k++)
            vstore(table_row(values, k) + i, vload(table_row(values, k) + i) - mean);
    }
}

#endif
