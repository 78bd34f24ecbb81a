/* The subproblem of proximal Newton, and the parts of its solvers that look at one unknown.
 *
 * Over steps d from `lower` to `upper`, minimise
 *
 *     gradient . d + d' (H + diag(ridge)) d / 2 + sum(l1 |d - kink|).
 *
 * The step is held apart from the point that it starts at, beside which its last digits would be lost. */
#ifndef FG_SUBPROBLEM_H
#define FG_SUBPROBLEM_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

#include "runtime/dispatch.h"
#include "runtime/pool.h"

/* It counts as solved when no unknown's steepest slope is above its `tolerance`. */
typedef struct {
    ptrdiff_t n;
    const double *gradient, *ridge, *l1, *kink, *lower, *upper, *tolerance;
    double *step;
    fg_interrupt interrupt;
} fg_subproblem;

static inline double fg_clamp(double x, double low, double high) {
    const double raised = x < low ? low : x; /* in two steps, which need no branch */
    return raised > high ? high : raised;
}

/* Whether unknown j rests at its kink or a bound. The others are free. */
static inline bool fg_is_held(const fg_subproblem *s, ptrdiff_t j) {
    const double d = s->step[j];
    return (d == s->kink[j] && s->l1[j] > 0) || d <= s->lower[j] || d >= s->upper[j];
}

/* The subgradient nearest to zero, given the `slope` of the smooth terms. */
static inline double fg_steepest(const fg_subproblem *s, ptrdiff_t j, double slope) {
    const double d = s->step[j], l1 = s->l1[j];
    const double rightward = slope + (d >= s->kink[j] ? l1 : -l1),
                 leftward = slope + (d > s->kink[j] ? l1 : -l1);
    return rightward < 0 && d < s->upper[j] ? rightward : leftward > 0 && d > s->lower[j] ? leftward : 0;
}

/* The best value of unknown j while the others stand still. */
static inline double fg_best_alone(const fg_subproblem *s, ptrdiff_t j, double slope, double curvature) {
    const double d = s->step[j], l1 = s->l1[j], inverse = 1 / curvature;
    const double best = fg_clamp(s->kink[j], d - (slope + l1) * inverse, d - (slope - l1) * inverse);
    return fg_clamp(best, s->lower[j], s->upper[j]);
}

/* Where unknown j would be held if it kept going in a direction, while on the given `side` of its kink. */
static inline double fg_stop(const fg_subproblem *s, ptrdiff_t j, double side, double direction) {
    const double bound = direction > 0 ? s->upper[j] : s->lower[j];
    return s->l1[j] > 0 && side * direction < 0 ? fg_clamp(s->kink[j], s->lower[j], s->upper[j]) : bound;
}

static inline double fg_side(const fg_subproblem *s, ptrdiff_t j) { return s->step[j] < s->kink[j] ? -1 : 1; }

#endif
