/* Loads and stores of numbers that are kept in fewer bytes than `real` has. For *.simd.c files. */
#ifndef FG_NARROW_H
#define FG_NARROW_H

#include "simd/formats.h"
#include "simd/simd.h"

#define REAL_FORMAT BY_PRECISION(FG_AS_FLOAT32, FG_AS_FLOAT64)

typedef float vfloats __attribute__((vector_size(LANES * 4)));
typedef uint32_t vwords __attribute__((vector_size(LANES * 4)));
typedef uint16_t vhalves __attribute__((vector_size(LANES * 2)));

/* GCC would convert these in pieces. */
#if FG_BITS == 32 && defined(FG_ISA_avx512)
INLINE vwords vwiden(vhalves x) { return (vwords)_mm512_cvtepu16_epi32((__m256i)x); }
INLINE vhalves vnarrow(vwords x) { return (vhalves)_mm512_cvtepi32_epi16((__m512i)x); }
#elif FG_BITS == 32 && defined(FG_ISA_avx2)
INLINE vwords vwiden(vhalves x) { return (vwords)_mm256_cvtepu16_epi32((__m128i)x); }
INLINE vhalves vnarrow(vwords x) {
    const __m256i words = (__m256i)x;
    return (vhalves)_mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
}
#else
INLINE vwords vwiden(vhalves x) { return __builtin_convertvector(x, vwords); }
INLINE vhalves vnarrow(vwords x) { return __builtin_convertvector(x, vhalves); }
#endif

/* Elements at .. at + n of an array, for n <= LANES, then zeros. */
INLINE vec vload_as(fg_format format, const void *array, ptrdiff_t at, ptrdiff_t n) {
    if (format == FG_AS_BFLOAT16) {
        vhalves halves = {0};
        memcpy(&halves, (const char *)array + at * FG_AS_BFLOAT16, n * FG_AS_BFLOAT16);
        return __builtin_convertvector((vfloats)(vwiden(halves) << 16), vec);
    }
    if (FG_BITS == 64 && format == FG_AS_FLOAT32) {
        vfloats floats = {0};
        memcpy(&floats, (const char *)array + at * FG_AS_FLOAT32, n * FG_AS_FLOAT32);
        return vload_floats(&floats);
    }
    const char *from = (const char *)array + at * REAL_FORMAT;
    return n == LANES ? vload(from) : vload_first(from, n);
}

/* A bfloat16 is rounded stochastically: `dither`, below 2^16 in each lane, is added to the bits that are
 * dropped. If it is uniform, the expected result is exact, however small the change since the last store.
 * A number that needs no rounding is stored as it is. */
INLINE void vstore_as(fg_format format, void *array, ptrdiff_t at, ptrdiff_t n, vec v, vwords dither) {
    const vfloats floats = __builtin_convertvector(v, vfloats);
    if (format == FG_AS_BFLOAT16) {
        const vhalves halves = vnarrow(((vwords)floats + dither) >> 16);
        memcpy((uint16_t *)array + at, &halves, n * FG_AS_BFLOAT16);
    } else if (FG_BITS == 64 && format == FG_AS_FLOAT32) {
        memcpy((float *)array + at, &floats, n * FG_AS_FLOAT32);
    } else {
        n == LANES ? vstore((real *)array + at, v) : vstore_first((real *)array + at, v, n);
    }
}

/* A key for `vrandom`, which looks random however regular the counts are. */
INLINE uint32_t random_key(uint64_t count) {
    count *= 0x9e3779b97f4a7c15u;
    count = (count ^ count >> 32) * 0xd6e8feb86659fd93u;
    count = (count ^ count >> 32) * 0xd6e8feb86659fd93u;
    return (uint32_t)(count >> 32);
}

/* Random bits for each of the elements from `at`. They depend on the key and the element's place alone. One
 * round of mixing is enough: an element is unbiased by the key, and this only unties it from its neighbours.
 */
INLINE vwords vrandom(uint32_t key, ptrdiff_t at) {
    const uint32_t golden = 0x9e3779b9u;
    vwords x;
    UNROLL for (int i = 0; i < LANES; i++) x[i] = i * golden;
    x += (uint32_t)at * golden + key;
    x = (x ^ x >> 16) * 0x7feb352du;
    return x ^ x >> 16;
}

#endif
