#include "runtime/pool.h"

#include <stdatomic.h>

#include "runtime/platform.h"

enum { SPIN_NANOSECONDS = 300000, AWAY_NANOSECONDS = 50000, POLL_NANOSECONDS = 100000000 };

/* All that a worker needs in order to claim a task is in one word, so that a worker that wakes late
 * can never take a task of one job with the settings of another. */
typedef union {
    struct {
        uint16_t next, end, n_threads;
    };
    uint64_t bits;
} unclaimed_tasks;

static struct {
    _Alignas(64) _Atomic uint64_t unclaimed;
    fg_task *run;
    void *context;
    _Atomic int finished_by_workers;
    _Alignas(64) _Atomic bool in_use;
    _Atomic int n_sleeping;
    _Atomic bool caller_sleeping;
    int n_workers;
    int64_t alone_until; /* the time before which the caller works alone */
    monitor work_posted, work_finished;
} pool = {.work_posted = MONITOR_INIT, .work_finished = MONITOR_INIT};

static _Atomic int default_threads = 1;

int fastgd_get_num_threads(void) { return default_threads; }

void fastgd_set_num_threads(int n_threads) { default_threads = n_threads < 1 ? 1 : n_threads; }

int fg_threads(int requested) {
    int n = requested > 0 ? requested : default_threads;
    return n < FG_MAX_THREADS ? n : FG_MAX_THREADS;
}

static bool offers_work(unclaimed_tasks tasks, int thread) {
    return tasks.next < tasks.end && thread < tasks.n_threads;
}

static bool has_work(int thread) { return offers_work((unclaimed_tasks){.bits = pool.unclaimed}, thread); }

static bool workers_finished(int n_tasks) { return pool.finished_by_workers == n_tasks; }

/* A task's number, or -1 if none is left. */
static int claim(int thread) {
    unclaimed_tasks seen = {.bits = pool.unclaimed};
    while (offers_work(seen, thread)) {
        unclaimed_tasks rest = seen;
        int task = thread == 0 ? rest.next++ : --rest.end;
        if (atomic_compare_exchange_weak(&pool.unclaimed, &seen.bits, rest.bits)) return task;
    }
    return -1;
}

/* A worker that the system woke on the caller's own core must give way, yet stay runnable, or it would never
 * be moved to an idle one. So it yields as it spins, and time spent away does not count. */
static bool spin_until(bool (*holds)(int), int argument, bool gives_way) {
    for (int64_t spent = 0, before = 0, round = 1; spent < SPIN_NANOSECONDS; round++) {
        for (int i = 0; i < 64; i++, relax())
            if (holds(argument)) return true;
        const int64_t now = nanoseconds();
        spent += now - before < AWAY_NANOSECONDS ? now - before : 1000;
        before = now;
        if (gives_way && round % 8 == 0) give_way();
    }
    return false;
}

static void sleep_until(monitor *m, bool (*holds)(int), int argument) {
    monitor_enter(m);
    while (!holds(argument)) monitor_wait(m);
    monitor_leave(m);
}

static void wake(monitor *m) {
    monitor_enter(m);
    monitor_leave(m);
    monitor_wake_all(m);
}

static THREAD_FUNCTION(work, argument) {
    const int thread = (int)(intptr_t)argument;
    for (;;) {
        for (int task; (task = claim(thread)) >= 0;) {
            pool.run(pool.context, task, thread);
            pool.finished_by_workers++;
            if (pool.caller_sleeping) wake(&pool.work_finished);
        }
        if (spin_until(has_work, thread, true)) continue;
        pool.n_sleeping++;
        sleep_until(&pool.work_posted, has_work, thread);
        pool.n_sleeping--;
    }
    return 0;
}

/* A forked child has none of the workers, and locks in any state. */
static void reset_pool(void) {
    pool.work_posted = pool.work_finished = (monitor)MONITOR_INIT;
    pool.unclaimed = 0;
    pool.n_workers = 0;
    pool.n_sleeping = 0;
    pool.caller_sleeping = false;
    pool.in_use = false;
}

__attribute__((constructor)) static void prepare_for_fork(void) { after_fork(reset_pool); }

static void share(fg_task *run, void *context, int first, int end, int n_threads, int64_t started) {
    while (pool.n_workers + 1 < n_threads && start_thread(work, (void *)(intptr_t)(pool.n_workers + 1)))
        pool.n_workers++;

    pool.run = run;
    pool.context = context;
    atomic_store_explicit(&pool.finished_by_workers, 0, memory_order_relaxed);
    unclaimed_tasks tasks = {.bits = 0};
    tasks.next = (uint16_t)(first + 1), tasks.end = (uint16_t)end, tasks.n_threads = (uint16_t)n_threads;
    pool.unclaimed = tasks.bits;
    if (pool.n_sleeping > 0) wake(&pool.work_posted);

    int left_to_workers = end - first;
    for (int task = first; task >= 0; task = claim(0), left_to_workers--) run(context, task, 0);
    if (spin_until(workers_finished, left_to_workers, false)) return;

    const int64_t tired = nanoseconds();
    pool.caller_sleeping = true;
    sleep_until(&pool.work_finished, workers_finished, left_to_workers);
    pool.caller_sleeping = false;
    /* A wait far longer than the work means that a worker lost its core to another program. */
    const int64_t now = nanoseconds(), waited = now - tired;
    if (waited > 2 * (tired - started))
        pool.alone_until = now + (waited < 10000000 ? 10 * waited : 100000000);
}

void fg_parallel(fg_task *run, void *context, int n_tasks, int n_threads) {
    if (n_threads > n_tasks) n_threads = n_tasks;
    if (n_threads <= 1 || atomic_exchange(&pool.in_use, true)) {
        for (int task = 0; task < n_tasks; task++) run(context, task, 0);
        return;
    }
    int first = 0;
    int64_t started;
    while ((started = nanoseconds()) < pool.alone_until && first < n_tasks) run(context, first++, 0);
    if (first < n_tasks) share(run, context, first, n_tasks, n_threads, started);
    atomic_store_explicit(&pool.in_use, false, memory_order_release);
}

bool fg_interrupted(fg_interrupt *interrupt, int thread) {
    if (thread == 0 && interrupt->poll && !interrupt->stopped) {
        int64_t now = nanoseconds();
        if (now >= interrupt->next_poll) {
            if (interrupt->next_poll != 0 && interrupt->poll()) interrupt->stopped = true;
            interrupt->next_poll = now + POLL_NANOSECONDS;
        }
    }
    return interrupt->stopped;
}
