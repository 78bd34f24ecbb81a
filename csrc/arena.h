/* Many scratch arrays in one zeroed allocation. Lay them out twice with the same code: once in an empty
 * arena to learn the size, and again after arena_allocate. */
#ifndef FG_ARENA_H
#define FG_ARENA_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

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
    *a = (arena){calloc(a->used + CACHE_LINE, 1), 0};
    return a->memory != NULL;
}

#endif
