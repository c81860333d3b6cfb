/* Derives a shard's records in parallel: it reads the stream at the bottom in *bundles* of records,
 * has the I/O pool work on several at once, and gives them back in order. A bundle's size follows
 * the time and memory that the last one took, and changes no result. */
#ifndef FL_ENGINE_STREAM_BUNDLES_H
#define FL_ENGINE_STREAM_BUNDLES_H

#include "base/io_pool.h"
#include "engine/stream/shard_input.h"
#include "pipeline/derived.h"

/* What the shards of one loader share. */
typedef struct fl_bundle_workers {
    fl_task_group tasks; /* with a `most_running` of 0, a bundle is worked on when it is read */
    pthread_mutex_t lock;
    pthread_cond_t has_finished;
} fl_bundle_workers;

void fl_bundle_workers_init(fl_bundle_workers *workers, int threads);
/* Once its tasks are closed. */
void fl_bundle_workers_free(fl_bundle_workers *workers);

/* How far one shard may work ahead. Any thread may change it. */
typedef struct fl_bundle_share {
    _Atomic int64_t shards; /* that are in use at once, this among them; 0 until it is */
    _Atomic int64_t most_bytes;
} fl_bundle_share;

/* Set `workers`, `share` and `input`, and zero the rest. One thread at a time. */
typedef struct fl_bundles {
    fl_bundle_workers *workers;
    const fl_bundle_share *share;
    fl_shard_input input;
    struct fl_bundle *first, *last;
    int count;
    size_t taken;          /* of the first one's inputs */
    size_t wanted_records; /* in the next one */
    size_t last_bytes;     /* that the last one took */
    fl_status status;      /* of reading */
    fl_error error;
    fl_counters counters; /* of the work on those that were given, for the caller to take */
} fl_bundles;

/* The next input with its outputs, which lasts until the next call; or FL_END. FL_PENDING after
 * some time or work, so that the caller can stop. `meter` gets the reading. */
fl_status fl_bundles_next(fl_bundles *self, fl_derived_input **out, fl_meter *meter, fl_error *err);
/* Never waits for a bundle. */
void fl_bundles_close(fl_bundles *self);

#endif
