/* One batch in the making, and what a thread does to add a sample to it: its reads, its steps, and
 * on_error. It knows nothing of scheduling. Threads may work on different samples of it at once. */
#ifndef FL_ENGINE_WORK_H
#define FL_ENGINE_WORK_H

#include "engine/chunks.h"
#include "engine/collate.h"
#include "local/mapped.h"

/* What all the batches of a loader share. */
typedef struct fl_work_context {
    fl_dataset *data;
    fl_ticketer ticketer;
    fl_on_error on_error;
    uint64_t seed;
    int32_t rank;
    atomic_bool has_callers_rows; /* which may come in any order */
    fl_contract *contract;        /* or NULL */
    fl_keyed *entry_points;
    fl_chunks *chunks;
} fl_work_context;

/* One compute thread's own. */
typedef struct fl_worker_state {
    fl_arena scratch; /* for the sample in hand */
    fl_arena *aside;  /* lasts as long as the batch in hand, if its collator needs one */
    fl_meter meter;
    fl_prepared *prepared;
    fl_thread_states states;
    _Atomic int64_t row, epoch, position; /* of the sample in hand, for a timeout to name */
} fl_worker_state;

typedef struct fl_work {
    fl_work_context *context;
    fl_job job;
    fl_collator collator;
    _Atomic(fl_failure *) failures;
    /* Samples from here on cannot change the outcome, and are passed over. */
    _Atomic int64_t needed_count;
    _Atomic bool lost_failure; /* there was no memory to record one */
    _Atomic uint32_t read_latencies[FL_LATENCY_BUCKETS];
    fl_mapped_checks mapped; /* the files that its samples were copied from */
} fl_work;

/* A sample that no thread has in hand, as it waits for storage or for its turn. */
typedef struct fl_pending_read {
    fl_fetch_request request; /* first, so that it leads back here */
    fl_work *work;
    int64_t index;
    fl_ticket ticket;
    fl_arena arena;
    fl_sample sample;
    unsigned visited; /* as in fl_meter */

    /* The executor's. */
    fl_chunk_waiter waiter;
    struct fl_pending_read *next, **link;
    int64_t charged_bytes;
} fl_pending_read;

/* Readies a work, which may have been used, for `job`, and takes over its records. Its collator is
 * opened later. */
void fl_work_start(fl_work *work, const fl_job *job);

/* Tells the source which samples come next, up to FL_PRELOADED_ROWS. It changes no result. True if
 * it has issued their tickets. */
bool fl_work_preload(fl_work *work, int64_t first, int64_t end, fl_ticket *tickets,
                     fl_worker_state *worker);
/* Reads and adds one sample, and returns NULL. Unless `may_wait`, it returns the sample instead of
 * waiting for a read. `issued` is its ticket, or NULL. */
fl_pending_read *fl_work_add(fl_work *work, int64_t index, const fl_ticket *issued, bool may_wait,
                             fl_worker_state *worker);
/* Goes on with a sample whose request has ended, in the same way. The caller frees `read`. */
fl_pending_read *fl_work_resume(fl_pending_read *read, fl_worker_state *worker);
/* Plans the reads of a sample whose batch need not be open. NULL if memory ran out, which fails
 * the batch. */
fl_pending_read *fl_work_plan_reads(fl_work *work, int64_t index, fl_worker_state *worker);
void fl_pending_read_free(fl_pending_read *read);

void fl_work_count_read(fl_work *work, int64_t elapsed_ns);

/* After the last sample: the batch, or the failure of the first sample that was fatal. Neither
 * counts until `mapped` has been verified. */
fl_status fl_work_finish(fl_work *work, fl_worker_state *worker, fl_batch **out, fl_error *err);

/* Blames the sample of `ticket`, looking up its id and key. */
void fl_work_blame(const fl_work_context *context, const fl_ticket *ticket, fl_stage stage,
                   fl_error *err);

/* Between samples: gives the scratch memory back if other threads are short of it. */
void fl_worker_share_scratch(fl_worker_state *worker);

#endif
