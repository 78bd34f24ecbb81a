/* The model's Hessian is in Byrd, Nocedal and Schnabel's compact form. With D the initial inverse,
 *
 *     B = 1/D - W' inv(K) W,    W = [S/D; Y],    K = [S S'/D, L; L', -diag(s.y)],
 *
 * where L is the part of S Y' below the diagonal. Newton's step in the free variables F then needs a solve
 * with K - W_F D W_F' alone, which has two rows for each pair. */
#include "linalg/box.h"

#include "linalg/history_tiles.h"

INLINE vmask is_held(fg_boxed at, vec gradient, ptrdiff_t i, ptrdiff_t width) {
    vec x = load(at.x, i, width);
    return ((vmask)(x <= load(at.lower, i, width)) & (vmask)(gradient >= 0)) |
           ((vmask)(x >= load(at.upper, i, width)) & (vmask)(gradient <= 0));
}

double VARIANT(fg_room)(fg_boxed at, const void *direction) {
    vec least = vsplat(INFINITY);
    EACH_VECTOR(0, at.size, vec d = load(direction, i, width);
                vec bound = vselect(d > 0, load(at.upper, i, width), load(at.lower, i, width));
                least = vselect(d != 0, vmin(least, (bound - load(at.x, i, width)) / d), least););
    double room = INFINITY;
    /* Not fmin, on which GCC 12's vectoriser for aarch64 crashes here. */
    for (int lane = 0; lane < LANES; lane++) room = least[lane] < room ? least[lane] : room;
    return room;
}

void VARIANT(fg_clip)(fg_boxed at, void *out) {
    EACH_VECTOR(0, at.size, vec above = vmax(load(at.lower, i, width), load(at.x, i, width));
                store(out, i, width, vmin(load(at.upper, i, width), above)););
}

bool VARIANT(fg_any_held)(fg_boxed at, const void *gradient) {
    EACH_VECTOR(0, at.size,
                if (vany(is_held(at, load(gradient, i, width), i, width) & vfirst(width))) return true;);
    return false;
}

void VARIANT(fg_project)(fg_boxed at, const void *gradient, void *out) {
    EACH_VECTOR(0, at.size, vec g = load(gradient, i, width);
                store(out, i, width, vkeep(~is_held(at, g, i, width), g)););
}

void VARIANT(fg_snap)(fg_boxed at, const void *end, void *out) {
    const real rounding = 4 * BY_PRECISION(FLT_EPSILON, DBL_EPSILON);
    EACH_VECTOR(0, at.size, vec x = load(end, i, width), step = x - load(at.x, i, width);
                vec bound = vselect(step > 0, load(at.upper, i, width), load(at.lower, i, width));
                vec gap = vselect(step > 0, bound - x, x - bound);
                store(out, i, width, vselect(gap <= rounding * vabs(step), bound, x)););
}

typedef struct {
    const fg_history *history;
    fg_boxed at;
    const real *gradient;
    real *diagonal, *step;
    real typical, scale;       /* see fill_diagonal */
    real length;               /* of the step that `lowers` tries */
    double *sums;              /* the products, as `products_in` lays them out */
    double *matrix, *solution; /* with two rows for each pair */
} model;

/* Rows of `count`. Each is over the free variables, and for the first two, then over the held ones. */
typedef struct {
    double *ss[2], *sy[2], *yy;
    double *gradient; /* W_F D g */
} products;

INLINE products products_in(double *sums, ptrdiff_t n) {
    const ptrdiff_t square = n * n;
    return (products){
        {sums, sums + square}, {sums + 2 * square, sums + 3 * square}, sums + 4 * square, sums + 5 * square};
}

/* Adds up the history's sums of squares over the variables that last moved. */
static void add_squares(const void *context, double *sums, ptrdiff_t start, ptrdiff_t end) {
    const fg_history *h = ((const model *)context)->history;
    vec a_total = {0}, b_total = {0}, mixed = {0};
    EACH_VECTOR(start, end, vmask moved = (vmask)(load(h->steps[h->count - 1], i, width) != 0);
                vec a = vkeep(moved, load(h->step_squares, i, width));
                vec b = vkeep(moved, load(h->change_squares, i, width));
                a_total += a, b_total += b, mixed += vsqrt(a * b););
    sums[0] += vsum(a_total), sums[1] += vsum(b_total), sums[2] += vsum(mixed);
}

/* Fills in D but for its scale, and adds up y . D y. It is the identity if `typical` is zero. */
static void fill_diagonal(const void *context, double *sums, ptrdiff_t start, ptrdiff_t end) {
    const model *m = context;
    const fg_history *h = m->history;
    const void *s = h->steps[h->count - 1], *y = h->changes[h->count - 1];
    const real typical = m->typical;
    vec scaled = {0};
    EACH_VECTOR(
        start, end, vec d = vsplat(1), change = vkeep(load(s, i, width) != 0, load(y, i, width));
        if (typical) {
            vec root = vsqrt(load(h->step_squares, i, width) / load(h->change_squares, i, width));
            d = vselect((vmask)(root > 0) & (vmask)(root < (real)INFINITY), root, vsplat(typical));
        } store(m->diagonal, i, width, d);
        scaled = vfma(d * change, change, scaled););
    sums[0] += vsum(scaled);
}

