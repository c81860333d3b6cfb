#include "base/thread.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/memory.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <time.h>

int64_t fl_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * FL_NS_PER_SECOND + now.tv_nsec;
}

int64_t fl_wall_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return now.tv_sec * FL_NS_PER_SECOND + now.tv_nsec;
}

int64_t fl_thread_cpu_ns(void) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * FL_NS_PER_SECOND + used.tv_nsec;
}

void fl_thread_yield_to_consumer(void) {
#ifdef SCHED_BATCH
    if (sched_getscheduler(0) == SCHED_OTHER)
        sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
#endif
}

/* Faults stay unblocked, so that a crash handler can still report one. */
static void block_signals(sigset_t *before) {
    sigset_t blocked;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGPROF);
    pthread_sigmask(SIG_SETMASK, &blocked, before);
}

typedef struct launch {
    void *(*run)(void *);
    void *argument;
} launch;

static void *run_launched(void *given) {
    launch own = *(launch *)given;
    fl_free(given);
    fl_environment_use_snapshot(true);
    return own.run(own.argument);
}

fl_status fl_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                          fl_error *err) {
    fl_environment(); /* so that the thread sees the variables of now */
    launch *given = fl_clone(&(launch){run, argument}, 1, sizeof *given);
    sigset_t before;
    block_signals(&before);
    int failure = given ? pthread_create(thread, NULL, run_launched, given) : EAGAIN;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure) {
        fl_free(given);
        return fl_fail(err, FL_ERR_MEMORY, "cannot start a thread: %s; try fewer threads",
                       strerror(failure));
    }
#ifdef __linux__
    pthread_setname_np(*thread, name);
#else
    (void)name;
#endif
    return FL_OK;
}

static _Thread_local bool is_in_job;
static _Thread_local void (*at_job_end)(void);

void fl_thread_run_job(void (*job)(void *user), void *user) {
    is_in_job = true;
    job(user);
    is_in_job = false;
    if (at_job_end) {
        at_job_end();
        at_job_end = NULL;
        block_signals(NULL);
    }
}

bool fl_thread_lend(void (*at_end)(void)) {
    if (!is_in_job)
        return false;
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    at_job_end = at_end;
    return true;
}

static _Atomic uint64_t generation;

static void count_fork(void) {
    generation++;
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, count_fork);
}

uint64_t fl_fork_generation(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    return atomic_load_explicit(&generation, memory_order_relaxed);
}
