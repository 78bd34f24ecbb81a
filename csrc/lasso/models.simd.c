#include "lasso/models.h"

#include "loss/tile_losses.h"
#include "pass/sweep.h"
#include "tile/products.h"

#if FG_BITS == 64

enum { TILE_ROWS = 48 };

/* The products see all the models' outputs as those of one. A partial has the totals and then the gradient.
 */
typedef struct {
    const fg_models *request;
    const fg_loss *loss;
    fg_problem backward;
    table coef;
    ptrdiff_t gradient_at;
} models_pass;

static table of_model(const models_pass *pass, table all, int model) {
    const int n_outputs = pass->loss->n_outputs;
    return (table){table_row(all, model * n_outputs), all.stride, n_outputs};
}

static real losses_of(const models_pass *pass, workspace *w, int model) {
    return tile_losses(&w->tile, pass->loss, of_model(pass, w->eta, model), of_model(pass, w->slope, model),
                       of_model(pass, w->curvature, model));
}

#define AT(name, model, output) (table_row(of_model(pass, w->name, model), output) + i)

/* The Fenchel gap is the Kullback-Leibler divergence of the shifted probabilities, and chi-square is above
 * it. */
static real shift_softmax(const models_pass *pass, workspace *w, int model, int step, int anchor) {
    vec total = {0};
    for (ptrdiff_t i = 0; i < w->tile.count; i += LANES) {
        const vec weight = weights_at(&w->tile, i);
        centre_classes(of_model(pass, w->eta, step), of_model(pass, w->curvature, anchor), i);
        for (int k = 0; k < pass->loss->n_outputs; k++) {
            const vec chance = vload(AT(curvature, model, k));
            const vec change = vkeep(weight > 0, vload(AT(curvature, anchor, k)) * vload(AT(eta, step, k)));
            const vec gap =
                vselect(chance + change >= 0, weight * change * change / chance, vsplat(INFINITY));
            total += vkeep(change != 0, gap);
            vstore(AT(spare, model, k), weight * change);
        }
    }
    return vsum(total);
}

/* If the slope has changed by more than the shift after some move, convexity puts the Fenchel gap below
 * shift * move. The move tried is a little more than Newton's. */
static real shift_single(const models_pass *pass, workspace *w, int model, int step, int anchor) {
    const tile *t = &w->tile;
    const bool trusts = pass->request->trusts_curvature;
    vec total = {0};
    for (ptrdiff_t i = 0; i < t->count; i += LANES) {
        const vec earlier = vload(AT(curvature, anchor, 0));
        const vec shift = vkeep(earlier != 0, earlier * vload(AT(eta, step, 0)));
        const vec newton = vkeep(shift != 0, shift / vload(AT(curvature, model, 0)));
        const vec move = newton * (trusts ? vsplat(0.5) : 1.05 + vmin(vsplat(1), vabs(newton)));
        total += shift * move;
        vstore(AT(spare, model, 0), shift);
        vstore(AT(eta, step, 0), vload(AT(eta, model, 0)) - vload(t->offset + i) + move);
    }
    if (trusts) return vsum(total);
    losses_of(pass, w, step);
    for (ptrdiff_t i = 0; i < t->count; i += LANES) {
        const vec slope = vload(AT(slope, model, 0)), shift = vload(AT(spare, model, 0));
        const vec size = 1 + vabs(vload(AT(eta, model, 0))) + vabs(vload(t->offset + i));
        const vec rounding = 64 * DBL_EPSILON * vfma(size, vload(AT(curvature, model, 0)), vabs(slope));
        const vec change = vabs(vload(AT(slope, step, 0)) - slope);
        if (vany((shift != 0) & ~(change + rounding >= vabs(shift)))) return INFINITY;
    }
    return vsum(total);
}

static real shift_slopes(const models_pass *pass, workspace *w, int model) {
    const int n = pass->request->n_models;
    const real gap =
        (pass->loss->family == FG_SOFTMAX ? shift_softmax : shift_single)(pass, w, model, n + model, 2 * n);
    const bool keeps = pass->request->job == FG_SHIFTED_SLOPES;
    for (int k = 0; k < pass->loss->n_outputs; k++)
        for (ptrdiff_t i = 0; i < w->tile.count; i++)
            *AT(slope, model, k) = *AT(spare, model, k) + (keeps ? *AT(slope, model, k) : 0);
    return gap;
}

static bool evaluate_tile(const sweep *s, workspace *w) {
    const models_pass *pass = s->context;
    const fg_models *request = pass->request;
    const tile *t = &w->tile;
    const bool is_given = request->job == FG_GIVEN_SLOPES, shifts = !is_given && request->job != FG_LOSSES;
    if (!is_given) tile_forward(t, pass->coef, w->eta);
    if (shifts) losses_of(pass, w, 2 * request->n_models);
    w->partial[0] += tile_weight(t);
    for (int model = 0; !is_given && model < request->n_models; model++) {
        const real loss = losses_of(pass, w, model);
        w->partial[1 + model] += shifts ? shift_slopes(pass, w, model) : loss;
    }
    const table slope = {w->slope.data, w->slope.stride, pass->backward.loss.n_outputs};
    for (int k = 0; request->slopes && k < slope.n_outputs; k++) {
        double *line = request->slopes + k * s->problem->block.n_rows;
        for (ptrdiff_t i = 0; i < t->count; i++) {
            if (is_given) table_row(slope, k)[i] = line[w->positions[i]];
            else line[w->positions[i]] = table_row(slope, k)[i];
        }
    }
    if (request->gradient)
        tile_backward(t, slope, coordinate_table(&pass->backward, w->partial + pass->gradient_at));
    return true;
}

static void merge_models(const sweep *s, const real *partial) {
    const models_pass *pass = s->context;
    for (int i = 0; i <= pass->request->n_models; i++) pass->request->totals[i] += partial[i];
    add_coordinates(pass->request->gradient, &pass->backward, partial + pass->gradient_at);
}

fg_status VARIANT(fg_evaluate_models)(fg_problem *problem, const fg_models *request) {
    const fg_loss loss = problem->loss;
    const bool shifts = request->job == FG_SHIFTS || request->job == FG_SHIFTED_SLOPES;
    models_pass pass = {request,
                        &loss,
                        {problem->block, problem->layout, loss},
                        .gradient_at = padded(request->n_models + 1)};
    pass.backward.loss.n_outputs *= request->n_models;
    problem->loss.n_outputs *= shifts ? 2 * request->n_models + 1 : request->n_models;
    coordinate_tables given = {0};
    fg_status status = FG_NO_MEMORY;
    if (!request->coef || borrow_coordinates(&given, problem, request->coef, NULL)) {
        pass.coef = given.first;
        const sweep s = {problem,
                         evaluate_tile,
                         &pass,
                         .merge = merge_models,
                         .least_tile_rows = TILE_ROWS,
                         .work_per_row = work_to_read_row(problem) * problem->loss.n_outputs,
                         .partial_size = pass.gradient_at +
                                         (request->gradient ? coordinate_table_size(&pass.backward) : 0)};
        status = run_sweep(&s);
    }
    free(given.memory);
    problem->loss = loss;
    return status;
}

#endif
