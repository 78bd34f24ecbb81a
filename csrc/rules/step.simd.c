/* A step on part of one array. One loop takes any formats, and treats a dense gradient as one long row. The
 * usual cases get copies of it in which the formats are constants. */
#include "rules/step.h"

#include "rules/rules.h"
#include "runtime/arena.h"
#include "simd/narrow.h"

enum {
    ELEMENTS_AHEAD = 512,
    ROWS_AHEAD = 8,
    MOST_FETCHED = 16 * CACHE_LINE
}; /* the processor follows longer rows by itself */

typedef struct {
    fg_format param, grad, state;
} formats;

static const formats ALL_REAL = {REAL_FORMAT, REAL_FORMAT, REAL_FORMAT},
                     HALF_STATE = {FG_AS_FLOAT32, FG_AS_FLOAT32, FG_AS_BFLOAT16},
                     HALF_PARAM = {FG_AS_BFLOAT16, FG_AS_BFLOAT16, FG_AS_FLOAT32},
                     ALL_HALF = {FG_AS_BFLOAT16, FG_AS_BFLOAT16, FG_AS_BFLOAT16};

INLINE bool has_formats(const fg_step_array *a, formats f) {
    return a->param_format == f.param && a->grad_format == f.grad && a->state_format == f.state;
}

/* Tells the compiler what has_formats has found. */
INLINE fg_step_array with_formats(fg_step_array a, formats f) {
    a.param_format = f.param, a.grad_format = f.grad, a.state_format = f.state;
    return a;
}

/* The part of a range that lies in one distinct row. */
typedef struct {
    ptrdiff_t row, entry; /* the row's first */
    ptrdiff_t start;      /* of the row in the parameter */
    ptrdiff_t column, end, n_after;
} stretch;

/* From a row's column on, as far as n elements or the row's end. */
INLINE stretch stretch_at(const fg_rows *rows, ptrdiff_t row, ptrdiff_t column, ptrdiff_t n) {
    if (!rows->starts || n == 0) return (stretch){.column = column, .end = column + n};
    const ptrdiff_t entry = rows->first[row], end = column + n < rows->width ? column + n : rows->width;
    return (stretch){row, entry, rows->starts[entry], column, end, n - (end - column)};
}

#define EACH_STRETCH(s, rows, first, n)                                                                 \
    for (stretch s = (rows).starts ? stretch_at(&(rows), first / (rows).width, first % (rows).width, n) \
                                   : stretch_at(&(rows), 0, first, n);                                  \
         s.column < s.end; s = stretch_at(&(rows), s.row + 1, 0, s.n_after))

/* n <= LANES columns of the gradient, summed over the row's entries in their order. */
INLINE vec load_gradient(const fg_step_array *a, const stretch *s, ptrdiff_t n) {
    vec sum = vload_as(a->grad_format, a->grad, s->entry * a->rows.width + s->column, n);
    if (a->rows.starts)
        for (ptrdiff_t entry = a->rows.next[s->entry]; entry >= 0; entry = a->rows.next[entry])
            sum += vload_as(a->grad_format, a->grad, entry * a->rows.width + s->column, n);
    return sum;
}

/* The cache lines of `width` elements, or with a width of 0 the one line that holds the first. */
INLINE void fetch(const void *array, fg_format format, ptrdiff_t start, ptrdiff_t width) {
    const uintptr_t from = (uintptr_t)array + start * format;
    const uintptr_t to = from + (width * format < MOST_FETCHED ? width * format : MOST_FETCHED);
    __builtin_prefetch((const void *)from);
    for (uintptr_t line = (from | (CACHE_LINE - 1)) + 1; width && line < to; line += CACHE_LINE)
        __builtin_prefetch((const void *)line);
}

INLINE void fetch_elements(fg_rule_kind kind, const fg_step_array *a, ptrdiff_t start, ptrdiff_t in_grad,
                           ptrdiff_t width) {
    fetch(a->param, a->param_format, start, width);
    fetch(a->grad, a->grad_format, in_grad, width);
    EACH_KEPT(role, kind) fetch(a->state[role], a->state_format, start, width);
}

