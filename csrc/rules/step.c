/* The arrays are laid end to end and cut into equal tasks, so one huge array and many small ones are
 * shared out alike. The cuts depend on the sizes alone: the gradient's norm has the same bits on any
 * number of threads, and a thread finds its part still in its cache at the next step. */
#include "rules/step.h"

#include <stdlib.h>

#include "runtime/denormals.h"
#include "runtime/pool.h"

enum {
    MAX_TASKS = 512,
    /* The fewest elements that repay waking a second thread; dividing makes adaptive rules slower. */
    THREADS_PAY_ADAPTIVE = 8192,
    THREADS_PAY_PLAIN = 32768,
    CUT_MULTIPLE = 64
};

typedef struct {
    fg_step_array *arrays;
    ptrdiff_t n_arrays, task_size;
    int n_tasks, n_threads;
    double grad_scale;
    double *squares; /* one sum for each task */
} step_job;

/* The part of a task that lies in one array. */
typedef struct {
    fg_step_array *array;
    ptrdiff_t first, n;
} piece;

static ptrdiff_t active_size(const fg_step_array *array) { return array->grad ? array->size : 0; }

/* Moves on to the task's next piece, if any. Start from a zeroed piece. */
static bool next_piece(const step_job *job, int task, piece *p) {
    const ptrdiff_t from = task * job->task_size, to = from + job->task_size;
    ptrdiff_t index = p->array ? p->array - job->arrays + 1 : 0;
    for (ptrdiff_t above = p->array ? index : job->n_arrays; index < above;) {
        const ptrdiff_t middle = (index + above) / 2;
        if (job->arrays[middle].end <= from) index = middle + 1;
        else above = middle;
    }
    while (index < job->n_arrays && active_size(&job->arrays[index]) == 0) index++;
    if (index == job->n_arrays) return false;

    fg_step_array *array = p->array = &job->arrays[index];
    const ptrdiff_t start = array->end - array->size;
    p->first = from > start ? from - start : 0;
    p->n = (to < array->end ? to : array->end) - start - p->first;
    return p->n > 0;
}

static void note_refused(fg_step_array *array, ptrdiff_t n) {
    if (n > 0) __atomic_fetch_add(&array->n_refused, n, __ATOMIC_RELAXED);
}

static void add_squares(void *context, int task, int thread) {
    (void)thread;
    const step_job *job = context;
    const fg_float_mode mode = fg_flush_denormals();
    double total = 0;
    for (piece p = {0}; next_piece(job, task, &p);) {
        const double squares =
            fg_grad_squares(fg_arithmetic(p.array))(p.array, p.first, p.n, job->grad_scale);
        note_refused(p.array, !isfinite(squares));
        total += squares;
    }
    job->squares[task] = total;
    fg_restore_float_mode(mode);
}

static void update(void *context, int task, int thread) {
    (void)thread;
    const step_job *job = context;
    const fg_float_mode mode = fg_flush_denormals();
    const fg_step_array *prepared = NULL;
    fg_rule_step step;
    for (piece p = {0}; next_piece(job, task, &p);) {
        const fg_step_array *array = p.array;
        if (!prepared || array->count != prepared->count || array->rule != prepared->rule ||
            array->lr != prepared->lr || array->state_format != prepared->state_format) {
            step = fg_prepare_step(array->rule, array->lr, array->count + 1);
            step.grad_scale *= job->grad_scale;
            fg_allow_for_storage(&step, array->state_format);
            prepared = array;
        }
        note_refused(p.array, fg_update_range(fg_arithmetic(array))(array, p.first, p.n, &step));
    }
    fg_restore_float_mode(mode);
}

static void run(fg_task *task, step_job *job) {
    for (ptrdiff_t i = 0; i < job->n_arrays; i++) job->arrays[i].n_refused = 0;
    fg_parallel(task, job, job->n_tasks, job->n_threads);
}

/* The factor that clips the gradients, or NaN if they are not finite. */
static double clipping_factor(step_job job, double clip_norm) {
    /* Exploding gradients are what clipping is for, so if their squares overflow float32, or even
     * float64, they are measured again in a larger unit. */
    static const double scales[] = {1, 0x1p-70, 0x1p-600};
    double squares[MAX_TASKS];
    job.squares = squares;
    for (size_t attempt = 0; attempt < sizeof scales / sizeof *scales; attempt++) {
        const double scale = job.grad_scale = scales[attempt];
        run(add_squares, &job);
        double total = 0;
        for (int task = 0; task < job.n_tasks; task++) total += squares[task];
        /* The 1e-6 is that of torch's clip_grad_norm_. */
        if (isfinite(total)) return fmin(1, clip_norm * scale / (sqrt(total) + 1e-6 * scale));
    }
    return NAN;
}

static step_job plan(fg_step_array *arrays, ptrdiff_t n_arrays, int n_threads) {
    ptrdiff_t total = 0;
    for (ptrdiff_t i = 0; i < n_arrays; i++) arrays[i].end = total += active_size(&arrays[i]);
    step_job job = {arrays, n_arrays, .task_size = total, .n_tasks = 1, .n_threads = 1, .grad_scale = 1};
    if (total == 0) return job;
    const bool has_16_lanes = fg_active_isa == FG_AVX512 && fg_arithmetic(arrays) == FG_FLOAT32;
    const bool is_adaptive = fg_rule_keeps(arrays->rule->kind, FG_SQUARES);
    if (total < (is_adaptive ? THREADS_PAY_ADAPTIVE << has_16_lanes : THREADS_PAY_PLAIN)) return job;

    /* More tasks cost more hand-offs, and fewer leave threads idle at the end: a square root balances them.
     */
    job.n_tasks = 2 * (int)fmin(MAX_TASKS / 2, fmax(1, sqrt((double)total / 4096)));
    job.task_size = (total / job.n_tasks / CUT_MULTIPLE + 1) * CUT_MULTIPLE;
    job.n_threads = fg_threads(n_threads);
    return job;
}

static fg_step_outcome step_grouped(fg_step_array *arrays, ptrdiff_t n_arrays, double clip_norm,
                                    int n_threads) {
    step_job job = plan(arrays, n_arrays, n_threads);
    if (clip_norm > 0 && isnan(job.grad_scale = clipping_factor(job, clip_norm))) return FG_STEP_NOT_APPLIED;
    run(update, &job);

    ptrdiff_t n_refused = 0;
    for (fg_step_array *array = arrays; array < arrays + n_arrays; array++) {
        array->count += array->grad && (array->n_refused == 0 || array->n_refused < array->size);
        n_refused += array->n_refused;
    }
    if (n_refused == 0) return FG_STEP_APPLIED;
    return n_refused < arrays[n_arrays - 1].end ? FG_STEP_PARTLY_APPLIED : FG_STEP_NOT_APPLIED;
}

static bool has_rows(const fg_step_array *array) { return array->grad && array->rows.starts; }

fg_step_outcome fg_step(fg_step_array *arrays, ptrdiff_t n_arrays, double clip_norm, int n_threads) {
    fg_step_array *end = arrays; /* of those that are ready */
    for (; end < arrays + n_arrays; end++) {
        if (!has_rows(end)) continue;
        if (!fg_group_rows(&end->rows)) break;
        end->size = end->rows.n_distinct * end->rows.width;
    }
    const fg_step_outcome outcome =
        end == arrays + n_arrays ? step_grouped(arrays, n_arrays, clip_norm, n_threads) : FG_STEP_NO_MEMORY;
    for (fg_step_array *array = arrays; array < end; array++)
        if (has_rows(array)) free(array->rows.first);
    return outcome;
}
