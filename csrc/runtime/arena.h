/* Many scratch arrays in one zeroed allocation. Lay them out twice with the same code: once in an empty
 * arena to learn the size, and again after arena_allocate. */
#ifndef FG_ARENA_H
#define FG_ARENA_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#ifdef __linux__
#include <sys/mman.h>
#endif

enum { CACHE_LINE = 64 };

typedef struct {
    void *memory; /* to free */
    size_t used;
} arena;

/* Aligned to a cache line, and followed by a spare one so that a vector may overrun the end. */
static inline void *arena_take(arena *a, size_t bytes) {
    size_t at = a->used;
    a->used += (bytes + 2 * CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    return a->memory ? (char *)a->memory + (-(uintptr_t)a->memory % CACHE_LINE) + at : NULL;
}
#define TAKE(a, type, count) ((type *)arena_take(a, sizeof(type) * (size_t)(count)))

static inline bool arena_allocate(arena *a) {
    const size_t bytes = a->used + CACHE_LINE;
    *a = (arena){calloc(bytes, 1), 0};
#ifdef MADV_HUGEPAGE /* large tables are visited at random, and small pages would cost a miss each time */
    enum { HUGE_PAGE = 2 << 20 };
    const size_t skipped = -(uintptr_t)a->memory % HUGE_PAGE;
    if (a->memory && bytes >= 2 * HUGE_PAGE)
        madvise((char *)a->memory + skipped, bytes - skipped, MADV_HUGEPAGE);
#endif
    return a->memory != NULL;
}

#endif
