/* Every update rule against its equations, one element at a time. */
#include "rules/step.h"

#include <string.h>

#include "check.h"

enum { STEPS = 3 };
static const double LR = 0.01;

typedef struct { double param, velocity, squares, extra; } element;

static fg_rule make_rule(fg_rule_kind kind) {
    fg_rule rule = {kind, .weight_decay = 0.01};
    if (fg_rule_keeps(kind, FG_VELOCITY)) rule.momentum = 0.9;
    if (fg_rule_keeps(kind, FG_SQUARES)) rule.eps = 1e-2, rule.smoothing = kind == FG_RULE_adagrad ? 0 : 0.99;
    return rule;
}

/* What the parameter falls by, in units of the rate. */
static double descent(const fg_rule *rule, element *e, double g, int count) {
    const double m = rule->momentum, s = rule->smoothing;
    switch (rule->kind) {
        case FG_RULE_sgd: return g;
        case FG_RULE_momentum: return e->velocity = m * e->velocity + g;
        case FG_RULE_nesterov: return g + m * (e->velocity = m * e->velocity + g);
        case FG_RULE_adagrad: return g / (sqrt(e->squares += g * g) + rule->eps);
        default: e->squares = s * e->squares + (1 - s) * g * g;
    }
    if (fg_rule_is_adam(rule->kind)) {
        e->velocity = m * e->velocity + (1 - m) * g;
        e->extra = rule->kind == FG_RULE_amsgrad ? fmax(e->extra, e->squares) : e->squares;
        return e->velocity / (1 - pow(m, count)) / (sqrt(e->extra / (1 - pow(s, count))) + rule->eps);
    }
    if (fg_rule_is_centered(rule->kind)) e->extra = s * e->extra + (1 - s) * g;
    return e->velocity = m * e->velocity + g / (sqrt(e->squares - e->extra * e->extra) + rule->eps);
}

static fg_step_array new_array(fg_precision p, const fg_rule *rule, ptrdiff_t n, const void *grad) {
    fg_step_array array = {new_reals(p, n), grad, .size = n, .rule = rule, .lr = LR};
    array.param_format = array.grad_format = array.state_format = p == FG_FLOAT64 ? FG_AS_FLOAT64 : FG_AS_FLOAT32;
    for (fg_state_role role = 0; role < FG_STATE_COUNT; role++)
        if (fg_rule_keeps(rule->kind, role)) array.state[role] = new_reals(p, n);
    return array;
}

static void check_steps(fg_precision p, fg_rule_kind kind, ptrdiff_t n, double clip_norm) {
    const fg_rule rule = make_rule(kind);
    void *grad = new_reals(p, n);
    fg_step_array array = new_array(p, &rule, n, grad);
    element *expected = ARRAY(element, n);
    for (ptrdiff_t i = 0; i < n; i++) set(p, array.param, i, expected[i].param = random_number());

    for (int count = 1; count <= STEPS; count++) {
        double squares = 0;
        for (ptrdiff_t i = 0; i < n; i++) set(p, grad, i, random_number()), squares += pow(get(p, grad, i), 2);
        const double factor = clip_norm > 0 ? fmin(1, clip_norm / (sqrt(squares) + 1e-6)) : 1;
        CHECK(fg_step(&array, 1, clip_norm, TEST_THREADS) == FG_STEP_APPLIED);
        for (ptrdiff_t i = 0; i < n; i++) {
            element *e = &expected[i];
            e->param -= LR * descent(&rule, e, factor * get(p, grad, i) + rule.weight_decay * e->param, count);
            CHECK_NEAR(get(p, array.param, i), e->param, rounding(p));
        }
    }
}

void test_step(fg_precision p) {
    static const ptrdiff_t sizes[] = {1, 7, 16, 31, 301};
    for (fg_rule_kind kind = 0; kind < FG_RULE_COUNT; kind++)
        for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) check_steps(p, kind, sizes[i], i % 2);
    check_steps(p, FG_RULE_adam, 20011, 50); /* enough for threads */
}

