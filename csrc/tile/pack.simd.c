/* From the user's arrays, of any type and layout, into a tile. */
#include "runtime/arena.h"
#include "tile/tile.h"

#define NATIVE_TYPE BY_PRECISION(FG_F32, FG_F64)
#define UNALIGNED(type, name) typedef type name __attribute__((aligned(1), may_alias))

enum { LEAST_IN_PLACE = 24 }; /* columns in a row; at least a vector */

static void lay_out(tile *t, arena *a, ptrdiff_t n_targets) {
    t->rows = TAKE(a, int64_t, t->capacity);
    t->start = TAKE(a, ptrdiff_t, t->capacity + 1);
    t->y = TAKE(a, real, t->capacity * (n_targets > 1 ? n_targets : 1));
    t->weight = TAKE(a, real, t->capacity);
    t->offset = TAKE(a, real, t->capacity);
    t->shift = TAKE(a, real, padded(t->n_dense));
    t->scale = TAKE(a, real, padded(t->n_dense));
    t->wide_row = TAKE(a, double, t->n_dense);
    t->dense = TAKE(a, real, t->capacity * t->width);
}

ptrdiff_t coordinates_in_place(const fg_problem *problem, bool consecutive) {
    const fg_block *block = &problem->block;
    const fg_column *columns = block->columns;
    if (problem->loss.n_outputs > 1 || block->n_columns < (block->row_major ? LEAST_IN_PLACE : 1)) return 0;
    if (columns->type != NATIVE_TYPE && columns->type != FG_F32) return 0;
    ptrdiff_t n = block->row_major ? block->n_columns : 0;
    while (consecutive && n < block->n_columns && columns[n].type == columns->type &&
           columns[n].stride == columns->itemsize)
        n++;
    return n;
}

bool tile_init(tile *t, const fg_problem *problem, ptrdiff_t capacity, ptrdiff_t n_in_place) {
    const fg_layout *layout = &problem->layout;
    *t = (tile){.capacity = padded(capacity),
                .n_dense = layout->n_dense,
                .n_in_place = n_in_place,
                .columns = problem->block.columns,
                .row_major = problem->block.row_major,
                .width = padded(layout->n_dense - n_in_place)};
    arena a = {0};
    const ptrdiff_t n_targets = problem->block.n_targets;
    lay_out(t, &a, n_targets);
    if (!arena_allocate(&a)) return false;
    lay_out(t, &a, n_targets);
    t->target_stride = n_targets > 1 ? t->capacity : 0;
    t->memory = a.memory;
    t->has_sparse = problem->block.indices.data && layout->n_coordinates > layout->n_dense;

    for (ptrdiff_t j = 0; j < t->n_dense; j++)
        t->shift[j] = (real)layout->shift[j], t->scale[j] = (real)layout->scale[j];
    /* What the block does not supply is the same in every row, so it is written once. */
    for (ptrdiff_t i = 0; i < t->capacity; i++) {
        t->y[i] = t->weight[i] = 1;
        for (ptrdiff_t j = problem->block.n_columns; j < t->n_dense; j++)
            t->dense[i * t->width + j - n_in_place] = -t->shift[j] * t->scale[j];
    }
    return true;
}

void tile_free(tile *t) {
    free(t->memory);
    free(t->own_index);
    free(t->own_value);
}

/* Other types are shifted in double, since float cannot hold a timestamp to the second. */
#define STANDARD(x, shift, scale) ((real)(((double)(x) - (shift)) * (scale)))

static void pack_vector(const tile *t, const fg_column *column, bool consecutive, real *restrict to) {
    if (!column->data) return;
    const char *data = column->data;
    const ptrdiff_t stride = column->stride, count = t->count;
    const int64_t *rows = t->rows;
    for (ptrdiff_t i = 0; t->n_in_place && i < count && i < STREAMS; i++)
        __builtin_prefetch(data + rows[i] * stride + 2 * CACHE_LINE);
    switch (column->type) {
#define CASE(tag, type)                                                                                     \
    case tag: {                                                                                             \
        UNALIGNED(type, item);                                                                              \
        const item *from = (const item *)(data + t->rows[0] * stride);                                      \
        if (consecutive && stride == sizeof(item))                                                          \
            for (ptrdiff_t i = 0; i < count; i++) to[i] = (real)from[i];                                    \
        else                                                                                                \
            for (ptrdiff_t i = 0; i < count; i++) to[i] = (real) * (const item *)(data + rows[i] * stride); \
        break;                                                                                              \
    }
        FG_EACH_TYPE(CASE)
#undef CASE
    }
}

