/* Each family's loss, written once for every solver.
 *
 * A loss is a function of the linear predictor eta. A GLM's is half the unit deviance, with the link fused in
 * so that no probability or mean is rounded on the way. To add a family, give it a function here and a
 * case in each of the two switches below. */
#ifndef FG_LOSSES_H
#define FG_LOSSES_H

#include "simd/elementary.h"
#include "tile/model.h"

/* The loss and its first two derivatives in eta. */
typedef struct {
    vec loss, slope, curvature;
} terms;

INLINE terms gaussian(vec eta, vec y) {
    vec residual = eta - y;
    return (terms){residual * residual * (real)0.5, residual, vsplat(1)};
}

INLINE terms gaussian_log(vec eta, vec y, bool expected) {
    vec mean = vexp(eta), residual = mean - y;
    return (terms){residual * residual * (real)0.5, residual * mean,
                   mean * (expected ? mean : mean + residual)};
}

/* Mixes the terms for y = 1 and y = 0. An outcome with no share adds nothing, even if it is infinite. */
INLINE terms binomial(vec y, terms success, terms failure) {
    vec not_y = 1 - y;
    vmask any_success = (vmask)(y > 0), any_failure = (vmask)(not_y > 0);
#define MIX(term) (vkeep(any_success, y * success.term) + vkeep(any_failure, not_y * failure.term))
    terms mixed = {MIX(loss), MIX(slope), MIX(curvature)};
#undef MIX
    if (vany(any_success & any_failure)) mixed.loss += vxlogx(y) + vxlogx(not_y);
    return mixed;
}

/* The probabilities of success and failure, each to full precision however small. */
typedef struct {
    vec success, failure;
} chances;

INLINE chances order_chances(vec eta, vec larger, vec smaller) {
    return (chances){vselect(eta >= 0, larger, smaller), vselect(eta >= 0, smaller, larger)};
}

INLINE chances logistic(vec eta) {
    vec odds = vexp(-vabs(eta)), larger = 1 / (1 + odds);
    return order_chances(eta, larger, odds * larger);
}

INLINE terms binomial_logit(vec eta, vec y) {
    chances p = logistic(eta);
    vec least = vlog1p_of_fraction(vexp(-vabs(eta))), curvature = p.success * p.failure;
    terms t = binomial(y, (terms){least + vmax(vsplat(0), -eta), -p.failure, curvature},
                       (terms){least + vmax(vsplat(0), eta), p.success, curvature});
    return (terms){t.loss, t.slope, curvature};
}

/* The normal tail beyond |eta| is scaled_tail * exp(-eta^2 / 2), which has a logarithm at any eta. */
INLINE vec scaled_tail(vec eta) { return (real)0.5 * verfcx(vabs(eta) * (real)0.7071067811865476); }
INLINE vec bell(vec eta) { return vexp((real)-0.5 * eta * eta); }

INLINE terms binomial_probit(vec eta, vec y) {
    const real peak_density = (real)0.3989422804014327;
    vec scaled = scaled_tail(eta), height = bell(eta), tail = scaled * height;
    chances loss =
        order_chances(eta, vlog1p_of_fraction(tail / (1 - tail)), (real)0.5 * eta * eta - vlog(scaled));
    chances hazard = order_chances(eta, peak_density * height / (1 - tail), peak_density / scaled);
    return binomial(y, (terms){loss.success, -hazard.success, vabs(hazard.success * (hazard.success + eta))},
                    (terms){loss.failure, hazard.failure, vabs(hazard.failure * (hazard.failure - eta))});
}

/* -log(1 - exp(-x)) for x >= 0, with its derivatives in x. */
INLINE terms complement_of_exp(vec x) {
    vec rest = -vexpm1(-x), odds = vexp(-x) / rest;
    return (terms){vselect(odds < 1, vlog1p_of_fraction(odds), -vlog(rest)), -odds, odds / rest};
}

INLINE terms binomial_cloglog(vec eta, vec y) {
    /* Beyond these bounds a success's loss is -eta, or zero, to rounding. */
    vec bounded = vmin(vsplat(7), vmax(vsplat(-40), eta)), rate = vexp(bounded), hazard = vexp(eta);
    terms t = complement_of_exp(rate);
    vec slope = t.slope * rate;
    return binomial(y,
                    (terms){t.loss + vmax(vsplat(0), bounded - eta), slope, vabs(slope * (slope + 1 - rate))},
                    (terms){hazard, hazard, hazard});
}

