/* Results for each row of a block: predictions, and what inference needs. */
#include "loss/losses.h"
#include "pass/pass.h"
#include "pass/sweep.h"
#include "tile/products.h"

typedef struct {
    fg_row_map *map;
    table coef;
} row_pass;

static void write_coordinates(const tile *t, const int64_t *positions, const fg_row_map *map) {
    const ptrdiff_t width = map->width;
    for (ptrdiff_t i = 0; i < t->count; i++) {
        double *out = map->out + positions[i] * width;
        for (ptrdiff_t j = 0; j < width; j++) out[j] = j < t->n_dense ? t->dense[i * t->width + j] : 0;
        for (ptrdiff_t e = t->start[i]; t->has_sparse && e < t->start[i + 1]; e++)
            out[t->n_dense + t->index[e]] += t->value[e];
    }
}

/* Whether every predictor is finite. */
static bool add_offsets(const tile *t, table eta, const double *intercepts) {
    vmask bad = {0};
    for (int k = 0; k < eta.n_outputs; k++)
        for (ptrdiff_t i = 0; i < t->count; i += LANES) {
            vec predictor =
                vload(table_row(eta, k) + i) + vload(t->offset + i) + (real)(intercepts ? intercepts[k] : 0);
            bad |= vfirst(t->count - i) & ~(vmask)(vabs(predictor) < INFINITY);
            vstore(table_row(eta, k) + i, predictor);
        }
    return !vany(bad);
}

INLINE vec best_class(table eta, ptrdiff_t i, vec *top) {
    *top = vload(eta.data + i);
    vec best = vkeep(*top > 0, vsplat(eta.n_outputs == 1));
    for (int k = 1; k < eta.n_outputs; k++) {
        const vec margin = vload(table_row(eta, k) + i);
        best = vselect(margin > *top, vsplat((real)k), best), *top = vmax(*top, margin);
    }
    return best;
}

INLINE void copy_labels(const real *classes, ptrdiff_t n, const int64_t *positions, const fg_row_map map,
                        size_t bytes) {
    for (ptrdiff_t i = 0; i < n; i++)
        memcpy((char *)map.out + positions[i] * bytes, map.labels + (int)classes[i] * bytes, bytes);
}

static void write_labels(const tile *t, table eta, const int64_t *positions, const fg_row_map *map) {
    vec top;
    for (ptrdiff_t i = 0; i < t->count; i += LANES) vstore(eta.data + i, best_class(eta, i, &top));
    switch (map->label_bytes) { /* a constant size needs no call */
        case 1: copy_labels(eta.data, t->count, positions, *map, 1); break;
        case 4: copy_labels(eta.data, t->count, positions, *map, 4); break;
        case 8: copy_labels(eta.data, t->count, positions, *map, 8); break;
        default: copy_labels(eta.data, t->count, positions, *map, map->label_bytes);
    }
}

/* Each is minus the loss that its class would have. For two classes, the second goes to `slope`. */
static void take_log_probabilities(const workspace *w, ptrdiff_t i) {
    const table eta = w->eta;
    const vec first = vload(eta.data + i);
    if (eta.n_outputs == 1) {
        vstore(eta.data + i, -binomial_logit(first, vsplat(0)).loss);
        vstore(w->slope.data + i, -binomial_logit(first, vsplat(1)).loss);
        return;
    }
    /* From the likeliest class, whose loss keeps its digits however small it is. */
    vec top;
    const vec likeliest = best_class(eta, i, &top);
    const vec least_loss = softmax(eta.data + i, w->slope.data + i, eta.stride, eta.n_outputs, likeliest);
    for (int k = 0; k < eta.n_outputs; k++)
        vstore(table_row(eta, k) + i, vload(table_row(eta, k) + i) - top - least_loss);
}

static bool map_tile(const sweep *s, workspace *w) {
    const row_pass *pass = s->context;
    fg_row_map *map = pass->map;
    const fg_loss *loss = &s->problem->loss;
    const tile *t = &w->tile;
    const ptrdiff_t count = t->count, width = map->width;
    const int64_t *positions = w->positions;
    double *restrict out = map->out;
    if (map->result == FG_COORDINATES) return write_coordinates(t, positions, map), true;

    tile_forward(t, pass->coef, w->eta);
    if (!add_offsets(t, w->eta, map->intercepts)) map->finite = false;
    if (map->result == FG_LABEL) return write_labels(t, w->eta, positions, map), true;
    real *eta = w->eta.data, *second = w->slope.data, *third = w->curvature.data;
    for (ptrdiff_t i = 0; map->result != FG_PREDICTOR && i < count; i += LANES) {
        if (map->result == FG_LOG_PROBABILITIES) {
            take_log_probabilities(w, i);
        } else if (loss->family == FG_SOFTMAX) {
            softmax(eta + i, eta + i, w->eta.stride, loss->n_outputs, vsplat(0));
        } else if (map->result == FG_MEAN) {
            for (int k = 0; k < loss->n_outputs; k++)
                vstore(table_row(w->eta, k) + i, family_mean(loss->family, vload(table_row(w->eta, k) + i)));
        } else if (map->result == FG_PROBABILITIES) {
            chances p = logistic(vload(eta + i));
            vstore(eta + i, p.failure), vstore(second + i, p.success);
        } else {
            terms row = family_terms(loss->family, loss, vload(eta + i), vload(t->y + i));
            vstore(eta + i, row.loss), vstore(second + i, row.slope), vstore(third + i, row.curvature);
        }
    }
    for (int k = 0; k < width; k++) {
        const real *from = k < loss->n_outputs ? table_row(w->eta, k) : k == 1 ? second : third;
        for (ptrdiff_t i = 0; i < count; i++) out[positions[i] * width + k] = from[i];
    }
    return true;
}

fg_status VARIANT(fg_map_rows)(fg_problem *problem, fg_row_map *map) {
    coordinate_tables given;
    if (!borrow_coordinates(&given, problem, map->coef, NULL)) return FG_NO_MEMORY;
    const row_pass pass = {map, given.first};
    sweep s = {problem, map_tile, &pass, .packs_all = map->result == FG_COORDINATES,
               .work_per_row = work_to_read_row(problem) * (problem->loss.n_outputs - 1)};
    fg_status status = run_sweep(&s);
    free(given.memory);
    return status;
}
