#include "io/pace.h"

#include "base/memory.h"

#include <stdlib.h>

/* No loader takes a sample more often than this, so quick storage needs few reads in flight. */
#define LEAST_INTERVAL_NS 25000

void fl_pace_init(fl_pace *pace) {
    *pace = (fl_pace){.depth = FL_LEAST_DEPTH};
}

void fl_pace_begin(fl_pace *pace, int flying) {
    pace->was_limited |= flying >= pace->depth;
}

static int compare(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

void fl_pace_end(fl_pace *pace, int64_t began_ns, int64_t now_ns) {
    if (began_ns < pace->round_began_ns)
        return;
    pace->elapsed_ns[pace->count++] = now_ns - began_ns;
    if (pace->count < pace->depth)
        return;
    qsort(pace->elapsed_ns, (size_t)pace->count, sizeof *pace->elapsed_ns, compare);
    int64_t median_ns = FL_MAX(pace->elapsed_ns[pace->count / 2], 1), depth = pace->depth;
    bool is_slow = 10 * median_ns > 19 * pace->quickest_ns;
    /* Slow reads at the least depth mean that the storage itself has changed. */
    if (median_ns < pace->quickest_ns || (is_slow && depth == FL_LEAST_DEPTH))
        pace->quickest_ns = median_ns;
    if (10 * median_ns < 14 * pace->quickest_ns && pace->was_limited)
        depth *= 2;
    else if (is_slow)
        depth -= depth / 4;
    depth = FL_MIN(FL_MIN(depth, pace->quickest_ns / LEAST_INTERVAL_NS), FL_MOST_DEPTH);
    pace->depth = (int)FL_MAX(depth, FL_LEAST_DEPTH);
    pace->round_began_ns = now_ns;
    pace->was_limited = false;
    pace->count = 0;
}
