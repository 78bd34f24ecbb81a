#include "sgd/renumber.h"

#include <stdlib.h>
#include <string.h>

enum { CELLS_PER_ENTRY = 4 }; /* at least, so that collisions are rare */

bool fg_reserve(fg_space *space, size_t bytes) {
    if (bytes < space->capacity) return true;
    free(space->items);
    space->items = malloc(bytes + bytes / 4 + 1);
    space->capacity = space->items ? bytes + bytes / 4 + 1 : 0;
    return space->items != NULL;
}

int32_t fg_renumber(const int32_t *columns, ptrdiff_t n, int32_t *restrict distinct, int32_t *restrict places,
                    fg_space *table) {
    if (n == 0) return 0;
    if (n > INT32_MAX / (2 * CELLS_PER_ENTRY)) return -1;
    const int shift = __builtin_clz((uint32_t)(CELLS_PER_ENTRY * n - 1));
    const uint32_t mask = UINT32_MAX >> shift;
    if (!fg_reserve(table, (mask + 1) * sizeof(int32_t))) return -1;
    int32_t *restrict cells = memset(table->items, 0x7f, (mask + 1) * sizeof(int32_t));
    int32_t count = 0;
    for (ptrdiff_t e = 0; e < n; e++) {
        /* An empty cell reads as the next place, which is given this column beforehand. New and repeated
         * columns then take the same path, and only a collision branches. */
        const int32_t column = distinct[count] = columns[e];
        uint32_t cell = (uint32_t)column * 0x9e3779b1u >> shift;
        int32_t place;
        while (place = cells[cell] < count ? cells[cell] : count, distinct[place] != column)
            cell = (cell + 1) & mask;
        places[e] = cells[cell] = place;
        count += place == count;
    }
    return count;
}

/* The builtin would be a call here, where no instruction set is assumed. */
static int32_t count_bits(uint64_t x) {
    x -= x >> 1 & 0x5555555555555555u;
    x = (x & 0x3333333333333333u) + (x >> 2 & 0x3333333333333333u);
    return (int32_t)(((x + (x >> 4)) & 0x0f0f0f0f0f0f0f0fu) * 0x0101010101010101u >> 56);
}

ptrdiff_t fg_rank_columns(const int32_t *columns, ptrdiff_t n, const int64_t *kept, ptrdiff_t n_kept,
                          ptrdiff_t n_columns, int64_t *restrict distinct, int32_t *restrict places) {
    const ptrdiff_t n_words = n_columns / 64 + 1;
    uint64_t *used = calloc(n_words, sizeof(uint64_t) + sizeof(int32_t));
    if (!used) return -1;
    int32_t *n_before = (int32_t *)(used + n_words), count = 0;
    for (ptrdiff_t i = 0; i < n_kept; i++) used[kept[i] >> 6] |= UINT64_C(1) << (kept[i] & 63);
    for (ptrdiff_t e = 0; e < n; e++)
        if (columns[e] >= 0) used[columns[e] >> 6] |= UINT64_C(1) << (columns[e] & 63);
    for (ptrdiff_t word = 0; word < n_words; word++) {
        n_before[word] = count;
        for (uint64_t bits = used[word]; bits; bits &= bits - 1)
            distinct[count++] = 64 * word + __builtin_ctzll(bits);
    }
    for (ptrdiff_t e = 0; e < n; e++) {
        const int32_t column = columns[e];
        places[e] = column < 0
                        ? -1
                        : n_before[column >> 6] + count_bits(used[column >> 6] << (63 - (column & 63))) - 1;
    }
    free(used);
    return count;
}
