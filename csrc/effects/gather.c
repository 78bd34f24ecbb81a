#include "effects/gather.h"

#include <string.h>

#include "runtime/pool.h"

enum { TASK_ROWS = 1 << 16, ROWS_AHEAD = 32 };

static inline void gather_items(fg_gathering g, ptrdiff_t start, ptrdiff_t stop, ptrdiff_t size) {
    for (ptrdiff_t i = start; i < stop; i++) {
        if (i + ROWS_AHEAD < stop) __builtin_prefetch(g.from + g.order[i + ROWS_AHEAD] * g.stride);
        memcpy(g.to + i * size, g.from + g.order[i] * g.stride, size);
    }
}

static void gather_task(void *context, int task, int thread) {
    (void)thread;
    const fg_gathering g = *(const fg_gathering *)context;
    const ptrdiff_t start = (ptrdiff_t)task * TASK_ROWS;
    const ptrdiff_t stop = g.n_rows - start < TASK_ROWS ? g.n_rows : start + TASK_ROWS;
    switch (g.size) { /* a constant size makes the copy one instruction */
        case 4: return gather_items(g, start, stop, 4);
        case 8: return gather_items(g, start, stop, 8);
        case 12: return gather_items(g, start, stop, 12);
        case 16: return gather_items(g, start, stop, 16);
        default: return gather_items(g, start, stop, g.size);
    }
}

void fg_gather(const fg_gathering *rows, int n_threads) {
    const int n_tasks = (int)((rows->n_rows + TASK_ROWS - 1) / TASK_ROWS);
    if (n_tasks) fg_parallel(gather_task, (void *)rows, n_tasks, fg_threads(n_threads));
}
