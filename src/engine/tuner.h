/* Chooses how many threads work and how many batches are in the making, from what the consumer met
 * at each batch. It is arithmetic alone, and changes no output. */
#ifndef FL_ENGINE_TUNER_H
#define FL_ENGINE_TUNER_H

#include <stdbool.h>
#include <stdint.h>

typedef struct fl_tuner {
    /* The results. A depth is before the memory limit. */
    int threads, depth;
    bool shares_checks; /* of mapped files, among batches; once true, it stays so */

    int most_threads;
    bool tunes_threads, tunes_depth;
    int least_depth, extra_depth;
    int64_t batch_ns; /* the threads' time that a batch takes, of late */
    bool was_full;    /* the threads have rested for want of room since the consumer last waited */
    int waits_in_a_row;
    int64_t since_ns, busy_ns, batches; /* of the stretch in which they have kept well ahead */
    int64_t calm_since_ns;
    int64_t patience_ns; /* how long that stretch must be, for threads to be given back */

    /* Whether the consumer has a core to itself, and the trials that decide it. */
    bool spares_core, is_trying;
    int64_t turn_start_ns, turn_batches, turn_ns;
    int64_t usual_period_ns;
    int sharing_depth; /* that sharing the checks calls for */
    int64_t checked_files, checked_batches;
} fl_tuner;

/* `depth` is what the caller chose, or else the least. */
fl_tuner fl_tuner_start(int threads, bool tunes_threads, int depth, bool tunes_depth);

typedef struct fl_observation {
    int64_t now_ns;
    int64_t busy_ns; /* of the threads, on this batch */
    int64_t batch_bytes;
    int ready;         /* the batches that were done when the consumer asked */
    int depth;         /* that the memory allowed */
    bool has_rested;   /* a thread did, for want of room, since the last batch */
    int checked_files; /* mapped ones, for this batch */
} fl_observation;

void fl_tuner_observe(fl_tuner *self, const fl_observation *seen);

#endif
