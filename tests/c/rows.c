/* The block pass and the epoch, on weighted logistic regression, against loops over rows. */
#include <string.h>

#include "check.h"
#include "pass/pass.h"
#include "sgd/epoch.h"

/* Slots are the dense columns, an intercept, and the levels of one category. */
typedef struct {
    fg_problem problem;
    ptrdiff_t n_rows, n_columns, n_coordinates;
    double *z, *y, *weight; /* z is n_rows x n_coordinates */
} data;

static fg_column doubles(const double *first, ptrdiff_t step) {
    return (fg_column){(const char *)first, step * sizeof(double), sizeof(double), FG_F64};
}

static data new_data(ptrdiff_t n_rows, ptrdiff_t n_columns, ptrdiff_t n_levels) {
    const ptrdiff_t n_dense = n_columns + 1, n_coordinates = n_dense + n_levels;
    data d = {.n_rows = n_rows, n_columns, n_coordinates, ARRAY(double, n_rows *n_coordinates)};
    d.y = ARRAY(double, n_rows), d.weight = ARRAY(double, n_rows);
    double *x = ARRAY(double, n_rows *n_columns), *shift = ARRAY(double, n_dense),
           *scale = ARRAY(double, n_dense);
    int32_t *codes = ARRAY(int32_t, n_rows);
    fg_column *columns = ARRAY(fg_column, n_columns);

    for (ptrdiff_t j = 0; j < n_columns; j++)
        columns[j] = doubles(x + j, n_columns), shift[j] = 0.25, scale[j] = 0.5;
    shift[n_columns] = -1, scale[n_columns] = 1;
    for (ptrdiff_t i = 0; i < n_rows; i++) {
        double *row = x + i * n_columns, *z = d.z + i * n_coordinates;
        for (ptrdiff_t j = 0; j < n_columns; j++)
            row[j] = random_number(), z[j] = (row[j] - shift[j]) * scale[j];
        z[n_columns] = 1;
        if (n_levels) codes[i] = (int32_t)(i * 7 % n_levels), z[n_dense + codes[i]] = 1;
        d.y[i] = row[0] > random_number();
        d.weight[i] = 1 + random_number() / 2;
    }
    fg_block block = {n_rows,
                      .n_columns = n_columns,
                      .columns = columns,
                      .row_major = true,
                      .y = doubles(d.y, 1),
                      .weight = doubles(d.weight, 1)};
    if (n_levels) {
        block.indices = (fg_column){(const char *)codes, sizeof(int32_t), sizeof(int32_t), FG_I32};
        block.entries_per_row = block.codes_per_row = 1;
    }
    d.problem =
        (fg_problem){block, {n_dense, n_coordinates, shift, scale}, {FG_BINOMIAL_LOGIT, .n_outputs = 1}};
    return d;
}

/* The same data, with each dense column contiguous. */
static data by_columns(data d) {
    fg_column *columns = ARRAY(fg_column, d.n_columns);
    for (ptrdiff_t j = 0; j < d.n_columns; j++) {
        const double *from = (const double *)d.problem.block.columns[j].data;
        double *x = ARRAY(double, d.n_rows);
        for (ptrdiff_t i = 0; i < d.n_rows; i++) x[i] = from[i * d.n_columns];
        columns[j] = doubles(x, 1);
    }
    d.problem.block.columns = columns, d.problem.block.row_major = false;
    return d;
}

/* Adds one row's terms, and returns its loss. `hessian` may be NULL. */
static double add_row(const data *d, ptrdiff_t i, const double *coef, double *gradient, double *hessian) {
    const ptrdiff_t n = d->n_coordinates;
    const double *z = d->z + i * n, w = d->weight[i];
    double eta = 0;
    for (ptrdiff_t j = 0; j < n; j++) eta += z[j] * coef[j];
    const double mean = 1 / (1 + exp(-eta));
    for (ptrdiff_t j = 0; j < n; j++) {
        gradient[j] += w * (mean - d->y[i]) * z[j];
        for (ptrdiff_t k = 0; hessian && k < n; k++)
            hessian[j * n + k] += w * mean * (1 - mean) * z[j] * z[k];
    }
    return -w * log(d->y[i] ? mean : 1 - mean);
}

/* Returns the loss, the weight, the gradient and the Hessian, in one array. */
static double *differentiate(fg_precision p, data *d, const double *coef, int n_threads) {
    const ptrdiff_t n = d->n_coordinates;
    const int32_t pair[2] = {0, 0};
    double *sums = ARRAY(double, 2 + n + n * n);
    const fg_derivatives request = {coef,          sums,        .gradient = sums + 2, .hessian = sums + 2 + n,
                                    .pairs = pair, .n_pairs = 1};
    d->problem.n_threads = n_threads;
    CHECK(fg_differentiate(p)(&d->problem, &request) == FG_DONE);
    return sums;
}

