/* Threads, the clock and forks. */
#ifndef FL_BASE_THREAD_H
#define FL_BASE_THREAD_H

#include "base/lock.h"

#include <feedline/feedline.h>

#define FL_NS_PER_MS INT64_C(1000000)
#define FL_NS_PER_SECOND INT64_C(1000000000)
#define FL_NEVER INT64_MAX

/* A clock that never goes back. */
int64_t fl_now_ns(void);
/* The clock that gives files their times. */
int64_t fl_wall_ns(void);

/* The processor time that the calling thread has had. It costs a system call. */
int64_t fl_thread_cpu_ns(void);
/* Keeps the calling thread, when it wakes, from taking the core of the thread that woke it. Its
 * share of the processor stays the same. */
void fl_thread_yield_to_consumer(void);

/* Starts a thread that blocks signals, so that the program's own threads get them. `name` has at
 * most 15 characters. */
fl_status fl_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                          fl_error *err);

/* Runs a job on a thread that fl_thread_start() made: a task, or all that a thread of a group does.
 */
void fl_thread_run_job(void (*job)(void *user), void *user);
/* For a job that goes on to run the user's code: unblocks signals until the job ends, so that
 * programs which it starts do not inherit blocked ones, and then calls `at_end`. False, with no
 * effect, outside a job. */
bool fl_thread_lend(void (*at_end)(void));

/* Changes in a forked child. An object that was made under another value has lost its threads, and
 * its locks may be held for ever. */
uint64_t fl_fork_generation(void);

#endif
