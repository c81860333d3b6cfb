#include "cache/epoch_tracker.h"

#include "base/memory.h"

#include <string.h>
#include <time.h>

#define DEAD_AFTER_NS (FL_NS_PER_SECOND * 24 * 3600)
/* After a pause this long, the reads are taken to be those of another job. */
#define NEW_JOB_AFTER_NS (FL_NS_PER_SECOND * 600)

enum {
    SIGHTINGS = 3,
    FIRST_PATIENCE = 64
};

int64_t fl_wall_ns(void) {
    struct timespec now;
#ifdef CLOCK_REALTIME_COARSE
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
#else
    clock_gettime(CLOCK_REALTIME, &now);
#endif
    return now.tv_sec * FL_NS_PER_SECOND + now.tv_nsec;
}

static void begin(fl_epoch_tracker *watch, uint64_t patience, int64_t now_ns) {
    watch->began_ns = now_ns;
    watch->refusals = watch->refused_bytes = 0;
    watch->patience = watch->deadline = patience;
    memset(watch->reads, 0, sizeof watch->reads);
}

/* The read's place, or a free one, or FL_WATCHED_READS. */
static int find(const fl_epoch_tracker *watch, uint64_t read_id) {
    int i = 0;
    while (i < FL_WATCHED_READS && watch->reads[i].sightings && watch->reads[i].id != read_id)
        i++;
    return i;
}

bool fl_epoch_tracker_follows(const fl_epoch_tracker *watch, uint64_t read_id) {
    return find(watch, read_id) < FL_WATCHED_READS;
}

static bool has_seen_an_epoch(const fl_epoch_tracker *watch) {
    int watched = 0, returned = 0;
    for (int i = 0; i < FL_WATCHED_READS; i++) {
        watched += watch->reads[i].sightings > 0;
        returned += watch->reads[i].sightings >= SIGHTINGS;
    }
    return 4 * returned >= 3 * watched;
}

void fl_epoch_tracker_refuse(fl_epoch_tracker *watch, uint64_t read_id, uint64_t size_bytes,
                             int64_t now_ns) {
    /* The reads may never come again, or the epoch may be longer than was thought. */
    if (watch->last_refusal_ns < now_ns - NEW_JOB_AFTER_NS)
        begin(watch, FIRST_PATIENCE, now_ns);
    else if (watch->refusals >= watch->deadline)
        begin(watch, FL_MAX(2 * watch->patience, FIRST_PATIENCE), now_ns);
    watch->last_refusal_ns = now_ns;
    watch->refusals++;
    watch->refused_bytes += size_bytes;

    int place = find(watch, read_id);
    if (place == FL_WATCHED_READS || watch->reads[place].sightings >= SIGHTINGS)
        return;
    watch->reads[place].id = read_id;
    if (++watch->reads[place].sightings > 1)
        watch->deadline = watch->refusals + 2 * watch->patience;
    if (has_seen_an_epoch(watch)) {
        watch->horizon_ns = watch->began_ns;
        watch->allowance_bytes = watch->refused_bytes;
        begin(watch, FIRST_PATIENCE, now_ns);
    }
}

int64_t fl_epoch_tracker_cutoff(const fl_epoch_tracker *watch, int64_t now_ns) {
    int64_t horizon_ns = watch->allowance_bytes ? FL_MIN(watch->horizon_ns, now_ns) : 0;
    return FL_MAX(horizon_ns, now_ns - DEAD_AFTER_NS);
}

void fl_epoch_tracker_evicted(fl_epoch_tracker *watch, uint64_t size_bytes) {
    watch->allowance_bytes -= FL_MIN(watch->allowance_bytes, size_bytes);
}
