/* A sweep forth and back is a step of symmetric Gauss-Seidel. Each is followed by the best move in the plane
 * of its own change and the change before. While the same unknowns stay free, that is the method of
 * conjugate gradients with the sweeps as its preconditioner; and when they do not, nothing has to restart.
 *
 * Rare columns often have most of their curvature in one row, and those that share that row are then nearly
 * parallel. So one of them leads: it makes up for each move of the others, which parts them. */
#include "lasso/columns.h"

#include <stdlib.h>

#include "lasso/vectors.h"
#include "runtime/denormals.h"

#if FG_BITS == 64

enum { ROUNDS_BETWEEN_FULL_SWEEPS = 8, N_TASKS = 64, LEAST_THREADED_ROWS = 8192 };

/* What one unknown multiplies. `rows` is NULL for a dense column. */
typedef struct {
    ptrdiff_t n, line; /* its output's place in the tables by row */
    const int32_t *rows;
    const double *values;
} column;

INLINE column stored_column(const fg_column_hessian *h, ptrdiff_t unknown) {
    const fg_columns *c = h->columns;
    const ptrdiff_t output = h->n_outputs == 1 ? 0 : unknown / h->n_chosen, line = output * c->n_rows;
    const ptrdiff_t j = h->chosen[unknown - output * h->n_chosen], at = j - c->n_dense;
    if (at < 0) return (column){c->n_rows, line, NULL, c->dense + j * c->n_rows};
    return (column){c->ends[at] - c->starts[at], line, c->rows + c->starts[at], c->values + c->starts[at]};
}

INLINE column column_of(const fg_column_hessian *h, ptrdiff_t unknown) {
    column c = stored_column(h, unknown);
    if (h->n_outputs == 1) c.values = h->scaled + h->scaled_starts[unknown];
    return c;
}

/* Runs `statement` for each entry z of a column, in row i. Four `lane`s keep sums from waiting on each other.
 * Hiding `e` stops compilers from vectorising, whose many cases cost short columns more than they gain. */
#define EACH_ENTRY_OF(c, row_of_e, statement)                  \
    {                                                          \
        ptrdiff_t e = 0;                                       \
        while (e + 4 <= c.n) {                                 \
            UNROLL for (int lane = 0; lane < 4; lane++, e++) { \
                const ptrdiff_t i = row_of_e;                  \
                const double z = c.values[e];                  \
                statement;                                     \
            }                                                  \
            __asm__("" : "+r"(e));                             \
        }                                                      \
        for (const int lane = 0; e + lane < c.n; e++) {        \
            const ptrdiff_t i = row_of_e;                      \
            const double z = c.values[e];                      \
            statement;                                         \
            __asm__("" : "+r"(e));                             \
        }                                                      \
    }
#define EACH_ENTRY(c, statement)                       \
    if (c.rows) EACH_ENTRY_OF(c, c.rows[e], statement) \
    else EACH_ENTRY_OF(c, e, statement)

INLINE double total(const double *sum) { return (sum[0] + sum[1]) + (sum[2] + sum[3]); }

INLINE ptrdiff_t line_of_sums(const fg_column_hessian *h) { return h->n_outputs * h->columns->n_rows; }

/* The column's entry in H step, given the step's image. */
INLINE double correlate(const fg_column_hessian *h, column c, const double *lines) {
    const double *image = lines + c.line, *curvature = h->curvature + c.line;
    double sum[4] = {0};
    if (h->n_outputs > 1) {
        const double *sums = lines + line_of_sums(h), *inverse = h->inverse + line_of_sums(h);
        EACH_ENTRY(c, sum[lane] += z * (image[i] + curvature[i] * inverse[i] * sums[i]))
    } else if (!c.rows) return dot(c.values, image, c.n);
    else EACH_ENTRY_OF(c, c.rows[e], sum[lane] += z * image[i])
    return total(sum);
}