static void pack_column(tile *t, const fg_problem *problem, ptrdiff_t j) {
    const fg_column column = problem->block.columns[j];
    const double shift = problem->layout.shift[j], scale = problem->layout.scale[j];
    const ptrdiff_t count = t->count, width = t->width;
    const int64_t *rows = t->rows;
    real *restrict to = t->dense + (j - t->n_in_place);
    switch (column.type) {
#define CASE(tag, type)                                                                                     \
    case tag: {                                                                                             \
        UNALIGNED(type, item);                                                                              \
        for (ptrdiff_t i = 0; i < count; i++)                                                               \
            to[i * width] = STANDARD(*(const item *)(column.data + rows[i] * column.stride), shift, scale); \
        break;                                                                                              \
    }
        FG_EACH_TYPE(CASE)
#undef CASE
    }
}

typedef double four_doubles __attribute__((vector_size(4 * sizeof(double)), aligned(1), may_alias));
typedef real four_reals __attribute__((vector_size(4 * sizeof(real)), aligned(1), may_alias));

/* Four columns of one type at a time, so that the arithmetic and the stores are on vectors. */
static void pack_four_columns(tile *t, const fg_problem *problem, ptrdiff_t j) {
    const fg_column *columns = problem->block.columns + j;
    const char *a = columns[0].data, *b = columns[1].data, *c = columns[2].data, *d = columns[3].data;
    const four_doubles shift = *(const four_doubles *)(problem->layout.shift + j);
    const four_doubles scale = *(const four_doubles *)(problem->layout.scale + j);
    const ptrdiff_t count = t->count, width = t->width, stride = columns->stride;
    const int64_t *rows = t->rows;
    real *to = t->dense + (j - t->n_in_place);
    switch (columns->type) {
#define CASE(tag, type)                                                                                  \
    case tag: {                                                                                          \
        UNALIGNED(type, item);                                                                           \
        for (ptrdiff_t i = 0; i < count; i++, to += width) {                                             \
            const ptrdiff_t at = rows[i] * stride;                                                       \
            four_doubles x = {*(const item *)(a + at), *(const item *)(b + at), *(const item *)(c + at), \
                              *(const item *)(d + at)};                                                  \
            *(four_reals *)to = __builtin_convertvector((x - shift) * scale, four_reals);                \
        }                                                                                                \
        break;                                                                                           \
    }
        FG_EACH_TYPE(CASE)
#undef CASE
    }
}

static bool four_are_alike(const fg_column *columns) {
    for (int i = 1; i < 4; i++)
        if (columns[i].type != columns->type || columns[i].stride != columns->stride) return false;
    return true;
}

/* With many columns there are more streams than the processor follows by itself. */
INLINE void prefetch_column(const tile *t, const fg_column *column) {
    const ptrdiff_t stride = column->stride,
                    step = stride > 0 && stride < CACHE_LINE ? CACHE_LINE / stride : 1;
    for (ptrdiff_t i = 0; i < t->count; i += step) {
        __builtin_prefetch(column->data + t->rows[i] * stride, 0, 2);
        /* A run of rows may end in the next line. */
        __builtin_prefetch(column->data + (t->rows[i] + step - 1) * stride, 0, 2);
    }
}

static void pack_columns(tile *t, const fg_problem *problem) {
    enum { AHEAD = 8 };
    const fg_block *block = &problem->block;
    for (ptrdiff_t j = t->n_in_place, fetched = j + 4, n; j < block->n_columns; j += n) {
        for (; !block->row_major && fetched < j + AHEAD && fetched < block->n_columns; fetched++)
            prefetch_column(t, block->columns + fetched);
        n = j + 4 <= block->n_columns && four_are_alike(block->columns + j) ? 4 : 1;
        (n == 4 ? pack_four_columns : pack_column)(t, problem, j);
    }
}

static void convert_row(real *restrict to, const char *row, fg_type type, ptrdiff_t n,
                        const fg_layout *layout) {
    const double *shift = layout->shift, *scale = layout->scale;
    switch (type) {
#define CASE(tag, type)                                                                                 \
    case tag: {                                                                                         \
        UNALIGNED(type, item);                                                                          \
        for (ptrdiff_t j = 0; j < n; j++) to[j] = STANDARD(((const item *)row)[j], shift[j], scale[j]); \
        break;                                                                                          \
    }
        FG_EACH_TYPE(CASE)
#undef CASE
    }
}

