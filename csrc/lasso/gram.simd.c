#include "lasso/gram.h"

#include "lasso/vectors.h"

#if FG_BITS == 64

enum { ADMITTED_AT_ONCE = 16 };

static bool sweep(fg_subproblem *s, const double *hessian, double *slope, bool held_too) {
    bool settled = true;
    for (ptrdiff_t j = 0; j < s->n; j++) {
        if (!held_too && fg_is_held(s, j)) continue;
        const double *row = hessian + j * s->n;
        const double curvature = row[j] + s->ridge[j], smooth = slope[j] + s->ridge[j] * s->step[j];
        if (!(fabs(fg_steepest(s, j, smooth)) > s->tolerance[j] && curvature > 0)) continue;
        const double best = fg_best_alone(s, j, smooth, curvature);
        add_multiple(slope, best - s->step[j], row, s->n);
        s->step[j] = best, settled = false;
    }
    return settled;
}

bool VARIANT(fg_gram_descent)(fg_subproblem *s, const double *hessian, double *slope, int max_sweeps) {
    /* Those held mostly stay so, and are visited only when the others have settled, and now and then. */
    bool settled = true;
    for (int i = 0; i < max_sweeps && !fg_interrupted(&s->interrupt, 0); i++) {
        const bool held_too = settled || i % 4 == 0;
        settled = sweep(s, hessian, slope, held_too);
        if (settled && held_too) return true;
    }
    return false;
}

typedef struct {
    fg_subproblem *s;
    fg_active_set *set;
    const double *hessian;
    double *slope;
    ptrdiff_t n_pivots;
    double *side, *before;        /* by unknown: a member's side, or 0; and the step as `slope` knows it */
    double *pull, *move, *column; /* by member */
} pivoting;

/* In place: by the factor's transpose, and by the factor. */
static void divide_forward(const pivoting *p, double *vector) {
    for (ptrdiff_t i = 0, count = p->set->count; i < count; i++) {
        const double *row = p->set->factor + i * p->s->n + i;
        add_multiple(vector + i + 1, -(vector[i] /= row[0]), row + 1, count - i - 1);
    }
}

static void divide_backward(const pivoting *p, double *vector) {
    for (ptrdiff_t count = p->set->count, i = count - 1; i >= 0; i--) {
        const double *row = p->set->factor + i * p->s->n + i;
        vector[i] = (vector[i] - dot(row + 1, vector + i + 1, count - i - 1)) / row[0];
    }
}

static double curvature_of(const pivoting *p, ptrdiff_t j) {
    return p->hessian[j * p->s->n + j] + p->s->ridge[j];
}

static double steepest_of(const pivoting *p, ptrdiff_t j) {
    return fg_steepest(p->s, j, p->slope[j] + p->s->ridge[j] * p->s->step[j]);
}

static void admit(pivoting *p, ptrdiff_t j, double side) {
    fg_active_set *set = p->set;
    const ptrdiff_t n = p->s->n, last = set->count;
    for (ptrdiff_t i = 0; i < last; i++) p->column[i] = p->hessian[j * n + set->members[i]];
    divide_forward(p, p->column);
    const double curvature = curvature_of(p, j), own = fmax(curvature - dot(p->column, p->column, last), 0);
    p->column[last] = sqrt(own + set->jitter * curvature);
    for (ptrdiff_t i = 0; i <= last; i++) set->factor[i * n + last] = p->column[i];
    set->members[set->count++] = j, p->side[j] = side, p->n_pivots++;
}

/* Removing a column leaves one entry below the diagonal in each later one, which a rotation clears. */
static void drop(pivoting *p, ptrdiff_t at) {
    fg_active_set *set = p->set;
    const ptrdiff_t n = p->s->n, count = --set->count;
    p->side[set->members[at]] = 0, p->n_pivots++;
    memmove(set->members + at, set->members + at + 1, (count - at) * sizeof *set->members);
    memmove(p->pull + at, p->pull + at + 1, (count - at) * sizeof(double));
    for (ptrdiff_t i = 0; i <= count; i++) {
        const ptrdiff_t from = i > at ? i - 1 : at;
        double *restrict lower = set->factor + i * n;
        memmove(lower + from, lower + from + 1, (count - from) * sizeof(double));
        if (i <= at) continue;
        double *restrict upper = lower - n;
        const double length = hypot(upper[from], lower[from]);
        const double cosine = upper[from] / length, sine = lower[from] / length;
        for (ptrdiff_t j = from; j < count; j++) {
            const double a = upper[j], b = lower[j];
            upper[j] = cosine * a + sine * b, lower[j] = cosine * b - sine * a;
        }
    }
}