INLINE void add_image(const fg_column_hessian *h, column c, double change, double *image) {
    double *restrict own = image + c.line;
    const double *curvature = h->curvature + c.line;
    if (h->n_outputs > 1) {
        double *restrict sums = image + line_of_sums(h);
        EACH_ENTRY(c, const double added = change * z * curvature[i]; own[i] += added; sums[i] += added)
    } else if (!c.rows) add_multiple(own, change, c.values, c.n);
    else EACH_ENTRY_OF(c, c.rows[e], own[i] += change * z)
}

static void measure_columns(void *context, int task, int thread) {
    (void)thread;
    const fg_column_hessian *h = context;
    const ptrdiff_t n = h->n_outputs * h->n_chosen;
    for (ptrdiff_t j = n * task / N_TASKS; j < n * (task + 1) / N_TASKS; j++) {
        const column c = stored_column(h, j);
        const double *curvature = h->curvature + c.line, *inverse = h->inverse + line_of_sums(h);
        double sum[4] = {0}, largest = 0;
        ptrdiff_t peak = 0;
#define COUNT(term)                    \
    const double added = term;         \
    sum[lane] += added;                \
    peak = added > largest ? i : peak; \
    largest = added > largest ? added : largest
        if (h->n_outputs == 1) {
            double *restrict scaled = h->scaled + h->scaled_starts[j], overlap[4] = {0};
            EACH_ENTRY(c, const double value = scaled[e] = z * curvature[i]; COUNT(value * value);
                       overlap[lane] += value * curvature[i])
            h->overlap[j] = total(overlap);
        } else {
            EACH_ENTRY(c, COUNT(z * z * curvature[i] * fmax(1 + curvature[i] * inverse[i], DBL_EPSILON)))
        }
#undef COUNT
        h->diagonal[j] = total(sum);
        h->peaks[j] = (fg_peak){peak, largest / h->diagonal[j]};
    }
}

void VARIANT(fg_column_diagonal)(const fg_column_hessian *h) {
    const bool is_small = h->columns->n_rows < LEAST_THREADED_ROWS;
    fg_parallel(measure_columns, (void *)h, N_TASKS, is_small ? 1 : fg_threads(h->columns->n_threads));
    const double constant = h->intercept < 0 ? 0 : h->diagonal[h->intercept] / h->overlap[h->intercept];
    for (ptrdiff_t j = 0; j < h->n_chosen; j++) h->overlap[j] *= constant;
}

/* A change of the unknowns, and of the image. */
typedef struct {
    double *step, *image;
} direction;

typedef struct {
    ptrdiff_t other; /* counted from 1 */
    double value;
} entry;

typedef struct {
    fg_subproblem *s;
    const fg_column_hessian *h;
    ptrdiff_t n_cells, n_visited; /* of an image; and in `visited` */
    ptrdiff_t *visited;
    direction swept, earlier, further;
    ptrdiff_t *leaders; /* by the row of their peak, or -1 */
    entry *links;       /* each unknown's entry of H with its last leader */
    double *blank;      /* an image of zeros */
    double n_read;
    /* In a sweep the intercept follows each move, as if the columns were centred. Otherwise their shared mean
     * would couple them all. `owed` is its change, which is not yet in the image; `give` is 1 / its
     * curvature. */
    double give, owed;
} descent;

INLINE double overlap_of(const descent *d, ptrdiff_t j) { return d->give > 0 ? d->h->overlap[j] : 0; }

INLINE void move(descent *d, ptrdiff_t j, column c, double to) {
    const double change = to - d->s->step[j];
    add_image(d->h, c, change, d->h->image);
    d->s->step[j] = to, d->swept.step[j] += change;
    d->owed -= change * (overlap_of(d, j) * d->give);
}

INLINE double slope_of(descent *d, ptrdiff_t j, column c) {
    const fg_subproblem *s = d->s;
    d->n_read += (double)(c.rows ? c.n : c.n / 4) + 20;
    return s->gradient[j] + correlate(d->h, c, d->h->image) + d->owed * overlap_of(d, j) +
           s->ridge[j] * s->step[j];
}

