#include "rules/step.h"

#include "rules/rules.h"

/* Out of line, so that the loops of all the rules are compiled once. */
__attribute__((noinline)) static ptrdiff_t update(const fg_step_array *array, ptrdiff_t first, ptrdiff_t n,
                                                  const fg_rule_step *step) {
    fg_rule_state state;
    for (int role = 0; role < FG_STATE_COUNT; role++)
        state.array[role] = array->state[role] ? (real *)array->state[role] + first : NULL;
    return fg_apply_rule(step, (real *)array->param + first, (const real *)array->grad + first, state, n);
}

ptrdiff_t VARIANT(fg_update_range)(const fg_step_array *array, ptrdiff_t first, ptrdiff_t n,
                                   const fg_rule_step *step) {
    /* Stores that straddle cache lines cost double, so a long range first gets to a vector boundary. */
    const ptrdiff_t head = -(uintptr_t)((real *)array->param + first) % VECTOR_BYTES / sizeof(real);
    if (head == 0 || n < 256 * LANES) return update(array, first, n, step);
    return update(array, first, head, step) + update(array, first + head, n - head, step);
}

double VARIANT(fg_grad_squares)(const fg_step_array *array, ptrdiff_t first, ptrdiff_t n, double scale) {
    enum { CHAINS = 4, BLOCK = 1024 }; /* only short sums are made in the array's own precision */
    const real *grad = (const real *)array->grad + first;
    const vec factor = vsplat(scale);
    double total = 0;
    for (ptrdiff_t at = 0; at < n;) {
        const ptrdiff_t end = n - at < BLOCK ? n : at + BLOCK;
        vec sums[CHAINS] = {0};
        for (; at + CHAINS * LANES <= end; at += CHAINS * LANES) UNROLL
            for (int chain = 0; chain < CHAINS; chain++) {
                const vec g = factor * vload(grad + at + chain * LANES);
                sums[chain] = vfma(g, g, sums[chain]);
            }
        for (; at < end; at += LANES) {
            const vec g = factor * vload_first(grad + at, end - at < LANES ? end - at : LANES);
            sums[0] = vfma(g, g, sums[0]);
        }
        total += vsum((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    return total;
}
