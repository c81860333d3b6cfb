/* The record of one pass. A batch counts, with all that went into it, when it is taken, so reading
 * ahead into the next epoch does not blur this one. */
#ifndef FL_ENGINE_EPOCH_STATS_H
#define FL_ENGINE_EPOCH_STATS_H

#include "data/batch.h"

typedef struct fl_epoch_stats {
    int64_t epoch;
    int64_t start_ns, end_ns; /* from the asking for its first batch to the taking of its last */
    int64_t batches, samples, failures;
    int64_t first_batch_ns, wait_ns;
    fl_counters counters;
    int64_t read_latencies[FL_LATENCY_BUCKETS];
    int64_t peak_bytes;
    struct fl_moment *timeline; /* or NULL; each moment stands for `stride` batches */
    int64_t stride;
} fl_epoch_stats;

/* NULL if memory ran out. */
fl_epoch_stats *fl_epoch_stats_create(int64_t epoch, int64_t start_ns);
void fl_epoch_stats_add(fl_epoch_stats *stats, const fl_batch *batch, int64_t now_ns,
                        int64_t wait_ns, size_t buffer_bytes);
void fl_epoch_stats_drop_timeline(fl_epoch_stats *stats);
/* As a JSON object. */
void fl_epoch_stats_write(const fl_epoch_stats *stats, fl_text *json);
void fl_epoch_stats_free(fl_epoch_stats *stats);

/* Each adds a member to a JSON object. */
void fl_write_seconds(fl_text *json, const char *name, int64_t ns);
void fl_write_stages(fl_text *json, const fl_counters *counters);

#endif