static void check_pass(fg_precision p, data d) {
    const ptrdiff_t n = d.n_coordinates, n_sums = 2 + n + n * n;
    double *coef = ARRAY(double, n), *expected = ARRAY(double, n_sums), *product = ARRAY(double, n);
    double *hessian = expected + 2 + n;
    for (ptrdiff_t j = 0; j < n; j++) coef[j] = random_number();
    for (ptrdiff_t i = 0; i < d.n_rows; i++)
        expected[0] += add_row(&d, i, coef, expected + 2, hessian), expected[1] += d.weight[i];

    const double *sums = differentiate(p, &d, coef, 1), tolerance = rounding(p) * d.n_rows;
    for (ptrdiff_t k = 0; k < n_sums; k++) CHECK_NEAR(sums[k], expected[k], tolerance);
    CHECK(memcmp(sums, differentiate(p, &d, coef, TEST_THREADS), n_sums * sizeof(double)) == 0);

    CHECK(fg_product(p)(&d.problem, coef, NULL, coef, product) == FG_DONE);
    for (ptrdiff_t j = 0; j < n; j++) {
        double expected_product = 0;
        for (ptrdiff_t k = 0; k < n; k++) expected_product += hessian[j * n + k] * coef[k];
        CHECK_NEAR(product[j], expected_product, tolerance);
    }
}

void test_pass(fg_precision p) {
    for (int n_columns = 1; n_columns < 70; n_columns += 1 + n_columns / 2)
        check_pass(p, new_data(1 + 5 * n_columns, n_columns, n_columns % 2 ? 5 : 0));
    check_pass(p, by_columns(new_data(131, 13, 0)));
    check_pass(p, by_columns(new_data(1025, 2, 5)));
    check_pass(p, new_data(60001, 3, 2)); /* enough for threads */
    check_pass(p, new_data(5003, 25, 0));
}

static const double LR = 0.05;

/* Returns the parameters after an epoch from zero. */
static double *run_epoch(fg_precision p, data *d, ptrdiff_t batch_size, double momentum, bool shuffle,
                         int n_threads) {
    double *scale = ARRAY(double, d->n_coordinates), *rates = ARRAY(double, d->n_rows);
    for (ptrdiff_t j = 0; j < d->n_coordinates; j++) scale[j] = 1;
    for (ptrdiff_t i = 0; i < d->n_rows; i++) rates[i] = LR;
    fg_epoch_plan plan = {.rule = {momentum ? FG_RULE_momentum : FG_RULE_sgd, .momentum = momentum},
                          .param = ARRAY(double, d->n_coordinates),
                          .state = {[FG_VELOCITY] = momentum ? ARRAY(double, d->n_coordinates) : NULL},
                          .scale = scale,
                          .batch_size = batch_size,
                          .rates = rates,
                          .mean_weight = 1,
                          .shuffle = shuffle};
    d->problem.n_threads = n_threads;
    CHECK(fg_epoch(p)(&d->problem, &plan) == FG_DONE && !plan.refused);
    return plan.param;
}

static void check_epoch(fg_precision p, data d, ptrdiff_t batch_size, double momentum) {
    double *expected = ARRAY(double, d.n_coordinates), *velocity = ARRAY(double, d.n_coordinates);
    double *gradient = ARRAY(double, d.n_coordinates);
    for (ptrdiff_t first = 0; first < d.n_rows; first += batch_size) {
        const ptrdiff_t count = d.n_rows - first < batch_size ? d.n_rows - first : batch_size;
        memset(gradient, 0, d.n_coordinates * sizeof(double));
        for (ptrdiff_t i = first; i < first + count; i++) add_row(&d, i, expected, gradient, NULL);
        for (ptrdiff_t j = 0; j < d.n_coordinates; j++)
            expected[j] -= LR * (velocity[j] = momentum * velocity[j] + gradient[j] / count);
    }
    const double *param = run_epoch(p, &d, batch_size, momentum, false, TEST_THREADS);
    for (ptrdiff_t j = 0; j < d.n_coordinates; j++) CHECK_NEAR(param[j], expected[j], rounding(p));

    const double *shuffled = run_epoch(p, &d, batch_size, momentum, true, 1);
    const double *threaded = run_epoch(p, &d, batch_size, momentum, true, TEST_THREADS);
    CHECK(memcmp(shuffled, threaded, d.n_coordinates * sizeof(double)) == 0);
}

void test_epoch(fg_precision p) {
    check_epoch(p, new_data(101, 3, 0), 1, 0.5);
    check_epoch(p, new_data(700, 18, 5), 300, 0.5);
    check_epoch(p, new_data(200, 2, 300), 4, 0.5);    /* most levels rest during a batch */
    check_epoch(p, new_data(21001, 2, 300), 4, 0);    /* or take direct steps */
    check_epoch(p, new_data(20000, 30, 0), 256, 0.5); /* enough for threads */
}
