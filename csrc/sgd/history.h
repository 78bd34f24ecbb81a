/* What a stream keeps of each sparse column between calls. A call reads and writes only its batch's columns.
 * As a column is read, it is given the steps of zero gradient that it has missed since it was written. */
#ifndef FG_SPARSE_HISTORY_H
#define FG_SPARSE_HISTORY_H

#include "rules/rule_settings.h"
#include "runtime/dispatch.h"
#include "tile/model.h"

/* The stream's progress at the end of one call. */
typedef struct {
    double steps, decay; /* so far; see decay_before in catch_up.simd.c */
    double drift;        /* how far a unit of velocity has carried a parameter since */
} fg_tick;

/* A column's record is a stamp, the sum of its squares, its largest size, its coefficient for each output,
 * and then each of the rule's state arrays for each output. The stamp is the column's scale, of two
 * significant bits, with the number of its tick in the other bits.
 *
 * Records lie in order of first use, which puts the common columns close together. */
typedef struct {
    double *records;    /* with room for every column; the first stands for those never written */
    int32_t *record_of; /* each column */
    ptrdiff_t n_columns, n_records;
    int n_outputs;
    fg_rule rule;
    double l2, l1;
    const fg_tick *ticks;
    ptrdiff_t now; /* the last tick */
} fg_sparse_history;

/* Some columns' records, as arrays. A read leaves out those that are NULL. */
typedef struct {
    const int64_t *columns;
    ptrdiff_t count;
    double *scale, *squares, *max_abs;
    double *coef, *state[FG_STATE_COUNT]; /* a row for each output */
    ptrdiff_t stride;                     /* between those rows */
} fg_column_values;

static inline ptrdiff_t fg_record_size(const fg_sparse_history *history) {
    ptrdiff_t n_arrays = 1;
    for (int role = 0; role < FG_STATE_COUNT; role++) n_arrays += fg_rule_keeps(history->rule.kind, role);
    return 3 + n_arrays * history->n_outputs;
}

/* Changes no record. */
FG_FLOAT64_KERNEL(fg_status, fg_read_history,
                  (const fg_sparse_history *, const fg_column_values *, int n_threads))
/* Adds a record for each column that has none. */
FG_FLOAT64_KERNEL(void, fg_write_history, (fg_sparse_history *, const fg_column_values *))
/* Writes the ticks as they are after one more call, of these steps: one more than the history has. */
FG_FLOAT64_KERNEL(fg_status, fg_next_ticks,
                  (const fg_sparse_history *, const double *rates, ptrdiff_t n_steps, fg_tick *ticks))

#endif
