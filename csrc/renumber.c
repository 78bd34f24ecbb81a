#include "renumber.h"

#include <stdlib.h>
#include <string.h>

enum { CELLS_PER_ENTRY = 4 }; /* at least, so that collisions are rare */

bool fg_reserve(fg_integers *space, ptrdiff_t count) {
    if (count < space->capacity) return true;
    free(space->items);
    space->items = malloc((count + count / 4 + 1) * sizeof(int32_t));
    space->capacity = space->items ? count + count / 4 + 1 : 0;
    return space->items != NULL;
}

int32_t fg_renumber(const int32_t *columns, ptrdiff_t n, int32_t *restrict distinct, int32_t *restrict places,
                    fg_integers *table) {
    if (n == 0) return 0;
    if (n > INT32_MAX / (2 * CELLS_PER_ENTRY)) return -1;
    const int shift = __builtin_clz((uint32_t)(CELLS_PER_ENTRY * n - 1));
    const uint32_t mask = UINT32_MAX >> shift;
    if (!fg_reserve(table, mask + 1)) return -1;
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
