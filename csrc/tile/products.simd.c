/* Products with a tile. Two register kernels do the dense work; their sizes are constants at each call,
 * so that the compiler unrolls them and keeps the sums in registers. */
#include "tile/products.h"

#include "tile/entries.h"
#include "tile/in_place.h"

/* out[k][i] = row i . coef[k], for n_rows (1, 4 or 8) rows and n_outputs (up to 3) outputs. */
INLINE void dot_products(const real *rows, ptrdiff_t width, const real *coef, ptrdiff_t coef_stride,
                         real *out, ptrdiff_t out_stride, ptrdiff_t first, int n_rows, int n_outputs,
                         bool squares) {
    vec sum[3][8] = {{{0}}};
    ptrdiff_t j = first;
    if (n_rows == 1 && n_outputs == 1 && !squares) { /* a lone sum would wait on itself */
        for (; j + 4 * LANES <= width; j += 4 * LANES) UNROLL
        for (int v = 0; v < 4; v++)
            sum[0][v] = vfma(vload(rows + j + v * LANES), vload(coef + j + v * LANES), sum[0][v]);
        sum[0][0] = (sum[0][0] + sum[0][1]) + (sum[0][2] + sum[0][3]);
    }
    for (; j < width; j += LANES) {
        vec c[3];
        UNROLL for (int k = 0; k < n_outputs; k++) c[k] = vload(coef + k * coef_stride + j);
        UNROLL for (int i = 0; i < n_rows; i++) {
            vec x = vload(rows + i * width + j);
            if (squares) x *= x;
            UNROLL for (int k = 0; k < n_outputs; k++) sum[k][i] = vfma(x, c[k], sum[k][i]);
        }
    }
    UNROLL for (int k = 0; k < n_outputs; k++) {
        if (n_rows == 1) out[k * out_stride] = vsum(sum[k][0]);
        UNROLL for (int i = 0; i + 4 <= n_rows; i += 4)
            vstore_sums(out + k * out_stride + i, sum[k][i], sum[k][i + 1], sum[k][i + 2], sum[k][i + 3]);
    }
}

INLINE void forward_outputs(const tile *t, table by_coordinate, table by_row, int k, int n_outputs,
                            bool squares) {
    const ptrdiff_t count = t->count, width = t->width;
    const real *dense = t->dense, *coef = table_row(by_coordinate, k) + t->n_in_place;
    real *out = table_row(by_row, k);
    const ptrdiff_t first = n_outputs > 1 && !t->n_in_place ? by_coordinate.n_zeros / LANES * LANES : 0;
    ptrdiff_t i = 0;
#define ROWS(n)                                                                                              \
    for (; i + n <= count; i += n) {                                                                         \
        if (width > 8 * LANES) fetch_during(t->upcoming, n * 3 * width / LANES);                             \
        dot_products(dense + i * width, width, coef, by_coordinate.stride, out + i, by_row.stride, first, n, \
                     n_outputs, squares);                                                                    \
    }
    if (n_outputs == 1) ROWS(8)
    ROWS(4)
    ROWS(1)
#undef ROWS
}

INLINE void forward(const tile *t, table by_coordinate, table by_row, bool squares) {
    int k = 0;
    if (!squares)
        for (; k + 3 <= by_coordinate.n_outputs; k += 3)
            forward_outputs(t, by_coordinate, by_row, k, 3, false);
    for (; k < by_coordinate.n_outputs; k++) forward_outputs(t, by_coordinate, by_row, k, 1, squares);
    if (t->n_in_place) in_place_forward(t, by_coordinate.data, by_row.data, squares);

    if (t->has_sparse) sparse_forward(t, by_coordinate, by_row, squares);
}

void tile_forward(const tile *t, table by_coordinate, table by_row) {
    forward(t, by_coordinate, by_row, false);
}
void tile_forward_squares(const tile *t, table by_coordinate, table by_row) {
    forward(t, by_coordinate, by_row, true);
}

/* to[m] += sum over i < count of factor(m, i) * rows[i], for n_to rows of `to`, n_vectors wide. */
typedef struct {
    real *to;
    const real *factors, *rows;
    ptrdiff_t to_stride, factor_stride, factor_step, row_stride, count;
} outer_sum;

INLINE void add_outer_sum(outer_sum o, int n_to, int n_vectors, bool squares) {
    vec sum[4][8] = {{{0}}};
    if (n_to > 1) UNROLL
        for (int m = 0; m < n_to; m++) {
            __builtin_prefetch(o.to + m * o.to_stride, 1);
            __builtin_prefetch(o.to + m * o.to_stride + n_vectors * LANES - 1, 1);
        }
    for (ptrdiff_t i = 0; i < o.count; i++, o.factors += o.factor_step, o.rows += o.row_stride) {
        vec x[8];
        UNROLL for (int v = 0; v < n_vectors; v++) {
            x[v] = vload(o.rows + v * LANES);
            if (squares) x[v] *= x[v];
        }
        UNROLL for (int m = 0; m < n_to; m++) {
            vec factor = vsplat(o.factors[m * o.factor_stride]);
            UNROLL for (int v = 0; v < n_vectors; v++) sum[m][v] = vfma(factor, x[v], sum[m][v]);
        }
    }
    UNROLL for (int m = 0; m < n_to; m++) UNROLL for (int v = 0; v < n_vectors; v++) {
        real *to = o.to + m * o.to_stride + v * LANES;
        vstore(to, vload(to) + sum[m][v]);
    }
}

