/* Tasks write plain memory, so that ThreadSanitizer sees any hand-over that the pool fails to order. */
#include "runtime/pool.h"

#include <pthread.h>
#include <time.h>

#include "check.h"

enum { MOST_TASKS = 40, JOBS = 300, CALLERS = 3 };

typedef struct {
    int n_threads, input, runs[MOST_TASKS], output[MOST_TASKS], by_thread[FG_MAX_THREADS];
    bool slow;
} job;

/* Longer than a thread spins before it sleeps. */
static void pause_briefly(void) { nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL); }

static void task(void *context, int index, int thread) {
    job *j = context;
    if (j->slow) pause_briefly();
    j->runs[index]++;
    j->output[index] = j->input + index;
    j->by_thread[thread]++;
}

typedef struct { int mistakes, tasks_by_workers; } tally;

static void *post_jobs(void *result) {
    tally *t = result;
    for (int i = 0; i < JOBS; i++) {
        const int n_tasks = i % MOST_TASKS;
        job j = {.n_threads = 1 + i % 7, .input = i, .slow = i % 31 == 0};
        if (i % 50 == 0) pause_briefly();
        fg_parallel(task, &j, n_tasks, j.n_threads);

        for (int k = 0; k < MOST_TASKS; k++) t->mistakes += j.runs[k] != (k < n_tasks);
        for (int k = 0; k < n_tasks; k++) t->mistakes += j.output[k] != i + k;
        for (int k = j.n_threads; k < FG_MAX_THREADS; k++) t->mistakes += j.by_thread[k];
        t->tasks_by_workers += n_tasks - j.by_thread[0];
    }
    return NULL;
}

void test_pool(void) {
    tally alone = {0}, together[CALLERS] = {{0}};
    post_jobs(&alone);
    CHECK(alone.mistakes == 0);
    CHECK(alone.tasks_by_workers > 0);

    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        if (pthread_create(&callers[i], NULL, post_jobs, &together[i]) != 0) abort();
    for (int i = 0; i < CALLERS; i++) {
        pthread_join(callers[i], NULL);
        CHECK(together[i].mistakes == 0);
    }
}
