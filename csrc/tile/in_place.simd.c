/* A product for one output does so little with each element that copying it first would halve the pace.
 *
 * The data are lines (rows, or columns) that are contiguous in memory. A product then either takes a dot
 * product with each line or adds the lines up, so two kernels serve both products on both layouts. */
#include "tile/in_place.h"

/* All are constants at each call. */
typedef struct {
    bool are_rows, are_floats, squares;
} reading;

typedef struct {
    const char *start[STREAMS];
    ptrdiff_t length;          /* at least a vector */
    const real *shift, *scale; /* for each element of a row, or for each column */
} lines;

INLINE lines lines_from(const tile *t, reading r, ptrdiff_t first, int n_lines) {
    const fg_column *columns = t->columns;
    const ptrdiff_t column = r.are_rows ? 0 : first;
    lines l = {.length = r.are_rows ? t->n_in_place : t->count, t->shift + column, t->scale + column};
    UNROLL for (int k = 0; k < n_lines; k++) l.start[k] =
        columns[r.are_rows ? 0 : first + k].data + t->rows[r.are_rows ? first + k : 0] * columns->stride;
    return l;
}

/* A vector of line k from `at`, shifted but not scaled. */
INLINE vec shifted_at(const lines *l, reading r, int k, ptrdiff_t at) {
    const vec x = r.are_floats ? vload_floats(l->start[k] + at * sizeof(float))
                               : vload(l->start[k] + at * sizeof(real));
    return r.are_rows ? x - vload(l->shift + at) : x - l->shift[k];
}

/* The same as packing would have made it. */
INLINE vec values_at(const lines *l, reading r, int k, ptrdiff_t at) {
    return shifted_at(l, r, k, at) * (r.are_rows ? vload(l->scale + at) : vsplat(l->scale[k]));
}

/* A product's term. Scaling each would take as long as multiplying it, so plain products scale what the lines
 * share, or their results. Squares could overflow that way. */
INLINE vec term_at(const lines *l, reading r, int k, ptrdiff_t at) {
    return r.squares ? values_at(l, r, k, at) * values_at(l, r, k, at) : shifted_at(l, r, k, at);
}
INLINE vec scaled_by_element(const lines *l, reading r, ptrdiff_t at, vec v) {
    return r.are_rows && !r.squares ? v * vload(l->scale + at) : v;
}
INLINE real scaled_by_line(const lines *l, reading r, int k, real x) {
    return r.are_rows || r.squares ? x : x * l->scale[k];
}

/* The rows that come next follow these in memory. Asking for them during both products keeps memory busy
 * while the arithmetic runs. The second asks further on. Along long rows the processor does better alone. */
enum { NEAR_BYTES = 1024, FAR_BYTES = 2304, LONG_ROW_BYTES = 6 << 10 };

INLINE void fetch_ahead(const lines *l, reading r, int n_lines, ptrdiff_t at, ptrdiff_t distance) {
    const ptrdiff_t size = r.are_floats ? sizeof(float) : sizeof(real);
    if (!r.are_rows || r.squares || n_lines < STREAMS || l->length * size >= LONG_ROW_BYTES) return;
    if (LANES * size < 64 && at * size % 64) return;
    UNROLL for (int k = 0; k < n_lines; k++) __builtin_prefetch(l->start[k] + at * size + distance);
}

/* A line's last vector overlaps the one before, which ended at `done`. These are its new lanes. */
INLINE vmask unseen(const lines *l, ptrdiff_t done) { return ~vfirst(done + LANES - l->length); }

/* out[k] += line k . along */
INLINE void dot_lines(const lines l, reading r, int n_lines, const real *along, real *restrict out) {
    /* A lone line has several sums, so that none waits on itself. */
    const int n_parts = n_lines == 1 ? 4 : 1;
    const ptrdiff_t last = l.length - LANES;
    vec sum[STREAMS] = {{0}};
    ptrdiff_t at = 0;
#define ALONG(at) scaled_by_element(&l, r, at, vload(along + (at)))
    for (; at + n_parts * LANES <= l.length; at += n_parts * LANES) {
        fetch_ahead(&l, r, n_lines, at, NEAR_BYTES);
        UNROLL for (int k = 0; k < n_lines * n_parts; k++) {
            const ptrdiff_t from = at + k % n_parts * LANES;
            sum[k] = vfma(term_at(&l, r, k / n_parts, from), ALONG(from), sum[k]);
        }
    }
    for (; n_parts > 1 && at <= last; at += LANES) sum[1] = vfma(term_at(&l, r, 0, at), ALONG(at), sum[1]);
    if (at < l.length) UNROLL
        for (int k = 0; k < n_lines; k++)
            sum[k] = vfma(term_at(&l, r, k, last), vkeep(unseen(&l, at), ALONG(last)), sum[k]);
#undef ALONG

    real totals[STREAMS];
    if (n_lines == 1) totals[0] = vsum((sum[0] + sum[1]) + (sum[2] + sum[3]));
    UNROLL for (int k = 0; k + 4 <= n_lines; k += 4)
        vstore_sums(totals + k, sum[k], sum[k + 1], sum[k + 2], sum[k + 3]);
    for (int k = 0; k < n_lines; k++) out[k] += scaled_by_line(&l, r, k, totals[k]);
}

