#include "linalg/lbfgs.h"

#include "linalg/history_tiles.h"

static const double MOST_BEND = 3;
static const double FADE = 0.9; /* what is left of the sums of squares after each pair */

/* The arguments of a pass. */
typedef struct {
    const fg_history *history;
    int stages;
    const void *x, *gradient, *last_x, *last_gradient;
    void *q;
    real scale;
} sweep;

INLINE double *product(const fg_history *h, int step, int change) {
    return h->products + step * ((ptrdiff_t)h->memory + 1) + change;
}

static void observe_tile(const void *context, double *sums, ptrdiff_t start, ptrdiff_t end) {
    const sweep *job = context;
    const fg_history *h = job->history;
    void *s = h->steps[h->count], *y = h->changes[h->count];
    const void *x = job->x, *last_x = job->last_x, *g = job->gradient, *last_g = job->last_gradient;
    EACH_VECTOR(start, end, store(s, i, width, load(x, i, width) - load(last_x, i, width));
                store(y, i, width, load(g, i, width) - load(last_g, i, width)););
    add_dots(sums, h->steps, h->count + 1, g, start, end);
    add_dots(sums + h->count + 1, h->steps, h->count + 1, y, start, end);
}

static void drop_oldest(fg_history *h) {
    void *s = h->steps[0], *y = h->changes[0];
    h->count--;
    for (int i = 0; i < h->count; i++) {
        h->steps[i] = h->steps[i + 1], h->changes[i] = h->changes[i + 1], h->bends[i] = h->bends[i + 1];
        for (int j = i; j < h->count; j++) *product(h, i, j) = *product(h, i + 1, j + 1);
    }
    h->steps[h->count] = s, h->changes[h->count] = y;
}

/* s . y is the mean curvature along a step, but the next step starts from its end. The cubic through both
 * values and slopes tells how the two differ (Biggs's correction). */
static double bend(double fall, double noise, double end_slope, double curvature) {
    double cubic = 2 * (fall + end_slope) - curvature;
    return fabs(cubic) > 100 * noise ? fmin(fmax(1 + 3 * cubic / curvature, 1 / MOST_BEND), MOST_BEND) : 1;
}

void VARIANT(fg_observe)(fg_history *h, const void *x, const void *gradient, const void *last_x,
                         const void *last_gradient, double fall, double noise) {
    int newest = h->count;
    const sweep job = {h, .x = x, .gradient = gradient, .last_x = last_x, .last_gradient = last_gradient};
    const double *with_gradient = run_pass((tile_pass){h, observe_tile, &job, h->sums, 2 * (newest + 1)});
    const double *with_change = with_gradient + newest + 1;
    h->fresh = with_change[newest] > BY_PRECISION(FLT_MIN, DBL_MIN) && isfinite(with_change[newest]);
    if (h->fresh) {
        h->curvature = with_change[newest];
        h->bends[newest] = bend(fall, noise, with_gradient[newest], h->curvature);
        for (int i = 0; i <= newest; i++) *product(h, i, newest) = with_change[i];
        if (++h->count > h->memory) drop_oldest(h), with_gradient++;
    }
    for (int i = h->count - 1; i >= 0; i--) {
        double rest = with_gradient[i];
        for (int j = i + 1; j < h->count; j++) rest -= h->alpha[j] * *product(h, i, j);
        h->alpha[i] = rest / *product(h, i, i);
    }
}

enum { STEP_TOTAL, CHANGE_TOTAL, MIXED_TOTAL, SCALED_CHANGE, PROJECTIONS };

/* With A and B the sums of squares, D = sqrt(A / B) minimises the sum over pairs of
 * (y . D y + s . s / D) / s . y, whose terms are least when D y = s. */
