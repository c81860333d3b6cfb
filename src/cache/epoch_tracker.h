/* Decides which data in a full tier is dead.
 *
 * Under shuffled epochs, whatever a tier holds is read once in each epoch, so replacing any of it
 * only loses a hit. A full tier therefore refuses new data, unless what it holds is dead: unused
 * for a day, or for a whole epoch. To measure an epoch, the tracker remembers a few of the reads
 * that were refused. Once most of them have come a third time, a whole epoch has passed since this
 * round of tracking began, and the next round begins.
 *
 * Times are from fl_wall_ns(). A zeroed struct is a new tracker. It is stored as it is. */
#ifndef FL_CACHE_EPOCH_TRACKER_H
#define FL_CACHE_EPOCH_TRACKER_H

#include "base/thread.h"

enum {
    FL_TRACKED_READS = 16
};

typedef struct fl_epoch_tracker {
    int64_t began_ns, last_refusal_ns;
    uint64_t refusals, refused_bytes; /* in this round */
    uint64_t patience, deadline;      /* in refusals: when the round is given up */
    /* The result of the last complete round: what was last used before the cutoff is dead. Only
     * `allowance_bytes` of it are evicted, in case the "epochs" were three reads of one batch. */
    int64_t cutoff_ns;
    uint64_t allowance_bytes;
    struct fl_tracked_read {
        uint64_t id, sightings;
    } reads[FL_TRACKED_READS];
} fl_epoch_tracker;

void fl_epoch_tracker_refuse(fl_epoch_tracker *tracker, uint64_t read_id, uint64_t size_bytes,
                             int64_t now_ns);
/* What was last used before this time is dead. */
int64_t fl_epoch_tracker_cutoff(const fl_epoch_tracker *tracker, int64_t now_ns);
void fl_epoch_tracker_evicted(fl_epoch_tracker *tracker, uint64_t size_bytes);

#endif
