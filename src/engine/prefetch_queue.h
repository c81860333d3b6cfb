/* The batch at any cursor. The queue keeps an executor fed with the jobs after that cursor, and
 * starts again when it is asked for any other. It knows nothing of passes or saved states. One
 * consumer thread at a time. */
#ifndef FL_ENGINE_PREFETCH_QUEUE_H
#define FL_ENGINE_PREFETCH_QUEUE_H

#include "engine/executor.h"
#include "engine/jobs/source.h"

/* Stands in for the executor where other machines make a table's batches. Its functions are those
 * of executor.h. A batch that it gives needs only its size, epoch, failures and costs. */
typedef struct fl_remote_executor {
    fl_status (*submit)(struct fl_remote_executor *self, const fl_job *job, fl_error *err);
    fl_status (*take)(struct fl_remote_executor *self, int64_t until_ns, fl_batch **out,
                      fl_error *err);
    void (*cancel)(struct fl_remote_executor *self);
    void (*close)(struct fl_remote_executor *self);
    int64_t most_jobs;
} fl_remote_executor;

typedef struct fl_prefetch_queue {
    /* The owner sets these, in a zeroed struct. */
    fl_job_source *source;
    fl_pool *pool;
    bool tunes_threads;

    fl_remote_executor *remote; /* or NULL */
    bool is_started;
    uint64_t fork_generation;
    fl_executor *executor;     /* NULL while it is stopped, or has a remote one */
    fl_executor_stats earlier; /* of executors that have been closed */
    size_t most_spans;

    bool is_busy;        /* in a call that may run the user's code */
    bool follows_source; /* the executor's jobs are the source's, from `due` on */
    fl_cursor due;
    int64_t job_count;
    int64_t record_bytes; /* of the latest job */
    int64_t starved_ns;   /* spent waiting for the source, on this batch */
    fl_batch *put_back;   /* or NULL */
    fl_cursor put_back_at;
} fl_prefetch_queue;

/* The batch at *at, or with a NULL `at`, that of the oldest job that the caller submitted.
 * FL_PENDING if it is not ready by `until_ns`. FL_END if the epoch turns out to have none there. */
fl_status fl_prefetch_take(fl_prefetch_queue *self, const fl_cursor *at, int64_t until_ns,
                           fl_batch **out, fl_error *err);
/* Keeps the batch that was just taken, for the next time that it is asked for. */
void fl_prefetch_put_back(fl_prefetch_queue *self, fl_cursor at, fl_batch *batch);

/* For a caller that chooses a table's jobs itself. After a failed sample, the next job is due. */
fl_status fl_prefetch_wants_job(fl_prefetch_queue *self, bool *out, fl_error *err);
fl_status fl_prefetch_submit(fl_prefetch_queue *self, const fl_job *job, fl_error *err);

/* Stops the queue, and closes the remote executor that it had. Takes NULL. */
void fl_prefetch_set_remote(fl_prefetch_queue *self, fl_remote_executor *remote);

/* Drops the batches that are in the making. */
void fl_prefetch_cancel(fl_prefetch_queue *self);
/* Gives up the threads and the idle memory, until a batch is next asked for. */
void fl_prefetch_stop(fl_prefetch_queue *self);

fl_executor_stats fl_prefetch_stats(fl_prefetch_queue *self);
/* As fl_executor_swap_trace(). */
fl_trace fl_prefetch_swap_trace(fl_prefetch_queue *self, size_t most);

#endif
