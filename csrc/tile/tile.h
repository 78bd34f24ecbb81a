/* A tile: a few rows, brought from whatever form the user holds into the one form that the arithmetic
 * knows. The user's memory is read once; all later work on those rows is in cache. */
#ifndef FG_TILE_H
#define FG_TILE_H

#include "simd/simd.h"
#include "tile/model.h"

/* One core reads memory fastest from about this many places at once. */
enum { STREAMS = 8 };

/* The user's memory that will be packed next. Long products fetch it as they go, so that memory and
 * arithmetic work at the same time. */
typedef struct {
    const char *at, *end;
} lookahead;

/* Asks for as much as memory can deliver during this many multiply-adds of vectors. */
INLINE void fetch_during(lookahead *upcoming, ptrdiff_t work) {
    enum { LINE = 64, WORK_PER_LINE = 48, MOST_IN_FLIGHT = 24 };
    if (!upcoming) return;
    const char *at = upcoming->at;
    ptrdiff_t n_lines = (upcoming->end - at) / LINE;
    if (n_lines > work / WORK_PER_LINE) n_lines = work / WORK_PER_LINE;
    for (ptrdiff_t i = 0; i < n_lines && i < MOST_IN_FLIGHT; i++, at += LINE) __builtin_prefetch(at, 0, 2);
    upcoming->at = at;
}

typedef struct {
    ptrdiff_t capacity, count; /* rows; the capacity is whole vectors */
    int64_t *rows;             /* their numbers in the block */
    real *y, *weight, *offset;
    ptrdiff_t target_stride; /* from one output's y to the next one's; 0 if they share it */

    /* The first n_in_place dense coordinates stay in the user's `columns`. */
    ptrdiff_t n_dense, n_in_place;
    const fg_column *columns;
    bool row_major;
    real *shift, *scale;

    ptrdiff_t width; /* the other dense coordinates, rounded up to whole vectors */
    real *dense;     /* count x width, shifted, scaled and padded with zeros */

    /* Row i has entries start[i] .. start[i + 1] - 1, and `index` counts from the first sparse coordinate.
     * The two arrays are the user's own where they have the right form. */
    bool has_sparse;
    ptrdiff_t *start;
    const int32_t *index;
    const real *value;

    lookahead *upcoming; /* or NULL */

    /* Private to pack.c. */
    double *wide_row;
    int32_t *own_index;
    real *own_value;
    ptrdiff_t own_capacity;
    void *memory;
} tile;

/* How many rows to read in place at a time: so few that memory is still fetching when the arithmetic ends. */
INLINE ptrdiff_t interleaved_rows(const fg_block *block) {
    const ptrdiff_t n_turns = (13 << 10) / (STREAMS * block->n_columns * block->columns->itemsize);
    return padded(STREAMS * (n_turns > 1 ? n_turns : 1));
}

/* How many coordinates could stay in place. Columns can only if each tile will have a vector or more of
 * `consecutive` rows. */
#define coordinates_in_place VARIANT(fg_coordinates_in_place)
ptrdiff_t coordinates_in_place(const fg_problem *problem, bool consecutive);

/* Those that return bool return false when out of memory. A zeroed tile may be freed. */
#define tile_init VARIANT(fg_tile_init)
#define tile_free VARIANT(fg_tile_free)
#define tile_pack VARIANT(fg_tile_pack)
bool tile_init(tile *t, const fg_problem *problem, ptrdiff_t capacity, ptrdiff_t n_in_place);
void tile_free(tile *t);
/* Loads the block's rows t->rows[0 .. t->count - 1]. */
bool tile_pack(tile *t, const fg_problem *problem);

INLINE ptrdiff_t integer_at(const fg_column *array, ptrdiff_t i) {
    return array->type == FG_I32 ? ((const int32_t *)array->data)[i]
                                 : (ptrdiff_t)((const int64_t *)array->data)[i];
}

INLINE double value_at(const fg_column *values, ptrdiff_t i) {
    if (!values->data) return 1;
    return values->type == FG_F32 ? ((const float *)values->data)[i] : ((const double *)values->data)[i];
}

/* Where a row's sparse entries begin. */
INLINE ptrdiff_t first_entry(const fg_block *block, int64_t row) {
    return block->row_starts.data ? integer_at(&block->row_starts, row) : row * block->codes_per_row;
}

/* Moves a copy of a tile, which owns nothing, on to the rows after its own. */
INLINE void tile_skip(tile *t) {
    const ptrdiff_t n = t->count;
    t->rows += n, t->y += n, t->weight += n, t->offset += n, t->start += n;
    t->dense += n * t->width;
}

/* Zero past the last row. Terms are masked with it, not just multiplied, since they may be infinite. */
INLINE vec weights_at(const tile *t, ptrdiff_t i) {
    vec weight = vload(t->weight + i);
    return i + LANES <= t->count ? weight : vkeep(vfirst(t->count - i), weight);
}

INLINE real tile_weight(const tile *t) {
    vec total = {0};
    for (ptrdiff_t i = 0; i < t->count; i += LANES) total += weights_at(t, i);
    return vsum(total);
}

/* A row of numbers for each output of the model: coefficients or sums over the coordinates, or values for
 * the rows of a tile. Each row may be read and written up to a whole vector past its end. */
typedef struct {
    real *data;
    ptrdiff_t stride;
    int n_outputs;
    real *
        sparse; /* if not NULL, the sparse coordinates are here instead, each with its outputs side by side */
    ptrdiff_t n_zeros; /* leading dense coordinates that tile_forward may skip, since every row has 0 there */
} table;

INLINE real *table_row(table t, int output) { return t.data + output * t.stride; }

#endif