/* The last vector overlaps the one before, which is quicker than a mask. */
static void pack_native_rows(tile *t, const fg_column *first, ptrdiff_t n_columns, bool scattered) {
    const ptrdiff_t last = n_columns - LANES, count = t->count, width = t->width, stride = first->stride;
    const real *shift = t->shift, *scale = t->scale;
    const char *data = first->data;
    const int64_t *rows = t->rows;
    real *restrict to = t->dense;
    /* The processor cannot guess where the next run of rows starts. */
    const ptrdiff_t fetched_bytes = n_columns * sizeof(real) < 1024 ? n_columns * sizeof(real) : 1024;
    const ptrdiff_t ahead = 1 + 2048 / (fetched_bytes + CACHE_LINE);
    for (ptrdiff_t i = 0; i < count; i++, to += width) {
        const char *row = data + rows[i] * stride;
        if (scattered && i + ahead < count)
            for (ptrdiff_t at = 0; at < fetched_bytes; at += CACHE_LINE)
                __builtin_prefetch(data + rows[i + ahead] * stride + at);
#define PACK(j) vstore(to + j, (vload(row + j * sizeof(real)) - vload(shift + j)) * vload(scale + j))
        for (ptrdiff_t j = 0; j < last; j += LANES) PACK(j);
        if (last >= 0) PACK(last);
        else vstore(to, (vload_first(row, n_columns) - vload(shift)) * vload(scale));
#undef PACK
    }
}

/* Rows of the other floating type, four values at a time. The last four overlap those before. */
static void pack_other_floats(tile *t, const fg_problem *problem) {
    typedef BY_PRECISION(double, float) other;
    typedef other four_others __attribute__((vector_size(4 * sizeof(other)), aligned(1), may_alias));
    const fg_column first = *problem->block.columns;
    const double *shift = problem->layout.shift, *scale = problem->layout.scale;
    const ptrdiff_t last = problem->block.n_columns - 4, count = t->count, width = t->width;
    real *restrict to = t->dense;
    for (ptrdiff_t i = 0; i < count; i++, to += width) {
        const char *row = first.data + t->rows[i] * first.stride;
#define PACK(j)                                                                                   \
    *(four_reals *)(to + j) = __builtin_convertvector(                                            \
        (__builtin_convertvector(*(const four_others *)(row + j * sizeof(other)), four_doubles) - \
         *(const four_doubles *)(shift + j)) *                                                    \
            *(const four_doubles *)(scale + j),                                                   \
        four_reals)
        for (ptrdiff_t j = 0; j < last; j += 4) PACK(j);
        PACK(last);
#undef PACK
    }
}

static void pack_dense(tile *t, const fg_problem *problem, bool consecutive) {
    const fg_block *block = &problem->block;
    const fg_column *first = block->columns;
    if (t->n_in_place == block->n_columns) return;
    if (!block->row_major || block->n_columns < 4) {
        pack_columns(t, problem);
    } else if (first->type == NATIVE_TYPE) {
        pack_native_rows(t, first, block->n_columns, !consecutive);
    } else if (first->type == BY_PRECISION(FG_F64, FG_F32)) {
        pack_other_floats(t, problem);
    } else {
        for (ptrdiff_t i = 0; i < t->count; i++)
            convert_row(t->dense + i * t->width, first->data + t->rows[i] * first->stride, first->type,
                        block->n_columns, &problem->layout);
    }
}

static bool reserve_entries(tile *t, ptrdiff_t n) {
    if (n < t->own_capacity) return true;
    free(t->own_index);
    free(t->own_value);
    t->own_capacity = n + n / 2 + LANES;
    t->own_index = malloc(t->own_capacity * sizeof(int32_t));
    t->own_value = malloc(t->own_capacity * sizeof(real));
    return t->own_index && t->own_value;
}

/* Each of these brings entries from .. from + n - 1 of the block into the tile's form. */
static void copy_indices(const fg_column *indices, ptrdiff_t from, ptrdiff_t n, int32_t *restrict to) {
    if (indices->type == FG_I32) memcpy(to, (const int32_t *)indices->data + from, n * sizeof(int32_t));
    else
        for (ptrdiff_t e = 0; e < n; e++) to[e] = (int32_t)((const int64_t *)indices->data)[from + e];
}

static void copy_values(const fg_column *values, ptrdiff_t from, ptrdiff_t n, real *restrict to) {
    if (values->type == FG_F32)
        for (ptrdiff_t e = 0; e < n; e++) to[e] = ((const float *)values->data)[from + e];
    else
        for (ptrdiff_t e = 0; e < n; e++) to[e] = (real)((const double *)values->data)[from + e];
}

