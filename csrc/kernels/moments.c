/* The sums and ranges of a block's columns, from which shifts and scales are chosen. */
#include "algebra.h"
#include "pass.h"
#include "sweep.h"

typedef struct { double *by_slot, *total_weight; } moments;

/* A partial is the total weight, alone in its vector, then the four rows over the slots. */
enum { ROWS_AT = LANES };

static void widen_ranges(const tile *t, real *highest, real *lowest_negated) {
    const ptrdiff_t n_dense = t->n_dense, count = t->count, width = t->width;
    const real *weight = t->weight;
    for (ptrdiff_t j = 0; j < n_dense; j += LANES) {
        vec high = vsplat(-INFINITY), low = vsplat(INFINITY);
        for (ptrdiff_t i = 0; i < count; i++) {
            vec z = vload(t->dense + i * width + j);
            if (weight[i] > 0) high = vmax(high, z), low = vmin(low, z);
        }
        const vmask is_dense = vfirst(n_dense - j < LANES ? n_dense - j : LANES);
        vstore(highest + j, vmax(vload(highest + j), vselect(is_dense, high, vsplat(-INFINITY))));
        vstore(lowest_negated + j, vmax(vload(lowest_negated + j), vselect(is_dense, -low, vsplat(-INFINITY))));
    }
    for (ptrdiff_t i = 0; t->has_sparse && i < count; i++)
        for (ptrdiff_t e = t->start[i]; weight[i] > 0 && e < t->start[i + 1]; e++) {
            const real z = t->value[e];
            real *high = highest + n_dense + t->index[e], *low = lowest_negated + n_dense + t->index[e];
            *high = *high > z ? *high : z;
            *low = *low > -z ? *low : -z;
        }
}

static bool measure_tile(const sweep *s, workspace *w) {
    const tile *t = &w->tile;
    const ptrdiff_t stride = slot_stride(s->problem);
    real *rows = w->partial + ROWS_AT;
    w->partial[0] += tile_weight(t);
    const table weights = {t->weight, 0, 1};
    tile_backward(t, weights, (table){rows, 0, 1});
    tile_backward_squares(t, weights, (table){rows + stride, 0, 1});
    widen_ranges(t, rows + 2 * stride, rows + 3 * stride);
    return true;
}

static void merge_moments(const sweep *s, const real *partial) {
    const moments *m = s->context;
    const ptrdiff_t n = s->problem->layout.n_slots;
    *m->total_weight += partial[0];
    for (int row = 0; row < 4; row++) {
        const real *from = partial + ROWS_AT + row * slot_stride(s->problem);
        double *to = m->by_slot + row * n;
        for (ptrdiff_t j = 0; j < n; j++) to[j] = row < 2 ? to[j] + from[j] : to[j] > from[j] ? to[j] : from[j];
    }
}

fg_status VARIANT(fg_moments)(fg_problem *problem, double *by_slot, double *total_weight) {
    const ptrdiff_t stride = slot_stride(problem);
    sweep s = {problem, measure_tile, &(moments){by_slot, total_weight}, .merge = merge_moments,
               .work_per_row = 2 * work_to_read_row(problem), .n_sums = ROWS_AT + 2 * stride, .n_maxima = 2 * stride};
    return run_sweep(&s);
}
