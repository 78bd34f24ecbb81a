#include "tile/entries.h"

INLINE void gather_entries(const tile *t, const real *by_coordinate, real *restrict by_row, bool squares) {
    const int32_t *index = t->index;
    const real *value = t->value;
#define TERM(e) ((squares ? value[e] * value[e] : value[e]) * by_coordinate[index[e]])
    for (ptrdiff_t i = 0, e = t->start[0]; i < t->count; i++) {
        const ptrdiff_t end = t->start[i + 1];
        real sum = by_row[i], other = 0; /* two sums, so that neither waits on itself */
        for (; e + 2 <= end; e += 2) sum += TERM(e), other += TERM(e + 1);
        if (e < end) sum += TERM(e), e++;
        by_row[i] = sum + other;
    }
#undef TERM
}

INLINE void scatter_entries(const tile *t, const real *by_row, real *restrict by_coordinate, bool squares) {
    const int32_t *index = t->index;
    const real *value = t->value;
    for (ptrdiff_t i = 0, e = t->start[0]; i < t->count; i++) {
        const real factor = by_row[i];
        for (ptrdiff_t end = t->start[i + 1]; e < end; e++)
            by_coordinate[index[e]] += factor * (squares ? value[e] * value[e] : value[e]);
    }
}

void tile_gather(const tile *t, const real *by_coordinate, real *by_row) {
    gather_entries(t, by_coordinate, by_row, false);
}
void tile_scatter(const tile *t, const real *by_row, real *by_coordinate) {
    scatter_entries(t, by_row, by_coordinate, false);
}

enum { GROUP_VECTORS = 4, FETCH_AHEAD = 16 }; /* of outputs, held in registers; and entries */

/* Either product, for n_vectors of outputs from `first`. Lanes past the last output read the next
 * coordinate's numbers, which are dropped, and add zero to them. */
INLINE void multiply_group(const tile *t, table by_coordinate, table by_row, int first, int n_vectors,
                           bool forward, bool squares) {
    const int32_t *index = t->index;
    const real *value = t->value;
    const ptrdiff_t n_outputs = by_coordinate.n_outputs, last = t->start[t->count] - 1;
    const int count = (int)(n_outputs - first < n_vectors * LANES ? n_outputs - first : n_vectors * LANES);
    real *coordinates = by_coordinate.sparse + first, of_row[GROUP_VECTORS * LANES] = {0};
    for (ptrdiff_t i = 0; i < t->count; i++) {
        vec held[GROUP_VECTORS];
        for (int k = 0; !forward && k < count; k++) of_row[k] = table_row(by_row, first + k)[i];
        UNROLL for (int v = 0; v < n_vectors; v++) held[v] = forward ? vsplat(0) : vload(of_row + v * LANES);
        for (ptrdiff_t e = t->start[i], end = t->start[i + 1]; e < end; e++) {
            const real *ahead =
                coordinates + index[e + FETCH_AHEAD < last ? e + FETCH_AHEAD : last] * n_outputs;
            const vec z = vsplat(squares ? value[e] * value[e] : value[e]);
            real *coordinate = coordinates + index[e] * n_outputs;
            UNROLL for (int v = 0; v < n_vectors; v++) {
                __builtin_prefetch(ahead + v * LANES);
                if (forward) held[v] = vfma(z, vload(coordinate + v * LANES), held[v]);
                else vstore(coordinate + v * LANES, vfma(z, held[v], vload(coordinate + v * LANES)));
            }
        }
        if (!forward) continue;
        UNROLL for (int v = 0; v < n_vectors; v++) vstore(of_row + v * LANES, held[v]);
        for (int k = 0; k < count; k++) table_row(by_row, first + k)[i] += of_row[k];
    }
}

INLINE void multiply_grouped(const tile *t, table by_coordinate, table by_row, bool forward, bool squares) {
    for (int first = 0; first < by_coordinate.n_outputs; first += GROUP_VECTORS * LANES) {
#define SIZE(n)                                                           \
    multiply_group(t, by_coordinate, by_row, first, n, forward, squares); \
    break
        switch (padded(by_coordinate.n_outputs - first) / LANES) {
            case 1: SIZE(1);
            case 2: SIZE(2);
            case 3: SIZE(3);
            default: SIZE(GROUP_VECTORS);
        }
#undef SIZE
    }
}

void sparse_forward(const tile *t, table by_coordinate, table by_row, bool squares) {
    if (by_coordinate.sparse) multiply_grouped(t, by_coordinate, by_row, true, squares);
    for (int k = 0; !by_coordinate.sparse && k < by_coordinate.n_outputs; k++) {
        if (squares) gather_entries(t, table_row(by_coordinate, k) + t->n_dense, table_row(by_row, k), true);
        else tile_gather(t, table_row(by_coordinate, k) + t->n_dense, table_row(by_row, k));
    }
}

void sparse_backward(const tile *t, table by_row, table by_coordinate, bool squares) {
    if (by_coordinate.sparse) multiply_grouped(t, by_coordinate, by_row, false, squares);
    for (int k = 0; !by_coordinate.sparse && k < by_coordinate.n_outputs; k++) {
        if (squares) scatter_entries(t, table_row(by_row, k), table_row(by_coordinate, k) + t->n_dense, true);
        else tile_scatter(t, table_row(by_row, k), table_row(by_coordinate, k) + t->n_dense);
    }
}

void sparse_gram(const tile *t, const real *weight, real *gram, ptrdiff_t stride) {
    const int32_t *index = t->index;
    const real *value = t->value;
    const ptrdiff_t n_dense = t->n_dense, width = t->width;
    real *sparse_rows = gram + n_dense * stride, *corner = sparse_rows + n_dense;
    for (ptrdiff_t i = 0; i < t->count; i++) {
        const real *dense = t->dense + i * width;
        const ptrdiff_t first = t->start[i], end = t->start[i + 1];
        for (ptrdiff_t a = first; a < end; a++) {
            const real factor = weight[i] * value[a];
            real *to = sparse_rows + index[a] * stride;
            for (ptrdiff_t j = 0; j < width; j += LANES)
                vstore(to + j, vfma(vsplat(factor), vload(dense + j), vload(to + j)));
            for (ptrdiff_t b = first; b < a; b++) {
                ptrdiff_t high = index[a] > index[b] ? index[a] : index[b], low = index[a] + index[b] - high;
                /* A repeated index meets itself on both sides of the diagonal. */
                corner[high * stride + low] += (high == low ? 2 : 1) * factor * value[b];
            }
            corner[index[a] * (stride + 1)] += factor * value[a];
        }
    }
}
