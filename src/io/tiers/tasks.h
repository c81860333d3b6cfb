/* Threads for what may wait on a disk but never on the network. They start as tasks pile up, and
 * all but the first end when idle. Everything here is called under the lock that they were given,
 * and tasks run without it. */
#ifndef FL_IO_TIERS_TASKS_H
#define FL_IO_TIERS_TASKS_H

#include "base/thread.h"

typedef struct fl_cache_task {
    void (*run)(struct fl_cache_task *task);
    struct fl_cache_task *next;
    int64_t due_ns;
} fl_cache_task;

typedef struct fl_tasks {
    pthread_mutex_t *lock;
    pthread_cond_t wake;
    fl_cache_task *first, **last;
    fl_cache_task *timed; /* by due time */
    int64_t watched_ns;   /* when an idle thread will look at those */
    int threads, idle;
    bool is_summoning; /* a thread is on its way */
} fl_tasks;

void fl_tasks_init(fl_tasks *tasks, pthread_mutex_t *lock);
/* Starts the first thread. Once this has succeeded, every task that is posted will run. */
fl_status fl_tasks_start(fl_tasks *tasks, fl_error *err);
void fl_tasks_post(fl_tasks *tasks, fl_cache_task *task);
void fl_tasks_post_at(fl_tasks *tasks, fl_cache_task *task, int64_t due_ns);

#endif
