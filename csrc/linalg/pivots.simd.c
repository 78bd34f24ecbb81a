#include "linalg/pivots.h"

#include "linalg/lbfgs.h"
#include "simd/simd.h"

enum { ADMITTED_AT_ONCE = 8 };

typedef struct {
    ptrdiff_t n, count, n_pivots;
    int64_t *members;
    const real *hessian, *l1;
    real *factor, *x, *slope, jitter;
    real *side, *before; /* by coordinate: a member's sign, or 0 for any other; and x as `slope` knows it */
    real *pull, *step, *column; /* by member */
    fg_interrupt *interrupt;
} pivoting;

static void add_multiple(real *restrict to, real factor, const real *from, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) to[i] += factor * from[i];
}

static real dot(const real *a, const real *b, ptrdiff_t n) { return (real)VARIANT(fg_dot)(a, b, n); }

/* In place: by the factor's transpose, and by the factor. */
static void divide_forward(const pivoting *p, real *vector) {
    for (ptrdiff_t i = 0; i < p->count; i++) {
        const real *row = p->factor + i * p->n + i;
        add_multiple(vector + i + 1, -(vector[i] /= row[0]), row + 1, p->count - i - 1);
    }
}

static void divide_backward(const pivoting *p, real *vector) {
    for (ptrdiff_t i = p->count - 1; i >= 0; i--) {
        const real *row = p->factor + i * p->n + i;
        vector[i] = (vector[i] - dot(row + 1, vector + i + 1, p->count - i - 1)) / row[0];
    }
}

static void admit(pivoting *p, ptrdiff_t j, real side) {
    const real *row = p->hessian + j * p->n;
    const ptrdiff_t last = p->count;
    for (ptrdiff_t i = 0; i < last; i++) p->column[i] = row[p->members[i]];
    divide_forward(p, p->column);
    p->column[last] = (real)sqrt(fmax(row[j] - dot(p->column, p->column, last), 0) + p->jitter * row[j]);
    for (ptrdiff_t i = 0; i <= last; i++) p->factor[i * p->n + last] = p->column[i];
    p->members[p->count++] = j, p->side[j] = side, p->n_pivots++;
}

/* Removing a column leaves one entry below the diagonal in each later one, which a rotation clears. */
static void drop(pivoting *p, ptrdiff_t at) {
    const ptrdiff_t count = --p->count;
    p->x[p->members[at]] = p->side[p->members[at]] = 0, p->n_pivots++;
    memmove(p->members + at, p->members + at + 1, (count - at) * sizeof *p->members);
    memmove(p->pull + at, p->pull + at + 1, (count - at) * sizeof(real));
    for (ptrdiff_t i = 0; i <= count; i++) {
        const ptrdiff_t from = i > at ? i - 1 : at;
        real *restrict lower = p->factor + i * p->n;
        memmove(lower + from, lower + from + 1, (count - from) * sizeof(real));
        if (i <= at) continue;
        real *restrict upper = lower - p->n;
        const real length = (real)hypot(upper[from], lower[from]);
        const real cosine = upper[from] / length, sine = lower[from] / length;
        for (ptrdiff_t j = from; j < count; j++) {
            const real a = upper[j], b = lower[j];
            upper[j] = cosine * a + sine * b, lower[j] = cosine * b - sine * a;
        }
    }
}

static bool admit_most_wanted(pivoting *p, double tolerance) {
    ptrdiff_t best = -1;
    for (ptrdiff_t j = 0; j < p->n; j++) {
        const double excess = fabs(p->slope[j]) - p->l1[j], curvature = p->hessian[j * p->n + j];
        if (!p->side[j] && excess > 0 && curvature > 0 && excess * excess > tolerance * curvature)
            tolerance = excess * excess / curvature, best = j;
    }
    if (best >= 0) admit(p, best, p->slope[best] > 0 ? -1 : 1);
    return best >= 0;
}

/* Returns about twice the gain. Along a null direction the step is huge, and ends at the first zero. */
static double descend(pivoting *p) {
    double gain = 0;
    for (ptrdiff_t i = 0, j; i < p->count; i++)
        j = p->members[i], p->pull[i] = -p->slope[j] - p->l1[j] * p->side[j];
    for (ptrdiff_t blocking = 0; blocking >= 0 && !fg_interrupted(p->interrupt, 0);) {
        memcpy(p->step, p->pull, p->count * sizeof(real));
        divide_forward(p, p->step), divide_backward(p, p->step);
        real share = 1;
        blocking = -1;
        for (ptrdiff_t i = 0; i < p->count; i++) {
            const ptrdiff_t j = p->members[i];
            const real room = (real)fmax(p->side[j] * p->x[j], 0), pace = -p->side[j] * p->step[i];
            if (p->l1[j] > 0 && share * pace > room) share = room / pace, blocking = i;
        }
        gain += share * dot(p->pull, p->step, p->count);
        for (ptrdiff_t i = 0; i < p->count; i++)
            p->x[p->members[i]] += share * p->step[i], p->pull[i] *= 1 - share;
        if (blocking >= 0) drop(p, blocking);
    }
    for (ptrdiff_t j = 0; j < p->n; j++) {
        if (p->x[j] != p->before[j])
            add_multiple(p->slope, p->x[j] - p->before[j], p->hessian + j * p->n, p->n);
        p->before[j] = p->x[j];
    }
    return gain;
}

bool VARIANT(fg_pivot)(fg_pivot_set *set, const void *hessian, const void *l1, void *x, void *slope,
                       double tolerance, ptrdiff_t max_pivots) {
    const ptrdiff_t n = set->n;
    real *scratch = set->scratch;
    pivoting p = {n,
                  set->count,
                  0,
                  set->members,
                  hessian,
                  l1,
                  set->factor,
                  x,
                  slope,
                  (real)set->jitter,
                  scratch,
                  scratch + n,
                  scratch + 2 * n,
                  scratch + 3 * n,
                  scratch + 4 * n,
                  &set->interrupt};
    memcpy(p.before, x, n * sizeof(real));
    for (ptrdiff_t i = 0; i < p.count; i++) p.side[p.members[i]] = p.x[p.members[i]] < 0 ? -1 : 1;
    for (ptrdiff_t j = 0; j < n && !fg_interrupted(p.interrupt, 0); j++)
        if (!p.side[j] && p.x[j] != 0 && p.hessian[j * n + j] > 0) admit(&p, j, p.x[j] < 0 ? -1 : 1);
    descend(&p);
    /* A round without a pivot refines the last one's solution. */
    for (ptrdiff_t before = p.n_pivots; before < max_pivots; before = p.n_pivots) {
        for (int i = 0; i < ADMITTED_AT_ONCE && admit_most_wanted(&p, tolerance);) i++;
        if (!(descend(&p) > tolerance) || p.n_pivots == before) return true;
    }
    return false;
}
