/* One task for each shard, on several threads, while the calling thread reports on them. */
#ifndef FL_SOURCES_SHARDS_PARALLEL_H
#define FL_SOURCES_SHARDS_PARALLEL_H

#include "base/error.h"

typedef struct fl_tasks {
    size_t count;
    int threads;
    /* A long one asks fl_check_interrupt(). */
    fl_status (*run)(void *user, size_t index, fl_error *err);
    /* On the calling thread, now and then. Its failure stops the tasks. */
    fl_status (*poll)(void *user, fl_error *err);
    void *user;
} fl_tasks;

/* The result is that of the first task to fail by index, whatever the timing. No thread is left. */
fl_status fl_run_tasks(const fl_tasks *tasks, fl_error *err);

#endif
