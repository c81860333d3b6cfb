/* What a loader has delivered and passed over, and its report. */
#ifndef FL_ENGINE_STATS_H
#define FL_ENGINE_STATS_H

#include "engine/scheduler.h"

/* A zeroed struct is ready for use. */
typedef struct fl_stats {
    int64_t batches, samples;
    int64_t wait_ns;
    int64_t first_batch_ns;     /* the wait for it */
    fl_scheduler_stats stopped; /* of schedulers that have been closed */
    int64_t failure_count;
    struct fl_failure_note *notes; /* of the first failures */
    size_t note_count, note_capacity;
    fl_arena texts;
} fl_stats;

void fl_stats_add_batch(fl_stats *stats, const fl_batch *batch);
/* Adds the members of a JSON object. */
void fl_stats_write(const fl_stats *stats, const fl_counters *counters, fl_text *json);
void fl_stats_free(fl_stats *stats);

#endif
