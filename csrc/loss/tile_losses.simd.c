/* The losses of a tile's rows. */
#include "loss/tile_losses.h"

#include "loss/losses.h"

enum { WORK_PER_LOSS = 240 }; /* as long as so many multiply-adds take */

/* How far a row is from the end of its loss's tail. A small loss alone may be an ordinary good fit, unless it
 * falls to zero only there; and in the steepest tails, the curvature is far larger than the loss. */
INLINE vec unsaturation(fg_family family, terms row, vec y) {
    if (family == FG_SQUARED_HINGE) return row.loss;
    const vec derivatives = vmax(vabs(row.slope), vabs(row.curvature));
    if (family != FG_BINOMIAL_PROBIT && family != FG_BINOMIAL_CLOGLOG) return derivatives;
    return vselect(y * (1 - y) == 0, row.loss, derivatives);
}

INLINE real single_losses(const tile *from, fg_family family, fg_loss loss, const real *y, real *eta,
                          real *slope, real *curvature) {
    const tile t = *from;
    vec total = {0};
    for (ptrdiff_t i = 0; i < t.count; i += LANES) {
        fetch_during(t.upcoming, WORK_PER_LOSS);
        vec weight = weights_at(&t, i), predictor = vload(eta + i) + vload(t.offset + i);
        terms row = family_terms(family, &loss, predictor, vload(y + i));
        vmask counts = (vmask)(weight > 0);
        if (loss.cutoff > 0)
            counts &= ~(vmask)(weight * unsaturation(family, row, vload(y + i)) < (real)loss.cutoff);
        total += vkeep(counts, weight * row.loss);
        vstore(eta + i, predictor);
        vstore(slope + i, vkeep(counts, weight * row.slope));
        vstore(curvature + i, vkeep(counts, weight * row.curvature));
    }
    return vsum(total);
}

INLINE real independent_losses(const tile *t, fg_family family, fg_loss loss, table eta, table slope,
                               table curvature) {
    real total = 0;
    for (int k = 0; k < eta.n_outputs; k++, loss.parameter += family == FG_SQUARED_HINGE)
        total += single_losses(t, family, loss, t->y + k * t->target_stride, table_row(eta, k),
                               table_row(slope, k), table_row(curvature, k));
    return total;
}

static void rule_out_classes(const tile *t, real cutoff, table eta, table probability) {
    for (ptrdiff_t i = 0; i < t->count; i += LANES) {
        const vec weight = weights_at(t, i), y = vload(t->y + i);
        softmax(eta.data + i, probability.data + i, eta.stride, eta.n_outputs, y);
        for (int k = 0; k < eta.n_outputs; k++) {
            const vmask out = (y != (real)k) & (weight * vload(table_row(probability, k) + i) < cutoff);
            vstore(table_row(eta, k) + i, vselect(out, vsplat(-INFINITY), vload(table_row(eta, k) + i)));
        }
    }
}

static real softmax_losses(const tile *t, table eta, table slope, table probability) {
    vec total = {0};
    for (ptrdiff_t i = 0; i < t->count; i += LANES) {
        fetch_during(t->upcoming, WORK_PER_LOSS * eta.n_outputs);
        vec weight = weights_at(t, i), y = vload(t->y + i), missed = {0};
        total += vkeep(weight > 0,
                       weight * softmax(eta.data + i, probability.data + i, eta.stride, eta.n_outputs, y));
        /* The sum of the other classes' probabilities has digits where 1 - p has none. */
        for (int k = 0; k < eta.n_outputs; k++)
            missed += vkeep(y != (real)k, vload(table_row(probability, k) + i));
        for (int k = 0; k < eta.n_outputs; k++)
            vstore(table_row(slope, k) + i,
                   weight * vselect(y == (real)k, -missed, vload(table_row(probability, k) + i)));
    }
    return vsum(total);
}

real tile_losses(const tile *t, const fg_loss *loss, table eta, table slope, table curvature) {
    switch (loss->family) {
#define CASE(family) \
    case family: return independent_losses(t, family, *loss, eta, slope, curvature);
        FG_EACH_SINGLE_FAMILY(CASE)
#undef CASE
        default:
            if (loss->cutoff > 0) rule_out_classes(t, (real)loss->cutoff, eta, curvature);
            return softmax_losses(t, eta, slope, curvature);
    }
}