/* What is left of unknown j's curvature once others have `taken` some, if that is more than rounding error.
 */
INLINE double curvature_of(const descent *d, ptrdiff_t j, double taken) {
    const double diagonal = d->h->diagonal[j], least = 1e-8 * diagonal;
    const double left = diagonal - overlap_of(d, j) * overlap_of(d, j) * d->give - taken;
    return (left > least ? left : least) + d->s->ridge[j];
}

static double link_of(descent *d, ptrdiff_t j, ptrdiff_t leader) {
    if (d->links[j].other != leader + 1) {
        const column of_leader = column_of(d->h, leader);
        add_image(d->h, of_leader, 1, d->blank);
        d->links[j] = (entry){leader + 1, correlate(d->h, column_of(d->h, j), d->blank)};
        add_image(d->h, of_leader, -1, d->blank);
    }
    return d->links[j].value - overlap_of(d, j) * overlap_of(d, leader) * d->give;
}

/* The best value of unknown j if its leader makes up for the move, as far as that can go. Moves the leader.
 */
INLINE double best_with(descent *d, ptrdiff_t j, ptrdiff_t leader, double slope) {
    const fg_subproblem *s = d->s;
    const column c = column_of(d->h, leader);
    const double link = link_of(d, j, leader), ratio = link / curvature_of(d, leader, 0),
                 side = fg_side(s, leader);
    slope -= ratio * (slope_of(d, leader, c) + side * s->l1[leader]);
    const double best = fg_best_alone(s, j, slope, curvature_of(d, j, ratio * link)),
                 change = ratio * (s->step[j] - best);
    const double stop = fg_stop(s, leader, side, change), room = stop - s->step[leader];
    const bool stops = fabs(change) > fabs(room);
    move(d, leader, c, stops ? stop : s->step[leader] + change);
    return stops ? s->step[j] - room / ratio : best;
}

/* Says whether the unknown was within its tolerance. */
static bool update(descent *d, ptrdiff_t j) {
    const fg_subproblem *s = d->s;
    const column c = column_of(d->h, j);
    const double slope = slope_of(d, j, c), start = s->step[j];
    const double curvature = curvature_of(d, j, 0);
    double best = fg_best_alone(s, j, slope, curvature);
    if (best == start || !(curvature > 0)) return true;
    const bool is_settled = !(fabs(best - start) * curvature > s->tolerance[j]);
    const ptrdiff_t leader = j == d->h->intercept ? -1 : d->leaders[d->h->peaks[j].row];
    if (leader >= 0 && leader != j && !fg_is_held(s, leader)) best = best_with(d, j, leader, slope);
    move(d, j, c, best);
    return is_settled;
}

/* Among the free unknowns that peak in one row, the one with most of its curvature there leads. */
static void choose_leaders(descent *d) {
    const fg_peak *peaks = d->h->peaks;
    for (ptrdiff_t j = 0; j < d->s->n; j++) d->leaders[peaks[j].row] = -1;
    for (ptrdiff_t j = 0; j < d->s->n; j++) {
        ptrdiff_t *leader = d->leaders + peaks[j].row;
        if (j == d->h->intercept || fg_is_held(d->s, j)) continue;
        if (peaks[j].share > (*leader < 0 ? 0 : peaks[*leader].share)) *leader = j;
    }
}

static void remove_from(const descent *d, direction from, ptrdiff_t j) {
    if (from.step[j] != 0) add_image(d->h, column_of(d->h, j), -from.step[j], from.image);
    from.step[j] = 0;
}

