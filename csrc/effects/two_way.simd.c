#include "effects/two_way.h"

#include <stdlib.h>
#include <string.h>

#include "loss/losses.h"

#if FG_BITS == 64

enum { MOST_TASKS = 8, LEAST_ROWS = 1 << 15 };
enum { ROWS_AHEAD = 24 }; /* to prefetch, when they are read out of order */

/* A cluster of the second way: its sum, and the part of that from its `latest` cluster of the first. */
typedef struct {
    fg_bundle total, part;
    int64_t latest; /* counted from 1 */
} tally;

/* The tasks share out the first way's clusters. They depend on the data alone, and so do the sums. */
typedef struct {
    const fg_two_way *pass;
    const int64_t *order; /* sorts the rows by the first way; NULL if they are sorted */
    int n_tasks;
    tally *tallies; /* n_second for each task */
    struct {
        fg_bundle by_first[FG_BUNDLE], by_pair[FG_BUNDLE];
        int64_t n_first, n_pairs;
    } sums[MOST_TASKS];
} scattering;

#define ADD_OUTER(matrix, left, right) UNROLL for (int j = 0; j < width; j++) matrix[j] += left[j] * right

static ptrdiff_t first_row(const scattering *s, int task) {
    const int32_t *first = s->pass->first;
    ptrdiff_t at = s->pass->n_rows * task / s->n_tasks;
    while (0 < at && at < s->pass->n_rows &&
           (s->order ? first[s->order[at - 1]] == first[s->order[at]] : first[at - 1] == first[at]))
        at++;
    return at;
}

INLINE void scatter_rows(scattering *s, int task, int width) {
    const fg_two_way pass = *s->pass;
    const fg_bundle *root = (const fg_bundle *)pass.root;
    const int64_t *order = s->order;
    const ptrdiff_t stop = first_row(s, task + 1);
    tally *tallies = s->tallies + task * pass.n_second;
    fg_bundle by_first[FG_BUNDLE] = {{0}}, by_pair[FG_BUNDLE] = {{0}}, sum = {0};
    int64_t current = 0, n_first = 0, n_pairs = 0;
    for (ptrdiff_t at = first_row(s, task); at < stop; at++) {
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
    UNROLL for (int j = 0; j < FG_BUNDLE; j++) {
        s->sums[task].by_first[j] = by_first[j], s->sums[task].by_pair[j] = by_pair[j];
    }
    s->sums[task].n_first = n_first, s->sums[task].n_pairs = n_pairs;
}

static void scatter_task(void *context, int task, int thread) {
    (void)thread;
    scattering *s = context;
    switch (s->pass->width) {
        case 1: return scatter_rows(s, task, 1);
        case 2: return scatter_rows(s, task, 2);
        case 3: return scatter_rows(s, task, 3);
        default: return scatter_rows(s, task, 4);
    }
}

static void add_tasks(const scattering *s) {
    const fg_two_way *pass = s->pass;
    const int width = FG_BUNDLE;
    fg_bundle(*out)[FG_BUNDLE] = memset(pass->scatters, 0, FG_N_SCATTERS * FG_BUNDLE * sizeof(fg_bundle));
    memset(pass->counts, 0, FG_N_SCATTERS * sizeof(int64_t));
    for (int task = 0; task < s->n_tasks; task++) {
        for (int j = 0; j < width; j++)
            out[0][j] += s->sums[task].by_first[j], out[2][j] += s->sums[task].by_pair[j];
        pass->counts[0] += s->sums[task].n_first, pass->counts[2] += s->sums[task].n_pairs;
    }
    for (ptrdiff_t k = 0; k < pass->n_second; k++) {
        fg_bundle total = {0};
        bool has_rows = false;
        for (int task = 0; task < s->n_tasks; task++) {
            const tally *own = s->tallies + task * pass->n_second + k;
            total += own->total, has_rows |= own->latest > 0;
        }
        ADD_OUTER(out[1], total, total);
        pass->counts[1] += has_rows;
    }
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
    scattering s = {pass, order, 1};
    while (s.n_tasks < MOST_TASKS && pass->n_rows >= 2 * s.n_tasks * (LEAST_ROWS + 8 * pass->n_second))
        s.n_tasks *= 2;
    s.tallies = calloc(s.n_tasks * pass->n_second + 1, sizeof(tally));
    const bool has_memory = s.tallies && (is_sorted || order);
    if (has_memory) {
        fg_parallel(scatter_task, &s, s.n_tasks, fg_threads(pass->n_threads));
        add_tasks(&s);
    }
    free(order), free(s.tallies);
    return has_memory ? FG_DONE : FG_NO_MEMORY;
}

#endif
