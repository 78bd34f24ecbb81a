/* A small thread pool. OpenMP hangs after fork, clashes with other libraries' copies of itself, and
 * waits for workers that the system has not scheduled; this does none of those. */
#ifndef FG_POOL_H
#define FG_POOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define FG_EXPORT __declspec(dllexport)
#else
#define FG_EXPORT __attribute__((visibility("default")))
#endif

enum { FG_MAX_THREADS = 256, FG_MAX_TASKS = 65535 };

/* `thread` is 0 for the caller, and always below the n_threads given to fg_parallel. */
typedef void fg_task(void *context, int task, int thread);

/* Runs tasks 0 .. n_tasks - 1 (at most FG_MAX_TASKS) on up to n_threads threads, and returns when all
 * are done. The caller starts with task 0 and goes up while workers come down from the last, so two
 * threads meet the same data call after call. If the pool is in use, the caller runs them all. */
void fg_parallel(fg_task *run, void *context, int n_tasks, int n_threads);

/* The number of threads to use for a request; 0 asks for the default. */
int fg_threads(int requested);

/* The default, exported for threadpoolctl. */
FG_EXPORT int fastgd_get_num_threads(void);
FG_EXPORT void fastgd_set_num_threads(int n_threads);

/* Lets a long call notice Ctrl-C. Start it as {poll}; `poll` returns true to stop. */
typedef struct {
    bool (*poll)(void);
    int64_t next_poll;
    _Atomic bool stopped;
} fg_interrupt;

/* Any thread may ask; only thread 0 polls, about ten times a second. */
bool fg_interrupted(fg_interrupt *interrupt, int thread);

#endif
