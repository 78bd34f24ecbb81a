/* The parameters that the batch in hand works on, as contiguous arrays for the vector rules.
 *
 * When the sparse coordinates far outnumber a batch's entries, they rest in one record each and become active
 * only for the batches that touch them. On waking, a coordinate is given at once the steps of zero gradient
 * that it missed. A batch then costs its entries, whatever the number of columns. */
#ifndef FG_LAZY_PARAMS_H
#define FG_LAZY_PARAMS_H

#include "rules/rules.h"
#include "sgd/epoch.h"
#include "simd/elementary.h"
#include "tile/tile.h"

typedef struct {
    const fg_epoch_plan *plan;
    ptrdiff_t n_dense, n_coordinates;
    ptrdiff_t capacity, count; /* of active coordinates: the dense ones, then sparse ones */
    table param, state[FG_STATE_COUNT];
    table coef, gradient; /* of the coordinates; `coef` is `param` where they are the same */
    real *scale, *l2, *l1, *scratch;

    bool is_lazy;

    void *memory; /* to free */

    /* For the steps that resting coordinates miss. */
    real *records;
    ptrdiff_t record_size;
    const int32_t *coordinate;          /* of each active sparse place */
    double *decay_before, *drift_after; /* for each step */
    double drift_ratio;
    real *missed, *decay, *drift;
} lazy_params;

/* A stamp is a scale of two significant bits, with a count in the bits that it leaves zero. */
typedef real_bits __attribute__((may_alias)) stamp;
typedef union {
    real value;
    real_bits bits;
} scale_bits;
#define STEP_BITS (((real_bits)1 << (MANTISSA_BITS - 1)) - 1)

#define active_allocate VARIANT(fg_active_allocate)
#define active_init VARIANT(fg_active_init)
#define active_load VARIANT(fg_active_load)
#define active_wake VARIANT(fg_active_wake)
#define active_rest VARIANT(fg_active_rest)
#define active_finish VARIANT(fg_active_finish)

/* Makes room for `capacity` coordinates. False when out of memory. */
bool active_allocate(lazy_params *a, int n_outputs, ptrdiff_t n_steps);
/* Decides whether to be lazy, and makes room. False when out of memory. */
bool active_init(lazy_params *a, const fg_problem *problem, const fg_epoch_plan *plan, ptrdiff_t n_steps);
/* Loads the plan's parameters. */
void active_load(lazy_params *a);
/* Makes `count` distinct sparse coordinates active, as of `step` steps. */
void active_wake(lazy_params *a, const int32_t *coordinates, ptrdiff_t count, ptrdiff_t step);
/* Puts the sparse coordinates back to rest, after `step` steps. */
void active_rest(lazy_params *a, ptrdiff_t step);
/* Brings every coordinate up to `step` steps, and stores them in the plan. */
void active_finish(lazy_params *a, ptrdiff_t step);

#define tabulate_steps VARIANT(fg_tabulate_steps)
#define catch_up VARIANT(fg_catch_up)
void tabulate_steps(lazy_params *a, ptrdiff_t n_steps);
/* Gives the active sparse coordinates the steps that they missed before `step`. */
void catch_up(const lazy_params *a, ptrdiff_t step);

/* What each step of zero gradient leaves of the distance that velocity carries a parameter. */
INLINE double drift_ratio(const fg_rule *rule) {
    if (rule->kind != FG_RULE_adam) return rule->momentum;
    return fmin(rule->momentum / sqrt(rule->smoothing), (1 + rule->momentum) / 2);
}

INLINE bool idle_steps_shrink(const fg_epoch_plan *plan) {
    return plan->l2 || plan->l1 || plan->rule.weight_decay > 0;
}

INLINE fg_rule_state active_state(const lazy_params *a, int output) {
    fg_rule_state state;
    for (int role = 0; role < FG_STATE_COUNT; role++) state.array[role] = table_row(a->state[role], output);
    return state;
}

/* The proximal map of amount * |x|. */
INLINE vec vshrink(vec x, vec amount) { return x - vmin(amount, vmax(-amount, x)); }

#endif
