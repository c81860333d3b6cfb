/* Makes batches on a pool of threads: jobs go in, and batches come out in the same order. It knows
 * nothing of epochs or ranks. One consumer thread at a time calls all of these.
 *
 * Compute threads read a sample themselves while its bytes are in memory, which is fastest. At the
 * first read that would wait, they hand reading over to the fetcher, which runs ahead of them
 * within a budget, until storage has stopped making anyone wait. */
#ifndef FL_ENGINE_SCHEDULER_H
#define FL_ENGINE_SCHEDULER_H

#include "data/batch.h"
#include "engine/trace.h"
#include "pipeline/dataset.h"

typedef struct fl_scheduler fl_scheduler;

typedef struct fl_scheduler_stats {
    fl_counters counters;
    int prefetch, active_threads;
} fl_scheduler_stats;

/* Of the options, only `prefetch` may still be FL_AUTO. With `tunes_threads`, `threads` is the most
 * that work at a time. */
fl_status fl_scheduler_create(const fl_dataset *data, const fl_loader_options *options,
                              bool tunes_threads, fl_pool *pool, fl_scheduler **out, fl_error *err);
/* Threads that are stuck are left behind at the deadline. Takes NULL. */
void fl_scheduler_close(fl_scheduler *self, int64_t deadline_ns);

/* Whether another job would be put to use now. */
bool fl_scheduler_wants_job(fl_scheduler *self);
bool fl_scheduler_has_job(const fl_scheduler *self);
/* It takes over the job's records, even if it fails. */
fl_status fl_scheduler_submit(fl_scheduler *self, const fl_job *job, fl_error *err);
/* Drops all jobs, without waiting for the threads that are at work on them. */
void fl_scheduler_cancel(fl_scheduler *self);

/* Takes the oldest job's batch. FL_PENDING if it is not ready by `until_ns`. A job that
 * failed leaves the queue; one that timed out, or got no buffers, stays. */
fl_status fl_scheduler_take(fl_scheduler *self, int64_t until_ns, fl_batch **out, fl_error *err);

/* On a compute thread, its scheduler's pool, by which a step can tell loaders apart. Else NULL. */
fl_pool *fl_scheduler_pool_of_thread(void);

fl_scheduler_stats fl_scheduler_read_stats(fl_scheduler *self);
/* Returns the trace so far, whose spans need fl_free(), and starts one of up to `most` spans. */
fl_trace fl_scheduler_swap_trace(fl_scheduler *self, size_t most);

#endif
