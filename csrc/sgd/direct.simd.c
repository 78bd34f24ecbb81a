#include "sgd/direct.h"

#include "runtime/arena.h"
#include "simd/elementary.h"

enum { MOST_DECAY = 20 }; /* in e-folds over the epoch; weights grow by as much */

/* Scales have two significant bits, so their other bits count them in order. */
typedef union {
    double value;
    int64_t bits;
} wide_bits;
enum { GRADE_SHIFT = 51 };

static void lay_out(direct_steps *d, arena *memory, ptrdiff_t n_sparse) {
    d->weights = TAKE(memory, real, n_sparse);
    d->grade_of = TAKE(memory, uint8_t, n_sparse);
}

bool direct_init(direct_steps *d, const lazy_params *a, ptrdiff_t n_steps) {
    const fg_epoch_plan *plan = a->plan;
    const bool decays_alike = !plan->l1 && !plan->varies_by_column;
    if (!a->is_lazy || plan->rule.kind != FG_RULE_sgd || !decays_alike || a->param.n_outputs > 1) return true;
    const ptrdiff_t n_sparse = a->n_coordinates - a->n_dense;
    const double *scale = plan->scale + a->n_dense, *param = plan->param + a->n_dense;
    int64_t lowest = INT64_MAX, highest = 0;
    for (ptrdiff_t j = 0; j < n_sparse; j++) {
        const int64_t grade = (wide_bits){scale[j]}.bits >> GRADE_SHIFT;
        lowest = grade < lowest ? grade : lowest, highest = grade > highest ? grade : highest;
    }
    if (highest - lowest >= MOST_GRADES) return true;
    d->active = a, d->n_grades = (int)(highest - lowest + 1);
    for (int g = 0; g < d->n_grades; g++) {
        const double of_grade = (wide_bits){.bits = (lowest + g) << GRADE_SHIFT}.value;
        d->scale[g] = (real)of_grade;
        d->decay_rate[g] =
            (real)(plan->rule.weight_decay + (plan->l2 ? plan->l2[a->n_dense] * of_grade * of_grade : 0));
    }
    if (!(d->decay_rate[d->n_grades - 1] * a->decay_before[n_steps] < MOST_DECAY)) return true;

    arena memory = {0};
    lay_out(d, &memory, n_sparse);
    if (!arena_allocate(&memory)) return false;
    lay_out(d, &memory, n_sparse);
    d->memory = memory.memory;
    for (ptrdiff_t j = 0; j < n_sparse; j++) {
        d->weights[j] = (real)param[j];
        d->grade_of[j] = (uint8_t)(((wide_bits){scale[j]}.bits >> GRADE_SHIFT) - lowest);
    }
    return true;
}

/* What decay has left of each grade's parameters after `step` steps. */
INLINE vec factors_at(const direct_steps *d, int grade, ptrdiff_t step) {
    return vexp(vload(d->decay_rate + grade) * (real)-d->active->decay_before[step]);
}

void direct_prepare(const direct_steps *d, ptrdiff_t step, double share, const int32_t *index,
                    const real *value, ptrdiff_t n, real *restrict forward, real *restrict backward) {
    const fg_epoch_plan *plan = d->active->plan;
    const fg_rule_step rule = fg_prepare_step(&plan->rule, plan->rates[step], plan->steps_before + step + 1);
    const real rate = (real)(-rule.rate * rule.grad_scale * share);
    real before[MOST_GRADES], after[MOST_GRADES];
    for (int g = 0; g < d->n_grades; g += LANES) {
        vstore(before + g, vload(d->scale + g) * factors_at(d, g, step));
        vstore(after + g, vload(d->scale + g) * rate / factors_at(d, g, step + 1));
    }
    const uint8_t *grade_of = d->grade_of;
    for (ptrdiff_t e = 0; e < n; e++) {
        const int grade = grade_of[index[e]];
        forward[e] = value[e] * before[grade], backward[e] = value[e] * after[grade];
    }
}

void direct_finish(const direct_steps *d, ptrdiff_t step) {
    const lazy_params *a = d->active;
    real factor[MOST_GRADES];
    for (int g = 0; g < d->n_grades; g += LANES) vstore(factor + g, factors_at(d, g, step));
    for (ptrdiff_t j = 0; j < a->n_coordinates - a->n_dense; j++)
        a->plan->param[a->n_dense + j] = d->weights[j] * factor[d->grade_of[j]];
}