/* Leaves `swept` and `earlier` with the free unknowns alone, and only those to be visited. */
static bool sweep(descent *d, bool held_too) {
    const fg_subproblem *s = d->s;
    const double *image = d->h->image;
    if (held_too) {
        choose_leaders(d);
        d->n_visited = 0;
        for (ptrdiff_t j = 0; j < s->n; j++)
            if (s->lower[j] < s->upper[j]) d->visited[d->n_visited++] = j;
    }
    memcpy(d->swept.image, image, d->n_cells * sizeof(double));
    for (ptrdiff_t i = 0; i < d->n_visited; i++) d->swept.step[d->visited[i]] = 0;
    const ptrdiff_t intercept = d->h->intercept;
    bool settled = intercept < 0 || update(d, intercept);
    if (intercept >= 0 && d->h->diagonal[intercept] > 0)
        d->give = 1 / (d->h->diagonal[intercept] + s->ridge[intercept]);
    for (ptrdiff_t i = 0; i < d->n_visited; i++)
        if (d->visited[i] != intercept) settled &= update(d, d->visited[i]);
    for (ptrdiff_t i = d->n_visited - 2; i >= 0; i--)
        if (d->visited[i] != intercept && d->swept.step[d->visited[i]] != 0)
            settled &= update(d, d->visited[i]);
    if (d->owed != 0) move(d, intercept, column_of(d->h, intercept), s->step[intercept] + d->owed);
    d->give = d->owed = 0;
    for (ptrdiff_t i = 0; i < d->n_cells; i++) d->swept.image[i] = image[i] - d->swept.image[i];

    ptrdiff_t n_free = 0;
    for (ptrdiff_t i = 0; i < d->n_visited; i++) {
        const ptrdiff_t j = d->visited[i];
        if (fg_is_held(s, j)) remove_from(d, d->swept, j), remove_from(d, d->earlier, j);
        else d->visited[n_free++] = j;
    }
    d->n_visited = n_free;
    return settled;
}

/* The objective near the step: its slopes along two directions, and its curvatures. */
typedef struct {
    double slope_a, slope_b, aa, ab, bb;
    double size; /* of the terms of step' H step, which sets the slopes' rounding error */
} plane;

static plane plane_of(const descent *d, direction a, direction b) {
    const fg_subproblem *s = d->s;
    vec sum[6] = {{0}};
    for (ptrdiff_t i = 0; i < d->n_cells; i += LANES) {
        const ptrdiff_t n = d->n_cells - i;
#define AT(array) (n >= LANES ? vload(array + i) : vload_first(array + i, n))
        const vec of_a = AT(a.image), of_b = AT(b.image), now = AT(d->h->image), inverse = AT(d->h->inverse);
#undef AT
        const vec moves_a = of_a * inverse, moves_b = of_b * inverse;
        sum[0] = vfma(moves_a, now, sum[0]), sum[1] = vfma(moves_b, now, sum[1]);
        sum[2] = vfma(moves_a, of_a, sum[2]), sum[3] = vfma(moves_a, of_b, sum[3]);
        sum[4] = vfma(moves_b, of_b, sum[4]), sum[5] = vfma(now * now, vabs(inverse), sum[5]);
    }
    plane p = {vsum(sum[0]), vsum(sum[1]), vsum(sum[2]), vsum(sum[3]), vsum(sum[4]), vsum(sum[5])};
    for (ptrdiff_t i = 0; i < d->n_visited; i++) {
        const ptrdiff_t j = d->visited[i];
        const double slope = s->gradient[j] + s->l1[j] * fg_side(s, j) + s->ridge[j] * s->step[j];
        const double of_a = a.step[j], of_b = b.step[j], ridge = s->ridge[j];
        p.slope_a += slope * of_a, p.slope_b += slope * of_b;
        p.aa += ridge * of_a * of_a, p.ab += ridge * of_a * of_b, p.bb += ridge * of_b * of_b;
    }
    return p;
}

/* Sets `further` to a * swept + b * earlier, but with no unknown past its stop. Returns the share of that
 * move which meets no stop. */