/* Scales one tile of D, and adds it to the products. */
static void add_products(const void *context, double *sums, ptrdiff_t start, ptrdiff_t end) {
    const model *m = context;
    const fg_history *h = m->history;
    const int n = h->count;
    const products to = products_in(sums, n);
    const ptrdiff_t length = end - start;
    void *s[n], *y[n];
    for (int k = 0; k < n; k++) s[k] = (real *)h->steps[k] + start, y[k] = (real *)h->changes[k] + start;
    real in_set[TILE], inverse[TILE], a[TILE], b[TILE], *d = m->diagonal + start;
    const real *g = m->gradient + start, scale = m->scale;
    EACH_VECTOR(0, length, store(d, i, width, scale * load(d, i, width)););
    for (int held = 0; held < 2; held++) {
        vmask any = {0};
        EACH_VECTOR(start, end, vmask chosen = is_held(m->at, load(m->gradient, i, width), i, width);
                    chosen = (held ? chosen : ~chosen) & vfirst(width); any |= chosen;
                    store(in_set, i - start, width, vkeep(chosen, vsplat(1)));
                    store(inverse, i - start, width, vkeep(chosen, 1 / load(m->diagonal, i, width))););
        if (!vany(any)) continue;
        for (int k = 0; k < n; k++) {
            vmask moved = {0}; /* most variables that are held have been so for many steps */
            EACH_VECTOR(0, length, vec step = load(s[k], i, width), kept = step * load(in_set, i, width);
                        store(a, i, width, step * load(inverse, i, width)); store(b, i, width, kept);
                        moved |= (vmask)(kept != 0););
            if (!vany(moved)) continue;
            add_dots(to.ss[held] + k * n, s, k + 1, a, 0, length);
            add_dots(to.sy[held] + k * n, y, held ? k : n, b, 0, length);
        }
        if (held) break;
        EACH_VECTOR(0, length, vec free = load(in_set, i, width), weight = free * load(d, i, width);
                    store(a, i, width, free * load(g, i, width));
                    store(b, i, width, weight * load(g, i, width)); store(in_set, i, width, weight););
        add_dots(to.gradient, s, n, a, 0, length);
        add_dots(to.gradient + n, y, n, b, 0, length);
        for (int k = 0; k < n; k++) {
            EACH_VECTOR(0, length, store(a, i, width, load(y[k], i, width) * load(in_set, i, width)););
            add_dots(to.yy + k * n, y, k + 1, a, 0, length);
        }
    }
}

/* Gaussian elimination with row pivoting. It overwrites both arguments. */
static void eliminate(double *matrix, double *x, int n) {
    for (int k = 0; k < n; k++) {
        int best = k;
        for (int i = k; i < n; i++) best = fabs(matrix[i * n + k]) > fabs(matrix[best * n + k]) ? i : best;
        double *pivot = matrix + k * n, *other = matrix + best * n, kept = x[k];
        x[k] = x[best], x[best] = kept;
        for (int j = k; j < n; j++) kept = pivot[j], pivot[j] = other[j], other[j] = kept;
        for (int i = k + 1; i < n; i++) {
            double factor = matrix[i * n + k] / pivot[k];
            for (int j = k; j < n; j++) matrix[i * n + j] -= factor * pivot[j];
            x[i] -= factor * x[k];
        }
    }
    for (int k = n - 1; k >= 0; k--) {
        for (int j = k + 1; j < n; j++) x[k] -= matrix[k * n + j] * x[j];
        x[k] /= matrix[k * n + k];
    }
}

/* Solves with K, or with K - W_F D W_F' if `reduced`, for `vector`. Each y is taken times its bend, which is
 * folded into the diagonal, and each pair is scaled so that s . y is 1. */
static void solve(const model *m, bool reduced, const double *vector) {
    const fg_history *h = m->history;
    const int n = h->count, size = 2 * n;
    const products p = products_in(m->sums, n);
    const double whole = !reduced;
    double scale[n];
    for (int i = 0; i < n; i++) scale[i] = 1 / sqrt(h->products[i * ((ptrdiff_t)h->memory + 2)]);
    for (int i = 0; i < n; i++) {
        for (int j = 0; j < n; j++) {
            const int below = i > j ? i * n + j : j * n + i;
            const double both = scale[i] * scale[j], free_sy = p.sy[0][i * n + j];
            const double sy = i > j ? p.sy[1][i * n + j] + whole * free_sy : -reduced * free_sy;
            m->matrix[i * size + j] = both * (p.ss[1][below] + whole * p.ss[0][below]);
            m->matrix[i * size + n + j] = m->matrix[(n + j) * size + i] = both * sy;
            m->matrix[(n + i) * size + n + j] = -(i == j) / h->bends[i] - reduced * both * p.yy[below];
        }
    }
    for (int i = 0; i < size; i++) m->solution[i] = scale[i % n] * vector[i];
    eliminate(m->matrix, m->solution, size);
    for (int i = 0; i < size; i++) m->solution[i] *= scale[i % n];
}

