/* The order in which an epoch visits the rows.
 *
 * Fetching single rows at random costs several times the arithmetic, so short runs of rows are shuffled. To
 * make up for that the order is stratified: any 2^k runs in a row come from 2^k equal stretches of the data.
 * Rows sorted by label or by time then give batches more even than chance would. */
#ifndef FG_SHUFFLE_H
#define FG_SHUFFLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Rows are taken in turn from this many runs, which memory can then deliver side by side. */
enum { FG_RUNS_IN_TURN = 8 };

typedef struct {
    int64_t n_rows, run_length, rotation;
    int64_t n_runs, *runs; /* `runs` is NULL for the rows in order; free it after use */
} fg_order;

/* False when out of memory. */
bool fg_shuffle(fg_order *order, int64_t n_rows, int64_t run_length, uint64_t seed);

/* The rows at `count` positions from `first`; `in_turn` reorders them within groups of whole runs. */
void fg_rows_at(const fg_order *order, int64_t first, ptrdiff_t count, bool in_turn, int64_t *rows);

#endif