static void copy_codes(const fg_column *indices, ptrdiff_t from, ptrdiff_t n, int32_t *restrict index,
                       real *restrict value) {
    const int32_t *codes = (const int32_t *)indices->data + from;
    for (ptrdiff_t e = 0; e < n; e++) index[e] = codes[e] < 0 ? 0 : codes[e], value[e] = codes[e] >= 0;
}

/* Sends each entry where coordinate_of says: to a sparse coordinate, to a dense one, or nowhere. */
static void route_entries(tile *t, const fg_problem *problem) {
    const fg_block block = problem->block;
    const fg_layout *layout = &problem->layout;
    const ptrdiff_t n_own = block.n_columns, n_dense = t->n_dense;
    double *wide_row = t->wide_row;
    ptrdiff_t at = 0;
    for (ptrdiff_t i = 0; i < t->count; i++) {
        t->start[i] = at;
        for (ptrdiff_t e = first_entry(&block, t->rows[i]), end = first_entry(&block, t->rows[i] + 1);
             e < end; e++) {
            ptrdiff_t column = integer_at(&block.indices, e),
                      coordinate = column < 0 ? -1 : layout->coordinate_of[column];
            if (coordinate >= n_dense)
                t->own_index[at] = (int32_t)(coordinate - n_dense),
                t->own_value[at++] = (real)value_at(&block.values, e);
            else if (coordinate >= 0) wide_row[coordinate] += value_at(&block.values, e);
        }
        real *restrict to = t->dense + i * t->width;
        for (ptrdiff_t j = n_own; j < n_dense; j++) {
            to[j - t->n_in_place] = STANDARD(wide_row[j], layout->shift[j], layout->scale[j]);
            wide_row[j] = 0;
        }
    }
    t->start[t->count] = at;
}

static bool pack_sparse(tile *t, const fg_problem *problem, bool consecutive) {
    const fg_block block = problem->block;
    const ptrdiff_t count = t->count, first = first_entry(&block, t->rows[0]);
    const int64_t *rows = t->rows;
    ptrdiff_t *restrict start = t->start;
    if (consecutive)
        for (ptrdiff_t i = 0; i <= count; i++) start[i] = first_entry(&block, rows[0] + i) - first;
    else
        for (ptrdiff_t i = 0; i < count; i++)
            start[i + 1] = start[i] + first_entry(&block, rows[i] + 1) - first_entry(&block, rows[i]);

    const bool borrows_index =
        consecutive && block.values.data && block.indices.type == FG_I32 && !problem->layout.coordinate_of;
    const bool borrows_values = borrows_index && block.values.type == NATIVE_TYPE;
    if (!borrows_values && !reserve_entries(t, start[count])) return false;
    t->index = borrows_index ? (const int32_t *)block.indices.data + first : t->own_index;
    t->value = borrows_values ? (const real *)block.values.data + first : t->own_value;
    if (borrows_values) return true;
    if (problem->layout.coordinate_of) {
        route_entries(t, problem);
        return true;
    }
    for (ptrdiff_t i = 0, end; i < count; i = end) {
        for (end = consecutive ? count : i + 1; end < count && rows[end] == rows[end - 1] + 1;) end++;
        const ptrdiff_t from = first_entry(&block, rows[i]), at = start[i], n = start[end] - at;
        if (!block.values.data) copy_codes(&block.indices, from, n, t->own_index + at, t->own_value + at);
        else copy_values(&block.values, from, n, t->own_value + at);
        if (block.values.data && !borrows_index) copy_indices(&block.indices, from, n, t->own_index + at);
    }
    return true;
}

bool tile_pack(tile *t, const fg_problem *problem) {
    const fg_block *block = &problem->block;
    int64_t gaps = 0;
    for (ptrdiff_t i = 1; i < t->count; i++) gaps |= t->rows[i] - t->rows[i - 1] - 1;
    pack_dense(t, problem, !gaps);
    pack_vector(t, &block->y, !gaps, t->y);
    for (ptrdiff_t k = 1; block->y.data && k < block->n_targets; k++) {
        fg_column target = block->y;
        target.data += k * block->target_stride;
        pack_vector(t, &target, !gaps, t->y + k * t->target_stride);
    }
    pack_vector(t, &block->weight, !gaps, t->weight);
    pack_vector(t, &block->offset, !gaps, t->offset);
    return !block->indices.data || pack_sparse(t, problem, !gaps);
}
