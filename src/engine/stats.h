/* What a loader has delivered, skipped and replaced, in all and pass by pass, and its report. */
#ifndef FL_ENGINE_STATS_H
#define FL_ENGINE_STATS_H

#include "base/arena.h"
#include "data/batch.h"

/* A zeroed struct is ready for use. */
typedef struct fl_stats {
    int64_t batches, samples;
    int64_t wait_ns;
    int64_t first_batch_ns; /* the wait for it */
    fl_counters counters;   /* of the batches that were delivered */
    int64_t failure_count;
    struct fl_failure_note *notes; /* of the first failures */
    size_t note_count, note_capacity;
    fl_arena texts;

    struct fl_epoch_stats **epochs;
    size_t epoch_count, epoch_capacity;
    bool starts_pass;        /* the next batch does, whatever its epoch */
    int64_t pending_wait_ns; /* for the next batch */
} fl_stats;

void fl_stats_add_wait(fl_stats *stats, int64_t wait_ns);
void fl_stats_add_batch(fl_stats *stats, const fl_batch *batch, int64_t now_ns,
                        size_t buffer_bytes);
/* Adds the members of a JSON object. */
void fl_stats_write(const fl_stats *stats, const fl_counters *counters, fl_text *json);
void fl_stats_free(fl_stats *stats);
/* Adds a comma and a member to a JSON object. */
void fl_write_seconds(fl_text *json, const char *name, int64_t ns);

#endif
