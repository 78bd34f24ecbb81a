/* What an update rule is, and the scalars of one step of it. The vector arithmetic is in rules.h. */
#ifndef FG_RULE_SETTINGS_H
#define FG_RULE_SETTINGS_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "simd/formats.h"

/* Each kind gets a loop of its own, so that none pays for another's options. */
#define FG_EACH_RULE(apply)                                                                          \
    apply(sgd) apply(momentum) apply(nesterov) apply(adagrad) apply(rmsprop) apply(rmsprop_momentum) \
        apply(rmsprop_centered) apply(rmsprop_centered_momentum) apply(adam) apply(amsgrad)

#define FG_RULE_CONSTANT(name) FG_RULE_##name,
typedef enum { FG_EACH_RULE(FG_RULE_CONSTANT) FG_RULE_COUNT } fg_rule_kind;

static inline const char *fg_rule_name(fg_rule_kind kind) {
#define FG_RULE_STRING(name) #name,
    static const char *const names[] = {FG_EACH_RULE(FG_RULE_STRING)};
    return names[kind];
}

/* A rule keeps up to three arrays of the parameters' size, always in these roles. All start at zero,
 * except that Adagrad's squares start at its initial accumulator value. */
typedef enum {
    FG_VELOCITY, /* the momentum buffer, or Adam's mean gradient */
    FG_SQUARES,  /* the sum or mean of squared gradients */
    FG_EXTRA,    /* centred RMSprop's mean gradient, or AMSGrad's largest mean square */
    FG_STATE_COUNT
} fg_state_role;

static inline bool fg_rule_is_adam(fg_rule_kind kind) {
    return kind == FG_RULE_adam || kind == FG_RULE_amsgrad;
}

static inline bool fg_rule_is_centered(fg_rule_kind kind) {
    return kind == FG_RULE_rmsprop_centered || kind == FG_RULE_rmsprop_centered_momentum;
}

static inline bool fg_rule_keeps(fg_rule_kind kind, fg_state_role role) {
    if (role == FG_SQUARES)
        return kind != FG_RULE_sgd && kind != FG_RULE_momentum && kind != FG_RULE_nesterov;
    if (role == FG_EXTRA) return kind == FG_RULE_amsgrad || fg_rule_is_centered(kind);
    return kind != FG_RULE_sgd && kind != FG_RULE_adagrad && kind != FG_RULE_rmsprop &&
           kind != FG_RULE_rmsprop_centered;
}

/* Settings that a kind does not use are zero. */
typedef struct {
    fg_rule_kind kind;
    double momentum; /* also Adam's beta1 */
    double dampening;
    double smoothing; /* RMSprop's alpha, or Adam's beta2 */
    double eps, lr_decay, initial_accumulator, weight_decay;
    bool decoupled; /* weight decay shrinks the parameters instead of joining the gradient */
    bool maximize;
} fg_rule;

/* Everything about one step that is the same for all elements. */
typedef struct {
    fg_rule_kind kind;
    double grad_scale; /* 1 or -1; a caller may multiply it, to clip or to average over a batch */
    double grad_decay, param_keep;
    double velocity_keep, velocity_gain, squares_keep, squares_gain;
    double rate, eps;      /* with Adam's bias corrections and Adagrad's decay folded in */
    double steady_rate;    /* `rate` times what momentum makes of a gradient that stays the same */
    bool decays_grad;      /* as a flag, since comparing a double in a kernel's loop is slow */
    bool narrow_state;     /* it is stored with float32's range, whatever the arithmetic's precision */
    double least_variance; /* a centred variance's, as a share of the mean square */
} fg_rule_step;

/* 1 - beta^count. As beta^count <= exp(-count (1 - beta)), past the cutoff it rounds to exactly 1. */
static inline double fg_bias_correction(double beta, int64_t count) {
    return (double)count * (1 - beta) > 38 ? 1 : 1 - pow(beta, (double)count);
}

/* The scalars of step number `count`, which is 1 for the first. */
static inline fg_rule_step fg_prepare_step(const fg_rule *rule, double lr, int64_t count) {
    fg_rule_step step = {
        .kind = rule->kind,
        .grad_scale = rule->maximize ? -1 : 1,
        .grad_decay = rule->decoupled ? 0 : rule->weight_decay,
        .param_keep = rule->decoupled ? 1 - lr * rule->weight_decay : 1,
        .velocity_keep = rule->momentum,
        .velocity_gain = count == 1 ? 1 : 1 - rule->dampening,
        .squares_keep = rule->smoothing,
        .squares_gain = 1 - rule->smoothing,
        .rate = lr,
        .eps = rule->eps,
        .steady_rate = lr,
    };
    if (fg_rule_is_adam(rule->kind)) {
        /* m/c1 / (sqrt(v/c2) + eps), multiplied through by sqrt(c2), needs one division an element. */
        const double root = sqrt(fg_bias_correction(rule->smoothing, count));
        step.velocity_gain = 1 - rule->momentum;
        step.eps *= root;
        step.steady_rate = lr * root;
        step.rate = lr * root / fg_bias_correction(rule->momentum, count);
    } else if (rule->kind == FG_RULE_adagrad) {
        step.squares_keep = step.squares_gain = 1;
        step.steady_rate = step.rate = lr / (1 + (double)(count - 1) * rule->lr_decay);
    } else if (rule->momentum > 0 && rule->momentum < 1) {
        step.steady_rate = lr * (1 - rule->dampening) / (1 - rule->momentum);
    }
    step.decays_grad = step.grad_decay != 0;
    return step;
}

/* Suits a step to state that is stored in this format. */
static inline void fg_allow_for_storage(fg_rule_step *step, fg_format state_format) {
    step->narrow_state = state_format != FG_AS_FLOAT64;
    /* A variance below the rounding errors that the two means have gathered is noise, and may well be zero,
     * which would make the step g / eps. */
    if (state_format == FG_AS_BFLOAT16)
        step->least_variance = fmin(1, 0x1p-7 / sqrt(1 - step->squares_keep * step->squares_keep));
}

#endif
