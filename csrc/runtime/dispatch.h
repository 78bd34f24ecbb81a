/* The choice, at run time, among the builds of each kernel. */
#ifndef FG_DISPATCH_H
#define FG_DISPATCH_H

#include <stdbool.h>

/* Slowest first. CMake defines FG_HAS_<name> for those that it builds. */
typedef enum { FG_BASELINE, FG_NEON, FG_AVX2, FG_AVX512, FG_ISA_COUNT } fg_isa;
typedef enum { FG_FLOAT32, FG_FLOAT64 } fg_precision;

extern fg_isa fg_active_isa;

const char *fg_isa_name(fg_isa isa);
/* Whether it is built in, and both the processor and the operating system support it. */
bool fg_isa_available(fg_isa isa);

#ifdef FG_HAS_neon
#define FG_IF_NEON(...) __VA_ARGS__
#else
#define FG_IF_NEON(...)
#endif
#ifdef FG_HAS_avx2
#define FG_IF_AVX2(...) __VA_ARGS__
#else
#define FG_IF_AVX2(...)
#endif
#ifdef FG_HAS_avx512
#define FG_IF_AVX512(...) __VA_ARGS__
#else
#define FG_IF_AVX512(...)
#endif

#define FG_EACH_BUILD(apply, name)                                            \
    apply(name, baseline, FG_BASELINE) FG_IF_NEON(apply(name, neon, FG_NEON)) \
        FG_IF_AVX2(apply(name, avx2, FG_AVX2)) FG_IF_AVX512(apply(name, avx512, FG_AVX512))
#define FG_DECLARE_BUILD(name, isa, index) name##_kernel name##_##isa##_f32, name##_##isa##_f64;
#define FG_LIST_BUILD(name, isa, index) [index] = {name##_##isa##_f32, name##_##isa##_f64},

/* Declares a kernel. Given FG_KERNEL(int, fg_thing, (const void *x)), a *.simd.c file defines
 * `int VARIANT(fg_thing)(const void *x)`, and callers write `fg_thing(FG_FLOAT32)(x)`. */
#define FG_KERNEL(result, name, parameters)                                                         \
    typedef result name##_kernel parameters;                                                        \
    FG_EACH_BUILD(FG_DECLARE_BUILD, name)                                                           \
    static inline name##_kernel *name(fg_precision precision) {                                     \
        static name##_kernel *const builds[FG_ISA_COUNT][2] = {FG_EACH_BUILD(FG_LIST_BUILD, name)}; \
        return builds[fg_active_isa][precision];                                                    \
    }

/* FG_KERNEL for one that exists in float64 alone. Callers write `fg_thing()(x)`. */
#define FG_LIST_FLOAT64_BUILD(name, isa, index) [index] = name##_##isa##_f64,
#define FG_FLOAT64_KERNEL(result, name, parameters)                                                      \
    typedef result name##_kernel parameters;                                                             \
    FG_EACH_BUILD(FG_DECLARE_BUILD, name)                                                                \
    static inline name##_kernel *name(void) {                                                            \
        static name##_kernel *const builds[FG_ISA_COUNT] = {FG_EACH_BUILD(FG_LIST_FLOAT64_BUILD, name)}; \
        return builds[fg_active_isa];                                                                    \
    }

#endif
