/* What a full tier lets go of.
 *
 * Under shuffled epochs, whatever a tier holds is wanted once in each epoch, so replacing any of it
 * only loses a hit. A full tier therefore refuses new data, unless what it holds is dead. Data is
 * dead after a day without use, or if it has sat out a whole epoch. To see epochs, the tier watches
 * a few of the reads that it refused. When most of them have come a third time, a whole epoch lies
 * between the start of the watch and now.
 *
 * Times are from fl_wall_ns(). A zeroed struct is a new watch. It is stored as it is. */
#ifndef FL_CACHE_EPOCH_TRACKER_H
#define FL_CACHE_EPOCH_TRACKER_H

#include "base/thread.h"

enum {
    FL_WATCHED_READS = 16
};

typedef struct fl_epoch_tracker {
    int64_t began_ns, last_refusal_ns;
    uint64_t refusals, refused_bytes; /* since it began */
    uint64_t patience, deadline;      /* in refusals */
    /* The verdict of the last watch that came to an end: what was last used before the horizon is
     * dead. Only so many bytes of it go, in case the "epochs" were three looks at one batch. */
    int64_t horizon_ns;
    uint64_t allowance_bytes;
    struct fl_watched_read {
        uint64_t id, sightings;
    } reads[FL_WATCHED_READS];
} fl_epoch_tracker;

/* The clock that files are stamped with. */
int64_t fl_wall_ns(void);

void fl_epoch_tracker_refuse(fl_epoch_tracker *watch, uint64_t read_id, uint64_t size_bytes,
                             int64_t now_ns);
/* Whether refusing this read would do more than count. */
bool fl_epoch_tracker_follows(const fl_epoch_tracker *watch, uint64_t read_id);
/* What was last used before this time may go. */
int64_t fl_epoch_tracker_cutoff(const fl_epoch_tracker *watch, int64_t now_ns);
void fl_epoch_tracker_evicted(fl_epoch_tracker *watch, uint64_t size_bytes);

#endif
