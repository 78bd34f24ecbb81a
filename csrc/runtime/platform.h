/* The few things that the pool needs from the operating system. */
#ifndef FG_PLATFORM_H
#define FG_PLATFORM_H

#include <stdbool.h>
#include <stdint.h>

#ifdef _WIN32
#include <windows.h>

typedef struct {
    SRWLOCK lock;
    CONDITION_VARIABLE changed;
} monitor;
#define MONITOR_INIT {SRWLOCK_INIT, CONDITION_VARIABLE_INIT}
#define THREAD_FUNCTION(name, argument) DWORD WINAPI name(void *argument)

static inline void monitor_enter(monitor *m) { AcquireSRWLockExclusive(&m->lock); }
static inline void monitor_leave(monitor *m) { ReleaseSRWLockExclusive(&m->lock); }
static inline void monitor_wait(monitor *m) { SleepConditionVariableSRW(&m->changed, &m->lock, INFINITE, 0); }
static inline void monitor_wake_all(monitor *m) { WakeAllConditionVariable(&m->changed); }
static inline void give_way(void) { SwitchToThread(); }
static inline void after_fork(void (*in_child)(void)) { (void)in_child; }

static inline bool start_thread(LPTHREAD_START_ROUTINE run, void *argument) {
    HANDLE thread = CreateThread(NULL, 0, run, argument, 0, NULL);
    return thread && CloseHandle(thread);
}

static inline int64_t nanoseconds(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (int64_t)(1e9 * ticks.QuadPart / per_second.QuadPart);
}

#else
#include <pthread.h>
#include <sched.h>
#include <time.h>

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
} monitor;
#define MONITOR_INIT {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}
#define THREAD_FUNCTION(name, argument) void *name(void *argument)

static inline void monitor_enter(monitor *m) { pthread_mutex_lock(&m->lock); }
static inline void monitor_leave(monitor *m) { pthread_mutex_unlock(&m->lock); }
static inline void monitor_wait(monitor *m) { pthread_cond_wait(&m->changed, &m->lock); }
static inline void monitor_wake_all(monitor *m) { pthread_cond_broadcast(&m->changed); }
static inline void give_way(void) { sched_yield(); }
static inline void after_fork(void (*in_child)(void)) { pthread_atfork(NULL, NULL, in_child); }

static inline bool start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    return pthread_create(&thread, NULL, run, argument) == 0 && pthread_detach(thread) == 0;
}

static inline int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}
#endif

static inline void relax(void) {
#if defined(__x86_64__)
    __asm__ volatile("pause");
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