static bool admit_steepest(pivoting *p) {
    const fg_subproblem *s = p->s;
    ptrdiff_t best = -1;
    double most = 0;
    for (ptrdiff_t j = 0; j < s->n; j++) {
        if (p->side[j]) continue;
        const double slope = steepest_of(p, j);
        if (!(fabs(slope) > s->tolerance[j])) continue;
        const double curvature = curvature_of(p, j);
        if (curvature > 0 && slope * slope > most * curvature) most = slope * slope / curvature, best = j;
    }
    if (best < 0) return false;
    admit(p, best, s->step[best] != s->kink[best] ? fg_side(s, best) : steepest_of(p, best) > 0 ? -1 : 1);
    return true;
}

/* Says whether anything moved. Along a null direction the move is huge, and ends at the first stop. */
static bool descend(pivoting *p) {
    fg_subproblem *s = p->s;
    const fg_active_set *set = p->set;
    for (ptrdiff_t i = 0, j; i < set->count; i++)
        j = set->members[i], p->pull[i] = -(p->slope[j] + s->l1[j] * p->side[j]) - s->ridge[j] * s->step[j];
    for (bool stopped = true; stopped && !fg_interrupted(&s->interrupt, 0);) {
        memcpy(p->move, p->pull, set->count * sizeof(double));
        divide_forward(p, p->move), divide_backward(p, p->move);
        double share = 1, end = 0;
        ptrdiff_t first = -1;
        for (ptrdiff_t i = 0; i < set->count; i++) {
            const ptrdiff_t j = set->members[i];
            const double stop = fg_stop(s, j, p->side[j], p->move[i]),
                         room = (stop - s->step[j]) / p->move[i];
            if (p->move[i] != 0 && room < share) share = fmax(room, 0), end = stop, first = i;
        }
        for (ptrdiff_t i = 0; i < set->count; i++)
            s->step[set->members[i]] += share * p->move[i], p->pull[i] *= 1 - share;
        if ((stopped = first >= 0)) s->step[set->members[first]] = end, drop(p, first);
    }
    bool moved = false;
    for (ptrdiff_t j = 0; j < s->n; j++) {
        if (s->step[j] == p->before[j]) continue;
        add_multiple(p->slope, s->step[j] - p->before[j], p->hessian + j * s->n, s->n);
        p->before[j] = s->step[j], moved = true;
    }
    return moved;
}

static bool members_settled(const pivoting *p) {
    for (ptrdiff_t i = 0; i < p->set->count; i++)
        if (fabs(steepest_of(p, p->set->members[i])) > p->s->tolerance[p->set->members[i]]) return false;
    return true;
}

bool VARIANT(fg_gram_pivots)(fg_subproblem *s, const double *hessian, double *slope, fg_active_set *set,
                             ptrdiff_t max_pivots) {
    const ptrdiff_t n = s->n;
    double *room = memset(set->scratch, 0, 5 * n * sizeof(double));
    pivoting p = {s, set, hessian, slope, 0, room, room + n, room + 2 * n, room + 3 * n, room + 4 * n};
    memcpy(p.before, s->step, n * sizeof(double));
    for (ptrdiff_t i = set->count - 1; i >= 0 && !fg_interrupted(&s->interrupt, 0); i--) {
        if (fg_is_held(s, set->members[i])) drop(&p, i);
        else p.side[set->members[i]] = fg_side(s, set->members[i]);
    }
    for (ptrdiff_t j = 0; j < n && !fg_interrupted(&s->interrupt, 0); j++)
        if (!p.side[j] && !fg_is_held(s, j) && curvature_of(&p, j) > 0) admit(&p, j, fg_side(s, j));
    if (!members_settled(&p)) descend(&p);
    /* A round that admits none refines the last one's solution, which the jitter has shortened. */
    for (bool refined = false; p.n_pivots < max_pivots && !s->interrupt.stopped;) {
        int n_admitted = 0;
        while (n_admitted < ADMITTED_AT_ONCE && admit_steepest(&p)) n_admitted++;
        if (!n_admitted && members_settled(&p)) return true;
        if ((!n_admitted && refined) || !descend(&p)) break;
        refined = !n_admitted;
    }
    return false;
}

#endif