/* step = -(D g + S' z1 + D Y' z2) in the free variables, unless it points out through a bound. */
static void fill_newton_step(const void *context, double *sums, ptrdiff_t start, ptrdiff_t end) {
    const model *m = context;
    const fg_history *h = m->history;
    real *step = m->step;
    vec slope = {0};
    add_rows(step, 1, m->gradient, h->changes, m->solution + h->count, h->count, start, end);
    EACH_VECTOR(start, end, store(step, i, width, load(step, i, width) * load(m->diagonal, i, width)););
    add_rows(step, 1, step, h->steps, m->solution, h->count, start, end);
    EACH_VECTOR(start, end, vec uphill = load(step, i, width), g = load(m->gradient, i, width);
                vec d = vkeep(~(is_held(m->at, g, i, width) | is_held(m->at, uphill, i, width)), -uphill);
                store(step, i, width, d); slope = vfma(d, g, slope););
    sums[0] += vsum(slope);
}

INLINE vec clipped(fg_boxed at, vec step, ptrdiff_t i, ptrdiff_t width) {
    vec x = load(at.x, i, width);
    return vmin(vmax(step, load(at.lower, i, width) - x), load(at.upper, i, width) - x);
}

enum { SLOPE, CURVATURE, WITH_PAIRS };

/* With d the step at its length, cut off at the bounds, adds up g . d, d . d / D and W d. */
static void add_cut_step(const void *context, double *sums, ptrdiff_t start, ptrdiff_t end) {
    const model *m = context;
    const fg_history *h = m->history;
    const int n = h->count;
    void *s[n], *y[n];
    for (int k = 0; k < n; k++) s[k] = (real *)h->steps[k] + start, y[k] = (real *)h->changes[k] + start;
    real move[TILE], scaled[TILE];
    vec linear = {0}, square = {0};
    EACH_VECTOR(start, end, vec d = clipped(m->at, m->length * load(m->step, i, width), i, width);
                vec over = vkeep(vfirst(width), d / load(m->diagonal, i, width));
                store(move, i - start, width, d); store(scaled, i - start, width, over);
                linear = vfma(d, load(m->gradient, i, width), linear), square = vfma(d, over, square););
    add_dots(sums + WITH_PAIRS, s, n, scaled, 0, end - start);
    add_dots(sums + WITH_PAIRS + n, y, n, move, 0, end - start);
    sums[SLOPE] += vsum(linear), sums[CURVATURE] += vsum(square);
}

/* Whether the model falls over `length` times the step, cut off at the bounds. */
static bool lowers(model *m, real length) {
    const fg_history *h = m->history;
    m->length = length;
    const double *sums = run_pass((tile_pass){h, add_cut_step, m, h->sums, WITH_PAIRS + 2 * h->count});
    solve(m, false, sums + WITH_PAIRS);
    double curvature = sums[CURVATURE];
    for (int k = 0; k < 2 * h->count; k++) curvature -= sums[WITH_PAIRS + k] * m->solution[k];
    return sums[SLOPE] < 0 && sums[SLOPE] + curvature / 2 < 0;
}

bool VARIANT(fg_bounded_step)(const fg_history *h, fg_boxed at, const void *gradient, void *step,
                              void *diagonal, double *work) {
    const ptrdiff_t n = h->count, n_products = 5 * n * n + 2 * n;
    model m = {h,
               at,
               gradient,
               diagonal,
               step,
               .matrix = work,
               .solution = work + 4 * n * n,
               .sums = work + n_products};

    /* D is as the history learns it, but from the variables that last moved alone. */
    const double *squares = run_pass((tile_pass){h, add_squares, &m, h->sums, 3});
    const double steps = sqrt(squares[0]), changes = sqrt(squares[1]);
    m.typical = steps * changes > UNEVEN * squares[2] ? steps / changes : 0;
    m.scale = h->curvature / *run_pass((tile_pass){h, fill_diagonal, &m, h->sums, 1}) / h->bends[n - 1];

    run_pass((tile_pass){h, add_products, &m, m.sums, n_products});
    solve(&m, true, products_in(m.sums, n).gradient);
    const double slope = *run_pass((tile_pass){h, fill_newton_step, &m, h->sums, 1});
    if (!(slope < 0 && isfinite(slope))) return false;

    /* A step that is cut off can lead uphill, but the way to the first bound cannot. */
    const double room = VARIANT(fg_room)(at, step);
    double length = 1;
    while (length > room && !lowers(&m, length)) length = length > 0.1 ? fmax(length / 4, room) : room;
    if (length == room) length *= 1 + 1e-6; /* to land on that bound whatever the rounding */
    EACH_VECTOR(0, at.size,
                store(step, i, width, clipped(at, (real)length * load(step, i, width), i, width)););
    return true;
}