INLINE vec combine(const lines *l, reading r, int n_lines, const vec *factors, ptrdiff_t at, vec start) {
    vec sum[2] = {{0}};
    UNROLL for (int k = 0; k < n_lines; k++) sum[k % 2] = vfma(term_at(l, r, k, at), factors[k], sum[k % 2]);
    return start + scaled_by_element(l, r, at, n_lines == 1 ? sum[0] : sum[0] + sum[1]);
}

/* out += the sum of by_line[k] * line k */
INLINE void add_lines(const lines l, reading r, int n_lines, const real *by_line, real *restrict out) {
    const ptrdiff_t last = l.length - LANES;
    vec factors[STREAMS];
    UNROLL for (int k = 0; k < n_lines; k++) factors[k] = vsplat(scaled_by_line(&l, r, k, by_line[k]));
    /* Read before the loop writes its first lanes, so that they come out the same both times. */
    const vec ending = vload(out + last);
    for (ptrdiff_t at = 0; at < last; at += LANES) {
        fetch_ahead(&l, r, n_lines, at, FAR_BYTES);
        vstore(out + at, combine(&l, r, n_lines, factors, at, vload(out + at)));
    }
    vstore(out + last, combine(&l, r, n_lines, factors, last, ending));
}

/* Overlapping the last vector does no harm to a range. */
INLINE void widen_by_lines(const lines l, reading r, int n_lines, real *highest, real *lowest_negated) {
    const ptrdiff_t last = l.length - LANES;
    vec high = vsplat(-INFINITY), low = vsplat(INFINITY);
    for (ptrdiff_t next = 0, at; at = next < last ? next : last, next < l.length; next += LANES) {
        if (r.are_rows) high = vload(highest + at), low = -vload(lowest_negated + at);
        UNROLL for (int k = 0; k < n_lines; k++) high = vmax(high, values_at(&l, r, k, at)),
                                                 low = vmin(low, values_at(&l, r, k, at));
        if (r.are_rows) vstore(highest + at, high), vstore(lowest_negated + at, -low);
    }
    for (int i = 0; !r.are_rows && i < LANES; i++) {
        if (high[i] > *highest) *highest = high[i];
        if (-low[i] > *lowest_negated) *lowest_negated = -low[i];
    }
}

INLINE void widen_as(const tile *t, reading r, real *highest, real *lowest_negated) {
    ptrdiff_t k = 0;
    for (; r.are_rows && k + STREAMS <= t->count; k += STREAMS)
        widen_by_lines(lines_from(t, r, k, STREAMS), r, STREAMS, highest, lowest_negated);
    for (; k < (r.are_rows ? t->count : t->n_in_place); k++)
        widen_by_lines(lines_from(t, r, k, 1), r, 1, highest + k * !r.are_rows,
                       lowest_negated + k * !r.are_rows);
}

INLINE void multiply_as(const tile *t, reading r, bool forward, const real *in, real *out) {
    const ptrdiff_t n_lines = r.are_rows ? t->count : t->n_in_place;
    ptrdiff_t k = 0;
#define LINES(n)                                                                         \
    for (; k + n <= n_lines; k += n)                                                     \
        if (forward == r.are_rows) dot_lines(lines_from(t, r, k, n), r, n, in, out + k); \
        else add_lines(lines_from(t, r, k, n), r, n, in + k, out);
    LINES(STREAMS)
    LINES(4)
    LINES(1)
#undef LINES
}

/* Calls a function with the tile's own `reading` as a constant. */
#define AS_STORED(function, t, squares, ...)                                                  \
    do {                                                                                      \
        const bool floats = FG_BITS == 64 && t->columns->type == FG_F32;                      \
        if (t->row_major && floats) function(t, (reading){true, true, squares}, __VA_ARGS__); \
        else if (t->row_major) function(t, (reading){true, false, squares}, __VA_ARGS__);     \
        else if (floats) function(t, (reading){false, true, squares}, __VA_ARGS__);           \
        else function(t, (reading){false, false, squares}, __VA_ARGS__);                      \
    } while (0)

void in_place_forward(const tile *t, const real *by_coordinate, real *by_row, bool squares) {
    if (squares) AS_STORED(multiply_as, t, true, true, by_coordinate, by_row);
    else AS_STORED(multiply_as, t, false, true, by_coordinate, by_row);
}

void in_place_backward(const tile *t, const real *by_row, real *by_coordinate, bool squares) {
    if (squares) AS_STORED(multiply_as, t, true, false, by_row, by_coordinate);
    else AS_STORED(multiply_as, t, false, false, by_row, by_coordinate);
}

void in_place_widen(const tile *t, real *highest, real *lowest_negated) {
    AS_STORED(widen_as, t, false, highest, lowest_negated);
}
