/* exp, log and their kin on whole vectors, each within a few units in the last place. */
#ifndef FG_ELEMENTARY_H
#define FG_ELEMENTARY_H

#include "simd/simd.h"

typedef BY_PRECISION(uint32_t, uint64_t) vunsigned __attribute__((vector_size(VECTOR_BYTES)));

#define MANTISSA_BITS BY_PRECISION(23, 52)
#define SMALLEST_NORMAL BY_PRECISION(FLT_MIN, DBL_MIN)
/* Adding this rounds a small number to an integer, and leaves that integer in the low bits. */
#define ROUNDER BY_PRECISION(0x1.8p23f, 0x1.8p52)
/* ln 2 in two parts; the first has few enough bits that its product with an exponent is exact. */
#define LN2_HIGH BY_PRECISION(0x1.62e4p-1f, 0x1.62e42feep-1)
#define LN2_LOW BY_PRECISION(0x1.7f7d1cp-20f, 0x1.a39ef35793c76p-33)

/* c[0] + c[1] x + ... for an even n, as two interleaved Horner chains to halve the latency. */
INLINE vec polynomial(vec x, const double *c, int n) {
    vec square = x * x, even = vsplat((real)c[n - 2]), odd = vsplat((real)c[n - 1]);
    UNROLL for (int i = n - 4; i >= 0; i -= 2) {
        even = vfma(even, square, vsplat((real)c[i]));
        odd = vfma(odd, square, vsplat((real)c[i + 1]));
    }
    return vfma(odd, x, even);
}

/* exp(x) = power * (1 + excess), where power is a power of two, zero or infinite. */
typedef struct {
    vec power, excess;
} exponential;

INLINE exponential split_exp(vec x) {
    static const double taylor[] = {1. / 2,       1. / 6,        1. / 24,        1. / 120,
                                    1. / 720,     1. / 5040,     1. / 40320,     1. / 362880,
                                    1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    /* At these bounds the exponent field comes out as all zeros and all ones. */
    x = vmin(vsplat(BY_PRECISION(88.7f, 709.7)), vmax(vsplat(BY_PRECISION(-88.f, -709.)), x));
    vec rounded = vfma(x, vsplat((real)1.4426950408889634), vsplat(ROUNDER)), k = rounded - ROUNDER;
    vec r = vfma(k, vsplat(-LN2_LOW), vfma(k, vsplat(-LN2_HIGH), x));
    return (exponential){(vec)(((vunsigned)rounded << MANTISSA_BITS) + (vunsigned)vsplat(1)),
                         vfma(r * r, polynomial(r, taylor, BY_PRECISION(6, 12)), r)};
}

INLINE vec vexp(vec x) {
    exponential e = split_exp(x);
    return e.power * (1 + e.excess);
}

/* For x below the overflow of exp. */
INLINE vec vexpm1(vec x) {
    exponential e = split_exp(x);
    return vfma(e.power, e.excess, e.power - 1);
}

/* 2 atanh(s) = log((1 + s) / (1 - s)), for |s| <= 0.172. */
INLINE vec log_of_ratio(vec s) {
    static const double series[] = {2. / 3,  2. / 5,  2. / 7,  2. / 9,  2. / 11,
                                    2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21};
    vec square = s * s;
    return vfma(s * square, polynomial(square, series, BY_PRECISION(4, 10)), s + s);
}

static __attribute__((noinline, cold, unused)) vec log_of_unusual(vec x) {
    for (int i = 0; i < LANES; i++) x[i] = (real)log(x[i]);
    return x;
}

INLINE vec vlog(vec x) {
    if (vany(~((x >= SMALLEST_NORMAL) & (x < INFINITY)))) return log_of_unusual(x);
    /* x = 2^k m, with m between sqrt(1/2) and sqrt(2). */
    const vunsigned one = (vunsigned)vsplat(1), root_half = (vunsigned)vsplat((real)0.7071067811865476);
    vunsigned biased = ((vunsigned)x + (one - root_half)) >> MANTISSA_BITS;
    vec m = (vec)((vunsigned)x - (biased << MANTISSA_BITS) + one);
    vec k = (vec)(biased + (vunsigned)vsplat(ROUNDER)) - (ROUNDER + BY_PRECISION(127, 1023));
    return vfma(k, vsplat(LN2_HIGH), vfma(k, vsplat(LN2_LOW), log_of_ratio((m - 1) / (m + 1))));
}

/* The second term puts back what rounding took from 1 + x. */
INLINE vec vlog1p(vec x) {
    vec sum = 1 + x;
    return vlog(sum) + (x - (sum - 1)) / sum;
}

/* log(1 + x) for x from 0 to 1, in half the work: above sqrt(2) - 1 it is log 2 + log((1 + x) / 2). */
INLINE vec vlog1p_of_fraction(vec x) {
    vec halved = vkeep(x > (real)0.4142135623730951, vsplat(1));
    return vfma(halved, vsplat((real)0.6931471805599453), log_of_ratio((x - halved) / (x + halved + 2)));
}

/* x log x, which is 0 at 0. */
INLINE vec vxlogx(vec x) { return x * vlog(vmax(vsplat(SMALLEST_NORMAL), x)); }

/* exp(t^2) erfc(t) for t >= 0. The polynomial is mpmath's chebyfit of (1 + 2t) times that, in
 * (t - 4) / (t + 4); its error is below 5e-17. */
INLINE vec verfcx(vec t) {
    static const double fit[] = {
        1.2329951186255526,     -0.1396211168405625,     0.015379652102610162,    0.0680970542546862,
        -0.10103906603585294,   0.09373283499865172,     -0.06633036582050367,    0.0371675155318432,
        -0.01619773397992426,   0.005031970032548695,    -0.0007577737141838885,  -0.00019925700412184812,
        0.00015062311785162067, -2.4398117942079984e-05, -1.1225140354449629e-05, 5.707239573693316e-06,
        2.9805960553224094e-07, -8.218020654813745e-07,  7.111912428013234e-08,   1.068344292674979e-07,
        -1.635738398213717e-08, -1.2544825403877473e-08, 1.5712153638342643e-09,  9.655408225523027e-10};
    return polynomial((t - 4) / (t + 4), fit, 24) / (1 + 2 * t);
}

#endif