static void scale_tile(const fg_history *h, void *q, double *sums, ptrdiff_t start, ptrdiff_t end) {
    const void *s = h->steps[h->count - 1], *y = h->changes[h->count - 1];
    void *step_squares = h->step_squares, *change_squares = h->change_squares;
    const real fade = h->fresh ? FADE : 1, weight = h->fresh ? 1 / h->curvature : 0;
    const vec least = vsplat(BY_PRECISION(FLT_MIN, DBL_MIN)), typical = vsplat(h->typical);
    const bool empty = h->typical == 0, uneven = h->uneven;
    vec a_total = {0}, b_total = {0}, mixed = {0}, scaled = {0};
    EACH_VECTOR(
        start, end, vec step = load(s, i, width), change = load(y, i, width), diagonal = vsplat(1);
        vec a = weight * step * step, b = weight * change * change;
        if (!empty) a += fade * load(step_squares, i, width), b += fade * load(change_squares, i, width);
        store(step_squares, i, width, vkeep(a > least, a)); /* subnormal numbers are slow and never fade */
        store(change_squares, i, width, vkeep(b > least, b)); vec root = vsqrt(a / b);
        vmask known = (vmask)(root > 0) & (vmask)(root < (real)INFINITY);
        a_total += a, b_total += b, mixed += vkeep(known, root * b); if (uneven) {
            diagonal = vselect(known, root, typical);
            if (q) store(q, i, width, diagonal * load(q, i, width));
        } scaled = vfma(diagonal * change, change, scaled););
    sums[STEP_TOTAL] += vsum(a_total), sums[CHANGE_TOTAL] += vsum(b_total);
    sums[MIXED_TOTAL] += vsum(mixed), sums[SCALED_CHANGE] += vsum(scaled);
}

static void reduce_tile(const void *context, double *sums, ptrdiff_t start, ptrdiff_t end) {
    const sweep *job = context;
    const fg_history *h = job->history;
    if (job->stages & FG_SUBTRACT)
        add_rows(job->q, 1, job->gradient, h->changes, h->weights, h->count, start, end);
    if (job->stages & FG_SCALE) scale_tile(h, job->q, sums, start, end);
    if (job->stages & FG_PROJECT) add_dots(sums + PROJECTIONS, h->changes, h->count, job->q, start, end);
}

void VARIANT(fg_reduce)(fg_history *h, const void *gradient, void *q, int stages) {
    for (int i = 0; i < h->count; i++) h->weights[i] = -h->alpha[i];
    const sweep job = {h, .stages = stages, .gradient = gradient, .q = q};
    const double *sums = run_pass((tile_pass){h, reduce_tile, &job, h->sums, PROJECTIONS + h->count});
    if (stages & FG_SCALE) {
        double steps = sqrt(sums[STEP_TOTAL]), changes = sqrt(sums[CHANGE_TOTAL]);
        h->scale = h->curvature / sums[SCALED_CHANGE] / h->bends[h->count - 1];
        h->typical = isfinite(steps / changes) ? steps / changes : 0;
        h->uneven = h->typical > 0 && steps * changes > UNEVEN * sums[MIXED_TOTAL];
        h->fresh = false;
    }
}

static void combine_tile(const void *context, double *sums, ptrdiff_t start, ptrdiff_t end) {
    (void)sums;
    const sweep *job = context;
    const fg_history *h = job->history;
    add_rows(job->q, -job->scale, job->q, h->steps, h->weights, h->count, start, end);
}

void VARIANT(fg_combine)(fg_history *h, void *q, double scale) {
    for (int i = 0; i < h->count; i++) {
        double beta = scale * h->sums[PROJECTIONS + i];
        for (int j = 0; j < i; j++) beta -= h->weights[j] * *product(h, j, i);
        h->weights[i] = beta / *product(h, i, i) - h->alpha[i] / h->bends[i];
    }
    run_pass((tile_pass){h, combine_tile, &(sweep){h, .q = q, .scale = (real)scale}, h->sums, 0});
}

double VARIANT(fg_dot)(const void *a, const void *b, ptrdiff_t size) {
    double sum = 0;
    for (ptrdiff_t start = 0; start < size; start += TILE) {
        ptrdiff_t end = smaller(start + TILE, size);
        vec total = {0};
        EACH_VECTOR(start, end, total += load(a, i, width) * load(b, i, width););
        sum += vsum(total);
    }
    return sum;
}

void VARIANT(fg_move)(void *out, const void *x, double step, const void *direction, ptrdiff_t size) {
    EACH_VECTOR(0, size, store(out, i, width, load(x, i, width) + (real)step * load(direction, i, width)););
}
