#include "lasso/columns.h"
#include "tile/tile.h"

#if FG_BITS == 64

enum { TILE_ROWS = 128 };

static void count_entries(const tile *t, fg_columns *c) {
    for (ptrdiff_t e = t->start[0]; t->has_sparse && e < t->start[t->count]; e++) c->ends[t->index[e]]++;
}

static void fill(const tile *t, fg_columns *c, ptrdiff_t first) {
    for (ptrdiff_t j = 0; j < c->n_dense; j++)
        for (ptrdiff_t i = 0; i < t->count; i++)
            c->dense[j * c->n_rows + first + i] = t->weight[i] > 0 ? t->dense[i * t->width + j] : 0;
    for (ptrdiff_t i = 0; t->has_sparse && i < t->count; i++) {
        const int32_t row = (int32_t)(first + i);
        int32_t highest = -1; /* while indices rise, none can be a repeat */
        for (ptrdiff_t e = t->start[i]; t->weight[i] > 0 && e < t->start[i + 1]; e++) {
            const int32_t j = t->index[e];
            const int64_t end = c->ends[j];
            if (j > highest) highest = j;
            else if (end > c->starts[j] && c->rows[end - 1] == row) {
                c->values[end - 1] += t->value[e];
                continue;
            }
            c->rows[end] = row, c->values[end] = t->value[e], c->ends[j]++;
        }
    }
}

fg_status VARIANT(fg_copy_columns)(fg_problem *problem, fg_columns *columns) {
    const fg_block *block = &problem->block;
    tile t;
    fg_status status = tile_init(&t, problem, TILE_ROWS, 0) ? FG_DONE : FG_NO_MEMORY;
    for (ptrdiff_t first = 0; status == FG_DONE && first < block->n_rows; first += TILE_ROWS) {
        t.count = block->n_rows - first < TILE_ROWS ? block->n_rows - first : TILE_ROWS;
        for (ptrdiff_t i = 0; i < t.count; i++) t.rows[i] = block->rows ? block->rows[first + i] : first + i;
        if (fg_interrupted(&problem->interrupt, 0)) status = FG_INTERRUPTED;
        else if (!tile_pack(&t, problem)) status = FG_NO_MEMORY;
        else if (columns->values) fill(&t, columns, first);
        else count_entries(&t, columns);
    }
    tile_free(&t);
    return status;
}

#endif
