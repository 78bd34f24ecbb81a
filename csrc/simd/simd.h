/* The vector vocabulary, and the only header with intrinsics.
 *
 * Every *.simd.c file is compiled once for each instruction set and precision. `real` is that
 * precision's number and `vec` one register of them; arithmetic and comparisons on `vec` are the
 * compiler's own vector operators. */
#ifndef FG_SIMD_H
#define FG_SIMD_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define FG_JOIN_(a, b) a##b
#define FG_JOIN(a, b) FG_JOIN_(a, b)
/* This build's name for a function with external linkage: VARIANT(fg_pass) is fg_pass_avx2_f32. */
#define VARIANT(name) FG_JOIN(name, FG_SUFFIX)

#define INLINE static inline __attribute__((always_inline, unused))
#define UNROLL _Pragma("GCC unroll 16")

#if FG_BITS == 64
typedef double real;
typedef int64_t real_bits;
#define BY_PRECISION(for_float32, for_float64) for_float64
#else
typedef float real;
typedef int32_t real_bits;
#define BY_PRECISION(for_float32, for_float64) for_float32
#endif

#if defined(FG_ISA_avx512)
#define VECTOR_BYTES 64
#define X86(op) FG_JOIN(_mm512_##op, BY_PRECISION(_ps, _pd))
#elif defined(FG_ISA_avx2)
#define VECTOR_BYTES 32
#define X86(op) FG_JOIN(_mm256_##op, BY_PRECISION(_ps, _pd))
#elif defined(FG_ISA_neon)
#define VECTOR_BYTES 16
#define NEON(op) FG_JOIN(op, BY_PRECISION(_f32, _f64))
#elif defined(FG_PORTABLE_BYTES) /* any width without intrinsics, to test widths that a machine lacks */
#define VECTOR_BYTES FG_PORTABLE_BYTES
#elif defined(__x86_64__)
#define VECTOR_BYTES 16
#define X86(op) FG_JOIN(_mm_##op, BY_PRECISION(_ps, _pd))
#else
#define VECTOR_BYTES 16
#endif

#if defined(X86)
#include <immintrin.h>
#elif defined(NEON)
#include <arm_neon.h>
#endif

#define LANES (VECTOR_BYTES * 8 / FG_BITS)

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits vmask __attribute__((vector_size(VECTOR_BYTES))); /* all ones or zero in each lane */

/* n rounded up to whole vectors. */
INLINE ptrdiff_t padded(ptrdiff_t n) { return (n + LANES - 1) & -(ptrdiff_t)LANES; }

INLINE vec vsplat(real x) { return x - (vec){0}; }

