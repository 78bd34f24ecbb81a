/* The loss, gradient, Hessian and Hessian-vector product of a block, each in one read. */
#include "pass/pass.h"

#include "loss/tile_losses.h"
#include "pass/sweep.h"
#include "tile/products.h"

enum { GRAM_ROWS = 96, MANY_OUTPUT_ROWS = 32 };

/* A partial starts with the totals, alone in their vector; then come the gradient, the diagonal, the
 * Hessian and the total curvatures. */
typedef struct {
    const fg_derivatives *request;
    table coef, importance;
    ptrdiff_t diagonal_at, hessian_at, pair_size, curvature_at;
} derivative_pass;

INLINE bool is_softmax(const sweep *s) { return s->problem->loss.family == FG_SOFTMAX; }

/* The sum of the probabilities up to a half. Beside a larger one, it has the digits that 1 - p has lost. */
INLINE vec lesser_probabilities(table probability, ptrdiff_t i) {
    vec sum = {0};
    for (int k = 0; k < probability.n_outputs; k++) {
        const vec p = vload(table_row(probability, k) + i);
        sum += vkeep(p <= (real)0.5, p);
    }
    return sum;
}

INLINE vec own_curvature(vec p, vec lesser) { return p * vselect(p > (real)0.5, lesser, 1 - p); }

/* Each row's weight in the Hessian's block for outputs k and l. */
static const real *pair_weights(const sweep *s, const tile *t, table curvature, int k, int l, real *scratch) {
    if (!is_softmax(s)) return k == l ? table_row(curvature, k) : memset(scratch, 0, t->count * sizeof(real));
    for (ptrdiff_t i = 0; i < t->count; i += LANES) {
        vec p = vload(table_row(curvature, k) + i), q = vload(table_row(curvature, l) + i);
        vec of_pair = k == l ? own_curvature(p, lesser_probabilities(curvature, i)) : -p * q;
        vstore(scratch + i, vload(t->weight + i) * of_pair);
    }
    return scratch;
}

static table diagonal_weights(const sweep *s, const tile *t, table curvature, table scratch) {
    if (!is_softmax(s)) return curvature;
    for (ptrdiff_t i = 0; i < t->count; i += LANES) {
        const vec weight = vload(t->weight + i), lesser = lesser_probabilities(curvature, i);
        for (int k = 0; k < curvature.n_outputs; k++)
            vstore(table_row(scratch, k) + i,
                   weight * own_curvature(vload(table_row(curvature, k) + i), lesser));
    }
    return scratch;
}

static void add_totals(const tile *t, table by_row, real *totals) {
    for (int k = 0; k < by_row.n_outputs; k++) {
        vec total = {0};
        for (ptrdiff_t i = 0; i < t->count; i += LANES)
            total += vkeep(vfirst(t->count - i), vload(table_row(by_row, k) + i));
        totals[k] += vsum(total);
    }
}

static void add_hessian(const sweep *s, workspace *w, const tile *t, table curvature) {
    const derivative_pass *pass = s->context;
    const int32_t *pair = pass->request->pairs;
    for (ptrdiff_t i = 0; i < pass->request->n_pairs; i++, pair += 2)
        tile_gram(t, pair_weights(s, t, curvature, pair[0], pair[1], w->slope.data),
                  w->partial + pass->hessian_at + i * pass->pair_size, coordinate_stride(s->problem),
                  w->panel);
}

/* A row's fixed draw from (0, 1]. */
static real lottery(uint64_t row) {
    row = (row + 1) * 0x9e3779b97f4a7c15u;
    row = (row ^ row >> 32) * 0xd6e8feb86659fd93u;
    return (real)((int32_t)(row >> 40) + 1) * 0x1p-24f;
}

/* The rows were read moments ago, so packing them again costs no memory traffic. */
static bool add_held_rows(const sweep *s, workspace *w) {
    tile *held = &w->held;
    if (held->count == 0) return true;
    real boost[GRAM_ROWS];
    memcpy(boost, held->weight, held->count * sizeof(real));
    if (!tile_pack(held, s->problem)) return false;
    memcpy(held->weight, boost, held->count * sizeof(real));
    add_hessian(s, w, held, w->held_values);
    held->count = 0;
    return true;
}

