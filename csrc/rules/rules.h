/* The update rules, written once for the optimizers and the training loop. For *.simd.c files.
 *
 *     fg_rule_step step = fg_prepare_step(&rule, lr, ++count);
 *     ptrdiff_t n_refused = fg_apply_rule(&step, param, grad, state, n);
 *
 * An element's result depends on nothing but that element, so arrays may be cut anywhere. Zeros that
 * pad an array to whole vectors stay zero, and save the work on a partial vector. Run these under
 * fg_flush_denormals. */
#ifndef FG_RULES_H
#define FG_RULES_H

#include "rules/rule_settings.h"
#include "simd/simd.h"

/* The state arrays, by fg_state_role. Those that the rule does not keep are never touched. */
typedef struct {
    real *array[FG_STATE_COUNT];
} fg_rule_state;

/* One vector of parameters with their state. */
typedef struct {
    vec param, state[FG_STATE_COUNT];
} fg_rule_lanes;

/* Loops over the roles of the state arrays that a rule keeps. */
#define EACH_KEPT(role, kind) \
    UNROLL for (int role = 0; role < FG_STATE_COUNT; role++) if (fg_rule_keeps(kind, role))

/* An fg_rule_step in registers. */
typedef struct {
    vec grad_scale, grad_decay, grad_limit, param_keep;
    vec velocity_keep, velocity_gain, squares_keep, squares_gain, minus_rate, eps, steady_rate,
        least_variance;
    bool decays_grad;
} fg_rule_vectors;

INLINE fg_rule_vectors fg_splat_step(fg_rule_kind kind, const fg_rule_step *step) {
    /* Below the first a square is flushed to zero, and eps is all that bounds the step; above the
     * second it overflows, which would freeze the parameter for good. */
    const bool is_narrow = FG_BITS == 32 || step->narrow_state;
    const double least_root = is_narrow ? 0x1p-63 : 0x1p-511, greatest_root = is_narrow ? 0x1p63 : 0x1p511;
    return (fg_rule_vectors){
        .grad_scale = vsplat(step->grad_scale),
        .grad_decay = vsplat(step->grad_decay),
        .grad_limit = vsplat(fg_rule_keeps(kind, FG_SQUARES) ? greatest_root
                             : is_narrow                     ? FLT_MAX
                                                             : DBL_MAX),
        .param_keep = vsplat(step->param_keep),
        .velocity_keep = vsplat(step->velocity_keep),
        .velocity_gain = vsplat(step->velocity_gain),
        .squares_keep = vsplat(step->squares_keep),
        .squares_gain = vsplat(step->squares_gain),
        .minus_rate = vsplat(-step->rate),
        .eps = vsplat(step->eps > least_root ? step->eps : least_root),
        .steady_rate = vsplat(step->steady_rate),
        .least_variance = vsplat(step->least_variance),
        .decays_grad = step->decays_grad,
    };
}

/* What an adaptive rule divides by. */
INLINE vec fg_rule_denominator(fg_rule_kind kind, const fg_rule_vectors *k, const fg_rule_lanes *x) {
    vec squares = x->state[kind == FG_RULE_amsgrad ? FG_EXTRA : FG_SQUARES];
    if (fg_rule_is_centered(kind)) /* rounding can make this variance negative */
        squares = vmax(k->least_variance * squares, vfma(-x->state[FG_EXTRA], x->state[FG_EXTRA], squares));
    return vsqrt(squares) + k->eps;
}

/* The rules themselves. `g` is already scaled and includes any coupled weight decay. */
INLINE fg_rule_lanes fg_rule_update(fg_rule_kind kind, const fg_rule_vectors *k, fg_rule_lanes x, vec g) {
    vec *velocity = &x.state[FG_VELOCITY], *squares = &x.state[FG_SQUARES], *extra = &x.state[FG_EXTRA];
    const bool adaptive = fg_rule_keeps(kind, FG_SQUARES), adam = fg_rule_is_adam(kind);

    if (adaptive) *squares = vfma(k->squares_gain * g, g, k->squares_keep * *squares);
    if (fg_rule_is_centered(kind)) *extra = vfma(k->squares_gain, g, k->squares_keep * *extra);
    if (kind == FG_RULE_amsgrad) *extra = vmax(*extra, *squares);

    /* Adam divides after averaging the gradient; RMSprop divides before. */
    vec direction = g;
    if (adaptive && !adam) direction /= fg_rule_denominator(kind, k, &x);
    if (fg_rule_keeps(kind, FG_VELOCITY))
        direction = *velocity = vfma(k->velocity_gain, direction, k->velocity_keep * *velocity);
    if (kind == FG_RULE_nesterov) direction = vfma(k->velocity_keep, *velocity, g);
    if (adam) direction /= fg_rule_denominator(kind, k, &x);

    x.param = vfma(k->minus_rate, direction, adam ? k->param_keep * x.param : x.param);
    return x;
}

