#include "rules/rows.h"

#include <stdlib.h>
#include <string.h>

enum { CELLS_PER_ENTRY = 3 }; /* at least, so that collisions are rare */

bool fg_group_rows(fg_rows *rows) {
    const ptrdiff_t n = rows->n_entries;
    const int shift = __builtin_clzll(CELLS_PER_ENTRY * n + 1);
    const uint64_t mask = UINT64_MAX >> shift;
    if (!(rows->first = malloc((2 * n + mask + 1) * sizeof(ptrdiff_t)))) return false;
    const int64_t *starts = rows->starts;
    ptrdiff_t *restrict first = rows->first, *restrict next = rows->next = rows->first + n, count = 0;
    ptrdiff_t *restrict cells = memset(rows->first + 2 * n, -1, (mask + 1) * sizeof(ptrdiff_t));

    /* A hash table of each row's earliest entry so far, going backwards. */
    for (ptrdiff_t entry = n - 1; entry >= 0; entry--) {
        const uint64_t scrambled = (uint64_t)starts[entry] * 0x9e3779b97f4a7c15u;
        uint64_t cell = (scrambled ^ scrambled >> 32) * 0x9e3779b97f4a7c15u >> shift;
        /* An empty cell reads as this entry, so that only a collision branches. */
        while (starts[cells[cell] < 0 ? entry : cells[cell]] != starts[entry]) cell = (cell + 1) & mask;
        next[entry] = cells[cell];
        cells[cell] = entry;
        first[count] = (ptrdiff_t)cell;
        count += next[entry] < 0;
    }
    for (ptrdiff_t row = 0; row < count; row++) first[row] = cells[first[row]];
    rows->n_distinct = count;
    return true;
}