void test_refused_step(fg_precision p) {
    enum { N = 37 };
    const fg_rule rule = make_rule(FG_RULE_adam);
    for (int bad = 0; bad < N; bad++) {
        void *grad = new_reals(p, N);
        for (int i = 0; i < N; i++) set(p, grad, i, i != bad ? 1 : i % 2 ? NAN : INFINITY);
        fg_step_array array = new_array(p, &rule, N, grad);
        CHECK(fg_step(&array, 1, 0, 1) == FG_STEP_PARTLY_APPLIED && array.n_refused == 1);
        for (int i = 0; i < N; i++) CHECK(i == bad ? get(p, array.param, i) == 0 : get(p, array.param, i) < 0);
    }
}

/* Rows that repeat take the step of their sum, and the others stay at zero. */
static void check_rows(fg_precision p, fg_rule_kind kind, ptrdiff_t n_entries, ptrdiff_t width, double clip_norm) {
    const fg_rule rule = make_rule(kind);
    const ptrdiff_t size = (n_entries + 1) * width;
    void *values = new_reals(p, n_entries * width + 1), *sums = new_reals(p, size);
    int64_t *starts = ARRAY(int64_t, n_entries + 1);
    for (ptrdiff_t entry = 0; entry < n_entries; entry++) {
        starts[entry] = (int64_t)(fabs(random_number()) * n_entries) * width;
        for (ptrdiff_t j = 0; j < width; j++) {
            set(p, values, entry * width + j, random_number());
            set(p, sums, starts[entry] + j, get(p, sums, starts[entry] + j) + get(p, values, entry * width + j));
        }
    }
    fg_step_array sparse = new_array(p, &rule, size, values), dense = new_array(p, &rule, size, sums);
    sparse.rows = (fg_rows){starts, n_entries, width};
    for (int count = 1; count <= STEPS; count++) {
        CHECK(fg_step(&sparse, 1, clip_norm, TEST_THREADS) == FG_STEP_APPLIED && sparse.count == count);
        fg_step(&dense, 1, clip_norm, 1);
    }
    for (ptrdiff_t i = 0; i < size; i++) CHECK_NEAR(get(p, sparse.param, i), get(p, dense.param, i), rounding(p));
}

void test_row_step(fg_precision p) {
    static const ptrdiff_t widths[] = {1, 7, 16, 37};
    for (fg_rule_kind kind = 0; kind < FG_RULE_COUNT; kind++)
        for (size_t i = 0; i < sizeof widths / sizeof *widths; i++) check_rows(p, kind, 20, widths[i], i % 2);
    check_rows(p, FG_RULE_adam, 0, 5, 1);
    check_rows(p, FG_RULE_adam, 900, 37, 50); /* enough for threads */
}

static double mean_of_bfloat16(const uint16_t *halves, ptrdiff_t n) {
    double sum = 0;
    for (ptrdiff_t i = 0; i < n; i++) {
        float value;
        memcpy(&value, &(uint32_t){(uint32_t)halves[i] << 16}, sizeof value);
        sum += value;
    }
    return sum / n;
}

/* Each step changes the state, and a float32 build's parameter, by far less than bfloat16 can hold. */
void test_bfloat16_step(fg_precision p) {
    enum { N = 1003, N_STEPS = 200, ONE = 0x3f80 };
    const fg_rule rule = {FG_RULE_momentum, .momentum = 0.9995};
    fg_step_array array = {ARRAY(uint16_t, N), ARRAY(uint16_t, N), {ARRAY(uint16_t, N)}, .size = N, .rule = &rule};
    array.param_format = array.grad_format = array.state_format = FG_AS_BFLOAT16, array.lr = 5e-4;
    for (int i = 0; i < N; i++) ((uint16_t *)array.param)[i] = ((uint16_t *)array.state[FG_VELOCITY])[i] = ONE;
    if (p == FG_FLOAT64) array.param = new_reals(p, N), array.param_format = FG_AS_FLOAT64;

    double velocity = 1, travelled = 0;
    for (int count = 1; count <= N_STEPS; count++) {
        CHECK(fg_step(&array, 1, 0, 1) == FG_STEP_APPLIED);
        travelled += array.lr * (velocity *= rule.momentum);
    }
    CHECK_NEAR(mean_of_bfloat16(array.state[FG_VELOCITY], N), velocity, 3e-3);
    if (p == FG_FLOAT64) CHECK_NEAR(get(p, array.param, N - 1), -travelled, 5e-3);
    else CHECK_NEAR(mean_of_bfloat16(array.param, N), 1 - travelled, 3e-3);
}