/* Rows lie anywhere in a large table, so each would otherwise wait for memory in turn. */
INLINE void fetch_row(fg_rule_kind kind, const fg_step_array *a, ptrdiff_t row) {
    if (!a->rows.starts || row >= a->rows.n_distinct) return;
    const ptrdiff_t entry = a->rows.first[row];
    fetch_elements(kind, a, a->rows.starts[entry], entry * a->rows.width, a->rows.width);
}

/* The state arrays share their dither, which keeps AMSGrad's maximum at or above the mean square. */
INLINE dither_key state_key(const fg_step_array *a) { return dither_key_of(2 * (uint64_t)a->count + 2); }
INLINE dither_key param_key(const fg_step_array *a) { return dither_key_of(2 * (uint64_t)a->count + 3); }

INLINE void update_lanes(fg_rule_kind kind, const fg_rule_vectors *k, const fg_step_array *a,
                         const stretch *s, ptrdiff_t n, vwords state_hash, vwords param_hash,
                         ptrdiff_t *n_refused) {
    const ptrdiff_t at = s->start + s->column;
    fg_rule_lanes x = {vload_as(a->param_format, a->param, at, n)};
    EACH_KEPT(role, kind) x.state[role] = vload_as(a->state_format, a->state[role], at, n);
    x = fg_guarded_update(kind, k, x, load_gradient(a, s, n), n, n_refused);
    EACH_KEPT(role, kind) vstore_as(a->state_format, a->state[role], at, n, x.state[role], state_hash);
    vstore_as(a->param_format, a->param, at, n, x.param, param_hash);
}

/* Steps the whole vectors of a stretch, and with `has_tail` the rest of it. */
INLINE void update_stretch(fg_rule_kind kind, const fg_rule_vectors *k, const fg_step_array *a, stretch s,
                           bool has_tail, ptrdiff_t *n_refused) {
    const dither_key of_state = state_key(a), of_param = param_key(a);
    vwords state_hash = vhashes(of_state, s.start + s.column);
    vwords param_hash = vhashes(of_param, s.start + s.column);
    for (; s.column + LANES <= s.end; s.column += LANES) {
        if (!has_tail) fetch_elements(kind, a, s.column + ELEMENTS_AHEAD, s.column + ELEMENTS_AHEAD, 0);
        update_lanes(kind, k, a, &s, LANES, state_hash, param_hash, n_refused);
        state_hash += LANES * of_state.slope, param_hash += LANES * of_param.slope;
    }
    if (has_tail && s.column < s.end)
        update_lanes(kind, k, a, &s, (s.end - s.column) & (LANES - 1), state_hash, param_hash, n_refused);
}

/* In these, `a` is a copy, which the stores cannot change. */
INLINE ptrdiff_t update_stretches(fg_rule_kind kind, const fg_step_array a, ptrdiff_t first, ptrdiff_t n,
                                  const fg_rule_step *step) {
    const fg_rule_vectors k = fg_splat_step(kind, step);
    ptrdiff_t n_refused = 0;
    EACH_STRETCH(s, a.rows, first, n) {
        fetch_row(kind, &a, s.row + ROWS_AHEAD);
        update_stretch(kind, &k, &a, s, true, &n_refused);
    }
    return n_refused;
}

/* For a dense gradient, and n a multiple of LANES. */
INLINE ptrdiff_t update_vectors(fg_rule_kind kind, fg_step_array a, ptrdiff_t first, ptrdiff_t n,
                                const fg_rule_step *step) {
    const fg_rule_vectors k = fg_splat_step(kind, step);
    ptrdiff_t n_refused = 0;
    a.rows.starts = NULL;
    update_stretch(kind, &k, &a, (stretch){.column = first, .end = first + n}, false, &n_refused);
    return n_refused;
}

