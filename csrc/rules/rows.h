/* A row-sparse gradient: entries that are each the gradient of one row of a parameter. */
#ifndef FG_ROWS_H
#define FG_ROWS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A row is `width` adjacent elements. Two entries' rows are the same, or share no element. */
typedef struct {
    const int64_t *starts; /* for each entry, the place of its row's first element; NULL if dense */
    ptrdiff_t n_entries, width;

    /* Set by fg_group_rows. */
    ptrdiff_t n_distinct;
    ptrdiff_t *first; /* the first entry of each distinct row; to free */
    ptrdiff_t *next;  /* for each entry, the next one of its row, or -1 */
} fg_rows;

/* Chains the entries of each row, in time proportional to their number. False when out of memory. */
bool fg_group_rows(fg_rows *rows);

#endif
