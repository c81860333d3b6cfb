/* The batch at any point of a schedule. It keeps the executor supplied with the jobs after that
 * point, on into the next epoch, and starts again when it is asked for any other. It knows nothing
 * of passes or saved states. One consumer thread at a time. */
#ifndef FL_ENGINE_SUPPLY_H
#define FL_ENGINE_SUPPLY_H

#include "engine/executor.h"
#include "engine/stream/feed.h"

typedef struct fl_supply {
    /* The owner sets these, in a zeroed struct. `data` and `schedule` may change while it is
     * stopped.
     */
    fl_dataset *data;
    fl_loader_options options;
    bool tunes_threads;
    fl_reading reading;
    fl_schedule schedule;
    fl_pool *pool;
    fl_marks *marks; /* one a part of a stream */

    /* From the first batch on. */
    fl_executor *executor;
    fl_feed *feed;
    fl_ticketer *ticketer; /* for an order that cuts its own batches */
    uint64_t fork_generation;
    fl_executor_stats stopped; /* of executors that have been closed */
    size_t most_spans;

    bool is_waiting;
    bool has_queue;
    fl_cursor queue_start, queue_end; /* the jobs that the executor has */
    int64_t queued_jobs, job_bytes;   /* of a stream: how many, and the records of the latest */
    int64_t starved_ns;               /* spent waiting for the feed, on this batch */
    fl_batch *ahead;                  /* a batch that was put back, or NULL */
    fl_cursor ahead_at;
} fl_supply;

/* FL_PENDING if it is not ready by `until_ns`. FL_END if a stream's epoch turns out to have no
 * batch there. */
fl_status fl_supply_make(fl_supply *self, fl_cursor at, int64_t until_ns, fl_batch **out,
                         fl_error *err);
/* The point after the batch that was made at `at`. */
fl_cursor fl_supply_after(const fl_supply *self, fl_cursor at, const fl_batch *batch);
/* Keeps the batch that was just made, for the next time that it is asked for. */
void fl_supply_put_back(fl_supply *self, fl_cursor at, fl_batch *batch);

/* For jobs that the caller chooses, which come back in the same order. */
fl_status fl_supply_wants_job(fl_supply *self, bool *out, fl_error *err);
fl_status fl_supply_submit(fl_supply *self, const fl_job *job, fl_error *err);
/* The job at a point of a table's schedule. */
fl_status fl_supply_submit_at(fl_supply *self, fl_cursor at, fl_error *err);
fl_status fl_supply_take(fl_supply *self, int64_t until_ns, fl_batch **out, fl_error *err);

/* Drops the batches that are in the making. */
void fl_supply_cancel(fl_supply *self);
/* Gives up the threads and the idle memory, until a batch is next asked for. */
void fl_supply_stop(fl_supply *self);

fl_executor_stats fl_supply_stats(fl_supply *self);
/* As fl_executor_swap_trace(). */
fl_trace fl_supply_swap_trace(fl_supply *self, size_t most);

#endif
