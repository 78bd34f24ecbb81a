/* Numbers the distinct columns of a sparse batch from zero, so that its step can work on short arrays. */
#ifndef FG_RENUMBER_H
#define FG_RENUMBER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Space that grows as needed. Start it zeroed, and free `items` after use. */
typedef struct {
    void *items;
    size_t capacity;
} fg_space;

/* Makes room for `bytes`, and may forget the contents. False when out of memory. */
bool fg_reserve(fg_space *space, size_t bytes);

/* Lists the distinct ones among n columns, and writes each column's place in that list. Returns the list's
 * length, or -1 when out of memory. `table` is scratch. */
int32_t fg_renumber(const int32_t *columns, ptrdiff_t n, int32_t *distinct, int32_t *places, fg_space *table);

/* The same in rising order, for n columns below n_columns, and n_kept more that get no places. A negative
 * column's place is -1. It takes time in proportion to n + n_columns / 64. */
ptrdiff_t fg_rank_columns(const int32_t *columns, ptrdiff_t n, const int64_t *kept, ptrdiff_t n_kept,
                          ptrdiff_t n_columns, int64_t *distinct, int32_t *places);

#endif
