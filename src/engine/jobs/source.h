/* Where a loader's jobs come from. All that differs between a table and a stream lies behind this
 * interface. One consumer thread at a time. */
#ifndef FL_ENGINE_JOBS_SOURCE_H
#define FL_ENGINE_JOBS_SOURCE_H

#include "data/batch.h"
#include "engine/jobs/state.h"
#include "pipeline/dataset.h"

/* The epoch of a nested pass over a table is its outer pass's, plus a multiple of this. */
#define FL_INNER_EPOCHS (INT64_C(1) << 24)

typedef struct fl_job_source fl_job_source;

typedef struct fl_job_source_ops {
    size_t size_bytes; /* of its struct, which starts with an fl_job_source */
    /* Checks the options against the dataset, and adapts the schedule. */
    fl_status (*open)(fl_job_source *source, fl_error *err);
    /* Frees what `open` made, even if that failed. May be NULL. */
    void (*close)(fl_job_source *source);

    /* Makes its threads and locks, overwriting any from before a fork. It needs `stop` even if it
     * fails. A thread that is stuck is left behind at the deadline. */
    fl_status (*start)(fl_job_source *source, fl_error *err);
    void (*stop)(fl_job_source *source, int64_t deadline_ns);

    /* These four are for a started source. Seeking reads nothing, and comes before the first job.
     */
    void (*seek)(fl_job_source *source, fl_cursor at);
    /* The next job, of any count, whose records are yours. FL_PENDING if it is not whole by
     * `until_ns`, and FL_END if there is none. A failure is repeated until the next seek. */
    fl_status (*next)(fl_job_source *source, int64_t until_ns, fl_job *job, fl_error *err);
    /* Keeps its background reads going, without waiting. NULL if `next` never waits. */
    void (*read_ahead)(fl_job_source *source);
    /* What the last FL_PENDING was waiting for. NULL likewise. */
    const char *(*awaited)(const fl_job_source *source);

    /* The cursor after the batch that was made at `at`. */
    fl_cursor (*after)(const fl_job_source *source, fl_cursor at, const fl_batch *batch);
    /* Where pass `number` begins, of those nested in a pass that is at `outer`. */
    fl_cursor (*inner_start)(const fl_job_source *source, fl_cursor outer, int64_t number);
    /* Writes the saved state for `at`, but for its closing brace. */
    fl_status (*save)(const fl_job_source *source, fl_cursor at, fl_text *json, fl_error *err);
    /* For a stopped source. It may replace the dataset, and the schedule's length. */
    fl_status (*load)(fl_job_source *source, const char *json, fl_cursor *at, fl_error *err);
    /* Computes, on this thread, the sample at `position` of the epoch that begins at `start`. */
    fl_status (*replay)(const fl_job_source *source, fl_cursor start, int64_t position,
                        fl_sample **out, fl_error *err);
} fl_job_source_ops;

struct fl_job_source {
    const fl_job_source_ops *ops;
    fl_dataset *data;
    uint64_t fingerprint;      /* of `data` */
    fl_loader_options options; /* only `prefetch` may still be FL_AUTO */
    fl_schedule schedule;
    bool stays_in_epoch; /* it gives no job of the next epoch until it is sought there */
};

extern const fl_job_source_ops fl_table_jobs, fl_stream_jobs;

fl_status fl_job_source_open(const fl_dataset *data, const fl_loader_options *options,
                             fl_job_source **out, fl_error *err);
/* For a stopped source. Takes NULL. */
void fl_job_source_close(fl_job_source *source);
/* The cursor of the job that follows one which ended at `end`. */
fl_cursor fl_job_source_following(const fl_job_source *source, fl_cursor end);
/* The members that all saved states have. */
fl_state fl_job_source_state(const fl_job_source *source, fl_cursor at);

/* Which of several machines' workers makes a sample. Python reads these as rows of int64. */
typedef struct fl_assignment {
    int64_t worker, id, position;
} fl_assignment;

/* For a started table: one assignment for each of the job's samples. A row has the same worker in
 * every epoch, and neighbouring rows, which share blocks of storage, mostly have the same. */
fl_status fl_table_assign(fl_job_source *source, const fl_job *job, int64_t workers,
                          fl_assignment *out, fl_error *err);

/* What a loaded state may have changed of a table's order, which those workers must follow: its
 * lanes, or 1 for the version that mixes groups. It can be set in a stopped source. */
int64_t fl_table_order_variant(const fl_job_source *source);
fl_status fl_table_set_order_variant(fl_job_source *source, int64_t variant, fl_error *err);

fl_status fl_check_range(const char *name, int64_t value, int64_t low, int64_t high, fl_error *err);

#endif
