/* The vector work of L-BFGS and of its step search.
 *
 * The history holds pairs of a step s and the change y in the gradient that it caused. Since it also keeps
 * the products s_i . y_j, the two-loop recursion runs on scalars, and a direction reads S twice and Y once:
 *
 *     observe   store the newest pair; S'g and S'y; the first loop gives alpha
 *     reduce    q = D (g - Y alpha) and Y'q, with Y still in cache
 *     combine   the second loop gives beta; direction = -(scale * q + S (alpha / bend - beta))
 *
 * D is a diagonal matrix learnt from the pairs. A caller with a preconditioner of its own applies it to q
 * between the two halves of `reduce`. */
#ifndef FG_LBFGS_H
#define FG_LBFGS_H

#include <stddef.h>

#include "runtime/dispatch.h"

enum { FG_HISTORY_TASKS = 64, FG_LEAST_TASK_SIZE = 4096, FG_HISTORY_EXTRA_SUMS = 16 };

typedef struct {
    ptrdiff_t size;
    int memory, n_threads;
    int count;               /* pairs held */
    bool fresh;              /* the newest pair is not yet in the sums of squares */
    void **steps, **changes; /* memory + 1 vectors each, oldest first; the one at `count` is spare */
    void *step_squares;      /* fading sums of s^2 / s.y ... */
    void *change_squares;    /* ... and of y^2 / s.y, entry by entry; D is the root of their ratio */
    double typical;          /* the best multiple of the identity in place of D; 0 while the sums are empty */
    bool uneven;             /* D fits the pairs much better than that multiple */
    double curvature;        /* s . y of the newest pair */
    double scale;            /* s . y / y . D y of the newest pair, over its bend */
    double *products;        /* memory + 1 rows and columns: s_i . y_j for i <= j */
    double *bends;           /* memory + 1: the curvature at the end of each step over that along it */
    double *alpha, *weights; /* memory + 1 each */
    double *sums;            /* FG_HISTORY_TASKS rows of 2 * memory + FG_HISTORY_EXTRA_SUMS */
} fg_history;

/* How many tasks share a pass. It depends on the size alone, so threads change no bit. */
static inline int fg_history_tasks(const fg_history *history) {
    ptrdiff_t n_tasks = history->size / FG_LEAST_TASK_SIZE;
    return n_tasks < 3 ? 1 : n_tasks < FG_HISTORY_TASKS ? (int)n_tasks : FG_HISTORY_TASKS;
}

typedef enum {
    FG_SUBTRACT = 1, /* q = g - Y alpha */
    FG_SCALE = 2,    /* update D and `scale`; q = D q, unless q is null */
    FG_PROJECT = 4,  /* Y'q */
} fg_reduction;

/* Adds the pair between two points, unless its curvature is not positive, and runs the first loop.
 * `fall` is the drop in value between them; if their `noise` is infinite, it is ignored. */
FG_KERNEL(void, fg_observe,
          (fg_history * history, const void *x, const void *gradient, const void *last_x,
           const void *last_gradient, double fall, double noise))
/* Both need at least one pair. `stages` is a set of fg_reduction; `combine` overwrites q. */
FG_KERNEL(void, fg_reduce, (fg_history * history, const void *gradient, void *q, int stages))
FG_KERNEL(void, fg_combine, (fg_history * history, void *q, double scale))

FG_KERNEL(double, fg_dot, (const void *a, const void *b, ptrdiff_t size))
/* out = x + step * direction */
FG_KERNEL(void, fg_move, (void *out, const void *x, double step, const void *direction, ptrdiff_t size))

#endif