/* A success alone would push its probability past one, so there it meets a stiff quadratic wall, which
 * Newton's method can rest against. For a failure the loss is infinite there in any case. */
INLINE terms binomial_log(vec eta, vec y, real width) {
    const real stiffness = width > 0 ? 1 / width : (real)1e8;
    vec wall = vkeep(eta > 0, vsplat(stiffness));
    terms t = complement_of_exp(vmax(vsplat(0), -eta));
    return binomial(y, (terms){eta * (wall * eta * (real)0.5 - 1), wall * eta - 1, wall},
                    (terms){t.loss, -t.slope, t.curvature});
}

/* In terms of mean / y, so that huge counts do not cancel. Below SLIGHT, y is as good as zero. */
#define SLIGHT BY_PRECISION(1e-15f, 1e-100)

/* Beyond this predictor the mean may leave the range of floats, while a loss that has become straight is
 * still modest. Such a loss is continued along its slope. */
#define STRAIGHT_BEYOND BY_PRECISION(50.f, 500.)

INLINE vec not_far_below(vec eta, vec y) {
    return vselect((y > SLIGHT) & (eta < -STRAIGHT_BEYOND), vsplat(-STRAIGHT_BEYOND), eta);
}

INLINE terms poisson(vec eta, vec y) {
    vec bent = not_far_below(eta, y), mean = vexp(bent), ratio = vselect(y > SLIGHT, mean / y, vsplat(1));
    return (terms){vselect(y > SLIGHT, y * (ratio - 1 - vlog(ratio) + (bent - eta)), mean), mean - y, mean};
}

INLINE terms gamma_log(vec eta, vec y) {
    vec log_ratio = vlog(y) - eta, excess = vexpm1(log_ratio);
    return (terms){excess - log_ratio, -excess, vexp(log_ratio)};
}

INLINE terms gamma_inverse(vec eta, vec y) {
    vec ratio = y * eta, mean = 1 / eta;
    return (terms){ratio - 1 - vlog(ratio), y - mean, mean * mean};
}

/* In terms of mean / y, so that nothing cancels at powers bent 1 or 2. */
INLINE terms tweedie(vec eta, vec y, real power, bool expected) {
    const real a = 1 - power, b = 2 - power;
    vec log_y = vlog(vmax(vsplat(SMALLEST_NORMAL), y)), size = vexp(b * log_y);
    const vmask positive = (y > 0) & (size > SLIGHT);
    vec log_ratio = eta - vkeep(positive, log_y);
    vec from_y = vkeep(positive, size * vexp(a * log_ratio));
    vec from_mean = vselect(positive, size, vsplat(1)) * vexp(b * log_ratio);
    vec loss = size * (vexpm1(b * log_ratio) * (1 / b) - vexpm1(a * log_ratio) * (1 / a));
    return (terms){vselect(positive, loss, from_mean * (1 / b)), from_mean - from_y,
                   expected && power > 2 ? from_mean : b * from_mean - a * from_y};
}

/* log(ratio), given ratio - 1 as well, whose digits count when it is small. */
INLINE vec log_near_one(vec ratio, vec excess) {
    return vlog(ratio) + vkeep(vabs(excess) < (real)0.01, (excess - (ratio - 1)) / ratio);
}

INLINE terms negative_binomial(vec eta, vec y, real dispersion) {
    vec bent = vselect(eta > STRAIGHT_BEYOND, vsplat(STRAIGHT_BEYOND), not_far_below(eta, y));
    vec mean = vexp(bent), of_mean = 1 + dispersion * mean, of_y = 1 + dispersion * y,
        gap = (mean - y) / of_y;
    vec spread = of_mean / of_y,
        fit = log_near_one(vselect(y > SLIGHT, y / mean * spread, vsplat(1)), -gap / mean);
    vec loss = vkeep(y > SLIGHT, y * fit) + log_near_one(spread, dispersion * gap) * (1 / dispersion);
    vec slope = (mean - y) / of_mean;
    return (terms){loss + vkeep(bent != eta, slope * (eta - bent)), slope, mean / (of_mean * spread)};
}

INLINE vec clipped(vec x, real limit) { return vmin(vsplat(limit), vmax(vsplat(-limit), x)); }