static bool add_sampled_hessian(const sweep *s, workspace *w) {
    const derivative_pass *pass = s->context;
    const tile *t = &w->tile;
    const int n_outputs = w->eta.n_outputs;
    const table weights = diagonal_weights(s, t, w->curvature, w->spare);
    tile_forward_squares(t, pass->importance, w->eta);
    real *chances = w->eta.data;
    for (ptrdiff_t i = 0; i < t->count; i += LANES) {
        vec chance = {0};
        for (int k = 0; k < n_outputs; k++)
            chance = vfma(vload(table_row(weights, k) + i), vload(table_row(w->eta, k) + i), chance);
        vstore(chances + i, chance);
    }
    /* Listed first, since a branch on the draw could not be predicted. */
    int16_t drawn[MOST_TILE_ROWS];
    int n_drawn = 0;
    for (int i = 0; i < t->count; i++) {
        drawn[n_drawn] = (int16_t)i;
        n_drawn += chances[i] >= lottery(t->rows[i]);
    }
    for (int d = 0; d < n_drawn; d++) {
        const int i = drawn[d];
        const real boost = 1 / (chances[i] < 1 ? chances[i] : 1);
        const ptrdiff_t at = w->held.count++;
        w->held.rows[at] = t->rows[i];
        w->held.weight[at] = t->weight[i] * boost;
        for (int k = 0; k < n_outputs; k++)
            table_row(w->held_values, k)[at] = table_row(w->curvature, k)[i] * (is_softmax(s) ? 1 : boost);
        if (w->held.count == GRAM_ROWS && !add_held_rows(s, w)) return false;
    }
    return !w->chunk_ends || add_held_rows(s, w);
}

static void load_curvature(const sweep *s, workspace *w, const double *known) {
    for (int k = 0; k < w->curvature.n_outputs; k++, known += s->problem->block.n_rows)
        for (ptrdiff_t i = 0; i < w->tile.count; i++)
            table_row(w->curvature, k)[i] = (real)known[w->positions[i]];
}

static bool differentiate_tile(const sweep *s, workspace *w) {
    const derivative_pass *pass = s->context;
    const fg_derivatives *request = pass->request;
    const fg_problem *problem = s->problem;
    const tile *t = &w->tile;
    if (request->known_curvature) {
        load_curvature(s, w, request->known_curvature);
    } else {
        tile_forward(t, pass->coef, w->eta);
        w->partial[0] += tile_losses(t, &problem->loss, w->eta, w->slope, w->curvature);
    }
    w->partial[1] += tile_weight(t);
    if (request->total_curvature)
        add_totals(t, diagonal_weights(s, t, w->curvature, w->spare), w->partial + pass->curvature_at);
    if (request->gradient) tile_backward(t, w->slope, coordinate_table(problem, w->partial + LANES));
    if (request->diagonal)
        tile_backward_squares(t, diagonal_weights(s, t, w->curvature, w->spare),
                              coordinate_table(problem, w->partial + pass->diagonal_at));
    for (int k = 0; request->curvature && k < w->curvature.n_outputs; k++)
        for (ptrdiff_t i = 0; i < t->count; i++)
            request->curvature[k * problem->block.n_rows + w->positions[i]] = table_row(w->curvature, k)[i];
    if (request->importance) return add_sampled_hessian(s, w);
    add_hessian(s, w, t, w->curvature);
    return true;
}

static void merge_derivatives(const sweep *s, const real *partial) {
    const derivative_pass *pass = s->context;
    const fg_derivatives *request = pass->request;
    const fg_problem *problem = s->problem;
    request->totals[0] += partial[0], request->totals[1] += partial[1];
    for (int k = 0; request->total_curvature && k < problem->loss.n_outputs; k++)
        request->total_curvature[k] += partial[pass->curvature_at + k];
    add_coordinates(request->gradient, problem, partial + LANES);
    add_coordinates(request->diagonal, problem, partial + pass->diagonal_at);
    const ptrdiff_t n = problem->layout.n_coordinates, stride = coordinate_stride(problem);
    for (ptrdiff_t i = 0; i < request->n_pairs * n; i++)
        for (ptrdiff_t j = 0, diagonal = i % n; j <= diagonal; j++)
            request->hessian[i * n + j] += partial[pass->hessian_at + i * stride + j];
}

/* In squares that fit the cache, since it reads across rows. */
static void mirror_lower_triangle(double *matrix, ptrdiff_t n) {
    enum { SIDE = 32 };
    for (ptrdiff_t left = 0; left < n; left += SIDE)
        for (ptrdiff_t i = left; i < n; i++)
            for (ptrdiff_t j = left; j < left + SIDE && j < i; j++) matrix[j * n + i] = matrix[i * n + j];
}

