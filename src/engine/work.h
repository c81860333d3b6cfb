/* One batch in the making, and what a thread does to add a sample to it: the steps, and on_error.
 * It knows nothing of scheduling. Threads may work on different samples of it at once. */
#ifndef FL_ENGINE_WORK_H
#define FL_ENGINE_WORK_H

#include "engine/collate.h"
#include "io/fetch.h"
#include "local/mapped.h"
#include "pipeline/dataset.h"

/* What all the batches of a loader share. */
typedef struct fl_recipe {
    fl_dataset *data;
    fl_ticketer ticketer;
    fl_on_error on_error;
    atomic_bool has_callers_rows; /* which may come in any order */
    fl_contract *contract;        /* or NULL */
    fl_keyed *entry_points;
} fl_recipe;

/* One compute thread's own memory. */
typedef struct fl_bench {
    int index;
    fl_arena arena;
    fl_meter meter;
    fl_prepared *prepared;
    int64_t cpu_ns;                       /* when it last stopped working */
    _Atomic int64_t row, epoch, position; /* of the sample in hand, for a timeout to name */
    char apart[FL_CACHE_LINE];            /* from the next thread's */
} fl_bench;

typedef struct fl_work {
    fl_recipe *recipe;
    fl_job job;
    fl_collator collator;
    _Atomic(fl_failure *) failures;
    /* Samples from here on cannot change the outcome, and are passed over. */
    _Atomic int64_t needed_count;
    _Atomic bool lost_failure; /* there was no memory to record one */
    _Atomic uint32_t read_latencies[FL_LATENCY_BUCKETS];
    fl_mapped_checks mapped; /* the files that its samples were copied from */
} fl_work;

/* A sample that is read in the background. */
typedef struct fl_parcel {
    fl_fetch_request request;
    fl_arena arena;
    fl_sample sample;
    fl_ticket ticket;
    int64_t index;
} fl_parcel;

/* Readies a work, which may have been used, for `job`, and takes over its records. Its collator is
 * opened later. */
void fl_work_start(fl_work *work, const fl_job *job);

/* Reads and adds one sample. Unless `may_wait`, it does nothing and returns false if the read would
 * wait. */
bool fl_work_add(fl_work *work, int64_t index, bool may_wait, fl_bench *bench);
/* Starts a zeroed parcel. False if there is nothing to fetch; it can then be added as it is. */
bool fl_work_load_parcel(fl_work *work, int64_t index, fl_parcel *parcel);
void fl_work_add_parcel(fl_work *work, fl_parcel *parcel, fl_bench *bench);

void fl_work_count_read(fl_work *work, int64_t elapsed_ns);

/* After the last sample: the batch, or the failure of the first sample that was fatal. Neither
 * counts until `mapped` has been verified. */
fl_status fl_work_finish(fl_work *work, fl_bench *bench, fl_batch **out, fl_error *err);

/* Blames the sample of `ticket`, looking up its id and key. */
void fl_recipe_blame(const fl_recipe *recipe, const fl_ticket *ticket, fl_stage stage,
                     fl_error *err);

#endif
