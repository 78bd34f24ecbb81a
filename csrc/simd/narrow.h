/* Loads and stores of numbers that are kept in fewer bytes than `real` has. For *.simd.c files. */
#ifndef FG_NARROW_H
#define FG_NARROW_H

#include "simd/formats.h"
#include "simd/simd.h"

#define REAL_FORMAT BY_PRECISION(FG_AS_FLOAT32, FG_AS_FLOAT64)

typedef float vfloats __attribute__((vector_size(LANES * 4)));
typedef uint32_t vwords __attribute__((vector_size(LANES * 4)));
typedef uint16_t vhalves __attribute__((vector_size(LANES * 2)));

/* To and from the upper halves of words. GCC would convert in pieces. */
#if FG_BITS == 32 && defined(FG_ISA_avx512)
INLINE vwords vwiden(vhalves x) { return (vwords)_mm512_cvtepu16_epi32((__m256i)x) << 16; }
INLINE vhalves vnarrow(vwords x) { return (vhalves)_mm512_cvtepi32_epi16((__m512i)(x >> 16)); }
#elif FG_BITS == 32 && defined(FG_ISA_avx2)
INLINE vwords vwiden(vhalves x) {
    const vwords source = {0x0100ffff, 0x0302ffff, 0x0504ffff, 0x0706ffff,
                           0x0908ffff, 0x0b0affff, 0x0d0cffff, 0x0f0effff}; /* of each byte; ff is zero */
    return (vwords)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)x), (__m256i)source);
}
INLINE vhalves vnarrow(vwords x) {
    const __m256i halves = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi64x(0x0f0e0b0a07060302));
    return (vhalves)_mm_blend_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1), 12);
}
#else
INLINE vwords vwiden(vhalves x) { return __builtin_convertvector(x, vwords) << 16; }
INLINE vhalves vnarrow(vwords x) { return __builtin_convertvector(x >> 16, vhalves); }
#endif

/* Elements at .. at + n of an array, for n <= LANES, then zeros. */
INLINE vec vload_as(fg_format format, const void *array, ptrdiff_t at, ptrdiff_t n) {
    if (format == FG_AS_BFLOAT16) {
        vhalves halves = {0};
        memcpy(&halves, (const char *)array + at * FG_AS_BFLOAT16, n * FG_AS_BFLOAT16);
        return __builtin_convertvector((vfloats)vwiden(halves), vec);
    }
    if (FG_BITS == 64 && format == FG_AS_FLOAT32) {
        vfloats floats = {0};
        memcpy(&floats, (const char *)array + at * FG_AS_FLOAT32, n * FG_AS_FLOAT32);
        return vload_floats(&floats);
    }
    const char *from = (const char *)array + at * REAL_FORMAT;
    return n == LANES ? vload(from) : vload_first(from, n);
}

/* A bfloat16 is rounded stochastically: the top half of `hash` is added to the bits that are
 * dropped. If it is uniform, the expected result is exact, however small the change since the last store.
 * A number that needs no rounding is stored as it is. */
INLINE void vstore_as(fg_format format, void *array, ptrdiff_t at, ptrdiff_t n, vec v, vwords hash) {
    const vfloats floats = __builtin_convertvector(v, vfloats);
    if (format == FG_AS_BFLOAT16) {
        const vhalves halves = vnarrow((vwords)floats + (hash >> 16));
        memcpy((uint16_t *)array + at, &halves, n * FG_AS_BFLOAT16);
    } else if (FG_BITS == 64 && format == FG_AS_FLOAT32) {
        memcpy((float *)array + at, &floats, n * FG_AS_FLOAT32);
    } else {
        n == LANES ? vstore((real *)array + at, v) : vstore_first((real *)array + at, v, n);
    }
}

/* Dither by multiply-shift hashing: the top half of slope * place + offset, where slope and offset are random
 * for each seed. That is uniform, and unrelated between any two elements, yet costs one addition a vector. */
typedef struct {
    uint32_t slope, offset;
} dither_key;

INLINE dither_key dither_key_of(uint64_t seed) {
    seed *= 0x9e3779b97f4a7c15u;
    for (int round = 0; round < 2; round++) seed = (seed ^ seed >> 32) * 0xd6e8feb86659fd93u;
    return (dither_key){(uint32_t)(seed ^ seed >> 32), (uint32_t)(seed >> 32)};
}

/* The hashes of the elements from `at`. Adding LANES * slope gives the next vector's. */
INLINE vwords vhashes(dither_key key, ptrdiff_t at) {
    vwords lane;
    UNROLL for (int i = 0; i < LANES; i++) lane[i] = i;
    return lane * key.slope + ((uint32_t)at * key.slope + key.offset);
}

#endif