/* Up to 4 rows by up to 3 vectors. */
INLINE void add_outer_block_as(const outer_sum *o, int n_to, int n_vectors, lookahead *upcoming,
                               bool squares) {
    fetch_during(upcoming, o->count * n_to * n_vectors);
#define SIZE(m, v)                        \
    case m * 4 + v:                       \
        add_outer_sum(*o, m, v, squares); \
        break;
#define SIZES(m) SIZE(m, 1) SIZE(m, 2) SIZE(m, 3)
    switch (n_to * 4 + n_vectors) { SIZES(1) SIZES(2) SIZES(3) SIZES(4) }
#undef SIZES
#undef SIZE
}

static void add_outer_block(const outer_sum *o, int n_to, int n_vectors, lookahead *upcoming) {
    add_outer_block_as(o, n_to, n_vectors, upcoming, false);
}
static void add_outer_block_of_squares(const outer_sum *o, int n_to, int n_vectors, lookahead *upcoming) {
    add_outer_block_as(o, n_to, n_vectors, upcoming, true);
}

/* One row of any width, in nearly equal pieces, since a narrow piece would wait on its own sums. */
INLINE void add_outer_row(outer_sum o, ptrdiff_t n_vectors, bool squares) {
    while (n_vectors > 0) {
        ptrdiff_t n = n_vectors <= 8 ? n_vectors : n_vectors < 12 ? n_vectors / 2 : 8;
#define SIZE(v) \
    case v: add_outer_sum(o, 1, v, squares); break;
        switch (n) { SIZE(1) SIZE(2) SIZE(3) SIZE(4) SIZE(5) SIZE(6) SIZE(7) SIZE(8) }
#undef SIZE
        o.to += n * LANES, o.rows += n * LANES, n_vectors -= n;
    }
}

INLINE int at_most(int limit, ptrdiff_t n) { return n < limit ? (int)n : limit; }

INLINE void backward(const tile *t, table by_row, table by_coordinate, bool squares) {
    if (t->n_in_place) in_place_backward(t, by_row.data, by_coordinate.data, squares);
    for (int k = 0, n; k < by_coordinate.n_outputs; k += n) {
        const int left = by_coordinate.n_outputs - k;
        n = left == 5 || left == 6 ? 3 : at_most(4, left);
        outer_sum o = {table_row(by_coordinate, k) + t->n_in_place,
                       table_row(by_row, k),
                       t->dense,
                       by_coordinate.stride,
                       by_row.stride,
                       1,
                       t->width,
                       t->count};
        if (n == 1) add_outer_row(o, t->width / LANES, squares);
        else
            for (ptrdiff_t v = t->width / LANES; v > 0; v -= 3, o.to += 3 * LANES, o.rows += 3 * LANES)
                (squares ? add_outer_block_of_squares : add_outer_block)(&o, n, at_most(3, v), t->upcoming);
    }

    if (t->has_sparse) sparse_backward(t, by_row, by_coordinate, squares);
}

void tile_backward(const tile *t, table by_row, table by_coordinate) {
    backward(t, by_row, by_coordinate, false);
}
void tile_backward_squares(const tile *t, table by_row, table by_coordinate) {
    backward(t, by_row, by_coordinate, true);
}

void tile_gram(const tile *t, const real *weight, real *gram, ptrdiff_t stride, real *panel) {
    const ptrdiff_t count = t->count, width = t->width, panel_width = PANEL_VECTORS * LANES;
    const real *dense = t->dense;
    for (ptrdiff_t j = 0; j < t->n_dense; j += panel_width) {
        const int n_vectors = at_most(PANEL_VECTORS, (width - j) / LANES);
        for (ptrdiff_t i = 0; i < count; i++) UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++)
            if (v < n_vectors)
                vstore(panel + i * panel_width + v * LANES,
                       weight[i] * vload(dense + i * width + j + v * LANES));
        for (ptrdiff_t m = j; m < t->n_dense; m += 4) {
            outer_sum o = {gram + m * stride + j, dense + m, panel, stride, 1, width, panel_width, count};
            add_outer_block(&o, at_most(4, t->n_dense - m), at_most(n_vectors, padded(m + 4 - j) / LANES),
                            t->upcoming);
        }
    }
    if (t->has_sparse) sparse_gram(t, weight, gram, stride);
}