static ptrdiff_t count_leading_zeros(table coef, ptrdiff_t most) {
    for (int k = 0; k < coef.n_outputs; k++)
        for (ptrdiff_t j = 0; j < most; j++)
            if (table_row(coef, k)[j] != 0) most = j;
    return most;
}

fg_status VARIANT(fg_differentiate)(fg_problem *problem, const fg_derivatives *request) {
    const ptrdiff_t size = coordinate_table_size(problem), n_coordinates = problem->layout.n_coordinates;
    coordinate_tables given;
    if (!borrow_coordinates(&given, problem, request->coef, request->importance)) return FG_NO_MEMORY;
    derivative_pass pass = {request, given.first, given.second,
                            .diagonal_at = LANES + (request->gradient ? size : 0),
                            .pair_size = n_coordinates * coordinate_stride(problem)};
    pass.hessian_at = pass.diagonal_at + (request->diagonal ? size : 0);
    pass.curvature_at = pass.hessian_at + request->n_pairs * pass.pair_size;

    const double read = work_to_read_row(problem);
    const bool whole_hessian = request->n_pairs > 0 && !request->importance;
    /* A fit starts with only intercepts. A value that is not finite then shows in the Hessian alone. */
    if (whole_hessian) pass.coef.n_zeros = count_leading_zeros(pass.coef, problem->layout.n_dense);
    sweep s = {
        problem,
        differentiate_tile,
        &pass,
        .merge = merge_derivatives,
        .packs_all = whole_hessian,
        .least_tile_rows = whole_hessian                 ? GRAM_ROWS
                           : problem->loss.n_outputs > 1 ? MANY_OUTPUT_ROWS
                                                         : 0,
        .held_rows = request->importance ? GRAM_ROWS : 0,
        .work_per_row = read * (problem->loss.n_outputs + request->n_pairs * read / (whole_hessian ? 4 : 32)),
        .partial_size = pass.curvature_at + padded(problem->loss.n_outputs)};
    fg_status status = run_sweep(&s);
    for (ptrdiff_t i = 0; status == FG_DONE && i < request->n_pairs; i++)
        mirror_lower_triangle(request->hessian + i * n_coordinates * n_coordinates, n_coordinates);
    free(given.memory);
    return status;
}

typedef struct {
    table coef, direction;
    const double *curvature;
    double *product;
} product_pass;

static bool multiply_tile(const sweep *s, workspace *w) {
    const product_pass *pass = s->context;
    const tile *t = &w->tile;
    const table curvature = w->curvature, change = w->eta;
    if (pass->curvature) {
        load_curvature(s, w, pass->curvature);
    } else {
        tile_forward(t, pass->coef, w->eta);
        tile_losses(t, &s->problem->loss, w->eta, w->slope, curvature);
    }
    tile_forward(t, pass->direction, change);
    for (ptrdiff_t i = 0; i < t->count; i += LANES) {
        /* Softmax's curvature is weight * (diag(p) - p p'). */
        vec weight = is_softmax(s) ? vload(t->weight + i) : vsplat(1);
        if (is_softmax(s)) centre_classes(change, curvature, i);
        for (int k = 0; k < curvature.n_outputs; k++)
            vstore(table_row(change, k) + i,
                   weight * vload(table_row(curvature, k) + i) * vload(table_row(change, k) + i));
    }
    tile_backward(t, change, coordinate_table(s->problem, w->partial));
    return true;
}

static void merge_product(const sweep *s, const real *partial) {
    add_coordinates(((const product_pass *)s->context)->product, s->problem, partial);
}

fg_status VARIANT(fg_product)(fg_problem *problem, const double *coef, const double *curvature,
                              const double *direction, double *product) {
    const ptrdiff_t size = coordinate_table_size(problem);
    coordinate_tables given;
    if (!borrow_coordinates(&given, problem, direction, curvature ? NULL : coef)) return FG_NO_MEMORY;
    product_pass pass = {given.second, given.first, curvature, product};
    if (curvature) problem->block.y.data = problem->block.offset.data = NULL; /* so that they are not read */
    sweep s = {problem,
               multiply_tile,
               &pass,
               .merge = merge_product,
               .partial_size = size,
               .least_tile_rows = problem->loss.n_outputs > 1 ? MANY_OUTPUT_ROWS : 0,
               .work_per_row = work_to_read_row(problem) * problem->loss.n_outputs};
    fg_status status = run_sweep(&s);
    free(given.memory);
    return status;
}