INLINE terms huber(vec eta, vec y, real threshold) {
    vec residual = eta - y, slope = clipped(residual, threshold);
    return (terms){slope * (residual - (real)0.5 * slope), slope, vkeep(slope == residual, vsplat(1))};
}

/* The pinball loss, averaged over a window of residuals of the given width, which may be zero. */
INLINE terms quantile(vec eta, vec y, real level, real width) {
    const real steepness = 1 / (width > SMALLEST_NORMAL ? width : SMALLEST_NORMAL);
    vec residual = eta - y, place = clipped(residual * steepness, (real)0.5),
        slope = place + ((real)0.5 - level);
    return (terms){slope * residual + width / 2 * ((real)0.25 - place * place), slope,
                   vkeep(vabs(residual) < width / 2, vsplat(steepness))};
}

INLINE terms squared_hinge(vec eta, vec y, real positive_class) {
    vec sign = vselect(y == positive_class, vsplat(1), vsplat(-1)),
        shortfall = vmax(vsplat(0), 1 - sign * eta);
    return (terms){shortfall * shortfall, -2 * sign * shortfall, vkeep(shortfall > 0, vsplat(2))};
}

INLINE terms family_terms(fg_family family, const fg_loss *loss, vec eta, vec y) {
    switch (family) {
        case FG_GAUSSIAN_LOG: return gaussian_log(eta, y, loss->expected);
        case FG_BINOMIAL_LOGIT: return binomial_logit(eta, y);
        case FG_BINOMIAL_PROBIT: return binomial_probit(eta, y);
        case FG_BINOMIAL_CLOGLOG: return binomial_cloglog(eta, y);
        case FG_BINOMIAL_LOG: return binomial_log(eta, y, (real)loss->smoothing);
        case FG_POISSON: return poisson(eta, y);
        case FG_GAMMA_LOG: return gamma_log(eta, y);
        case FG_GAMMA_INVERSE: return gamma_inverse(eta, y);
        case FG_TWEEDIE: return tweedie(eta, y, (real)loss->parameter, loss->expected);
        case FG_NEGATIVE_BINOMIAL: return negative_binomial(eta, y, (real)loss->parameter);
        case FG_HUBER: return huber(eta, y, (real)loss->parameter);
        case FG_QUANTILE: return quantile(eta, y, (real)loss->parameter, (real)loss->smoothing);
        case FG_SQUARED_HINGE: return squared_hinge(eta, y, (real)loss->parameter);
        default: return gaussian(eta, y);
    }
}

INLINE vec family_mean(fg_family family, vec eta) {
    switch (family) {
        case FG_GAUSSIAN:
        case FG_HUBER:
        case FG_QUANTILE:
        case FG_SQUARED_HINGE: return eta;
        case FG_BINOMIAL_LOGIT: return logistic(eta).success;
        case FG_BINOMIAL_PROBIT: {
            vec tail = scaled_tail(eta) * bell(eta);
            return order_chances(eta, 1 - tail, tail).success;
        }
        case FG_BINOMIAL_CLOGLOG: return -vexpm1(-vexp(eta));
        case FG_BINOMIAL_LOG: return vexp(vmin(vsplat(0), eta));
        case FG_GAMMA_INVERSE: return 1 / eta;
        default: return vexp(eta);
    }
}

/* Softmax for one vector of rows, whose predictors for successive classes are `stride` apart. Writes
 * the probabilities and returns the loss of the classes y. */
INLINE vec softmax(const real *eta, real *probability, ptrdiff_t stride, int n_classes, vec y) {
    vec top = vload(eta), observed = vsplat(0), of_observed = vsplat(0), of_others = vsplat(0);
    for (int k = 1; k < n_classes; k++) top = vmax(top, vload(eta + k * stride));
    for (int k = 0; k < n_classes; k++) {
        vec margin = vload(eta + k * stride) - top, odds = vexp(margin);
        observed += vkeep(y == (real)k, margin);
        of_observed += vkeep(y == (real)k, odds);
        of_others += vkeep(y != (real)k, odds);
        vstore(probability + k * stride, odds);
    }
    vec share = 1 / (of_observed + of_others);
    for (int k = 0; k < n_classes; k++)
        vstore(probability + k * stride, vload(probability + k * stride) * share);
    /* Grouped so that a loss near zero keeps its digits. */
    return vlog1p((of_observed - 1) + of_others) - observed;
}

#endif
