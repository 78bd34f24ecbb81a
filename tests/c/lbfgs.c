/* The L-BFGS direction against the textbook's two loops, along a path over a quadratic. */
#include "linalg/lbfgs.h"

#include "check.h"

enum { MEMORY = 5, SLOTS = MEMORY + 1, POINTS = 8 };
static const double SCALE = 0.5;

static fg_history new_history(fg_precision p, ptrdiff_t n) {
    fg_history h = {n, MEMORY, TEST_THREADS, .steps = ARRAY(void *, SLOTS), .changes = ARRAY(void *, SLOTS)};
    for (int i = 0; i < SLOTS; i++) h.steps[i] = new_reals(p, n), h.changes[i] = new_reals(p, n);
    h.step_squares = new_reals(p, n), h.change_squares = new_reals(p, n);
    h.products = ARRAY(double, SLOTS * SLOTS), h.alpha = ARRAY(double, SLOTS), h.weights = ARRAY(double, SLOTS);
    h.bends = ARRAY(double, SLOTS);
    h.sums = ARRAY(double, FG_HISTORY_TASKS * (2 * MEMORY + FG_HISTORY_EXTRA_SUMS));
    return h;
}

static double dot(const double *a, const double *b, ptrdiff_t n) {
    double sum = 0;
    for (ptrdiff_t i = 0; i < n; i++) sum += a[i] * b[i];
    return sum;
}

/* Turns q from the gradient into the inverse Hessian times it. */
static void two_loops(double *q, double **s, double **y, ptrdiff_t n) {
    double alpha[MEMORY];
    for (int k = MEMORY - 1; k >= 0; k--) {
        alpha[k] = dot(s[k], q, n) / dot(s[k], y[k], n);
        for (ptrdiff_t i = 0; i < n; i++) q[i] -= alpha[k] * y[k][i];
    }
    for (ptrdiff_t i = 0; i < n; i++) q[i] *= SCALE;
    for (int k = 0; k < MEMORY; k++) {
        const double beta = dot(y[k], q, n) / dot(s[k], y[k], n);
        for (ptrdiff_t i = 0; i < n; i++) q[i] += (alpha[k] - beta) * s[k][i];
    }
}

static void check_direction(fg_precision p, ptrdiff_t n) {
    fg_history history = new_history(p, n);
    void *x[POINTS], *gradient[POINTS], *direction = new_reals(p, n);
    double *s[POINTS], *y[POINTS], *expected = ARRAY(double, n);
    for (int k = 0; k < POINTS; k++) {
        x[k] = new_reals(p, n), gradient[k] = new_reals(p, n), s[k] = ARRAY(double, n), y[k] = ARRAY(double, n);
        for (ptrdiff_t i = 0; i < n; i++) {
            set(p, x[k], i, random_number());
            set(p, gradient[k], i, expected[i] = (1 + i % 3) * get(p, x[k], i));
            if (k == 0) continue;
            s[k][i] = get(p, x[k], i) - get(p, x[k - 1], i);
            y[k][i] = get(p, gradient[k], i) - get(p, gradient[k - 1], i);
        }
        if (k > 0) fg_observe(p)(&history, x[k], gradient[k], x[k - 1], gradient[k - 1], 0, INFINITY);
    }
    fg_reduce(p)(&history, gradient[POINTS - 1], direction, FG_SUBTRACT | FG_PROJECT);
    fg_combine(p)(&history, direction, SCALE);

    two_loops(expected, s + POINTS - MEMORY, y + POINTS - MEMORY, n);
    for (ptrdiff_t i = 0; i < n; i++) CHECK_NEAR(get(p, direction, i), -expected[i], rounding(p));
    CHECK_NEAR(fg_dot(p)(direction, direction, n), dot(expected, expected, n), rounding(p) * n);
}

void test_lbfgs(fg_precision p) {
    check_direction(p, 3);
    check_direction(p, 531);
    check_direction(p, 20011); /* enough for threads */
}
