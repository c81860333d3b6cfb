#include "io/depth.h"

#include "base/memory.h"

#include <stdlib.h>

/* No loader takes a sample more often than this, so quick storage needs few reads in flight. */
#define LEAST_INTERVAL_NS 25000

void fl_depth_tuner_init(fl_depth_tuner *tuner) {
    *tuner = (fl_depth_tuner){.depth = FL_LEAST_DEPTH, .lock = PTHREAD_MUTEX_INITIALIZER};
}

void fl_depth_tuner_begin(fl_depth_tuner *tuner, int in_flight) {
    if (in_flight >= tuner->depth)
        tuner->was_limited = true;
}

static int compare(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static void end_round(fl_depth_tuner *tuner, int64_t now_ns) {
    qsort(tuner->elapsed_ns, (size_t)tuner->count, sizeof *tuner->elapsed_ns, compare);
    int64_t median_ns = FL_MAX(tuner->elapsed_ns[tuner->count / 2], 1), depth = tuner->depth;
    bool is_slow = 10 * median_ns > 19 * tuner->quickest_ns;
    /* Slow reads at the least depth mean that the storage itself has changed. */
    if (median_ns < tuner->quickest_ns || (is_slow && depth == FL_LEAST_DEPTH))
        tuner->quickest_ns = median_ns;
    if (10 * median_ns < 14 * tuner->quickest_ns && tuner->was_limited)
        depth *= 2;
    else if (is_slow)
        depth -= depth / 4;
    depth = FL_MIN(FL_MIN(depth, tuner->quickest_ns / LEAST_INTERVAL_NS), FL_MOST_DEPTH);
    tuner->depth = (int)FL_MAX(depth, FL_LEAST_DEPTH);
    tuner->round_began_ns = now_ns;
    tuner->was_limited = false;
    tuner->count = 0;
}

void fl_depth_tuner_end(fl_depth_tuner *tuner, int64_t began_ns, int64_t now_ns) {
    fl_lock(&tuner->lock);
    if (began_ns >= tuner->round_began_ns)
        tuner->elapsed_ns[tuner->count++] = now_ns - began_ns;
    if (tuner->count == tuner->depth)
        end_round(tuner, now_ns);
    fl_unlock(&tuner->lock);
}
