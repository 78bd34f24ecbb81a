#include "sgd/trainer.h"

#include "loss/tile_losses.h"
#include "tile/entries.h"
#include "tile/products.h"

enum { WORK_BETWEEN_POLLS = 1 << 20 };

static void lay_out(trainer *t, arena *a, ptrdiff_t n_rows) {
    const int n_outputs = t->problem->loss.n_outputs;
    const ptrdiff_t n_dense = t->problem->layout.n_dense, width = padded(n_dense);
    table *tables[] = {&t->eta, &t->slope, &t->curvature};
    for (int i = 0; i < 3; i++) *tables[i] = (table){TAKE(a, real, n_outputs * n_rows), n_rows, n_outputs};
    if (!t->plan->mixing) return;
    t->mixed = (table){TAKE(a, real, n_outputs * width), width, n_outputs};
    t->mixing =
        (tile){.count = n_dense, .n_dense = n_dense, .width = width, .dense = TAKE(a, real, n_dense * width)};
}

bool start_trainer(trainer *t, arena *memory, ptrdiff_t tile_rows) {
    const fg_epoch_plan *plan = t->plan;
    lay_out(t, memory, tile_rows);
    if (!arena_allocate(memory)) return false;
    lay_out(t, memory, tile_rows);
    for (ptrdiff_t i = 0, n = t->mixing.count; i < n; i++)
        for (ptrdiff_t j = 0; j < n; j++)
            t->mixing.dense[i * t->mixing.width + j] = (real)plan->mixing[i * n + j];
    return true;
}

/* coef = mixing param, or scale * param. */
static void update_coefficients(trainer *t) {
    lazy_params *a = &t->active;
    if (a->coef.data == a->param.data) return;
    for (int k = 0; k < a->param.n_outputs; k++)
        for (ptrdiff_t j = 0; j < a->count; j += LANES)
            vstore(table_row(a->coef, k) + j, vload(table_row(a->param, k) + j) * vload(a->scale + j));
    if (t->plan->mixing) tile_forward(&t->mixing, a->param, a->coef);
}

/* From the batch's summed gradient in the coefficients to the penalised mean gradient in the parameters. */
static void finish_gradient(trainer *t) {
    const fg_epoch_plan *plan = t->plan;
    const lazy_params *a = &t->active;
    const ptrdiff_t count = a->count;
    const real *l2 = plan->l2 ? a->l2 : NULL, *scale = a->scale;
    const real share = (real)share_of_row(plan, t->rows_in_batch);
    for (int k = 0; k < a->param.n_outputs; k++) {
        real *gradient = table_row(a->gradient, k), *coef = table_row(a->coef, k);
        for (ptrdiff_t j = 0; j < count; j += LANES) {
            vec g = vload(gradient + j) * share;
            if (l2) g = vfma(vload(l2 + j), vload(coef + j), g);
            vstore(gradient + j, g * vload(scale + j));
        }
    }
    if (!plan->mixing) return;
    memset(t->mixed.data, 0, t->mixed.n_outputs * t->mixed.stride * sizeof(real));
    tile_backward(&t->mixing, a->gradient, t->mixed);
    for (int k = 0; k < a->param.n_outputs; k++)
        memcpy(table_row(a->gradient, k), table_row(t->mixed, k), a->n_dense * sizeof(real));
}

static void take_step(trainer *t) {
    const fg_epoch_plan *plan = t->plan;
    lazy_params *a = &t->active;
    const ptrdiff_t n = padded(a->count);
    const fg_rule_step step =
        fg_prepare_step(&plan->rule, plan->rates[t->step], plan->steps_before + t->step + 1);
    finish_gradient(t);
    for (int k = 0; k < a->param.n_outputs; k++) {
        real *param = table_row(a->param, k), *gradient = table_row(a->gradient, k);
        const fg_rule_state state = active_state(a, k);
        /* Lanes past the active coordinates may hold leftovers, which must not pass for a refused gradient.
         */
        if (n > a->count)
            vstore(gradient + n - LANES, vkeep(vfirst(a->count + LANES - n), vload(gradient + n - LANES)));
        t->stopped |= fg_apply_rule(&step, param, gradient, state, n) > 0;
        memset(gradient, 0, n * sizeof(real));
        if (!plan->l1) continue;
        fg_rule_step_sizes(&step, state, a->scratch, n);
        for (ptrdiff_t j = 0; j < n; j += LANES)
            vstore(param + j, vshrink(vload(param + j),
                                      vload(a->scratch + j) * (vload(a->l1 + j) * vload(a->scale + j))));
    }
    t->step++;
    t->rows_in_batch = 0;
    if (a->is_lazy) active_rest(a, t->step);
}

/* Another core packed them, and the pauses between small steps keep the processor from fetching ahead. */
static void fetch_next_rows(const tile *t) {
    const ptrdiff_t size = t->count * t->width;
    for (ptrdiff_t at = size; at < 2 * size; at += CACHE_LINE / sizeof(real))
        __builtin_prefetch(t->dense + at);
}

/* A tile may take seconds or nanoseconds, so the work done decides when to read the clock. */
static void look_for_interrupt(trainer *t, ptrdiff_t n_rows) {
    t->work += (n_rows * (t->active.n_dense + 1) + t->active.count) * t->problem->loss.n_outputs;
    if (t->work < WORK_BETWEEN_POLLS) return;
    t->work = 0;
    fg_restore_float_mode(t->callers_mode); /* for the signal's handler */
    t->stopped |= fg_interrupted(&t->problem->interrupt, 0);
    fg_flush_denormals();
}

void train(trainer *t, const gathered_rows *gathered) {
    const ptrdiff_t n_rows = gathered->tile.count;
    tile rows = gathered->tile;
    for (ptrdiff_t at = 0, batch = 0, count; at < n_rows && !t->stopped;
         at += count, batch++, tile_skip(&rows)) {
        count = t->plan->batch_size - t->rows_in_batch;
        if (count > n_rows - at) count = n_rows - at;
        if (count > t->most_rows) count = t->most_rows;
        rows.count = count;
        if (t->active.is_lazy)
            active_wake(&t->active, (int32_t *)gathered->distinct.items + rows.start[0],
                        gathered->n_distinct[batch], t->step);
        if (count < STREAMS && at + 2 * count <= n_rows) fetch_next_rows(&rows);
        if (t->rows_in_batch == 0) update_coefficients(t);
        tile_forward(&rows, t->active.coef, t->eta);
        if (t->direct)
            rows.value = gathered->forward.items, tile_gather(&rows, t->direct->weights, t->eta.data);
        t->loss += tile_losses(&rows, &t->problem->loss, t->eta, t->slope, t->curvature);
        if (t->direct)
            rows.value = gathered->backward.items, tile_scatter(&rows, t->slope.data, t->direct->weights);
        tile_backward(&rows, t->slope, t->active.gradient);
        t->rows_in_batch += count;
        t->rows_left -= count;
        if (t->rows_in_batch == t->plan->batch_size || t->rows_left == 0) take_step(t);
        look_for_interrupt(t, count);
    }
}
