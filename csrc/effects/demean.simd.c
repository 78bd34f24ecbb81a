#include "effects/demean.h"

#include <stdlib.h>

#include "loss/losses.h"

#if FG_BITS == 64

/* The tasks depend on the data alone, so that the sums do not depend on the number of threads. */
enum { MOST_TASKS = 32, LEAST_ROWS = 1 << 15, ROWS_PER_LEVEL = 16 };
enum { KEPT_ROWS = 256 }; /* of a group, between the two reads of it */

typedef fg_bundle bundle;

static int count_tasks(ptrdiff_t n_rows, ptrdiff_t least_rows) {
    int n_tasks = 1;
    while (n_tasks < MOST_TASKS && n_rows >= 2 * n_tasks * least_rows) n_tasks *= 2;
    return n_tasks;
}

typedef struct {
    const fg_grouped_rows *rows;
    const fg_demeaning *pass;
    int n_tasks;
    bundle *effects, *sums; /* aligned tables; of sums, one for each task */
    bundle squares[MOST_TASKS][FG_N_TOTALS];
} demeaning;

static ptrdiff_t first_group(const demeaning *d, int task) {
    const int64_t *starts = d->rows->starts;
    ptrdiff_t low = 0, high = d->rows->n_groups;
    if (task == d->n_tasks) return high;
    const int64_t row = starts[high] * task / d->n_tasks;
    while (low < high) {
        const ptrdiff_t middle = (low + high) / 2;
        if (starts[middle] < row) low = middle + 1;
        else high = middle;
    }
    return low;
}

INLINE void demean_groups(demeaning *d, int task, ptrdiff_t n_others, bool is_weighted, bool has_columns,
                          bool wants_sums) {
    const fg_grouped_rows rows = *d->rows;
    const fg_demeaning pass = *d->pass;
    const ptrdiff_t n_rows = rows.starts[rows.n_groups], last = first_group(d, task + 1);
    const bundle *effects = d->effects;
    bundle *sums = wants_sums ? d->sums + task * rows.n_levels : NULL, within = {0}, between = {0};
    bundle gram[FG_BUNDLE] = {{0}};
    const double *x[FG_BUNDLE] = {NULL};
    for (int j = 0; has_columns && j < FG_BUNDLE; j++)
        x[j] = pass.columns + (j < pass.n_columns ? j : 0) * n_rows;
    if (wants_sums) memset(sums, 0, rows.n_levels * sizeof(bundle));

#define READ_ROW(value, i)                                                            \
    value = has_columns ? (bundle){x[0][i], x[1][i], x[2][i], x[3][i]} : (bundle){0}; \
    for (ptrdiff_t f = 0; f < n_others; f++) value -= effects[rows.codes[i * n_others + f]]

    bundle kept[KEPT_ROWS];
    for (ptrdiff_t group = first_group(d, task); group < last; group++) {
        const int64_t start = rows.starts[group], stop = rows.starts[group + 1];
        const int64_t stop_keeping = stop < start + KEPT_ROWS ? stop : start + KEPT_ROWS;
        bundle total = {0}, value;
        if (pass.pull) total = ((const bundle *)pass.pull)[group];
        for (int64_t i = stop_keeping; i < stop; i++) {
            READ_ROW(value, i);
            total += (is_weighted ? rows.weights[i] : 1.0) * value;
        }
        for (int64_t i = start; i < stop_keeping; i++) {
            READ_ROW(value, i);
            total += (is_weighted ? rows.weights[i] : 1.0) * value;
            kept[i - start] = value;
        }
        const bundle mean = total * pass.inverse[group];
        if (has_columns) between += total * mean;
        if (!wants_sums) ((bundle *)pass.means)[group] = mean;
        for (int64_t i = start; i < stop; i++) {
            if (__builtin_expect(i < stop_keeping, true)) {
                value = kept[i - start];
            } else {
                READ_ROW(value, i);
            }
            const bundle residual = value - mean, weighted = (is_weighted ? rows.weights[i] : 1.0) * residual;
            if (has_columns && wants_sums) within += weighted * residual;
            if (wants_sums) {
                for (ptrdiff_t f = 0; f < n_others; f++) sums[rows.codes[i * n_others + f]] += weighted;
            } else if (has_columns) {
                UNROLL for (int j = 0; j < FG_BUNDLE; j++) {
                    if (j >= pass.n_columns) break;
                    pass.residuals[j * n_rows + i] = residual[j];
                    gram[j] += residual[j] * weighted;
                }
            }
        }
    }
#undef READ_ROW
    d->squares[task][0] = within, d->squares[task][1] = between;
    UNROLL for (int j = 0; j < FG_BUNDLE; j++) d->squares[task][2 + j] = gram[j];
}

INLINE void demean_weighted(demeaning *d, int task, ptrdiff_t n_others, bool is_weighted) {
    if (!d->pass->sums) demean_groups(d, task, n_others, is_weighted, d->pass->columns, false);
    else if (d->pass->columns) demean_groups(d, task, n_others, is_weighted, true, true);
    else demean_groups(d, task, n_others, is_weighted, false, true);
}

INLINE void demean_with(demeaning *d, int task, ptrdiff_t n_others) {
    if (d->rows->weights) demean_weighted(d, task, n_others, true);
    else demean_weighted(d, task, n_others, false);
}