/* Each element's step size: how far a step moves it for each unit of a gradient that stays the same.
 * Soft-thresholding by this times an L1 weight has the penalised optimum as its fixed point. */
INLINE vec fg_rule_step_size(fg_rule_kind kind, const fg_rule_vectors *k, const fg_rule_lanes *x) {
    return fg_rule_keeps(kind, FG_SQUARES) ? k->steady_rate / fg_rule_denominator(kind, k, x)
                                           : k->steady_rate;
}

INLINE vec fg_rule_load(const real *from, ptrdiff_t n) {
    return n == LANES ? vload(from) : vload_first(from, n);
}

INLINE void fg_rule_store(real *to, vec v, ptrdiff_t n) {
    n == LANES ? vstore(to, v) : vstore_first(to, v, n);
}

INLINE fg_rule_lanes fg_load_state(fg_rule_kind kind, fg_rule_state state, ptrdiff_t at, ptrdiff_t n) {
    fg_rule_lanes x = {0};
    EACH_KEPT(role, kind) x.state[role] = fg_rule_load(state.array[role] + at, n);
    return x;
}

/* The step of the first n lanes. Those that it refuses stay as they were, and are added to `n_refused`. */
INLINE fg_rule_lanes fg_guarded_update(fg_rule_kind kind, const fg_rule_vectors *k, fg_rule_lanes before,
                                       vec grad, ptrdiff_t n, ptrdiff_t *n_refused) {
    vec g = k->grad_scale * grad;
    if (k->decays_grad) g = vfma(k->grad_decay, before.param, g); /* skipped, as 0 * infinity is NaN */
    fg_rule_lanes after = fg_rule_update(kind, k, before, g);

    const vmask refused = (vmask)(vmax(k->grad_limit, vabs(g)) != k->grad_limit); /* true for NaN too */
    if (__builtin_expect(vany(refused), 0)) {
        *n_refused += (ptrdiff_t)vsum(vkeep(refused & vfirst(n), vsplat(1)));
        after.param = vselect(refused, before.param, after.param);
        EACH_KEPT(role, kind)
            after.state[role] = vselect(refused, before.state[role], after.state[role]);
    }
    return after;
}

/* Updates the n <= LANES elements from `at`, and returns how many it refused. */
INLINE ptrdiff_t fg_apply_to_lanes(fg_rule_kind kind, const fg_rule_vectors *k, real *param, const real *grad,
                                   fg_rule_state state, ptrdiff_t at, ptrdiff_t n) {
    ptrdiff_t n_refused = 0;
    fg_rule_lanes x = fg_load_state(kind, state, at, n);
    x.param = fg_rule_load(param + at, n);
    x = fg_guarded_update(kind, k, x, fg_rule_load(grad + at, n), n, &n_refused);
    EACH_KEPT(role, kind) fg_rule_store(state.array[role] + at, x.state[role], n);
    fg_rule_store(param + at, x.param, n);
    return n_refused;
}

INLINE ptrdiff_t fg_apply_kind(fg_rule_kind kind, const fg_rule_step *step, real *param, const real *grad,
                               fg_rule_state state, ptrdiff_t n) {
    const fg_rule_vectors k = fg_splat_step(kind, step);
    ptrdiff_t at = 0, n_refused = 0;
    for (; at + LANES <= n; at += LANES)
        n_refused += fg_apply_to_lanes(kind, &k, param, grad, state, at, LANES);
    if (at < n) n_refused += fg_apply_to_lanes(kind, &k, param, grad, state, at, n % LANES);
    return n_refused;
}

/* One step on n contiguous elements, in one pass. An element whose gradient is NaN or infinite, or too
 * large for an adaptive rule to square, is refused: it and its state stay as they were. Returns the
 * number refused. */
static inline ptrdiff_t fg_apply_rule(const fg_rule_step *step, real *param, const real *grad,
                                      fg_rule_state state, ptrdiff_t n) {
#define FG_APPLY_CASE(name) \
    case FG_RULE_##name: return fg_apply_kind(FG_RULE_##name, step, param, grad, state, n);
    switch (step->kind) {
        FG_EACH_RULE(FG_APPLY_CASE)
        default: __builtin_unreachable();
    }
}

/* sizes[0 .. n) = fg_rule_step_size of each element, from the state that the step left. */
static inline void fg_rule_step_sizes(const fg_rule_step *step, fg_rule_state state, real *sizes,
                                      ptrdiff_t n) {
    const fg_rule_kind kind = step->kind;
    const fg_rule_vectors k = fg_splat_step(kind, step);
    for (ptrdiff_t at = 0; at < n; at += LANES) {
        const ptrdiff_t width = n - at < LANES ? n - at : LANES;
        const fg_rule_lanes x = fg_load_state(kind, state, at, width);
        fg_rule_store(sizes + at, fg_rule_step_size(kind, &k, &x), width);
    }
}

#endif