INLINE vec vload(const void *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

/* LANES floats, in this build's precision. */
INLINE vec vload_floats(const void *from) {
#if FG_BITS == 64 && defined(FG_ISA_avx512)
    return _mm512_cvtps_pd(_mm256_loadu_ps(from));
#elif FG_BITS == 64 && defined(FG_ISA_avx2) /* GCC would convert it in halves */
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
    float __attribute__((vector_size(LANES * sizeof(float)))) floats;
    memcpy(&floats, from, sizeof floats);
    return __builtin_convertvector(floats, vec);
#endif
}

INLINE void vstore(real *to, vec v) { memcpy(to, &v, sizeof v); }

/* True in the first n lanes, for any n that fits a lane. */
INLINE vmask vfirst(ptrdiff_t n) {
    vmask lane;
    UNROLL for (int i = 0; i < LANES; i++)
        lane[i] = i;
    return (vmask)(lane < (real_bits)n);
}

/* The first n <= LANES elements, then zeros. Memory past them is not touched. */
INLINE vec vload_first(const void *from, ptrdiff_t n) {
#if defined(FG_ISA_avx512)
    return X86(maskz_loadu)((1u << n) - 1, from);
#elif defined(FG_ISA_avx2)
    return X86(maskload)(from, (__m256i)vfirst(n));
#else
    vec v = {0};
    typedef real unaligned_real __attribute__((aligned(1)));
    UNROLL for (int i = 0; i < LANES; i++)
        if (i < n) v[i] = ((const unaligned_real *)from)[i];
    return v;
#endif
}

INLINE void vstore_first(real *to, vec v, ptrdiff_t n) {
#if defined(FG_ISA_avx512)
    X86(mask_storeu)(to, (1u << n) - 1, v);
#else /* AVX2's masked store is microcoded on AMD */
    UNROLL for (int i = 0; i < LANES; i++)
        if (i < n) to[i] = v[i];
#endif
}

/* a * b + c, with one rounding where the hardware has it. */
INLINE vec vfma(vec a, vec b, vec c) {
#if defined(FG_ISA_avx512) || defined(FG_ISA_avx2)
    return X86(fmadd)(a, b, c);
#elif defined(NEON)
    return NEON(vfmaq)(c, a, b);
#else
    return a * b + c;
#endif
}

INLINE vec vsqrt(vec x) {
#if defined(X86)
    return X86(sqrt)(x);
#elif defined(NEON)
    return NEON(vsqrtq)(x);
#else
    UNROLL for (int i = 0; i < LANES; i++)
        x[i] = BY_PRECISION(sqrtf, sqrt)(x[i]);
    return x;
#endif
}

INLINE vec vselect_bits(vmask where, vec yes, vec no) {
#if defined(FG_ISA_avx2)
    return X86(blendv)(no, yes, (vec)where);
#else
    return (vec)((where & (vmask)yes) | (~where & (vmask)no));
#endif
}
/* A macro, because compilers differ on the integer type that a comparison has. */
#define vselect(where, yes, no) vselect_bits((vmask)(where), yes, no)
/* x where the condition holds, and zero elsewhere. */
#define vkeep(where, x) ((vec)((vmask)(where) & (vmask)(x)))

/* Both return b if either is NaN, so put a constant bound first to keep a NaN. */
#if defined(X86)
INLINE vec vmax(vec a, vec b) { return X86(max)(a, b); }
INLINE vec vmin(vec a, vec b) { return X86(min)(a, b); }
#else
INLINE vec vmax(vec a, vec b) { return vselect(a > b, a, b); }
INLINE vec vmin(vec a, vec b) { return vselect(a < b, a, b); }
#endif

INLINE vec vabs(vec x) { return (vec)((vmask)x & ~(vmask)vsplat(-0.0)); }

INLINE bool vany_bits(vmask where) {
#if defined(FG_ISA_avx512)
    return _mm512_test_epi32_mask((__m512i)where, (__m512i)where) != 0;
#elif defined(X86)
    return X86(movemask)((vec)where) != 0;
#elif defined(NEON)
    return vmaxvq_u32((uint32x4_t)where) != 0;
#else
    real_bits any = 0;
    UNROLL for (int i = 0; i < LANES; i++)
        any |= where[i];
    return any != 0;
#endif
}
#define vany(where) vany_bits((vmask)(where))

/* The sum of the lanes, added as a tree. */
INLINE real vsum(vec v) {
    typedef real quarter __attribute__((vector_size(16)));
    union {
        vec whole;
        quarter part[VECTOR_BYTES / 16];
    } u = {v};
    UNROLL for (int half = VECTOR_BYTES / 32; half > 0; half /= 2) UNROLL
        for (int i = 0; i < half; i++) u.part[i] += u.part[i + half];
    quarter q = u.part[0];
    return BY_PRECISION((q[0] + q[2]) + (q[1] + q[3]), q[0] + q[1]);
}

/* to[0..3] = the sums of four vectors, which share their shuffles. */
INLINE void vstore_sums(real *to, vec a, vec b, vec c, vec d) {
#if defined(FG_ISA_avx2) && FG_BITS == 64
    vec ab = _mm256_hadd_pd(a, b), cd = _mm256_hadd_pd(c, d);
    vstore(to, _mm256_blend_pd(ab, cd, 12) + _mm256_permute2f128_pd(ab, cd, 0x21));
#elif defined(FG_ISA_avx2)
    vec abcd = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
    _mm_storeu_ps(to, _mm256_castps256_ps128(abcd) + _mm256_extractf128_ps(abcd, 1));
#else
    to[0] = vsum(a), to[1] = vsum(b), to[2] = vsum(c), to[3] = vsum(d);
#endif
}

#endif
