#include "effects/two_way.h"

#include <stdlib.h>
#include <string.h>

#include "loss/losses.h"

#if FG_BITS == 64

enum { ROWS_AHEAD = 24 }; /* to prefetch, when they are read out of order */

/* A cluster of the second way: its sum, and the part of that from its `latest` cluster of the first. */
typedef struct {
    fg_bundle total, part;
    int64_t latest; /* counted from 1 */
} tally;

#define ADD_OUTER(matrix, left, right) UNROLL for (int j = 0; j < width; j++) matrix[j] += left[j] * right

/* `order` sorts the rows by the first way, or is NULL if they are sorted. */
INLINE void scatter_sorted(const fg_two_way *from, const int64_t *order, tally *tallies, int width) {
    const fg_two_way pass = *from;
    const fg_bundle *root = (const fg_bundle *)pass.root;
    fg_bundle by_first[FG_BUNDLE] = {{0}}, by_second[FG_BUNDLE] = {{0}}, by_pair[FG_BUNDLE] = {{0}},
              sum = {0};
    int64_t current = 0, n_first = 0, n_second = 0, n_pairs = 0;
    for (ptrdiff_t at = 0; at < pass.n_rows; at++) {
        const ptrdiff_t i = order ? order[at] : at;
        if (order && at + ROWS_AHEAD < pass.n_rows) {
            const ptrdiff_t later = order[at + ROWS_AHEAD];
            __builtin_prefetch(pass.first + later), __builtin_prefetch(pass.second + later);
            __builtin_prefetch(pass.factors + later), __builtin_prefetch(pass.coordinates + later * width);
        }
        if (pass.counted && !pass.counted[i]) continue;
        if (pass.first[i] + 1 != current) {
            ADD_OUTER(by_first, sum, sum);
            sum = (fg_bundle){0}, current = pass.first[i] + 1, n_first++;
        }
        fg_bundle score = {0};
        UNROLL for (int j = 0; j < width; j++) score += pass.coordinates[i * width + j] * root[j];
        score *= pass.factors[i];
        tally *own = tallies + pass.second[i];
        const fg_bundle before = own->part * (double)(own->latest == current), after = before + score;
        /* The symmetric part of this is the outer square of `after` less that of `before`. */
        ADD_OUTER(by_pair, score, (before + after));
        n_pairs += own->latest != current;
        own->total += score, own->part = after, own->latest = current, sum += score;
    }
    ADD_OUTER(by_first, sum, sum);
    for (ptrdiff_t k = 0; k < pass.n_second; k++) {
        ADD_OUTER(by_second, tallies[k].total, tallies[k].total);
        n_second += tallies[k].latest > 0;
    }
    fg_bundle(*out)[FG_BUNDLE] = (fg_bundle(*)[FG_BUNDLE])pass.scatters;
    UNROLL for (int j = 0; j < FG_BUNDLE; j++) {
        out[0][j] = by_first[j], out[1][j] = by_second[j], out[2][j] = by_pair[j];
    }
    pass.counts[0] = n_first, pass.counts[1] = n_second, pass.counts[2] = n_pairs;
}

static int64_t *sort_by_first(const fg_two_way *pass) {
    int64_t *order = malloc((pass->n_rows + pass->n_first + 1) * sizeof(int64_t));
    if (!order) return NULL;
    int64_t *places = memset(order + pass->n_rows, 0, (pass->n_first + 1) * sizeof(int64_t));
    for (ptrdiff_t i = 0; i < pass->n_rows; i++) places[pass->first[i] + 1]++;
    for (ptrdiff_t k = 0; k < pass->n_first; k++) places[k + 1] += places[k];
    for (ptrdiff_t i = 0; i < pass->n_rows; i++) order[places[pass->first[i]]++] = i;
    return order;
}

fg_status VARIANT(fg_scatter_two_ways)(const fg_two_way *pass) {
    ptrdiff_t n_sorted = 1;
    while (n_sorted < pass->n_rows && pass->first[n_sorted - 1] <= pass->first[n_sorted]) n_sorted++;
    const bool is_sorted = n_sorted >= pass->n_rows;
    int64_t *order = is_sorted ? NULL : sort_by_first(pass);
    tally *tallies = calloc(pass->n_second + 1, sizeof(tally));
    const bool has_memory = tallies && (is_sorted || order);
    switch (has_memory ? pass->width : 0) {
        case 1: scatter_sorted(pass, order, tallies, 1); break;
        case 2: scatter_sorted(pass, order, tallies, 2); break;
        case 3: scatter_sorted(pass, order, tallies, 3); break;
        case 4: scatter_sorted(pass, order, tallies, 4); break;
    }
    free(order), free(tallies);
    return has_memory ? FG_DONE : FG_NO_MEMORY;
}

#endif
