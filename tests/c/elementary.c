/* The vector vocabulary and functions against the C library. Compiled like a kernel. */
#include "simd/elementary.h"

#include "check.h"

#define ULP BY_PRECISION(FLT_EPSILON, DBL_EPSILON)

static void check_vocabulary(void) {
    vec v;
    for (int i = 0; i < LANES; i++) v[i] = (real)(i + 1);
    real sums[4];
    vstore_sums(sums, v, 2 * v, 3 * v, 4 * v);
    for (int i = 0; i < 4; i++) CHECK(sums[i] == (i + 1) * LANES * (LANES + 1) / 2);

    for (int n = 0; n <= LANES; n++) {
        real memory[LANES + 1] = {0};
        vstore_first(memory, v, n);
        CHECK(vsum(vload(memory)) == n * (n + 1) / 2 && memory[LANES] == 0);
        const void *unaligned = memcpy((char *)memory + 1, &v, sizeof v);
        CHECK(vsum(vload_first(unaligned, n)) == n * (n + 1) / 2);
        CHECK(vany(v == (real)n) == (n > 0));
    }
    CHECK(isnan(vmax(v, vsplat(NAN))[0]) && vmin(vsplat(NAN), v)[0] == 1);
}

static vec random_vector(double middle, double half_width) {
    vec v;
    for (int i = 0; i < LANES; i++) v[i] = (real)(middle + half_width * random_number());
    return v;
}

#define CHECK_FUNCTION(function, exact, argument, ulps)                     \
    do {                                                                    \
        const vec x = argument, result = function(x);                       \
        for (int i = 0; i < LANES; i++)                                     \
            CHECK_NEAR(result[i], exact(x[i]), ulps * ULP * fabs(exact(x[i]))); \
    } while (0)

static double erfcx(double t) { return exp(t * t) * erfc(t); }

void VARIANT(elementary_checks)(void) {
    check_vocabulary();
    for (int round = 0; round < 200; round++) {
        const vec exponent = random_vector(0, BY_PRECISION(80, 700)), positive = vexp(exponent);
        CHECK_FUNCTION(vexp, exp, exponent, 4);
        CHECK_FUNCTION(vexpm1, expm1, random_vector(0, round % 2 ? 5 : 1e-3), 4);
        CHECK_FUNCTION(vlog, log, positive, 4);
        CHECK_FUNCTION(vlog1p, log1p, positive, 4);
        CHECK_FUNCTION(vlog1p_of_fraction, log1p, random_vector(0.5, 0.5), 4);
        CHECK_FUNCTION(vsqrt, sqrt, positive, 1);
        CHECK_FUNCTION(verfcx, erfcx, random_vector(2, 2), 16);
    }
    CHECK(vexp(vsplat(-INFINITY))[0] == 0 && isinf(vexp(vsplat(1000))[0]) && isnan(vexp(vsplat(NAN))[0]));
    CHECK(vlog(vsplat(0))[0] == -INFINITY && isnan(vlog(vsplat(-1))[0]));
}