/* Defines an fg_update_range_kernel that has one of those loops for each rule, on the array `given`. */
#define UPDATE_CASE(rule)                                                         \
    case FG_RULE_##rule:                                                          \
        return (whole_vectors ? update_vectors(FG_RULE_##rule, a, first, n, step) \
                              : update_stretches(FG_RULE_##rule, a, first, n, step));
#define DEFINE_UPDATE(name, is_whole, given)                                                     \
    __attribute__((noinline)) static ptrdiff_t name(const fg_step_array *array, ptrdiff_t first, \
                                                    ptrdiff_t n, const fg_rule_step *step) {     \
        const bool whole_vectors = is_whole;                                                     \
        const fg_step_array a = given;                                                           \
        switch (step->kind) {                                                                    \
            FG_EACH_RULE(UPDATE_CASE)                                                            \
            default: __builtin_unreachable();                                                    \
        }                                                                                        \
    }

DEFINE_UPDATE(update_any, false, *array)
DEFINE_UPDATE(update_real_rows, false, with_formats(*array, ALL_REAL))
DEFINE_UPDATE(update_half_state, true, with_formats(*array, HALF_STATE))
DEFINE_UPDATE(update_half_param, true, with_formats(*array, HALF_PARAM))
DEFINE_UPDATE(update_all_half, true, with_formats(*array, ALL_HALF))

__attribute__((noinline)) static ptrdiff_t update_real(const fg_step_array *array, ptrdiff_t first,
                                                       ptrdiff_t n, const fg_rule_step *step) {
    fg_rule_state state;
    for (int role = 0; role < FG_STATE_COUNT; role++)
        state.array[role] = array->state[role] ? (real *)array->state[role] + first : NULL;
    return fg_apply_rule(step, (real *)array->param + first, (const real *)array->grad + first, state, n);
}

static ptrdiff_t update_dense(const fg_step_array *array, ptrdiff_t first, ptrdiff_t n,
                              const fg_rule_step *step) {
    if (has_formats(array, ALL_REAL)) return update_real(array, first, n, step);
    if (FG_BITS == 64 || n < LANES) return update_any(array, first, n, step);
    fg_update_range_kernel *update = has_formats(array, HALF_STATE)   ? update_half_state
                                     : has_formats(array, HALF_PARAM) ? update_half_param
                                     : has_formats(array, ALL_HALF)   ? update_all_half
                                                                      : update_any;
    const ptrdiff_t tail = n % LANES;
    return update(array, first, n - tail, step) +
           (tail ? update_any(array, first + n - tail, tail, step) : 0);
}

ptrdiff_t VARIANT(fg_update_range)(const fg_step_array *array, ptrdiff_t first, ptrdiff_t n,
                                   const fg_rule_step *step) {
    if (array->rows.starts)
        return (has_formats(array, ALL_REAL) ? update_real_rows : update_any)(array, first, n, step);
    if (n < 256 * LANES) return update_dense(array, first, n, step);
    /* Stores that straddle cache lines cost double, so a long range first gets to a vector boundary. */
    const ptrdiff_t head = -((uintptr_t)array->param / array->param_format + first) % LANES;
    return (head ? update_dense(array, first, head, step) : 0) +
           update_dense(array, first + head, n - head, step);
}

INLINE double sum_squares(const fg_step_array a, ptrdiff_t first, ptrdiff_t n, double scale) {
    enum { CHAINS = 4, BLOCK = 1024 }; /* only short sums are made in the array's own precision */
    const vec factor = vsplat(scale);
    double total = 0;
    EACH_STRETCH(s, a.rows, first, n) {
        while (s.column < s.end) {
            const ptrdiff_t end = s.end - s.column < BLOCK ? s.end : s.column + BLOCK;
            vec sums[CHAINS] = {0};
            while (s.column + CHAINS * LANES <= end) {
                UNROLL for (int chain = 0; chain < CHAINS; chain++, s.column += LANES) {
                    const vec g = factor * load_gradient(&a, &s, LANES);
                    sums[chain] = vfma(g, g, sums[chain]);
                }
            }
            for (; s.column < end; s.column += LANES) {
                const vec g = factor * load_gradient(&a, &s, end - s.column < LANES ? end - s.column : LANES);
                sums[0] = vfma(g, g, sums[0]);
            }
            total += vsum((sums[0] + sums[1]) + (sums[2] + sums[3]));
        }
    }
    return total;
}

double VARIANT(fg_grad_squares)(const fg_step_array *array, ptrdiff_t first, ptrdiff_t n, double scale) {
    if (array->rows.starts || array->grad_format != REAL_FORMAT) return sum_squares(*array, first, n, scale);
    return sum_squares((fg_step_array){.grad = array->grad, .grad_format = REAL_FORMAT}, first, n, scale);
}