static double aim(descent *d, double a, double b) {
    const fg_subproblem *s = d->s;
    for (ptrdiff_t i = 0; i < d->n_cells; i++)
        d->further.image[i] = a * d->swept.image[i] + b * d->earlier.image[i];
    double share = 1;
    for (ptrdiff_t i = 0; i < d->n_visited; i++) {
        const ptrdiff_t j = d->visited[i];
        const double change = a * d->swept.step[j] + b * d->earlier.step[j];
        const double room = fg_stop(s, j, fg_side(s, j), change) - s->step[j];
        d->further.step[j] = change;
        if (!(fabs(change) > fabs(room))) continue;
        share = fmin(share, room / change), d->further.step[j] = room;
        add_image(d->h, column_of(d->h, j), room - change, d->further.image);
    }
    return share;
}

static void extrapolate(descent *d) {
    fg_subproblem *s = d->s;
    const plane p = plane_of(d, d->swept, d->earlier);
    /* Along `earlier`, and then along the part of `swept` that is conjugate to it. */
    const double overlap = p.bb > 0 ? p.ab / p.bb : 0, own = p.aa - overlap * p.ab;
    double a = own > 1e-12 * p.aa ? (overlap * p.slope_b - p.slope_a) / own : 0;
    double b = p.bb > 0 ? -p.slope_b / p.bb - a * overlap : 0;
    if (!isfinite(a + b) || p.aa < 64 * DBL_EPSILON * p.size) a = b = 0;
    /* Stopping some unknowns can spoil the move. A shorter one stops fewer. */
    for (double share; (share = aim(d, a, b)) < 1;) {
        const plane cut = plane_of(d, d->further, d->further);
        if (cut.slope_a + cut.aa / 2 < 0) break;
        const double shorter = fmax(share, 0.25);
        a *= shorter, b *= shorter, d->n_read += (double)d->n_cells;
        if (shorter > share) continue;
        aim(d, a * (1 + 4 * DBL_EPSILON), b * (1 + 4 * DBL_EPSILON));
        break;
    }
    for (ptrdiff_t i = 0; i < d->n_visited; i++) {
        const ptrdiff_t j = d->visited[i];
        const double change = d->further.step[j], stop = fg_stop(s, j, fg_side(s, j), change);
        s->step[j] = fabs(change) >= fabs(stop - s->step[j]) ? stop : s->step[j] + change;
        d->earlier.step[j] = d->swept.step[j] + change;
    }
    for (ptrdiff_t i = 0; i < d->n_cells; i++)
        d->h->image[i] += d->further.image[i], d->earlier.image[i] = d->swept.image[i] + d->further.image[i];
    d->n_read += (double)d->n_cells;
}

double VARIANT(fg_column_descent)(fg_subproblem *s, const fg_column_hessian *h, double budget) {
    const ptrdiff_t n_cells = (h->n_outputs + (h->n_outputs > 1)) * h->columns->n_rows, size = s->n + n_cells;
    double *room = calloc(3 * size + n_cells + 1, sizeof(double));
    descent d = {s, h, n_cells, 0, malloc((s->n + 1) * sizeof(ptrdiff_t)), .n_read = -1};
    d.leaders = malloc((h->columns->n_rows + 1) * sizeof(ptrdiff_t)),
    d.links = calloc(s->n + 1, sizeof(entry));
    if (room && d.visited && d.leaders && d.links) {
        d.blank = room + 3 * size;
        d.swept = (direction){room, room + s->n};
        d.earlier = (direction){room + size, room + size + s->n};
        d.further = (direction){room + 2 * size, room + 2 * size + s->n};
        d.n_read = 0;
        const fg_float_mode mode = fg_flush_denormals();
        for (ptrdiff_t round = 0, settled = true; !fg_interrupted(&s->interrupt, 0); round++) {
            const bool held_too = settled || round < 3 || round % ROUNDS_BETWEEN_FULL_SWEEPS == 0;
            settled = sweep(&d, held_too);
            if (settled && held_too) break;
            extrapolate(&d);
            if (d.n_read >= budget) break;
        }
        fg_restore_float_mode(mode);
    }
    free(room), free(d.visited), free(d.leaders), free(d.links);
    return d.n_read;
}

#endif
