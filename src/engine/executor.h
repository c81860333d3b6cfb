/* Makes batches on a pool of threads: jobs go in, and batches come out in the same order. It knows
 * nothing of epochs or ranks. One consumer thread at a time calls all of these.
 *
 * Compute threads read a sample themselves while its bytes are in memory, which is fastest. At the
 * first read that would wait, they hand reading over to the fetcher, which runs ahead of them
 * within a budget, until storage has stopped making anyone wait. */
#ifndef FL_ENGINE_EXECUTOR_H
#define FL_ENGINE_EXECUTOR_H

#include "data/batch.h"
#include "engine/trace.h"
#include "pipeline/dataset.h"

typedef struct fl_executor fl_executor;

typedef struct fl_executor_stats {
    fl_counters counters;
    int prefetch, active_threads;
    int64_t batch_bytes; /* of the batches in the making, with the lists that lie in no pool */
    int64_t scratch_bytes, read_ahead_bytes, chunk_bytes; /* in use now */
} fl_executor_stats;

/* Of the options, only `prefetch` may still be FL_AUTO. With `tunes_threads`, `threads` is the most
 * that work at a time. */
fl_status fl_executor_create(const fl_dataset *data, const fl_loader_options *options,
                             bool tunes_threads, fl_pool *pool, fl_executor **out, fl_error *err);
/* Threads that are stuck are left behind at the deadline. Takes NULL. */
void fl_executor_close(fl_executor *self, int64_t deadline_ns);

/* Whether another job would be put to use now. */
bool fl_executor_wants_job(fl_executor *self);
int fl_executor_job_count(const fl_executor *self);
/* It takes over the job's records, even if it fails. */
fl_status fl_executor_submit(fl_executor *self, const fl_job *job, fl_error *err);
/* Drops all jobs, without waiting for the threads that are at work on them. */
void fl_executor_cancel(fl_executor *self);

/* Takes the oldest job's batch. FL_PENDING if it is not ready by `until_ns`. A job that
 * failed leaves the queue; one that timed out, or got no buffers, stays. */
fl_status fl_executor_take(fl_executor *self, int64_t until_ns, fl_batch **out, fl_error *err);

/* On a compute thread, its executor's pool, by which a step can tell loaders apart. Else NULL. */
fl_pool *fl_executor_pool_of_thread(void);

fl_executor_stats fl_executor_read_stats(fl_executor *self);
/* Returns the trace so far, whose spans need fl_free(), and starts one of up to `most` spans. */
fl_trace fl_executor_swap_trace(fl_executor *self, size_t most);

#endif
