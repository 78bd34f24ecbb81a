/* Running means decay into denormal numbers, which are many times slower on some processors and, with
 * rounding, never reach zero. Flush them for the length of a task, on the thread that runs it:
 *
 *     fg_float_mode mode = fg_flush_denormals();
 *     ...
 *     fg_restore_float_mode(mode);
 */
#ifndef FG_DENORMALS_H
#define FG_DENORMALS_H

#include <stdint.h>

#if defined(__x86_64__)
typedef uint32_t fg_float_mode;
enum { FG_FLUSH_BITS = 0x8040 }; /* flush-to-zero and denormals-are-zero */
#define FG_READ_FLOAT_MODE(mode) __asm__ volatile("stmxcsr %0" : "=m"(mode))
#define FG_WRITE_FLOAT_MODE(mode) __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory")
#elif defined(__aarch64__)
typedef uint64_t fg_float_mode;
enum { FG_FLUSH_BITS = 1 << 24 };
#define FG_READ_FLOAT_MODE(mode) __asm__ volatile("mrs %0, fpcr" : "=r"(mode))
#define FG_WRITE_FLOAT_MODE(mode) __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory")
#else
typedef int fg_float_mode;
enum { FG_FLUSH_BITS = 0 };
#define FG_READ_FLOAT_MODE(mode) (mode = 0)
#define FG_WRITE_FLOAT_MODE(mode) (void)mode
#endif

static inline void fg_restore_float_mode(fg_float_mode mode) { FG_WRITE_FLOAT_MODE(mode); }

/* Returns the mode to restore. */
static inline fg_float_mode fg_flush_denormals(void) {
    fg_float_mode before;
    FG_READ_FLOAT_MODE(before);
    fg_restore_float_mode(before | FG_FLUSH_BITS);
    return before;
}

#endif
