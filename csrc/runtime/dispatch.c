#include "runtime/dispatch.h"

fg_isa fg_active_isa = FG_BASELINE;

const char *fg_isa_name(fg_isa isa) {
    static const char *const names[FG_ISA_COUNT] = {"baseline", "neon", "avx2", "avx512"};
    return names[isa];
}

#if defined(FG_HAS_avx2) || defined(FG_HAS_avx512)
#include <cpuid.h>

/* __builtin_cpu_supports would do, but clang-cl does not link the run-time library behind it. */
static bool x86_supports(unsigned leaf7_features, unsigned register_states) {
    const unsigned leaf1_features = bit_FMA | bit_AVX | bit_OSXSAVE;
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & leaf1_features) != leaf1_features) return false;
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    if ((a & register_states) != register_states) return false;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & leaf7_features) == leaf7_features;
}
#endif

bool fg_isa_available(fg_isa isa) {
    switch (isa) {
        FG_IF_AVX512(
            case FG_AVX512 : return x86_supports(bit_AVX2 | bit_AVX512F | bit_AVX512DQ | bit_AVX512VL, 0xe6);)
        FG_IF_AVX2(case FG_AVX2 : return x86_supports(bit_AVX2, 0x06);)
        FG_IF_NEON(case FG_NEON:)
        case FG_BASELINE: return true;
        default: return false;
    }
}
