/* What the Python side tells the kernels about a model and its data. */
#ifndef FG_MODEL_H
#define FG_MODEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "runtime/pool.h"

/* Each element type that is read in place: its tag and its C type. */
#define FG_EACH_TYPE(apply)                                                                           \
    apply(FG_U8, uint8_t) apply(FG_I8, int8_t) apply(FG_U16, uint16_t) apply(FG_I16, int16_t)         \
        apply(FG_U32, uint32_t) apply(FG_I32, int32_t) apply(FG_U64, uint64_t) apply(FG_I64, int64_t) \
            apply(FG_F32, float) apply(FG_F64, double)
#define FG_LIST_TAG(tag, type) tag,
typedef enum { FG_EACH_TYPE(FG_LIST_TAG) } fg_type;

/* A strided vector, which need not be aligned. `data` is NULL where there is none. */
typedef struct {
    const char *data;
    ptrdiff_t stride, itemsize; /* in bytes */
    fg_type type;
} fg_column;

/* Rows of the user's data, as the user holds them. */
typedef struct {
    ptrdiff_t n_rows;
    const int64_t *rows; /* the n_rows that count; NULL for all, in order */
    ptrdiff_t n_columns;
    const fg_column *columns; /* the dense ones */
    bool row_major;           /* the dense columns are of one type, and adjacent within a row */
    /* The sparse columns: contiguous CSR arrays, or category codes. Codes are `indices` alone, with
     * codes_per_row in each row; each stands for a one, or for nothing if negative. */
    fg_column row_starts, indices, values;
    ptrdiff_t codes_per_row;
    double entries_per_row; /* on average */
    fg_column y, weight, offset;
    ptrdiff_t n_targets, target_stride; /* if y is a matrix: its columns, and the bytes between them */
} fg_block;

/* Where each column goes among a model's coefficients, which are called coordinates.
 *
 * The first n_dense coordinates hold (x - shift) * scale. The block's dense columns come first; in the rest
 * x is zero unless coordinate_of sends a sparse column there, so a shift of -1 makes an intercept. The
 * coordinates after those hold sparse columns as they are. */
typedef struct {
    ptrdiff_t n_dense, n_coordinates;
    const double *shift, *scale;
    const int32_t
        *coordinate_of; /* of each sparse column, negative to leave it out; NULL for n_dense + column */
} fg_layout;

/* The families whose loss is a function of one linear predictor. */
#define FG_EACH_SINGLE_FAMILY(apply)                                                              \
    apply(FG_GAUSSIAN) apply(FG_GAUSSIAN_LOG) apply(FG_BINOMIAL_LOGIT) apply(FG_BINOMIAL_PROBIT)  \
        apply(FG_BINOMIAL_CLOGLOG) apply(FG_BINOMIAL_LOG) apply(FG_POISSON) apply(FG_GAMMA_LOG)   \
            apply(FG_GAMMA_INVERSE) apply(FG_TWEEDIE) apply(FG_NEGATIVE_BINOMIAL) apply(FG_HUBER) \
                apply(FG_QUANTILE) apply(FG_SQUARED_HINGE)
#define FG_LIST_FAMILY(family) family,
typedef enum { FG_EACH_SINGLE_FAMILY(FG_LIST_FAMILY) FG_SOFTMAX } fg_family;

/* "FG_GAUSSIAN" and so on; NULL past the last. */
static inline const char *fg_family_name(int family) {
#define FG_NAME_FAMILY(family) #family,
    static const char *const names[] = {FG_EACH_SINGLE_FAMILY(FG_NAME_FAMILY) "FG_SOFTMAX", NULL};
    return names[family];
}

typedef struct {
    fg_family family;
    /* Tweedie's power, the negative binomial's dispersion, Huber's threshold, the quantile, or the class that
     * is on the positive side of the hinge's first output. */
    double parameter;
    /* Softmax's classes. Under any other family the outputs are independent, and their losses add up: each
     * has its own column of y, or, for the hinge, its own class. */
    int n_outputs;
    bool expected; /* where the loss is not convex, give its expected curvature, which is positive */
    /* Leaves out saturated rows: those whose weight times `unsaturation` is below this. Softmax leaves out
     * each wrong class whose weighted probability is. */
    double cutoff;
    double smoothing; /* the width over which a kink or a wall is rounded off */
} fg_loss;

/* What every kernel over rows is given. Coefficients and sums are n_outputs x n_coordinates. */
typedef struct {
    fg_block block;
    fg_layout layout;
    fg_loss loss;
    int n_threads;
    fg_interrupt interrupt;
} fg_problem;

typedef enum { FG_DONE, FG_NO_MEMORY, FG_INTERRUPTED } fg_status;

#endif