static void demean_task(void *context, int task, int thread) {
    (void)thread;
    demeaning *d = context;
    switch (d->rows->n_others) {
        case 1: return demean_with(d, task, 1);
        case 2: return demean_with(d, task, 2);
        case 3: return demean_with(d, task, 3);
        default: return demean_with(d, task, d->rows->n_others);
    }
}

fg_status VARIANT(fg_demean)(const fg_grouped_rows *rows, const fg_demeaning *pass) {
    const ptrdiff_t n_levels = pass->sums ? rows->n_levels : 0;
    demeaning d = {rows, pass,
                   count_tasks(rows->starts[rows->n_groups], LEAST_ROWS + ROWS_PER_LEVEL * n_levels)};
    if (d.n_tasks == 1 && rows->starts[rows->n_groups] > 2 * (LEAST_ROWS + n_levels)) d.n_tasks = 2;
    char *memory = malloc((d.n_tasks * n_levels + rows->n_levels + 1) * sizeof(bundle));
    if (!memory) return FG_NO_MEMORY;
    d.effects = (bundle *)(memory + (-(uintptr_t)memory & (sizeof(bundle) - 1)));
    d.sums = d.effects + rows->n_levels;
    memcpy(d.effects, pass->effects, rows->n_levels * sizeof(bundle));
    fg_parallel(demean_task, &d, d.n_tasks, fg_threads(rows->n_threads));

    bundle *sums = (bundle *)pass->sums, *squares = (bundle *)pass->squares;
    memset(squares, 0, FG_N_TOTALS * sizeof(bundle));
    for (ptrdiff_t level = 0; level < n_levels; level++) sums[level] = (bundle){0};
    for (int task = 0; task < d.n_tasks; task++) {
        for (int j = 0; j < FG_N_TOTALS; j++) squares[j] += d.squares[task][j];
        for (ptrdiff_t level = 0; level < n_levels; level++) sums[level] += d.sums[task * n_levels + level];
    }
    free(memory);
    return FG_DONE;
}

typedef struct {
    const fg_reweighting *pass;
    int n_tasks;
    double losses[MOST_TASKS];
} reweighting;

INLINE vec reweight_rows(const fg_reweighting *pass, fg_family family, ptrdiff_t i, ptrdiff_t count) {
#define LOAD(from) (count == LANES ? vload(from + i) : vload_first(from + i, count))
#define STORE(to, v) (count == LANES ? vstore(to + i, v) : vstore_first(to + i, v, count))
    const vec eta = LOAD(pass->predictor) + pass->length * LOAD(pass->step);
    const vec prior = pass->prior ? LOAD(pass->prior) : vsplat(1);
    const terms row = family_terms(family, &pass->loss, eta, LOAD(pass->y));
    /* Where the loss is straight, a little curvature keeps the working residual finite. */
    const vec curvature = vmax(vmax(vsplat(1e-200), vabs(row.slope) * 1e-8), row.curvature);
    STORE(pass->moved, eta);
    STORE(pass->weights, prior * curvature);
    STORE(pass->working, -row.slope / curvature);
    return vkeep(vfirst(count), prior * row.loss);
#undef LOAD
#undef STORE
}

static void reweight_task(void *context, int task, int thread) {
    (void)thread;
    reweighting *r = context;
    const fg_reweighting pass = *r->pass;
    const ptrdiff_t stop = pass.n_rows * (task + 1) / r->n_tasks;
    ptrdiff_t i = pass.n_rows * task / r->n_tasks;
    vec total = {0};
    if (pass.loss.family == FG_POISSON) /* the commonest, without a branch on the family in its loop */
        for (; i + LANES <= stop; i += LANES) total += reweight_rows(&pass, FG_POISSON, i, LANES);
    for (; i + LANES <= stop; i += LANES) total += reweight_rows(&pass, pass.loss.family, i, LANES);
    if (i < stop) total += reweight_rows(&pass, pass.loss.family, i, stop - i);
    r->losses[task] = vsum(total);
}

double VARIANT(fg_reweight)(const fg_reweighting *pass) {
    reweighting r = {pass, count_tasks(pass->n_rows, LEAST_ROWS / 4)};
    fg_parallel(reweight_task, &r, r.n_tasks, fg_threads(pass->n_threads));
    double loss = 0;
    for (int task = 0; task < r.n_tasks; task++) loss += r.losses[task];
    return loss;
}

enum { ADDED_ROWS = 1 << 16, CACHED_ROWS = 512 };

static void add_lines_task(void *context, int task, int thread) {
    (void)thread;
    const fg_line_sum pass = *(const fg_line_sum *)context;
    const int n_tasks = count_tasks(pass.n_rows, ADDED_ROWS);
    const ptrdiff_t stop = pass.n_rows * (task + 1) / n_tasks;
    for (ptrdiff_t start = pass.n_rows * task / n_tasks; start < stop; start += CACHED_ROWS) {
        const ptrdiff_t count = stop - start < CACHED_ROWS ? stop - start : CACHED_ROWS;
        double *restrict out = memmove(pass.out + start, pass.base + start, count * sizeof(double));
        for (ptrdiff_t j = 0; j < pass.n_lines; j++) {
            const double *line = pass.lines + j * pass.n_rows + start, multiple = pass.multiples[j];
            for (ptrdiff_t i = 0; i < count; i++) out[i] += multiple * line[i];
        }
    }
}

void VARIANT(fg_add_lines)(const fg_line_sum *pass) {
    fg_parallel(add_lines_task, (void *)pass, count_tasks(pass->n_rows, ADDED_ROWS),
                fg_threads(pass->n_threads));
}

#endif
