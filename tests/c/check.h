/* What the tests share. Each test but the pool's runs once for each instruction set and precision. */
#ifndef CHECK_H
#define CHECK_H

#include <math.h>
#include <stddef.h>
#include <stdlib.h>

#include "runtime/dispatch.h"

enum { TEST_THREADS = 3 };

/* A failed check is printed, and the test goes on. */
void check_near(double actual, double expected, double tolerance, const char *what, const char *file, int line);
#define CHECK_NEAR(actual, expected, tolerance) check_near(actual, expected, tolerance, #actual, __FILE__, __LINE__)
#define CHECK(condition) check_near(!!(condition), 1, 0, #condition, __FILE__, __LINE__)

/* Uniform from -1 to 1, and exact in float32. Every test gets the same sequence. */
double random_number(void);

/* Zeroed memory that lasts until the end of the test. */
void *allocate(size_t bytes);
#define ARRAY(type, count) ((type *)allocate(sizeof(type) * (size_t)(count)))

/* Arrays whose element type is known only at run time. */
static inline void *new_reals(fg_precision p, ptrdiff_t n) { return allocate(n * (p == FG_FLOAT64 ? 8 : 4)); }

static inline double get(fg_precision p, const void *reals, ptrdiff_t i) {
    return p == FG_FLOAT64 ? ((const double *)reals)[i] : ((const float *)reals)[i];
}

static inline void set(fg_precision p, void *reals, ptrdiff_t i, double value) {
    if (p == FG_FLOAT64) ((double *)reals)[i] = value;
    else ((float *)reals)[i] = (float)value;
}

/* The error allowed in a result of order one that took many operations. */
static inline double rounding(fg_precision p) { return p == FG_FLOAT64 ? 1e-12 : 2e-5; }

void test_pool(void);
void test_step(fg_precision), test_refused_step(fg_precision);
void test_row_step(fg_precision), test_bfloat16_step(fg_precision);
void test_pass(fg_precision), test_epoch(fg_precision), test_lbfgs(fg_precision);
FG_KERNEL(void, elementary_checks, (void))

#endif
