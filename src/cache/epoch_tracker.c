#include "cache/epoch_tracker.h"

#include "base/memory.h"

#include <string.h>

#define DEAD_AFTER_NS (FL_NS_PER_SECOND * 24 * 3600)
/* After a pause this long, the reads are taken to be those of another job. */
#define NEW_JOB_AFTER_NS (FL_NS_PER_SECOND * 600)

enum {
    SIGHTINGS = 3,
    FIRST_PATIENCE = 64
};

static void begin(fl_epoch_tracker *tracker, uint64_t patience, int64_t now_ns) {
    tracker->began_ns = now_ns;
    tracker->refusals = tracker->refused_bytes = 0;
    tracker->patience = tracker->deadline = patience;
    memset(tracker->reads, 0, sizeof tracker->reads);
}

/* The read's place, or a free one, or FL_TRACKED_READS. */
static int find(const fl_epoch_tracker *tracker, uint64_t read_id) {
    int i = 0;
    while (i < FL_TRACKED_READS && tracker->reads[i].sightings && tracker->reads[i].id != read_id)
        i++;
    return i;
}

static bool has_seen_an_epoch(const fl_epoch_tracker *tracker) {
    int tracked = 0, returned = 0;
    for (int i = 0; i < FL_TRACKED_READS; i++) {
        tracked += tracker->reads[i].sightings > 0;
        returned += tracker->reads[i].sightings >= SIGHTINGS;
    }
    return 4 * returned >= 3 * tracked;
}

void fl_epoch_tracker_refuse(fl_epoch_tracker *tracker, uint64_t read_id, uint64_t size_bytes,
                             int64_t now_ns) {
    /* The reads may never come again, or the epoch may be longer than was thought. */
    if (tracker->last_refusal_ns < now_ns - NEW_JOB_AFTER_NS)
        begin(tracker, FIRST_PATIENCE, now_ns);
    else if (tracker->refusals >= tracker->deadline)
        begin(tracker, FL_MAX(2 * tracker->patience, FIRST_PATIENCE), now_ns);
    tracker->last_refusal_ns = now_ns;
    tracker->refusals++;
    tracker->refused_bytes += size_bytes;

    int place = find(tracker, read_id);
    if (place == FL_TRACKED_READS || tracker->reads[place].sightings >= SIGHTINGS)
        return;
    tracker->reads[place].id = read_id;
    if (++tracker->reads[place].sightings > 1)
        tracker->deadline = tracker->refusals + 2 * tracker->patience;
    if (has_seen_an_epoch(tracker)) {
        tracker->cutoff_ns = tracker->began_ns;
        tracker->allowance_bytes = tracker->refused_bytes;
        begin(tracker, FIRST_PATIENCE, now_ns);
    }
}

int64_t fl_epoch_tracker_cutoff(const fl_epoch_tracker *tracker, int64_t now_ns) {
    int64_t cutoff_ns = tracker->allowance_bytes ? FL_MIN(tracker->cutoff_ns, now_ns) : 0;
    return FL_MAX(cutoff_ns, now_ns - DEAD_AFTER_NS);
}

void fl_epoch_tracker_evicted(fl_epoch_tracker *tracker, uint64_t size_bytes) {
    tracker->allowance_bytes -= FL_MIN(tracker->allowance_bytes, size_bytes);
}
