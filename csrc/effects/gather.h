/* Reading rows in another order. */
#ifndef FG_GATHER_H
#define FG_GATHER_H

#include <stddef.h>
#include <stdint.h>

/* to[i] = from[order[i]], for items of `size` bytes that lie `stride` bytes apart in `from`. */
typedef struct {
    ptrdiff_t n_rows, size, stride;
    const int64_t *order;
    const char *from;
    char *to;
} fg_gathering;
void fg_gather(const fg_gathering *rows, int n_threads);

#endif
