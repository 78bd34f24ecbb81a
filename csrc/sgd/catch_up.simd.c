/* Many steps of zero gradient at once. That is exact for plain descent under any penalty, and for the other
 * rules without one, apart from Adam's eps. Otherwise it holds the step size as it was.
 *
 * Each effect has a short loop of its own, since one long loop would wait on its own results. */
#include "sgd/lazy_params.h"
#include "simd/elementary.h"

/* decay_before[t] sums the step sizes before step t, each adjusted so that exp(-l2 * sum) is exactly the
 * product of (1 - l2 * size). drift_after[t] is how far a unit of velocity at step t carries a parameter. */
void tabulate_steps(lazy_params *a, ptrdiff_t n_steps) {
    const fg_epoch_plan *plan = a->plan;
    const fg_rule *rule = &plan->rule;
    const double shared_l2 = plan->l2 && !plan->varies_by_column ? plan->l2[a->n_dense] : 0;
    const double l2 = fg_rule_keeps(rule->kind, FG_SQUARES) ? 0 : rule->weight_decay + shared_l2;
    a->drift_ratio = drift_ratio(rule);
    for (ptrdiff_t t = 0; t < n_steps; t++) {
        const fg_rule_step step = fg_prepare_step(rule, plan->rates[t], plan->steps_before + t + 1);
        const double shrinks = l2 * step.steady_rate;
        a->decay_before[t + 1] =
            a->decay_before[t] + (shrinks > 0 && shrinks < 1 ? -log1p(-shrinks) / l2 : step.steady_rate);
        a->drift_after[t] = step.rate * (rule->kind == FG_RULE_nesterov ? rule->momentum : 1);
    }
    for (ptrdiff_t t = n_steps - 1; t >= 0; t--)
        a->drift_after[t] = a->drift_ratio * (a->drift_after[t] + a->drift_after[t + 1]);
}

#define EACH_SPARSE_VECTOR(j, a) for (ptrdiff_t j = (a)->n_dense, end = (a)->count; j < end; j += LANES)

INLINE real log_of_share(double share) { return (real)log(fmax(share, DBL_MIN)); }

static void find_denominators(const lazy_params *a, fg_rule_state state, ptrdiff_t step, real *restrict to) {
    const fg_rule_kind kind = a->plan->rule.kind;
    const fg_rule_step scalars = fg_prepare_step(&a->plan->rule, 1, a->plan->steps_before + step + 1);
    const fg_rule_vectors constants = fg_splat_step(kind, &scalars);
    EACH_SPARSE_VECTOR(j, a) {
        const fg_rule_lanes x = {.state = {[FG_SQUARES] = vload(state.array[FG_SQUARES] + j),
                                           [FG_EXTRA] = vload(state.array[FG_EXTRA] + j)}};
        vstore(to + j, fg_rule_denominator(kind, &constants, &x));
    }
}

/* Velocity carries the parameter on. `denominator` is NULL unless the rule divides after averaging. */
static void drift(const lazy_params *a, ptrdiff_t step, const real *velocity, const real *denominator,
                  real *restrict param) {
    const real *missed = a->missed, *whole_drift = a->drift;
    const real log_ratio = log_of_share(a->drift_ratio), still_to_come = (real)a->drift_after[step];
    EACH_SPARSE_VECTOR(j, a) {
        const vec distance = vload(whole_drift + j) - vexp(vload(missed + j) * log_ratio) * still_to_come;
        const vec speed = denominator ? vload(velocity + j) / vload(denominator + j) : vload(velocity + j);
        vstore(param + j, vload(param + j) - distance * speed);
    }
}

static void fade(const lazy_params *a, double share_kept, real *restrict state) {
    const real *missed = a->missed, rate = log_of_share(share_kept);
    EACH_SPARSE_VECTOR(j, a) vstore(state + j, vload(state + j) * vexp(vload(missed + j) * rate));
}

/* (1 - exp(-x)) / x for x >= 0, which is nearly always small. */
INLINE vec average_of_decay(vec x) {
    static const double taylor[] = {1,        -1. / 2,   1. / 6,    -1. / 24,
                                    1. / 120, -1. / 720, 1. / 5040, -1. / 40320};
    const vmask large = (vmask)(x > BY_PRECISION(0.5f, 0.04));
    const vec series = polynomial(x, taylor, 8);
    return __builtin_expect(vany(large), 0) ? vselect(large, -vexpm1(-x) / x, series) : series;
}

/* The penalties. `denominator` is NULL unless the rule adapts, and is overwritten. */
static void shrink(const lazy_params *a, real *denominator, real *restrict param) {
    const fg_rule rule = a->plan->rule;
    const bool has_l1 = a->plan->l1;
    const real *scale = a->scale, *time = a->decay, *l2 = a->l2, *l1 = a->l1;
    const real coupled_decay = rule.decoupled ? 0 : (real)rule.weight_decay;
#define STRENGTH(j) vfma(vload(l2 + j) * vload(scale + j), vload(scale + j), vsplat(coupled_decay))
    if (rule.decoupled && rule.weight_decay > 0) EACH_SPARSE_VECTOR(j, a)
    vstore(param + j, vload(param + j) * vexp(vload(time + j) * (real)-rule.weight_decay));
    if (denominator) {
        EACH_SPARSE_VECTOR(j, a)
        vstore(denominator + j,
               vload(time + j) / vmax(vload(denominator + j), STRENGTH(j) * vabs(vload(param + j))));
        time = denominator;
    }
    EACH_SPARSE_VECTOR(j, a) {
        const vec exponent = STRENGTH(j) * vload(time + j), share = average_of_decay(exponent);
        const vec decayed = vfma(-exponent * share, vload(param + j), vload(param + j));
        const vec pull = vload(l1 + j) * vload(scale + j) * vload(time + j) * share;
        vstore(param + j, has_l1 ? vshrink(decayed, pull) : decayed);
    }
#undef STRENGTH
}

void catch_up(const lazy_params *a, ptrdiff_t step) {
    const fg_rule *rule = &a->plan->rule;
    const fg_rule_kind kind = rule->kind;
    const bool shrinks = idle_steps_shrink(a->plan), adapts = fg_rule_keeps(kind, FG_SQUARES);
    real *denominator = adapts && (shrinks || fg_rule_is_adam(kind)) ? a->scratch : NULL;
    for (int k = 0; k < a->param.n_outputs; k++) {
        const fg_rule_state state = active_state(a, k);
        real *param = table_row(a->param, k);
        if (denominator) find_denominators(a, state, step, denominator);
        if (fg_rule_keeps(kind, FG_VELOCITY)) {
            drift(a, step, state.array[FG_VELOCITY], fg_rule_is_adam(kind) ? denominator : NULL, param);
            fade(a, rule->momentum, state.array[FG_VELOCITY]);
        }
        if (adapts && kind != FG_RULE_adagrad) fade(a, rule->smoothing, state.array[FG_SQUARES]);
        if (fg_rule_is_centered(kind)) fade(a, rule->smoothing, state.array[FG_EXTRA]);
        if (shrinks) shrink(a, denominator, param);
    }
}
