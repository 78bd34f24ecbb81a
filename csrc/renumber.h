/* Numbers the distinct columns of a sparse batch from zero, so that its step can work on short arrays. */
#ifndef FG_RENUMBER_H
#define FG_RENUMBER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Space that grows as needed. Start it zeroed, and free `items` after use. */
typedef struct {
    int32_t *items;
    ptrdiff_t capacity;
} fg_integers;

/* Makes room for `count`, and may forget the contents. False when out of memory. */
bool fg_reserve(fg_integers *space, ptrdiff_t count);

/* Lists the distinct ones among n columns, and writes each column's place in that list. Returns the list's
 * length, or -1 when out of memory. `table` is scratch. */
int32_t fg_renumber(const int32_t *columns, ptrdiff_t n, int32_t *distinct, int32_t *places,
                    fg_integers *table);

#endif
